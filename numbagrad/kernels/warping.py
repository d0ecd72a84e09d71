"""Bilinear reads of images at fractional positions. Images are (batch, channels, height, width)."""

from numbagrad.runtime.jit import Pointer, like, njit


@njit
def _sides(at: float, extent: int) -> tuple[int, int, float, float, float, float]:
    """The pixels on either side of a position, their weights, and whether each is in the image, as 1 or 0."""
    zero, one = like(at, 0), like(at, 1)
    if not -1 <= at < extent:
        return 0, 0, at if at != at else zero, zero, zero, zero
    below = int(at) - (at < int(at))
    part, has_below, has_above = at - like(at, below), like(at, below >= 0), like(at, below + 1 < extent)
    return max(below, 0), min(below + 1, extent - 1), (one - part) * has_below, part * has_above, has_below, has_above


@njit
def read(
    out: Pointer, image: Pointer, xs: Pointer, ys: Pointer, channels: int, height: int, width: int, points: int,
    start: int, stop: int,
) -> None:  # fmt: skip
    """An item is one point of one sample. The result is (batch, channels, points)."""
    for sample in range(start // points, (stop - 1) // points + 1):
        for i in range(max(start, sample * points), min(stop, (sample + 1) * points)):
            left, right, to_left, to_right, _, _ = _sides(xs[i], width)
            top, bottom, to_top, to_bottom, _, _ = _sides(ys[i], height)
            for plane in range(sample * channels, (sample + 1) * channels):
                upper, lower = (plane * height + top) * width, (plane * height + bottom) * width
                above = image[upper + left] * to_left + image[upper + right] * to_right
                below = image[lower + left] * to_left + image[lower + right] * to_right
                out[i + (plane - sample) * points] = above * to_top + below * to_bottom


@njit
def read_backward(
    to_image: Pointer, to_xs: Pointer, to_ys: Pointer, grad: Pointer, image: Pointer, xs: Pointer, ys: Pointer,
    channels: int, height: int, width: int, points: int, start: int, stop: int,
) -> None:  # fmt: skip
    """An item is one sample. The image's gradient starts at zero."""
    for sample in range(start, stop):
        for i in range(sample * points, (sample + 1) * points):
            left, right, to_left, to_right, has_left, has_right = _sides(xs[i], width)
            top, bottom, to_top, to_bottom, has_top, has_bottom = _sides(ys[i], height)
            across = down = like(grad, 0)
            for plane in range(sample * channels, (sample + 1) * channels):
                g = grad[i + (plane - sample) * points]
                upper, lower = (plane * height + top) * width, (plane * height + bottom) * width
                if to_image is not None:
                    to_image[upper + left] += g * to_top * to_left
                    to_image[upper + right] += g * to_top * to_right
                    to_image[lower + left] += g * to_bottom * to_left
                    to_image[lower + right] += g * to_bottom * to_right
                a, b, c, d = image[upper + left], image[upper + right], image[lower + left], image[lower + right]
                across += g * ((b * has_right - a * has_left) * to_top + (d * has_right - c * has_left) * to_bottom)
                down += g * ((c * has_bottom - a * has_top) * to_left + (d * has_bottom - b * has_top) * to_right)
            to_xs[i], to_ys[i] = across, down
