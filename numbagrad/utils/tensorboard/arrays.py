"""Turning what users log into arrays, and arrays into pictures."""

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.extras import needing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

with needing("pillow", "utils.tensorboard"):
    from PIL import Image, ImageDraw

Array = NDArray[Any]
Values = Tensor | ArrayLike


def array_of(value: Values) -> Array:
    """A tensor, an array or numbers, as an array. bfloat16, which NumPy lacks, becomes float32."""
    if isinstance(value, Tensor):
        return (value.detach().float() if value.dtype is dtypes.bfloat16 else value.detach()).numpy()
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise NotImplementedError(f"expected numbers, an array or a tensor, but got a {type(value).__name__}")
    return array


def number_of(value: Values) -> float:
    """The one element of a tensor, an array or a number."""
    array = array_of(value)
    if array.size != 1:
        raise AssertionError(f"a scalar must have one element, but this has shape {list(array.shape)}")
    return float(array.item())


def bytes_of(images: Values, dataformats: str) -> Array:
    """A batch of images as uint8 in the order NHWC, with colour. Any other dtype is taken to run from 0 to 1."""
    array, axes = array_of(images), dataformats.upper()
    if len(axes) != array.ndim or len(set(axes)) != len(axes) or not set("HW") <= set(axes) <= set("NHWC"):
        raise AssertionError(f"dataformats {dataformats!r} does not describe an image of shape {list(array.shape)}")
    axes += "".join(axis for axis in "NC" if axis not in axes)
    array = array.reshape(array.shape + (1,) * (4 - array.ndim)).transpose([axes.index(axis) for axis in "NHWC"])
    if array.dtype != np.uint8:
        array = (array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    return array.repeat(3, axis=-1) if array.shape[-1] == 1 else array


def grid(batch: Array, columns: int, rows: int | None = None) -> Image.Image:
    """NHWC images side by side, row after row. The places left over are black."""
    count, height, width, channels = batch.shape
    rows = rows or math.ceil(count / columns)
    cells = np.pad(batch, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    tiled = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return Image.fromarray(tiled.reshape(rows * height, columns * width, channels))


def draw_boxes(picture: Image.Image, boxes: Array, labels: Sequence[str] | None) -> None:
    """Each row of `boxes` is left, top, right and bottom."""
    pen = ImageDraw.Draw(picture)
    for number, (left, top, right, bottom) in enumerate(boxes.tolist()):
        pen.line([(left, top), (left, bottom), (right, bottom), (right, top), (left, top)], "red", width=2)
        if labels:
            *_, width, height = pen.textbbox((0, 0), labels[number])
            pen.rectangle((left, bottom - height, left + width, bottom), "red")
            pen.text((left, bottom - height), labels[number], "black")


def encoded(picture: Image.Image, format: str = "PNG", **options: object) -> bytes:
    """The bytes of an image file. The options are those of Pillow's `save`."""
    output = io.BytesIO()
    picture.save(output, format, **options)
    return output.getvalue()


def rendered(figure: "Figure", close: bool) -> Array:
    """A matplotlib figure's pixels, in the order HWC."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.array(canvas.buffer_rgba())[..., :3]
    if close:
        pyplot.close(figure)
    return pixels
