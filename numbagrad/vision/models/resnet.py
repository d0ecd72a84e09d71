"""Residual networks (He et al., 2015), with their wide and grouped (ResNeXt) forms."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from numbagrad import nn
from numbagrad.core.tensor import Tensor
from numbagrad.vision.models.builders import builder

__all__ = [
    "ResNet", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d", "resnext101_32x8d",
    "resnext101_64x4d", "wide_resnet50_2", "wide_resnet101_2",
]  # fmt: skip

Norm: TypeAlias = Callable[[int], nn.Module]


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    """A 3x3 convolution with no bias, padded so that a stride of 1 keeps the size."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """A 1x1 convolution with no bias."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class BasicBlock(nn.Module):
    """Two 3x3 convolutions beside a shortcut, which passes through `downsample` if there is one."""

    expansion = 1

    def __init__(
        self, inplanes: int, planes: int, stride: int = 1, downsample: nn.Module | None = None, groups: int = 1,
        base_width: int = 64, dilation: int = 1, norm_layer: Norm | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if (groups, base_width) != (1, 64):
            raise ValueError(f"groups={groups} and base_width={base_width} need Bottleneck: BasicBlock has 1 and 64")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1, self.relu = conv3x3(inplanes, planes, stride, 1, dilation), norm(planes), nn.ReLU(True)
        self.conv2, self.bn2 = conv3x3(planes, planes, 1, 1, dilation), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y.add_(x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """A 3x3 convolution between two 1x1 ones, which narrow the channels and widen them again, beside a shortcut."""

    expansion = 4

    def __init__(
        self, inplanes: int, planes: int, stride: int = 1, downsample: nn.Module | None = None, groups: int = 1,
        base_width: int = 64, dilation: int = 1, norm_layer: Norm | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        norm, width, outputs = norm_layer or nn.BatchNorm2d, planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inplanes, width), norm(width)
        self.conv2, self.bn2 = conv3x3(width, width, stride, groups, dilation), norm(width)
        self.conv3, self.bn3, self.relu = conv1x1(width, outputs), norm(outputs), nn.ReLU(True)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        y = self.bn3(self.conv3(y))
        return self.relu(y.add_(x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Module):
    """A stem, four stages with `layers[i]` blocks each, and a linear classifier.

    It takes images of (batch, 3, height, width) to logits of (batch, num_classes). Each of the last three stages halves
    the resolution, or dilates instead where `replace_stride_with_dilation` says so. A `Bottleneck`'s 3x3 convolution
    has `groups` groups, of `width_per_group` channels in the first stage. `zero_init_residual` zeroes the weight of
    each block's last norm, so that the block starts as its shortcut.
    """

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        dilated = replace_stride_with_dilation or (False,) * 3
        if len(layers) != 4 or len(dilated) != 3:
            raise ValueError(f"expected 4 layers and 3 choices of dilation, but got {layers} and {dilated}")
        self._norm_layer, self.groups, self.base_width = norm_layer or nn.BatchNorm2d, groups, width_per_group
        self.inplanes, self.dilation = 64, 1
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 64 << i, count, 2 if i else 1, i > 0 and dilated[i - 1])
            for i, count in enumerate(layers)
        )
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, BasicBlock | Bottleneck):
                nn.init.zeros_((module.bn3 if isinstance(module, Bottleneck) else module.bn2).weight)

    def _make_layer(
        self, block: type[BasicBlock | Bottleneck], planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        inputs, dilation, shortcut = self.inplanes, self.dilation, None
        self.inplanes = planes * block.expansion
        if dilate:
            self.dilation, stride = dilation * stride, 1
        if stride != 1 or inputs != self.inplanes:
            shortcut = nn.Sequential(conv1x1(inputs, self.inplanes, stride), self._norm_layer(self.inplanes))
        first = block(inputs, planes, stride, shortcut, self.groups, self.base_width, dilation, self._norm_layer)
        later = (self.inplanes, planes, 1, None, self.groups, self.base_width, self.dilation, self._norm_layer)
        return nn.Sequential(first, *[block(*later) for _ in range(blocks - 1)])

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


def _resnet(name: str, block: type[BasicBlock | Bottleneck], *layers: int, **widths: int) -> Callable[..., ResNet]:
    settings = "".join(f", {key}={value}" for key, value in widths.items())
    summary = f"`ResNet({block.__name__}, {layers}{settings})`."
    return builder(name, summary, ResNet, block=block, layers=layers, **widths)


resnet18 = _resnet("resnet18", BasicBlock, 2, 2, 2, 2)
resnet34 = _resnet("resnet34", BasicBlock, 3, 4, 6, 3)
resnet50 = _resnet("resnet50", Bottleneck, 3, 4, 6, 3)
resnet101 = _resnet("resnet101", Bottleneck, 3, 4, 23, 3)
resnet152 = _resnet("resnet152", Bottleneck, 3, 8, 36, 3)
resnext50_32x4d = _resnet("resnext50_32x4d", Bottleneck, 3, 4, 6, 3, groups=32, width_per_group=4)
resnext101_32x8d = _resnet("resnext101_32x8d", Bottleneck, 3, 4, 23, 3, groups=32, width_per_group=8)
resnext101_64x4d = _resnet("resnext101_64x4d", Bottleneck, 3, 4, 23, 3, groups=64, width_per_group=4)
wide_resnet50_2 = _resnet("wide_resnet50_2", Bottleneck, 3, 4, 6, 3, width_per_group=128)
wide_resnet101_2 = _resnet("wide_resnet101_2", Bottleneck, 3, 4, 23, 3, width_per_group=128)
