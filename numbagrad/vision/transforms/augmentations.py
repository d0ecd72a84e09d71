"""The random transforms. They draw what torchvision's do, from the default generator."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.vision.transforms import functional as F
from numbagrad.vision.transforms.functional import Fill, Image, InterpolationMode, Size
from numbagrad.vision.transforms.transforms import Compose, _Transform

__all__ = [
    "ColorJitter", "GaussianBlur", "RandomAffine", "RandomApply", "RandomChoice", "RandomCrop", "RandomErasing",
    "RandomGrayscale", "RandomHorizontalFlip", "RandomInvert", "RandomResizedCrop", "RandomRotation", "RandomSolarize",
    "RandomVerticalFlip",
]  # fmt: skip

Range: TypeAlias = float | Sequence[float]  # a number stands for that much either way
Transforms: TypeAlias = Sequence[Callable[[Any], Any]]


def below(count: int) -> int:
    """A random integer from 0 to `count - 1`."""
    return numbagrad.randint(0, count, (1,)).item()


def _between(low: float, high: float) -> float:
    return numbagrad.empty(1).uniform_(low, high).item()


def _range(name: str, given: Range, centre: float = 0, least: float = -math.inf) -> Sequence[float]:
    ends = list(given) if isinstance(given, Sequence) else [max(centre - given, least), centre + given]
    if len(ends) != 2 or not least <= ends[0] <= ends[1]:
        raise ValueError(f"{name} takes a number from 0 up, or (low, high) from {least} up, not {given}")
    return [float(end) for end in ends]


def _area_and_aspect(rows: int, columns: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a random rectangle, the first `ratio` times the second."""
    area, aspect = rows * columns * _between(*scale), math.exp(_between(*map(math.log, ratio)))
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


class RandomCrop(_Transform):
    """A random part of `size`, after any `padding`. `pad_if_needed` pads an image that is still too small.

    `padding`, `fill` and `padding_mode` are as for `functional.pad`.
    """

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(size=F.pair(size), padding=padding)
        self.pad_if_needed, self.fill, self.padding_mode = pad_if_needed, fill, padding_mode

    @staticmethod
    def get_params(img: Image, output_size: tuple[int, int]) -> tuple[int, int, int, int]:
        """The top, left, height and width of a random crop."""
        (rows, columns), (height, width) = F.height_and_width(img), output_size
        if rows < height or columns < width:
            raise ValueError(f"a crop of {(height, width)} does not fit in an image of {(rows, columns)}")
        if (rows, columns) == (height, width):
            return 0, 0, height, width
        return below(rows - height + 1), below(columns - width + 1), height, width

    def forward(self, img: Image) -> Image:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            missing = [max(want - have, 0) for want, have in zip(self.size, F.height_and_width(img), strict=True)]
            img = F.pad(img, missing[::-1], self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(_Transform):
    """A random part, resized to `size`. `scale` bounds its share of the area, and `ratio` its width over height."""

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
                return below(rows - height + 1), below(columns - width + 1), height, width
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Image) -> Image:
        part = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *part, self.size, self.interpolation, self.antialias)


class _Sometimes(_Transform):
    """Changes an image with probability `p`."""

    def __init__(self, p: float = 0.5, **settings: object) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p must be a probability, but is {p}")
        super().__init__(**settings, p=p)

    def _change(self, img: Image) -> Image:
        raise NotImplementedError

    def forward(self, img: Image) -> Image:
        return self._change(img) if numbagrad.rand(1).item() < self.p else img


class RandomHorizontalFlip(_Sometimes):
    """Swaps left and right, with probability `p`."""

    _change = staticmethod(F.hflip)


class RandomVerticalFlip(_Sometimes):
    """Swaps top and bottom, with probability `p`."""

    _change = staticmethod(F.vflip)


class RandomInvert(_Sometimes):
    """Gives the negative of an image, with probability `p`."""

    _change = staticmethod(F.invert)


class RandomSolarize(_Sometimes):
    """Inverts the values from `threshold` up, with probability `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p, threshold=threshold)

    def _change(self, img: Image) -> Image:
        return F.solarize(img, self.threshold)


class RandomGrayscale(_Sometimes):
    """Removes the colour, with probability `p`. The number of channels stays the same."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _change(self, img: Image) -> Image:
        return F.rgb_to_grayscale(img, F.get_dimensions(img)[0])


class RandomApply(_Sometimes):
    """Applies all the transforms in turn with probability `p`, and otherwise none."""

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__(p, transforms=transforms)

    def _change(self, img: Image) -> Image:
        return Compose(self.transforms)(img)


class RandomErasing(_Sometimes):
    """With probability `p`, fills a random rectangle of a tensor with `value`.

    That is a number, one for each channel, or "random" for normal noise. `scale` bounds the rectangle's share of the
    area, and `ratio` its height over its width.
    """

    def __init__(
        self, p: float = 0.5, scale: Sequence[float] = (0.02, 0.33), ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0, inplace: bool = False,
    ) -> None:  # fmt: skip
        if isinstance(value, str) and value != "random":
            raise ValueError(f"value must be numbers or 'random', but is {value!r}")
        super().__init__(p, scale=scale, ratio=ratio, value=value, inplace=inplace)

    @staticmethod
    def get_params(
        img: Tensor, scale: Sequence[float], ratio: Sequence[float], value: Sequence[float] | None = None
    ) -> tuple[int, int, int, int, Tensor]:
        """A rectangle's top, left, height, width and contents. If ten tries do not fit, it is the image as it is."""
        channels, rows, columns = F.get_dimensions(img)
        for _ in range(10):
            height, width = _area_and_aspect(rows, columns, scale, ratio)
            if height < rows and width < columns:
                if value is None:
                    fill = numbagrad.randn(channels, height, width, dtype=numbagrad.float32)
                else:
                    fill = numbagrad.tensor(value).view(-1, 1, 1)
                return below(rows - height + 1), below(columns - width + 1), height, width, fill
        return 0, 0, rows, columns, img

    def _change(self, img: Tensor) -> Tensor:
        value = None if isinstance(self.value, str) else np.ravel(self.value).astype(float).tolist()
        return F.erase(img, *self.get_params(img, scale=self.scale, ratio=self.ratio, value=value), self.inplace)


class RandomChoice(_Transform):
    """One of the transforms, which Python's `random` picks with the weights `p`."""

    def __init__(self, transforms: Transforms, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms=transforms, p=p)

    def forward(self, img: Image) -> Image:
        return random.choices(self.transforms, self.p)[0](img)


def _jitter(name: str, given: Range | None, neutral: float, least: float, most: float) -> tuple[float, ...] | None:
    """The range of a factor, or None if it changes nothing."""
    ends = _range(name, 0 if given is None else given, neutral, least)
    if ends[1] > most:
        raise ValueError(f"{name} must be at most {most}, but is {given}")
    return None if ends[0] == ends[1] == neutral else tuple(ends)


class ColorJitter(_Transform):
    """Changes the brightness, contrast, saturation and hue, in a random order.

    Each factor is drawn uniformly from a range (low, high). One number x means `(max(1 - x, 0), 1 + x)`, or for the hue
    `(-x, x)`. See `functional.adjust_brightness` and its relatives for what the factors do.
    """

    def __init__(
        self, brightness: Range | None = 0, contrast: Range | None = 0, saturation: Range | None = 0,
        hue: Range | None = 0,
    ) -> None:  # fmt: skip
        given = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        factors = {name: _jitter(name, ends, 1, 0, math.inf) for name, ends in given.items()}
        super().__init__(**factors, hue=_jitter("hue", hue, 0, -0.5, 0.5))

    @staticmethod
    def get_params(
        brightness: Sequence[float] | None,
        contrast: Sequence[float] | None,
        saturation: Sequence[float] | None,
        hue: Sequence[float] | None,
    ) -> tuple[Any, ...]:
        """The order of the four changes, and then the factor for each, or None."""
        order = numbagrad.randperm(4)
        return order, *[None if ends is None else _between(*ends) for ends in (brightness, contrast, saturation, hue)]

    def forward(self, img: Image) -> Image:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        changes = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue)
        for i in np.asarray(order).tolist():
            img = img if factors[i] is None else changes[i](img, factors[i])
        return img


class GaussianBlur(_Transform):
    """Blurs with a deviation that is `sigma`, or is drawn uniformly from that range. `kernel_size` must be odd."""

    def __init__(self, kernel_size: Size, sigma: Range = (0.1, 2.0)) -> None:
        super().__init__(
            kernel_size=F.pair(kernel_size), sigma=sigma if isinstance(sigma, Sequence) else (sigma, sigma)
        )

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """A random standard deviation."""
        return _between(sigma_min, sigma_max)

    def forward(self, img: Image) -> Image:
        return F.gaussian_blur(img, self.kernel_size, self.get_params(self.sigma[0], self.sigma[-1]))


class RandomRotation(_Transform):
    """Turns by an angle drawn uniformly from the range `degrees`, or from `(-degrees, degrees)` for one number.

    See `functional.rotate` for the options.
    """

    def __init__(
        self, degrees: Range, interpolation: InterpolationMode | int = InterpolationMode.NEAREST, expand: bool = False,
        center: Sequence[float] | None = None, fill: Fill = 0,
    ) -> None:  # fmt: skip
        mode = F.interpolation_mode(interpolation)
        super().__init__(
            degrees=_range("degrees", degrees), interpolation=mode, expand=expand, center=center, fill=fill
        )

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """A random angle."""
        return _between(*degrees)

    def forward(self, img: Image) -> Image:
        return F.rotate(img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(_Transform):
    """A random `functional.affine`, with each setting drawn uniformly from a range.

    `degrees` and `shear` are ranges of angles, or one number for that much either way. Four shears are a range along x
    and one along y. `scale` is a range, and `translate` the largest shift, as fractions of the width and the height.
    """

    def __init__(
        self, degrees: Range, translate: Sequence[float] | None = None, scale: Sequence[float] | None = None,
        shear: Range | None = None, interpolation: InterpolationMode | int = InterpolationMode.NEAREST, fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:  # fmt: skip
        shear = shear if shear is None or isinstance(shear, Sequence) else _range("shear", shear)
        if shear is not None and len(shear) not in (2, 4):
            raise ValueError(f"shear must be 1, 2 or 4 numbers, but is {shear}")
        super().__init__(degrees=_range("degrees", degrees), translate=translate, scale=scale, shear=shear)
        self.interpolation, self.fill, self.center = F.interpolation_mode(interpolation), fill, center

    @staticmethod
    def get_params(
        degrees: Sequence[float], translate: Sequence[float] | None, scale_ranges: Sequence[float] | None,
        shears: Sequence[float] | None, img_size: Sequence[int],
    ) -> tuple[float, tuple[int, ...], float, tuple[float, ...]]:  # fmt: skip
        """A random angle, shift, scale and pair of shears, for an image of (width, height)."""
        angle, shift, shear = _between(*degrees), [0, 0], [0.0, 0.0]
        if translate is not None:
            limits = [share * size for share, size in zip(translate, img_size, strict=True)]
            shift = [round(_between(-limit, limit)) for limit in limits]
        scale = 1.0 if scale_ranges is None else _between(*scale_ranges)
        if shears is not None:
            for axis in range(len(shears) // 2):
                shear[axis] = _between(*shears[2 * axis : 2 * axis + 2])
        return angle, tuple(shift), scale, tuple(shear)

    def forward(self, img: Image) -> Image:
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img))
        return F.affine(img, *drawn, self.interpolation, self.fill, self.center)
