"""The random transforms. They draw what torchvision's do, from the default generator."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.vision.transforms import functional as F
from numbagrad.vision.transforms.functional import Image, InterpolationMode, Size
from numbagrad.vision.transforms.transforms import Compose, _Transform

__all__ = [
    "ColorJitter", "GaussianBlur", "RandomAffine", "RandomApply", "RandomChoice", "RandomCrop", "RandomErasing",
    "RandomGrayscale", "RandomHorizontalFlip", "RandomInvert", "RandomResizedCrop", "RandomRotation", "RandomSolarize",
    "RandomVerticalFlip",
]  # fmt: skip

Range: TypeAlias = float | Sequence[float]  # a number stands for that much either way
Transforms: TypeAlias = Sequence[Callable[[Any], Any]]


def _below(count: int) -> int:
    return numbagrad.randint(0, count, (1,)).item()


def _between(low: float, high: float) -> float:
    return numbagrad.empty(1).uniform_(low, high).item()


def _range(name: str, given: Range, centre: float = 0, least: float = -math.inf) -> Sequence[float]:
    ends = list(given) if isinstance(given, Sequence) else [max(centre - given, least), centre + given]
    if len(ends) != 2 or not least <= ends[0] <= ends[1]:
        raise ValueError(f"{name} must be a non-negative number, or (low, high) from {least} up, but is {given}")
    return [float(end) for end in ends]


def _area_and_aspect(rows: int, columns: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a random rectangle, the first `ratio` times the second."""
    area, aspect = rows * columns * _between(*scale), math.exp(_between(*map(math.log, ratio)))
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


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
            width, height = _area_and_aspect(rows, columns, scale, ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return _below(rows - height + 1), _below(columns - width + 1), height, width
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Image) -> Image:
        part = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *part, self.size, self.interpolation, self.antialias)


class _Sometimes(_Transform):
    """Changes an image with probability `p`."""

    def __init__(self, p: float = 0.5, **settings: Any) -> None:
        super().__init__(**settings, p=p)

    def _change(self, img: Image) -> Image:
        raise NotImplementedError

    def forward(self, img: Image) -> Image:
        return self._change(img) if numbagrad.rand(1).item() < self.p else img


class RandomHorizontalFlip(_Sometimes):
    _change = staticmethod(F.hflip)


class RandomVerticalFlip(_Sometimes):
    _change = staticmethod(F.vflip)


class RandomInvert(_Sometimes):
    _change = staticmethod(F.invert)


class RandomSolarize(_Sometimes):
    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p, threshold=threshold)

    def _change(self, img: Image) -> Image:
        return F.solarize(img, self.threshold)


class RandomGrayscale(_Sometimes):
    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _change(self, img: Image) -> Image:
        return F.rgb_to_grayscale(img, F.get_dimensions(img)[0])


class RandomApply(_Sometimes):
    """All the transforms in turn, or none."""

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__(p, transforms=transforms)

    def _change(self, img: Image) -> Image:
        return Compose(self.transforms)(img)


class RandomErasing(_Sometimes):
    """Fills a rectangle of a tensor with a value, one for each channel, or "random" noise."""

    def __init__(
        self, p: float = 0.5, scale: Sequence[float] = (0.02, 0.33), ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0, inplace: bool = False,
    ) -> None:  # fmt: skip
        if isinstance(value, str) and value != "random":
            raise ValueError(f"If value is str, it should be 'random', but is {value!r}")
        super().__init__(p, scale=scale, ratio=ratio, value=value, inplace=inplace)

    def _change(self, img: Tensor) -> Tensor:
        channels, rows, columns = F.get_dimensions(img)
        for _ in range(10):
            height, width = _area_and_aspect(rows, columns, self.scale, self.ratio)
            if height < rows and width < columns:
                noise = self.value == "random"
                fill = (
                    numbagrad.randn(channels, height, width) if noise else numbagrad.tensor(self.value).view(-1, 1, 1)
                )
                return F.erase(
                    img, _below(rows - height + 1), _below(columns - width + 1), height, width, fill, self.inplace
                )
        return img


class RandomChoice(_Transform):
    """One of the transforms, which Python's `random` picks with the weights `p`."""

    def __init__(self, transforms: Transforms, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms=transforms, p=p)

    def forward(self, img: Image) -> Image:
        return random.choices(self.transforms, self.p)[0](img)


class ColorJitter(_Transform):
    """Changes the brightness, contrast, saturation and hue, in a random order."""

    def __init__(self, brightness: Range = 0, contrast: Range = 0, saturation: Range = 0, hue: Range = 0) -> None:
        ranges = {}
        for name, given in (
            ("brightness", brightness),
            ("contrast", contrast),
            ("saturation", saturation),
            ("hue", hue),
        ):
            ends = _range(name, given, *((0, -0.5) if name == "hue" else (1, 0)))
            ranges[name] = None if ends[0] == ends[1] == (name != "hue") else tuple(ends)
        super().__init__(**ranges)

    def forward(self, img: Image) -> Image:
        order = numbagrad.randperm(4).tolist()
        factors = {name: _between(*ends) for name in self._settings if (ends := getattr(self, name))}
        for name in [self._settings[i] for i in order]:
            img = getattr(F, f"adjust_{name}")(img, factors[name]) if name in factors else img
        return img


class GaussianBlur(_Transform):
    def __init__(self, kernel_size: Size, sigma: Range = (0.1, 2.0)) -> None:
        super().__init__(
            kernel_size=F.pair(kernel_size), sigma=sigma if isinstance(sigma, Sequence) else (sigma, sigma)
        )

    def forward(self, img: Image) -> Image:
        return F.gaussian_blur(img, self.kernel_size, _between(*self.sigma))


class RandomRotation(_Transform):
    def __init__(
        self, degrees: Range, interpolation: InterpolationMode | int = InterpolationMode.NEAREST, expand: bool = False,
        center: Sequence[float] | None = None, fill: Any = 0,
    ) -> None:  # fmt: skip
        mode = F.interpolation_mode(interpolation)
        super().__init__(
            degrees=_range("degrees", degrees), interpolation=mode, expand=expand, center=center, fill=fill
        )

    def forward(self, img: Image) -> Image:
        return F.rotate(img, _between(*self.degrees), self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(_Transform):
    """`translate` is the largest shift, as fractions of the width and height. Four shears are a range for each axis."""

    def __init__(
        self, degrees: Range, translate: Sequence[float] | None = None, scale: Sequence[float] | None = None,
        shear: Range | None = None, interpolation: InterpolationMode | int = InterpolationMode.NEAREST, fill: Any = 0,
        center: Sequence[float] | None = None,
    ) -> None:  # fmt: skip
        shear = shear if shear is None or isinstance(shear, Sequence) else _range("shear", shear)
        super().__init__(degrees=_range("degrees", degrees), translate=translate, scale=scale, shear=shear)
        self.interpolation, self.fill, self.center = F.interpolation_mode(interpolation), fill, center

    def forward(self, img: Image) -> Image:
        angle, shift, shear = _between(*self.degrees), [0, 0], [0.0, 0.0]
        if self.translate is not None:
            limits = [share * size for share, size in zip(self.translate, F.get_image_size(img), strict=True)]
            shift = [round(_between(-limit, limit)) for limit in limits]
        scale = 1 if self.scale is None else _between(*self.scale)
        for axis in range(len(self.shear or ()) // 2):
            shear[axis] = _between(*self.shear[2 * axis : 2 * axis + 2])
        return F.affine(img, angle, shift, scale, shear, self.interpolation, self.fill, self.center)
