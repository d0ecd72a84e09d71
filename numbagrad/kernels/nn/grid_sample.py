"""Bilinear reads of images at fractional positions. Images are (batch, channels, height, width)."""

from numbagrad.runtime.jit.dialect import Pointer, Value, advance, inline, like, njit


@inline
def _sides(at: float, extent: int) -> tuple[int, float, float]:
    """The pixel before a position, its weight, and that of the next. Far outside, neither is in the image."""
    if not -1 <= at < extent:
        return -2, at - at, at - at  # NaN unless the position is finite
    below = int(at) - (at < int(at))
    part = at - like(at, below)
    return below, like(at, 1) - part, part


@inline
def _existing(top: int, left: int, height: int, width: int) -> Value:
    """Which of four pixels are in the image, row by row."""
    upper, lower, first, second = top >= 0, 0 <= top + 1 < height, left >= 0, 0 <= left + 1 < width
    return upper & first, upper & second, lower & first, lower & second


@inline
def _four(corner: Pointer, width: int, exists: Value) -> Value:
    zero = like(corner, 0)
    a, b = corner[0] if exists[0] else zero, corner[1] if exists[1] else zero
    return a, b, corner[width] if exists[2] else zero, corner[width + 1] if exists[3] else zero


@njit
def read(
    out: Pointer, image: Pointer, xs: Pointer, ys: Pointer, channels: int, height: int, width: int, points: int,
    start: int, stop: int,
) -> None:  # fmt: skip
    """An item is one point of one sample. The result is (batch, channels, points)."""
    for sample in range(start // points, (stop - 1) // points + 1):
        for i in range(max(start, sample * points), min(stop, (sample + 1) * points)):
            (left, to_left, to_right), (top, to_top, to_bottom) = _sides(xs[i], width), _sides(ys[i], height)
            exists = _existing(top, left, height, width)
            for plane in range(sample * channels, (sample + 1) * channels):
                a, b, c, d = _four(advance(image, (plane * height + top) * width + left), width, exists)
                above, below = a * to_left + b * to_right, c * to_left + d * to_right
                out[i + (plane - sample) * points] = above * to_top + below * to_bottom


@njit
def read_backward(
    to_image: Pointer, to_xs: Pointer, to_ys: Pointer, grad: Pointer, image: Pointer, xs: Pointer, ys: Pointer,
    channels: int, height: int, width: int, points: int, start: int, stop: int,
) -> None:  # fmt: skip
    """An item is one sample. The image's gradient starts at zero."""
    for sample in range(start, stop):
        for i in range(sample * points, (sample + 1) * points):
            (left, to_left, to_right), (top, to_top, to_bottom) = _sides(xs[i], width), _sides(ys[i], height)
            exists = _existing(top, left, height, width)
            weights = to_top * to_left, to_top * to_right, to_bottom * to_left, to_bottom * to_right
            across = down = like(grad, 0)
            for plane in range(sample * channels, (sample + 1) * channels):
                g, corner = grad[i + (plane - sample) * points], (plane * height + top) * width + left
                if to_image is not None:
                    for k in range(4):
                        if exists[k]:
                            to_image[corner + k // 2 * width + k % 2] += g * weights[k]
                a, b, c, d = _four(advance(image, corner), width, exists)
                across += g * ((b - a) * to_top + (d - c) * to_bottom)
                down += g * ((c - a) * to_left + (d - b) * to_right)
            to_xs[i], to_ys[i] = across, down
