"""timm, diffusers and the real torchvision."""

import tempfile

import torch

from benchmarks.jobs import job, photograph, train


def _timm(name, optimizer_name):
    import timm
    import timm.optim

    model = timm.create_model(name, pretrained=True)
    config, image = timm.data.resolve_model_data_config(model), photograph()
    transform, augment = (timm.data.create_transform(**config, is_training=mode) for mode in (False, True))
    optimizer = timm.optim.create_optimizer_v2(model, optimizer_name, lr=1e-4, weight_decay=0.01)

    def work():
        with torch.no_grad():
            best = model.eval()(transform(image)[None]).softmax(-1).topk(5)
        batches = [torch.stack([augment(image) for _ in range(4)]) for _ in range(2)]
        return best, train(
            model, optimizer, lambda x: torch.nn.functional.cross_entropy(model(x), torch.arange(4)), batches
        )

    return work


@job(pretrained=True)
def timm_resnet18():
    return _timm("resnet18.a1_in1k", "lamb")


@job(pretrained=True)
def timm_vit():
    return _timm("vit_tiny_patch16_224.augreg_in21k_ft_in1k", "adamw")


@job()
def timm_new_models():
    import timm
    import timm.optim

    def work():
        results = []
        for name, method in (("test_convnext", "lion"), ("test_efficientnet", "nadamw"), ("test_vit", "adabelief")):
            model = timm.create_model(name, num_classes=5, drop_path_rate=0.1)
            x, optimizer = (
                torch.randn(2, *model.pretrained_cfg["input_size"]),
                timm.optim.create_optimizer_v2(model, method, 1e-4),
            )
            results += train(model, optimizer, lambda x, model=model: model(x).square().mean(), [x, x])
        return results

    return work


@job()
def diffusion():
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    model, scheduler = UNet2DModel(32, block_out_channels=(32, 64), layers_per_block=1, **blocks), DDPMScheduler(100)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def loss_of(clean):
        noise, times = torch.randn_like(clean), torch.randint(100, (len(clean),))
        return torch.nn.functional.mse_loss(model(scheduler.add_noise(clean, noise, times), times).sample, noise)

    def work():
        losses = train(model, optimizer, loss_of, torch.rand(4, 4, 3, 32, 32))
        with tempfile.TemporaryDirectory() as folder:
            DDPMPipeline(model, scheduler).save_pretrained(folder)
            sample = DDPMPipeline.from_pretrained(folder)
            sample.set_progress_bar_config(disable=True)
            return losses, sample(2, torch.Generator().manual_seed(0), 10, "np").images[:, ::4, ::4]

    return work


@job()
def torchvision_transforms():
    from torchvision import models, tv_tensors
    from torchvision.transforms import v2

    steps = [v2.ToImage(), v2.RandomResizedCrop(96), v2.RandomHorizontalFlip(), v2.RandomRotation(20)]
    steps += [
        v2.ToDtype(torch.float32, scale=True),
        v2.ColorJitter(0.2, 0.2, 0.2, 0.1),
        v2.Normalize([0.5] * 3, [0.25] * 3),
    ]
    augment, image, model = v2.Compose(steps), photograph(), models.mobilenet_v3_small(num_classes=4)
    boxes = tv_tensors.BoundingBoxes([[20.0, 30, 200, 180]], format="XYXY", canvas_size=(240, 320))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def work():
        images, moved = zip(*[augment(image, boxes) for _ in range(8)], strict=True)
        batch = v2.MixUp(num_classes=4)(torch.stack(images), torch.arange(8) % 4)
        losses = train(
            model, optimizer, lambda pair: torch.nn.functional.cross_entropy(model(pair[0]), pair[1]), [batch]
        )
        return type(images[0]).__name__, type(moved[0]).__name__, torch.cat(moved), batch[0].mean((2, 3)), losses

    return work
