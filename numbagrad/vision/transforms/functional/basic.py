"""Converting, resizing and cutting images."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional as F
from numbagrad.vision import pillow

Image: TypeAlias = Any
Size: TypeAlias = int | Sequence[int]


class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # in the order of its numbers


def interpolation_mode(mode: InterpolationMode | int) -> InterpolationMode:
    return InterpolationMode(_PILLOW_FILTERS[mode] if isinstance(mode, int) else mode)


def pair(size: Size) -> tuple[int, int]:
    sizes = list(size) if isinstance(size, Sequence) else [size]
    if len(sizes) not in (1, 2):
        raise ValueError(f"a size must be one number or (height, width), but is {size}")
    return int(sizes[0]), int(sizes[-1])


def height_and_width(img: Image) -> tuple[int, int]:
    if isinstance(img, Tensor):
        return img.shape[-2], img.shape[-1]
    if not pillow.is_image(img):
        raise TypeError(f"img should be PIL Image or Tensor. Got {type(img)}")
    return img.height, img.width


def get_dimensions(img: Image) -> list[int]:
    height, width = height_and_width(img)
    return [(img.shape[-3] if img.ndim > 2 else 1) if isinstance(img, Tensor) else len(img.getbands()), height, width]


def get_image_size(img: Image) -> list[int]:
    return list(height_and_width(img)[::-1])


def white(dtype: dtypes.dtype) -> float:
    return 1 if dtype.is_floating_point or dtype is dtypes.bool else numbagrad.iinfo(dtype).max


def convert_image_dtype(image: Tensor, dtype: dtypes.dtype = dtypes.float32) -> Tensor:
    """Convert, and rescale so that white stays white."""
    if not isinstance(image, Tensor):
        raise TypeError(f"img should be Tensor Image. Got {type(image)}")
    source = image.dtype
    if source is dtype or (source.is_floating_point and dtype.is_floating_point):
        return image.to(dtype)
    if dtype.is_floating_point:
        return image.to(dtype.arithmetic).div(white(source)).to(dtype)
    before, after = int(white(source)) + 1, int(white(dtype)) + 1  # the numbers of levels
    if not source.is_floating_point:
        return (image.long() // (before // after)).to(dtype) if before > after else image.to(dtype) * (after // before)
    if dtype.itemsize >= source.arithmetic.itemsize:
        raise RuntimeError(f"The cast from {source} to {dtype} cannot be performed safely.")
    # Each level gets an equal share of [0, 1]. Rounding may take 1 itself to the level beyond the last.
    levels = image.to(source.arithmetic) * (after - 1e-3)
    return levels.masked_fill_(levels == after, after - 1).to(dtype)


def in_floats(img: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of a floating-point batch of (1, planes, height, width) to an image of any shape and dtype."""
    planes = img.reshape(1, -1, *img.shape[-2:])
    result = function(planes if img.is_floating_point() else planes.float())
    if not img.is_floating_point():
        result = (result.clamp(0, 255) if img.dtype is dtypes.uint8 else result).round().to(img.dtype)
    return result.reshape(*img.shape[:-2], *result.shape[-2:])


def pillow_filter(mode: InterpolationMode | int) -> int:
    return _PILLOW_FILTERS.index(interpolation_mode(mode).value.removesuffix("-exact"))


def pillow_colour(img: Image, fill: Any) -> Any:
    levels = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    levels = [x if img.mode == "F" else int(x) for x in (levels * len(img.getbands()) if len(levels) == 1 else levels)]
    return tuple(levels) if len(levels) > 1 else levels[0]


def channels_first(array: Any) -> Tensor:
    if array.ndim not in (2, 3):
        raise ValueError(f"pic should be 2/3 dimensional. Got {array.ndim} dimensions.")
    return numbagrad.from_numpy(np.ascontiguousarray(array[None] if array.ndim == 2 else array.transpose(2, 0, 1)))


def _pixels(pic: Image) -> Any:
    """A copy of a PIL image's values, as (height, width, channels)."""
    if not pillow.is_image(pic):
        raise TypeError(f"pic should be PIL Image. Got {type(pic)}")
    array = np.atleast_3d(np.array(pic))
    # Pillow's true is the byte 255, and its 16-bit images may be of either byte order.
    return array.view(np.uint8) != 0 if pic.mode == "1" else array.astype(array.dtype.name, copy=False)


def pil_to_tensor(pic: Image) -> Tensor:
    """A PIL image's values as they are."""
    return numbagrad.from_numpy(_pixels(pic)).permute(2, 0, 1)


def to_tensor(pic: Image) -> Tensor:
    """A PIL image or an array of (height, width, [channels]). Bytes are scaled to [0, 1], and nothing else is."""
    if isinstance(pic, np.ndarray):
        values = channels_first(pic)
    else:
        array = _pixels(pic.convert("L") if getattr(pic, "mode", None) == "1" else pic)
        values = channels_first(array.view(np.int16) if pic.mode == "I;16" else array)  # signed, as in torchvision
    return values / 255 if values.dtype is dtypes.uint8 else values


# For each number of channels and dtype, the modes that an image can have. The first is the default.
_MODES = {
    (1, "uint8"): ["L"], (1, "int16"): ["I;16"], (1, "uint16"): ["I;16"], (1, "int32"): ["I"], (1, "float32"): ["F"],
    (2, "uint8"): ["LA"], (3, "uint8"): ["RGB", "YCbCr", "HSV"], (4, "uint8"): ["RGBA", "CMYK", "RGBX"],
}  # fmt: skip


def to_pil_image(pic: Any, mode: str | None = None) -> Image:
    """A tensor of ([channels], height, width) or an array of (height, width, [channels]). Floats are in [0, 1]."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise TypeError(f"pic should be Tensor or ndarray. Got {type(pic)}.")
    array = pic if isinstance(pic, np.ndarray) else (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).detach().numpy()
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"pic should have 2 or 3 dimensions and up to 4 channels, but has shape {list(pic.shape)}")
    array = np.atleast_3d((array * 255).astype("uint8") if array.dtype.kind == "f" and mode != "F" else array)
    height, width, channels = array.shape
    modes = _MODES.get((channels, array.dtype.name), [])
    if mode is not None and mode not in modes:
        raise ValueError(f"{channels} channels of {array.dtype} cannot have the mode {mode}, only one of {modes}")
    if not modes:
        raise TypeError(f"Input type {array.dtype} is not supported with {channels} channels")
    return pillow.module().frombytes(mode or modes[0], (width, height), np.ascontiguousarray(array, array.dtype.name))


def _per_channel(values: Any, dtype: dtypes.dtype) -> Tensor:
    tensor = numbagrad.as_tensor(values, dtype=dtype)
    return tensor.view(-1, 1, 1) if tensor.ndim == 1 else tensor


def _statistics(mean: Any, std: Any, dtype: dtypes.dtype) -> tuple[Tensor, Tensor]:
    divisor = _per_channel(std, dtype)
    if not divisor.all():
        raise ValueError(f"std evaluated to zero after conversion to {dtype}, leading to division by zero.")
    return _per_channel(mean, dtype), divisor


_remembered_statistics = functools.lru_cache(maxsize=64)(_statistics)


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """(tensor - mean) / std, with a mean and a deviation for each channel."""
    if not isinstance(tensor, Tensor) or not tensor.dtype.is_floating_point:
        raise TypeError(f"img should be a float tensor. Got {getattr(tensor, 'dtype', type(tensor))}.")
    if tensor.ndim < 3:
        raise ValueError(f"Expected a tensor image of size (..., C, H, W). Got {list(tensor.shape)}")
    if isinstance(mean, tuple | list) and isinstance(std, tuple | list):
        mean, std = _remembered_statistics(tuple(mean), tuple(std), tensor.dtype)
    else:
        mean, std = _statistics(mean, std, tensor.dtype)
    return (tensor if inplace else tensor.clone()).sub_(mean).div_(std)


def resized_shape(height: int, width: int, size: Size, max_size: int | None) -> tuple[int, int]:
    if isinstance(size, Sequence) and len(size) != 1:
        if max_size is not None:
            raise ValueError("max_size should only be passed if size specifies the length of the smaller edge")
        return pair(size)
    short = pair(size)[0]
    long = int(short * max(height, width) / min(height, width))
    if max_size is not None and max_size <= short:
        raise ValueError(f"max_size = {max_size} must be strictly greater than the requested size {size}")
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


def resize(
    img: Image,
    size: Size,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Image:
    """To (height, width), or with one number so that the shorter side has that length."""
    before, mode = height_and_width(img), interpolation_mode(interpolation).value
    after = resized_shape(*before, size, max_size)
    if after == before:
        return img
    if not isinstance(img, Tensor):
        return img.resize(after[::-1], pillow_filter(interpolation))
    smooth = bool(antialias) and not mode.startswith("nearest")
    return in_floats(img, lambda planes: F.interpolate(planes, after, mode=mode, antialias=smooth))


def four_sides(padding: Size) -> list[int]:
    amounts = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(amounts) not in (1, 2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 amounts, but is {padding}")
    return amounts * (4 // len(amounts))


def pad(img: Image, padding: Size, fill: Any = 0, padding_mode: str = "constant") -> Image:
    """`padding` is one amount, (left and right, top and bottom), or (left, top, right, bottom)."""
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"cannot pad in the mode {padding_mode!r}")
    (left, top, right, bottom), (height, width) = four_sides(padding), height_and_width(img)
    if padding_mode == "constant" and isinstance(img, Tensor):
        return F.pad(img, (left, right, top, bottom), value=fill)
    if padding_mode == "constant":
        return pillow.module("ImageOps").expand(img, (left, top, right, bottom), pillow_colour(img, fill))
    rows, columns = _sources(height, top, bottom, padding_mode), _sources(width, left, right, padding_mode)
    if isinstance(img, Tensor):
        return img[..., numbagrad.from_numpy(rows)[:, None], numbagrad.from_numpy(columns)]
    padded = pillow.module().fromarray(np.asarray(img)[rows[:, None], columns])
    if img.mode == "P":
        padded.putpalette(img.getpalette())
    return padded


def _sources(length: int, before: int, after: int, mode: Any) -> Any:
    kept = np.arange(max(-before, 0), length + min(after, 0))
    return np.pad(kept, (max(before, 0), max(after, 0)), mode)


def crop(img: Image, top: int, left: int, height: int, width: int) -> Image:
    """What lies outside the image is 0."""
    if not isinstance(img, Tensor):
        return img.crop((left, top, left + width, top + height))
    inside = img[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[-2:] == (height, width):
        return inside
    above, before = min(max(-top, 0), height), min(max(-left, 0), width)
    return F.pad(inside, (before, width - before - inside.shape[-1], above, height - above - inside.shape[-2]))


def center_crop(img: Image, output_size: Size) -> Image:
    sizes = pair(output_size)
    spare = [have - want for have, want in zip(height_and_width(img), sizes, strict=True)]
    top, left = (round(amount / 2) if amount >= 0 else -(-amount // 2) for amount in spare)
    return crop(img, top, left, *sizes)


def resized_crop(
    img: Image,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Image:
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Image) -> Image:
    return img.flip(-1) if isinstance(img, Tensor) else pillow.module("ImageOps").mirror(img)


def vflip(img: Image) -> Image:
    return img.flip(-2) if isinstance(img, Tensor) else pillow.module("ImageOps").flip(img)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Set the rectangle whose top is `i` and left is `j` to `v`."""
    if not isinstance(img, Tensor):
        raise TypeError(f"img should be Tensor Image. Got {type(img)}")
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v
    return img
