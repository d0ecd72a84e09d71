"""Max pooling. A position is an element's number within its plane, in an integer as wide as the elements.

As in PyTorch, the first of equal maxima is chosen, and any NaN takes the place of what came before it.
"""

from numbagrad.codegen.simd import (
    any_lane,
    first_lanes,
    lane_numbers,
    lanes,
    load,
    max_lanes,
    prefetch,
    splat,
    store,
    where,
)
from numbagrad.codegen.simd import maximum as larger
from numbagrad.kernels.conv.rows import clear, load_every, transpose
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, njit

AHEAD = 512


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


@inline
def window_maximum(
    image: Pointer, step: int, count: Value, box: Value, axes: Value, lowest: Value, like: Pointer
) -> Value:
    """With a plane in each of `count` lanes, and pixels `step` apart. `like` gives the positions their type."""
    ((front, back), (top, bottom), (left, right)), (z, y, x) = box, axes
    corner, inside = (front * y.size + top) * x.size + left, front < back and top < bottom and left < right
    best, place, k = splat(image, lowest), splat(like, corner if inside else -1), front
    while k < back:
        i = top
        while i < bottom:
            line, j = (k * y.size + i) * x.size, left
            while j < right:
                if count is not None:
                    prefetch(image, (line + j) * step + AHEAD)
                value = load(image, (line + j) * step, count)
                better = (value > best) | (value != value)
                best, place = where(better, value, best), where(better, splat(like, line + j), place)
                j += x.dilation
            i += y.dilation
        k += z.dilation
    return best, place


@njit
def channels_last(
    source: Pointer, out: Pointer, positions: Value, lowest: Value, axes: Value, channels: int, start: int, stop: int
) -> None:
    """An item is a row of outputs, and vectors run along the channels."""
    (z, y, x), (chosen, wanted) = axes, positions
    for item in range(start, stop):
        rest, r = divmod(item, y.outputs)
        number, d = divmod(rest, z.outputs)
        image, slices, lines = advance(source, number * z.size * y.size * x.size * channels), window(z, d), window(y, r)
        for c in range(x.outputs):
            box, at = (slices, lines, window(x, c)), (item * x.outputs + c) * channels
            for j in range(0, channels, lanes(source)):
                best, place = window_maximum(advance(image, j), channels, channels - j, box, axes, lowest, chosen)
                prefetch(out, at + j + AHEAD)
                store(out, at + j, best, channels - j)
                if wanted:
                    prefetch(chosen, at + j + AHEAD)
                    store(chosen, at + j, place, channels - j)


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
                    box = (front, back), (top, bottom), window(x, c)
                    best, place = window_maximum(image, size, None, box, axes, lowest, chosen)
                    store(values, at, best)
                    store(places, at, place)
                    at += size
        transpose(values, size, advance(out, first * outputs), outputs, outputs, count, spare)
        if wanted:
            transpose(places, size, advance(chosen, first * outputs), outputs, outputs, count, spare_places)


@inline
def row_maximum(row: Pointer, length: int) -> Value:
    """The largest element of a row, or NaN if any element is NaN."""
    size = lanes(row)
    whole = (length - 1) // size * size
    best = where(first_lanes(row, length - whole), load(row, whole, length - whole), row[0])
    for j in range(0, whole, size):
        prefetch(row, j + AHEAD)
        best = larger(best, load(row, j))
    return max_lanes(best)


@inline
def position_in(row: Pointer, length: int, value: Value) -> int:
    """The first element that equals the value, or the last NaN. It stays in the row, even if the row has changed."""
    j = 0
    if value != value:
        j = length - 1
        while j and row[j] == row[j]:
            j -= 1
        return j
    while j + lanes(row) < length and not any_lane(load(row, j) == value):
        j += lanes(row)
    while j + 1 < length and row[j] != value:
        j += 1
    return j


@njit
def large_windows(source: Pointer, out: Pointer, positions: Value, axes: Value, start: int, stop: int) -> None:
    """An item is one output. Vectors find the row of its maximum, and only that row is searched."""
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
                first = (k * y.size + i) * x.size + left
                peak = row_maximum(advance(image, first), right - left)
                if peak > best or peak != peak:
                    best, place = peak, first
        place += position_in(advance(image, place), right - left, best)
        out[item] = image[place]
        if positions[1]:
            positions[0][item] = place


@njit
def scatter(grad: Pointer, positions: Pointer, out: Pointer, sizes: Value, start: int, stop: int) -> None:
    """Add each gradient to zeros, at its position. A window that is all padding has none.

    An item is a plane, or all the `channels` of an image in which they come last.
    """
    outputs, volume, channels = sizes
    for item in range(start, stop):
        target, first = advance(out, item * volume * channels), item * outputs * channels
        clear(target, volume * channels)
        if channels == 1:
            for i in range(first, first + outputs):
                place = positions[i]
                if 0 <= place < volume:
                    target[place] += grad[i]
            continue
        for pixel in range(first, first + outputs * channels, channels):
            for j in range(channels):
                place = positions[pixel + j]
                if 0 <= place < volume:
                    target[place * channels + j] += grad[pixel + j]


@njit
def gather(source: Pointer, positions: Pointer, out: Pointer, sizes: Value, start: int, stop: int) -> None:
    """Read each output from its position in its own plane. A position outside the plane gives 0."""
    outputs, volume, channels = sizes
    for item in range(start, stop):
        for i in range(item * outputs * channels, (item + 1) * outputs * channels):
            place = (item * volume + positions[i]) * channels + i % channels
            out[i] = source[place] if 0 <= positions[i] < volume else 0
