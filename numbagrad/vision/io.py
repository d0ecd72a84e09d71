"""Image files as uint8 tensors of (channels, height, width), through Pillow."""

import enum
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

import numbagrad
from numbagrad.compat import module_paths
from numbagrad.core.tensor import Tensor
from numbagrad.vision import pillow

__all__ = ["ImageReadMode", "decode_image", "encode_jpeg", "encode_png", "read_file", "read_image", "write_file"]

File = str | os.PathLike[str]
_PILLOW_MODES = (None, "L", "LA", "RGB", "RGBA")


class ImageReadMode(enum.Enum):
    """The channels to convert an image to."""

    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = range(5)
    RGBA = 4


def read_file(path: File) -> Tensor:
    """A file's bytes, as a uint8 vector."""
    return numbagrad.from_numpy(np.fromfile(path, np.uint8))


def write_file(filename: File, data: Tensor) -> None:
    """Write a uint8 vector to a file."""
    Path(filename).write_bytes(_bytes_in(data))


def _bytes_in(data: Tensor) -> bytes:
    if data.dtype is not numbagrad.uint8 or data.ndim != 1:
        raise RuntimeError(f"a file's contents are a uint8 vector, but got {data._layout}")
    return data.numpy().tobytes()


def _frame(image: Any, mode: str | None) -> Tensor:
    if image.mode.startswith("I;16") and mode in ("LA", "RGB", "RGBA"):  # which Pillow would clip to 8 bits
        grey = _frame(image, None)
        return numbagrad.cat([grey] * len(mode.rstrip("A")) + [numbagrad.full_like(grey, 65535)] * ("A" in mode))
    keeps = mode is None or image.mode.startswith("I;16")
    array = np.array(image.convert("L") if keeps and image.mode == "1" else image if keeps else image.convert(mode))
    return numbagrad.from_numpy(array.reshape(*array.shape[:2], -1)).permute(2, 0, 1)


def decode_image(
    input: Tensor | File,
    mode: ImageReadMode | str | int = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """The pixels in a file, or in a vector of its bytes. A GIF is RGB, and has a first axis if it has several frames.

    A grey PNG of 16 bits gives uint16.
    """
    wanted = _PILLOW_MODES[(ImageReadMode[mode.upper()] if isinstance(mode, str) else ImageReadMode(mode)).value]
    source = io.BytesIO(_bytes_in(input) if isinstance(input, Tensor) else Path(input).read_bytes())
    try:
        image = pillow.module().open(source)
        if image.format == "GIF":
            frames = [_frame(frame, "RGB") for frame in pillow.module("ImageSequence").Iterator(image)]
            return frames[0] if len(frames) == 1 else numbagrad.stack(frames)
        return _frame(pillow.module("ImageOps").exif_transpose(image) if apply_exif_orientation else image, wanted)
    except OSError as error:
        raise RuntimeError(f"cannot decode the image: {error}") from error


read_image = decode_image


def _encoded(input: Tensor, format: str, **options: int) -> Tensor:
    if input.dtype is not numbagrad.uint8 or input.ndim != 3 or len(input) not in (1, 3):
        raise RuntimeError(f"an image to encode is uint8, with 1 or 3 channels first, but got {input._layout}")
    pillow.module().fromarray(input.permute(1, 2, 0).squeeze(2).numpy()).save(file := io.BytesIO(), format, **options)
    return numbagrad.frombuffer(bytearray(file.getvalue()), dtype=numbagrad.uint8)


def encode_png(input: Tensor, compression_level: int = 6) -> Tensor:
    """The bytes of a PNG file of an image. The level goes from 0 to 9."""
    return _encoded(input, "PNG", compress_level=compression_level)


def encode_jpeg(input: Tensor, quality: int = 75) -> Tensor:
    """The bytes of a JPEG file of an image. The quality goes from 1 to 100."""
    return _encoded(input, "JPEG", quality=quality)


module_paths.publish(__name__)
