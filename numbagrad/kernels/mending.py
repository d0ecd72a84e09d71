"""Winograd's method spreads an infinity or a NaN over a whole tile. This computes such outputs again, one by one."""

from numbagrad.kernels.simd import any_lane, lanes, load, splat
from numbagrad.runtime.jit import Pointer, Value, advance, inline, like, njit


@inline
def is_spoilt(pixels: Pointer, count: int) -> bool:
    """Whether any of an even number of vectors holds an infinity or a NaN."""
    size, even, odd = lanes(pixels), splat(pixels, 0), splat(pixels, 0)
    for i in range(0, count * size, 2 * size):
        even, odd = even + load(pixels, i), odd + load(pixels, i + size)
    total = even + odd
    return any_lane(total - total != splat(pixels, 0))


@inline
def output_at(images: Value, weight: Value, image: int, output: int, y: int, x: int) -> float:
    source, depth, height, width, above, before, _ = images
    taps, input_step, output_step, flip = weight
    total = like(source, 0)
    for channel in range(depth):
        plane = advance(source, (image * depth + channel) * height * width)
        for tap in range(9):
            i, j = y - above + tap // 3, x - before + tap % 3
            if 0 <= i < height and 0 <= j < width:
                place = channel * input_step + output * output_step + (8 - tap if flip else tap)
                total += plane[i * width + j] * taps[place]
        if total != total:  # so a training that has diverged costs little more
            break
    return total


@njit
def mend(images: Value, weight: Value, bias: Value, out: Value, image: int, channels: Value, rows: Value) -> None:
    """Over a range of channels and a range of rows. The other arguments are those of `winograd.convolve`."""
    result, depth, height, width = out
    for output in range(channels[0], channels[1]):
        plane, added = advance(result, (image * depth + output) * height * width), like(result, 0)
        if bias[1]:
            added = bias[0][output]
        for y in range(rows[0], rows[1]):
            for x in range(width):
                if plane[y * width + x] - plane[y * width + x] != 0:
                    plane[y * width + x] = added + output_at(images, weight, image, output, y, x)
