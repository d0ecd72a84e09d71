"""Max pooling. A position is an element's number within its plane, in an integer as wide as the elements.

As in PyTorch, the first of equal maxima is chosen, and any NaN takes the place of what came before it.
"""

from numbagrad.kernels.rows import clear, load_every, transpose
from numbagrad.kernels.simd import lane_numbers, lanes, load, splat, store, where
from numbagrad.runtime.jit import Pointer, Value, advance, ceil_div, inline, njit


@inline
def window(axis: Value, output: int) -> Value:
    """The input positions that a window has within the image, as a range. An adaptive axis has no taps."""
    if not axis.taps:
        return output * axis.size // axis.outputs, ceil_div((output + 1) * axis.size, axis.outputs)
    first = output * axis.stride - axis.padding
    stop = min(first + axis.taps * axis.dilation, axis.size)
    while first < 0:
        first += axis.dilation
    return first, stop


@njit
def maximum(source: Pointer, out: Pointer, positions: Value, lowest: Value, axes: Value, start: int, stop: int) -> None:
    """An item is a plane. `positions` is (pointer, whether to write them), and vectors run along the rows."""
    z, y, x = axes
    chosen, wanted = positions
    size, at = lanes(source), start * z.outputs * y.outputs * x.outputs
    offsets, ahead = lane_numbers(chosen) * x.stride, 1024 + y.taps * x.size
    for plane in range(start, stop):
        image = advance(source, plane * z.size * y.size * x.size)
        for d in range(z.outputs):
            front, back = window(z, d)
            for r in range(y.outputs):
                top, bottom = window(y, r)
                c = 0
                while c < x.outputs:
                    best, place, k = splat(source, lowest), splat(chosen, -1), front
                    while k < back:
                        i = top
                        while i < bottom:
                            line = (k * y.size + i) * x.size
                            for j in range(x.taps):
                                first = c * x.stride - x.padding + j * x.dilation
                                value = load_every(advance(image, line), first, x.stride, x.size, ahead)
                                column = offsets + first
                                better = (value > best) | (value != value) | (place < 0)
                                better &= (column >= 0) & (column < x.size)
                                best, place = where(better, value, best), where(better, column + line, place)
                            i += y.dilation
                        k += z.dilation
                    store(out, at + c, best, x.outputs - c)
                    if wanted:
                        store(chosen, at + c, place, x.outputs - c)
                    c += size
                at += x.outputs


@njit
def small_planes(
    source: Pointer,
    out: Pointer,
    positions: Value,
    lowest: Value,
    axes: Value,
    planes: int,
    scratch: Value,
    start: int,
    stop: int,
) -> None:
    """An item is as many planes as a vector has lanes. They are transposed, so that each plane has its own lane."""
    (z, y, x), (chosen, wanted), (image, values, places, spare, spare_places) = axes, positions, scratch
    size, volume, outputs = lanes(source), z.size * y.size * x.size, z.outputs * y.outputs * x.outputs
    for first in range(start * size, min(stop * size, planes), size):
        count, at = min(size, planes - first), 0
        transpose(advance(source, first * volume), volume, image, size, count, volume, image)
        for d in range(z.outputs):
            front, back = window(z, d)
            for r in range(y.outputs):
                top, bottom = window(y, r)
                for c in range(x.outputs):
                    left, right = window(x, c)
                    corner = (front * y.size + top) * x.size + left
                    inside = front < back and top < bottom and left < right
                    best, place, k = splat(source, lowest), splat(chosen, corner if inside else -1), front
                    while k < back:
                        i = top
                        while i < bottom:
                            line, j = (k * y.size + i) * x.size, left
                            while j < right:
                                value = load(image, (line + j) * size)
                                better = (value > best) | (value != value)
                                best, place = where(better, value, best), where(better, splat(chosen, line + j), place)
                                j += x.dilation
                            i += y.dilation
                        k += z.dilation
                    store(values, at, best)
                    store(places, at, place)
                    at += size
        transpose(values, size, advance(out, first * outputs), outputs, outputs, count, spare)
        if wanted:
            transpose(places, size, advance(chosen, first * outputs), outputs, outputs, count, spare_places)


@njit
def large_windows(source: Pointer, out: Pointer, positions: Value, axes: Value, start: int, stop: int) -> None:
    """An item is one output. Its maximum seldom changes, so plain branches serve."""
    z, y, x = axes
    for item in range(start, stop):
        rest, c = divmod(item, x.outputs)
        rest, r = divmod(rest, y.outputs)
        plane, d = divmod(rest, z.outputs)
        (front, back), (top, bottom), (left, right) = window(z, d), window(y, r), window(x, c)
        image, place = advance(source, plane * z.size * y.size * x.size), (front * y.size + top) * x.size + left
        best = image[place]
        for k in range(front, back):
            for i in range(top, bottom):
                line = (k * y.size + i) * x.size
                for j in range(line + left, line + right):
                    if image[j] > best or image[j] != image[j]:
                        best, place = image[j], j
        out[item] = best
        if positions[1]:
            positions[0][item] = place


@njit
def scatter(grad: Pointer, positions: Pointer, out: Pointer, outputs: int, volume: int, start: int, stop: int) -> None:
    """Add each gradient to a plane of zeros, at its position. A window that is all padding has none."""
    for plane in range(start, stop):
        target = advance(out, plane * volume)
        clear(target, volume)
        for i in range(plane * outputs, (plane + 1) * outputs):
            place = positions[i]
            if 0 <= place < volume:
                target[place] += grad[i]


@njit
def gather(source: Pointer, positions: Pointer, out: Pointer, outputs: int, volume: int, start: int, stop: int) -> None:
    for plane in range(start, stop):
        for i in range(plane * outputs, (plane + 1) * outputs):
            out[i] = source[plane * volume + positions[i]] if 0 <= positions[i] < volume else 0
