"""VGG (Simonyan and Zisserman, 2014): stacks of 3x3 convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import nn
from numbagrad.core.tensor import Tensor
from numbagrad.vision.models.builders import builder

__all__ = ["VGG", "vgg11", "vgg11_bn", "vgg13", "vgg13_bn", "vgg16", "vgg16_bn", "vgg19", "vgg19_bn"]


class VGG(nn.Module):
    """`features`, which end in 512 channels, then pooling to 7x7 and a classifier of three linear layers.

    It takes images of (batch, 3, height, width) to logits of (batch, num_classes).
    """

    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        hidden = [
            layer for n in (512 * 7 * 7, 4096) for layer in (nn.Linear(n, 4096), nn.ReLU(True), nn.Dropout(dropout))
        ]
        self.classifier = nn.Sequential(*hidden, nn.Linear(4096, num_classes))
        for module in self.modules() if init_weights else ():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, 0, 0.01)
            if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _vgg(depths: Sequence[int], batch_norm: bool, **kwargs: Any) -> VGG:
    layers: list[nn.Module] = []
    channels = 3
    for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        for _ in range(depth):
            layers += [nn.Conv2d(channels, width, 3, padding=1), *[nn.BatchNorm2d(width)] * batch_norm, nn.ReLU(True)]
            channels = width
        layers.append(nn.MaxPool2d(2, 2))
    return VGG(nn.Sequential(*layers), **kwargs)


def _with_and_without_norm(*depths: int) -> list[Callable[..., VGG]]:
    name = f"vgg{sum(depths) + 3}"
    summary = f"A `VGG` with {depths} convolutions in its five stages"
    return [
        builder(name, f"{summary}.", _vgg, depths=depths, batch_norm=False),
        builder(f"{name}_bn", f"{summary}, each with a batch norm.", _vgg, depths=depths, batch_norm=True),
    ]


vgg11, vgg11_bn = _with_and_without_norm(1, 1, 2, 2, 2)
vgg13, vgg13_bn = _with_and_without_norm(2, 2, 2, 2, 2)
vgg16, vgg16_bn = _with_and_without_norm(2, 2, 3, 3, 3)
vgg19, vgg19_bn = _with_and_without_norm(2, 2, 4, 4, 4)
