"""Train ResNet-20 on Fashion-MNIST or CIFAR-10, and print its accuracy on the test set.

python examples/train_resnet.py --download                    # Fashion-MNIST, kept in ./data
python examples/train_resnet.py --data DIR                    # or from a directory of its IDX files
python examples/train_resnet.py --dataset cifar10 --download
python examples/train_resnet.py --checkpoint run.pt           # saved after each epoch, and resumed if it exists
"""

import argparse
import sys
import time
from pathlib import Path

from tqdm import tqdm

import numbagrad as torch
from numbagrad import nn
from numbagrad.nn import functional as F
from numbagrad.utils.data import DataLoader, TensorDataset
from numbagrad.vision import datasets
from numbagrad.vision.idx import read_idx
from numbagrad.vision.models.resnet import BasicBlock, conv1x1, conv3x3

EPOCHS = {"fashion-mnist": 3, "cifar10": 30}


def resnet20(channels):
    layers, inputs = [conv3x3(channels, 16), nn.BatchNorm2d(16), nn.ReLU(inplace=True)], 16
    for width in [16] * 3 + [32] * 3 + [64] * 3:
        stride = width // inputs
        shortcut = nn.Sequential(conv1x1(inputs, width, stride), nn.BatchNorm2d(width)) if stride > 1 else None
        layers.append(BasicBlock(inputs, width, stride, shortcut))
        inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def load(args, train):
    """Bytes of (images, channels, height, width), and their labels."""
    if args.dataset == "cifar10":
        cifar = datasets.CIFAR10(args.data, train, download=args.download)
        return TensorDataset(torch.from_numpy(cifar.data).permute(0, 3, 1, 2), torch.tensor(cifar.targets))
    if files := sorted(args.data.glob(f"{'train' if train else 't10k'}-*-ubyte*")):
        images, labels = read_idx(files[0]), read_idx(files[-1])
    else:
        fashion = datasets.FashionMNIST(args.data, train, download=args.download)
        images, labels = fashion.data, fashion.targets
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise ValueError(f"expected images with a label each, but got {list(images.shape)} and {list(labels.shape)}")
    return TensorDataset(images.unsqueeze(1), labels.long())


def scaled(images):
    return (images - 96.0) / 80


def augmented(images):
    """The batch shifted by up to four pixels, with half of its images mirrored."""
    top, left = torch.randint(-4, 5, (2,)).tolist()
    images = F.pad(images, (left, -left, top, -top))
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(-1), images)


def train_epoch(model, optimizer, schedule, loader, augment, progress):
    model.train()
    for images, labels in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(augmented(scaled(images)) if augment else scaled(images)), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
        progress.update()


@torch.no_grad()
def accuracy(model, dataset):
    model.eval()
    batches = DataLoader(dataset, 64)
    return sum((model(scaled(images)).argmax(1) == labels).sum().item() for images, labels in batches) / len(dataset)


def resume(path, parts, settings):
    """Restores the parts and the random numbers, and returns how many epochs are done."""
    state = torch.load(path)
    if not isinstance(state, dict) or state.get("settings") != settings:
        raise ValueError(f"{path} is not a checkpoint of a run with {settings}")
    for name, part in parts.items():
        part.load_state_dict(state[name])
    torch.set_rng_state(state["random"])
    return state["epoch"]


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", choices=EPOCHS, default="fashion-mnist")
    parser.add_argument("--data", type=Path, default=Path("data"), metavar="DIR")
    parser.add_argument("--download", action="store_true", help="fetch the data set if it is not there")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE")
    parser.add_argument("--epochs", type=positive, help=f"default: {EPOCHS}")
    parser.add_argument("--batch-size", type=positive, default=64)
    parser.add_argument("--lr", type=float, default=0.1, help="the peak of a one-cycle schedule")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main():
    args = parse_arguments()
    epochs = args.epochs or EPOCHS[args.dataset]
    settings = {"dataset": args.dataset, "epochs": epochs, "batch size": args.batch_size, "lr": args.lr}
    torch.manual_seed(args.seed)
    try:
        train, test = load(args, train=True), load(args, train=False)
        loader = DataLoader(train, args.batch_size, shuffle=True)
        model = resnet20(channels=train.tensors[0].shape[1])
        optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9, weight_decay=5e-4, nesterov=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, args.lr, epochs * len(loader), pct_start=0.2, anneal_strategy="linear", cycle_momentum=False
        )
        parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
        done = resume(args.checkpoint, parts, settings) if args.checkpoint and args.checkpoint.exists() else 0
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")

    for epoch in range(done + 1, epochs + 1):
        start = time.perf_counter()
        with tqdm(total=len(loader), desc=f"epoch {epoch}/{epochs}", unit="step", leave=False) as progress:
            train_epoch(model, optimizer, schedule, loader, args.dataset == "cifar10", progress)
        print(f"epoch {epoch} took {time.perf_counter() - start:.1f} s")
        if args.checkpoint:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save(state | {"settings": settings, "epoch": epoch, "random": torch.get_rng_state()}, args.checkpoint)
    print(f"test accuracy: {accuracy(model, test):.2%}")


if __name__ == "__main__":
    main()
