"""Max pooling. A position is an element's number within its plane, in an integer as wide as the elements.

As in PyTorch, the first of equal maxima is chosen, and any NaN takes the place of what came before it.
"""

from numbagrad.kernels.rows import load_every
from numbagrad.kernels.simd import lane_numbers, lanes, splat, store, where
from numbagrad.runtime.jit import Pointer, Value, advance, ceil_div, inline, njit


@inline
def inner_taps(axis: Value, output: int) -> Value:
    """The input positions that a window has within the image, as a range."""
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
    offsets = lane_numbers(chosen) * x.stride
    for plane in range(start, stop):
        image = advance(source, plane * z.size * y.size * x.size)
        for d in range(z.outputs):
            front, back = inner_taps(z, d)
            for r in range(y.outputs):
                top, bottom = inner_taps(y, r)
                c = 0
                while c < x.outputs:
                    best, place, k = splat(source, lowest), splat(chosen, -1), front
                    while k < back:
                        i = top
                        while i < bottom:
                            line = (k * y.size + i) * x.size
                            for j in range(x.taps):
                                first = c * x.stride - x.padding + j * x.dilation
                                value = load_every(advance(image, line), first, x.stride, x.size)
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
def adaptive_range(axis: Value, output: int) -> Value:
    return output * axis.size // axis.outputs, ceil_div((output + 1) * axis.size, axis.outputs)


@njit
def adaptive_maximum(source: Pointer, out: Pointer, positions: Pointer, axes: Value, start: int, stop: int) -> None:
    """An item is a plane. Windows are the outermost loops, because finding one takes divisions."""
    z, y, x = axes
    volume, outputs = z.size * y.size * x.size, z.outputs * y.outputs * x.outputs
    batch = 1 + 4096 // volume
    for first in range(start, stop, batch):
        for output in range(outputs):
            rest, c = divmod(output, x.outputs)
            (front, back), (top, bottom) = adaptive_range(z, rest // y.outputs), adaptive_range(y, rest % y.outputs)
            left, right = adaptive_range(x, c)
            for plane in range(first, min(first + batch, stop)):
                image, place = advance(source, plane * volume), (front * y.size + top) * x.size + left
                best = image[place]
                for k in range(front, back):
                    for i in range(top, bottom):
                        line = (k * y.size + i) * x.size
                        for j in range(line + left, line + right):
                            value = image[j]
                            better = (value > best) | (value != value)
                            best, place = (value, j) if better else (best, place)
                out[plane * outputs + output], positions[plane * outputs + output] = best, place


@njit
def scatter(grad: Pointer, positions: Pointer, out: Pointer, outputs: int, volume: int, start: int, stop: int) -> None:
    """Add each gradient to a plane of zeros, at its position. A window that is all padding has none."""
    for plane in range(start, stop):
        target, i = advance(out, plane * volume), 0
        while i < volume:
            store(target, i, splat(out, 0), volume - i)
            i += lanes(out)
        for i in range(plane * outputs, (plane + 1) * outputs):
            place = positions[i]
            if 0 <= place < volume:
                target[place] += grad[i]


@njit
def gather(source: Pointer, positions: Pointer, out: Pointer, outputs: int, volume: int, start: int, stop: int) -> None:
    for plane in range(start, stop):
        for i in range(plane * outputs, (plane + 1) * outputs):
            out[i] = source[plane * volume + positions[i]] if 0 <= positions[i] < volume else 0
