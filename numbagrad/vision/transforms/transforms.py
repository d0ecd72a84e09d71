"""Each transform applies a function of `functional`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.nn import Module
from numbagrad.vision.transforms import functional as F
from numbagrad.vision.transforms.functional import Image, InterpolationMode, Size

__all__ = [
    "CenterCrop", "Compose", "Grayscale", "Lambda", "Normalize", "PILToTensor", "Pad", "RandomCrop",
    "RandomHorizontalFlip", "RandomResizedCrop", "RandomVerticalFlip", "Resize", "ToPILImage", "ToTensor",
]  # fmt: skip


def _below(count: int) -> int:
    return int(numbagrad.randint(0, count, (1,)))


def _between(low: float, high: float) -> float:
    return float(numbagrad.empty(1).uniform_(low, high))


class _Transform(Module):
    """A module, so that transforms can sit in a Sequential. Its repr lists its settings."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        vars(self).update(settings, _settings=tuple(settings))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._settings)


class Compose:
    """Applies transforms in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img

    def __repr__(self) -> str:
        return "Compose(" + "".join(f"\n    {transform}" for transform in self.transforms) + "\n)"


class Lambda(_Transform):
    """Applies a function."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__(lambd=lambd)

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(_Transform):
    """A PIL image or an array becomes a tensor of (channels, height, width), with bytes scaled to [0, 1]."""

    def forward(self, pic: Image) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(_Transform):
    """A PIL image becomes a tensor of (channels, height, width), with its values as they are."""

    def forward(self, pic: Image) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(_Transform):
    """A tensor or an array becomes a PIL image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__(mode=mode)

    def forward(self, pic: Any) -> Image:
        return F.to_pil_image(pic, self.mode)


class Normalize(_Transform):
    """(tensor - mean) / std, for each channel."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__(mean=mean, std=std)
        self.inplace = inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class Grayscale(_Transform):
    """An image's brightness, in one channel or in three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__(num_output_channels=num_output_channels)

    def forward(self, img: Image) -> Image:
        return F.rgb_to_grayscale(img, self.num_output_channels)


class Resize(_Transform):
    """To (height, width), or with one number so that the shorter side has that length."""

    def __init__(
        self,
        size: Size,
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(
            size=size, interpolation=F.interpolation_mode(interpolation), max_size=max_size, antialias=antialias
        )

    def forward(self, img: Image) -> Image:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class Pad(_Transform):
    """By one amount, (left and right, top and bottom), or (left, top, right, bottom)."""

    def __init__(self, padding: Size, fill: Any = 0, padding_mode: str = "constant") -> None:
        super().__init__(padding=padding, fill=fill, padding_mode=padding_mode)

    def forward(self, img: Image) -> Image:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class CenterCrop(_Transform):
    """The middle of an image, which is padded with zeros if it is too small."""

    def __init__(self, size: Size) -> None:
        super().__init__(size=F.pair(size))

    def forward(self, img: Image) -> Image:
        return F.center_crop(img, self.size)


class RandomCrop(_Transform):
    """A random part of an image, after any padding."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(size=F.pair(size), padding=padding)
        self.pad_if_needed, self.fill, self.padding_mode = pad_if_needed, fill, padding_mode

    @staticmethod
    def get_params(img: Image, output_size: tuple[int, int]) -> tuple[int, int, int, int]:
        """The top, left, height and width of a random crop."""
        (rows, columns), (height, width) = F.height_and_width(img), output_size
        if rows < height or columns < width:
            raise ValueError(f"Required crop size {(height, width)} is larger than input image size {(rows, columns)}")
        if (rows, columns) == (height, width):
            return 0, 0, height, width
        return _below(rows - height + 1), _below(columns - width + 1), height, width

    def forward(self, img: Image) -> Image:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            missing = [max(want - have, 0) for want, have in zip(self.size, F.height_and_width(img), strict=True)]
            img = F.pad(img, missing[::-1], self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(_Transform):
    """A part with a random share of the area and a random ratio of width to height, resized."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        mode = F.interpolation_mode(interpolation)
        super().__init__(size=F.pair(size), scale=scale, ratio=ratio, interpolation=mode, antialias=antialias)

    @staticmethod
    def get_params(img: Image, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """The top, left, height and width of a random crop. If ten tries do not fit, it is the largest central one."""
        rows, columns = F.height_and_width(img)
        for _ in range(10):
            area, aspect = rows * columns * _between(*scale), math.exp(_between(*map(math.log, ratio)))
            height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < height <= rows and 0 < width <= columns:
                return _below(rows - height + 1), _below(columns - width + 1), height, width
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Image) -> Image:
        part = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *part, self.size, self.interpolation, self.antialias)


class RandomHorizontalFlip(_Transform):
    """Swaps left and right, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)

    def forward(self, img: Image) -> Image:
        return F.hflip(img) if numbagrad.rand(1) < self.p else img


class RandomVerticalFlip(_Transform):
    """Swaps top and bottom, with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)

    def forward(self, img: Image) -> Image:
        return F.vflip(img) if numbagrad.rand(1) < self.p else img
