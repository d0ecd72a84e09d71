"""torchvision's newer transforms, for one image at a time: there are no boxes, masks or nested samples."""

from collections.abc import Callable, Mapping
from typing import Any

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.vision.transforms import augmentations, transforms
from numbagrad.vision.transforms.functional import Image, InterpolationMode
from numbagrad.vision.transforms.transforms import Compose, _Transform
from numbagrad.vision.transforms.v2 import functional

_HOOKS = ("check_inputs", "make_params", "transform", "_get_params", "_transform")


class _OneImage(_Transform):
    """Refuses what only torchvision's v2 can do, which the older transforms would ignore or misread."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if hook := next((name for name in _HOOKS if hasattr(cls, name)), None):
            raise NotImplementedError(f"{cls.__name__}.{hook} would never be called: override forward instead")

    def __call__(self, *inputs: object, **kwargs: object) -> Any:
        if len(inputs) > 1 or (inputs and isinstance(inputs[0], tuple | list | Mapping)):
            raise NotImplementedError(f"v2.{type(self).__name__} takes one image: nested samples are not supported")
        return super().__call__(*inputs, **kwargs)


def _unchanged(older: type) -> Any:
    return type(older.__name__, (_OneImage, older), {"__module__": __name__, "__doc__": older.__doc__})


CenterCrop = _unchanged(transforms.CenterCrop)
ConvertImageDtype = _unchanged(transforms.ConvertImageDtype)
Grayscale = _unchanged(transforms.Grayscale)
Normalize = _unchanged(transforms.Normalize)
Pad = _unchanged(transforms.Pad)
PILToTensor = _unchanged(transforms.PILToTensor)
ToPILImage = _unchanged(transforms.ToPILImage)
ToTensor = _unchanged(transforms.ToTensor)
ColorJitter = _unchanged(augmentations.ColorJitter)
GaussianBlur = _unchanged(augmentations.GaussianBlur)
RandomAffine = _unchanged(augmentations.RandomAffine)
RandomApply = _unchanged(augmentations.RandomApply)
RandomErasing = _unchanged(augmentations.RandomErasing)
RandomGrayscale = _unchanged(augmentations.RandomGrayscale)
RandomHorizontalFlip = _unchanged(augmentations.RandomHorizontalFlip)
RandomInvert = _unchanged(augmentations.RandomInvert)
RandomRotation = _unchanged(augmentations.RandomRotation)
RandomSolarize = _unchanged(augmentations.RandomSolarize)
RandomVerticalFlip = _unchanged(augmentations.RandomVerticalFlip)


class ToImage(_OneImage):
    """A PIL image or an array becomes a tensor of (channels, height, width), with its values as they are."""

    def forward(self, img: object) -> Tensor:
        return functional.to_image(img)


class ToDtype(_OneImage):
    """Converts a tensor, with `scale` so that white stays white."""

    def __init__(self, dtype: dtypes.dtype, scale: bool = False) -> None:
        super().__init__(dtype=dtype, scale=scale)

    def forward(self, img: Tensor) -> Tensor:
        return functional.to_dtype(img, self.dtype, self.scale)


class Lambda(_OneImage):
    """Applies a function, to anything or only to instances of the given types."""

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__(lambd=lambd, types=types or (object,))

    def forward(self, img: Any) -> Any:
        return self.lambd(img) if isinstance(img, self.types) else img


class Resize(_OneImage, transforms.Resize):
    """Resizes to (height, width), or the shorter side to one number. See `functional.resize` for the options."""

    def forward(self, img: Image) -> Image:
        return functional.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class RandomResizedCrop(_OneImage, augmentations.RandomResizedCrop):
    """A random part, resized to `size`. `scale` bounds its share of the area, and `ratio` its width over height."""

    def forward(self, img: Image) -> Image:
        part = self.get_params(img, self.scale, self.ratio)
        return functional.resized_crop(img, *part, self.size, self.interpolation, self.antialias)


class RandomCrop(_OneImage, augmentations.RandomCrop):
    """A random part of `size`, after any `padding`. `pad_if_needed` pads an image that is still too small.

    It uses the generator differently from the older `RandomCrop`: an axis with no room to spare draws no number.
    """

    def forward(self, img: Image) -> Image:
        left, top, right, bottom = functional.four_sides(self.padding or 0)
        rows, columns = functional.height_and_width(img)
        spare = [rows + top + bottom - self.size[0], columns + left + right - self.size[1]]
        down, across = (max(-room, 0) * self.pad_if_needed for room in spare)
        padding = left + across, top + down, right + across, bottom + down
        spare = [spare[0] + 2 * down, spare[1] + 2 * across]
        if min(spare) < 0:
            raise ValueError(f"a crop of {self.size} does not fit in an image of {(rows, columns)} and its padding")
        img = functional.pad(img, padding, self.fill, self.padding_mode) if any(padding) else img
        first_row, first_column = (room and augmentations.below(room + 1) for room in spare)
        return functional.crop(img, first_row, first_column, *self.size)


class RandomChoice(_OneImage, augmentations.RandomChoice):
    """One of the transforms, which the default generator picks with the weights `p`."""

    def forward(self, img: Image) -> Image:
        weights = self.p or [1] * len(self.transforms)
        if len(weights) != len(self.transforms):
            raise ValueError(f"there are {len(weights)} weights for {len(self.transforms)} transforms")
        chosen = numbagrad.tensor([weight / sum(weights) for weight in weights]).multinomial(1).item()
        return self.transforms[chosen](img)
