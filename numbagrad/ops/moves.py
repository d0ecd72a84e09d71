"""Steps that move elements through a tensor of offsets, for planners."""

import functools
import math
import operator

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, broadcast_shapes, broadcast_strides, layout_of
from numbagrad.core.plan import Plan
from numbagrad.core.steps import Ref
from numbagrad.runtime.kernel import Kernel

_LOCATE = Kernel("indexing.locate")
_READ = Kernel("indexing.mover", mode="set", reads=True)
_WRITE = {mode: Kernel("indexing.mover", mode=mode, reads=False) for mode in ("set", "add", "prod", "amax", "amin")}
_FOR_BOOLS = {"add": "amax", "prod": "amin"}
_USUAL_RANK = 3  # shallower nests are padded to it, and share its machine code
_ENOUGH_ITEMS = 8
_MIN_CHUNK_BYTES = 256  # threads that cut rows any finer fight over cache lines

Axis = tuple[int, int, int, int]  # extent, then strides: the target's, the source's and the offsets'


class OutOfRange(IndexError, RuntimeError):
    """PyTorch raises one or the other for a bad index, depending on the op and even on the shapes."""


def out_of_range(index: int, axis: int, size: int) -> OutOfRange:
    return OutOfRange(f"index {index} is out of bounds for dimension {axis} with size {size}")


def as_bytes(x: Ref) -> Ref:
    return x._replace(layout=layout_of(x.shape, dtypes.uint8, x.strides)) if x.dtype is dtypes.bool else x


def locate(plan: Plan, x: Ref, indices: list[tuple[int, Ref]], wraps: bool) -> Ref:
    """Check the indices, each of which is for an axis of x. Returns how far into x they lead together."""
    parts = []
    for axis, index in indices:
        distinct = tuple([n if stride else min(n, 1) for n, stride in zip(index.shape, index.strides, strict=True)])
        index, offsets = plan.contiguous(index.view(distinct, index.strides)), plan.empty(distinct, dtypes.int64)
        size, count = x.shape[axis], offsets.numel
        error = functools.partial(out_of_range, axis=axis, size=size)
        arguments = (offsets, index, size, size * wraps, x.strides[axis])
        plan.launch(_LOCATE, *arguments, writes=[offsets], items=count, work=0.2 * count, error=error)
        parts.append(offsets)
    if len(parts) == 1:
        return parts[0]
    total = plan.empty(broadcast_shapes(*[part.shape for part in parts]), dtypes.int64)
    return plan.loop(total, lambda *terms: functools.reduce(operator.add, terms), *parts)


def read(plan: Plan, out: Ref, x: Ref, strides: Shape, offsets: Ref) -> Ref:
    """Each element of `out` comes from x: from its own position times `strides`, plus its offset."""
    axes = _merged(out.shape, out.strides, strides, broadcast_strides(offsets.layout, out.shape))
    _launch(plan, _READ, out, x, offsets, axes)
    return out


def write(plan: Plan, x: Ref, strides: Shape, offsets: Ref, source: Ref, mode: str) -> Ref:
    """The reverse of `read`. `mode` is set, add, prod, amax or amin; 16-bit floats can only be set."""
    axes = _merged(source.shape, strides, source.strides, broadcast_strides(offsets.layout, source.shape))
    _launch(plan, _WRITE[_FOR_BOOLS.get(mode, mode) if x.dtype is dtypes.bool else mode], x, source, offsets, axes)
    return x


def _merged(shape: Shape, *strides: Shape) -> list[Axis]:
    axes: list[Axis] = []
    for extent, a, b, c in zip(shape, *strides, strict=True):
        if axes and axes[-1][1:] == (a * extent, b * extent, c * extent):
            axes[-1] = (axes[-1][0] * extent, a, b, c)
        elif extent != 1:
            axes.append((extent, a, b, c))
    return [(1, 0, 0, 0)] * (_USUAL_RANK - len(axes)) + axes


def _cut(axes: list[Axis], itemsize: int) -> tuple[int, int]:
    """The axis to share among threads, and the steps in an item. The target must move along it, or they could meet."""
    best, most = (0, axes[0][0]), 1
    for i, (extent, stride, _, _) in enumerate(axes):
        chunk = -(-_MIN_CHUNK_BYTES // (stride * itemsize)) if stride else extent
        if most < min(extent // chunk, _ENOUGH_ITEMS):
            best, most = (i, chunk), extent // chunk
    return best


def _launch(plan: Plan, kernel: Kernel, target: Ref, source: Ref, offsets: Ref, axes: list[Axis]) -> None:
    count = math.prod([axis[0] for axis in axes])
    if not count:
        return
    cut, chunk = _cut(axes, target.dtype.itemsize)
    columns, *strides = axes[-1]
    work = count / columns * (2 + columns * (0.08 if strides in ([1, 1, 0], [1, 0, 0]) else 0.5))
    target, source, items = as_bytes(target), as_bytes(source), -(-axes[cut][0] // chunk)
    plan.launch(kernel, target, source, offsets, tuple(axes), cut, chunk, writes=[target], items=items, work=work)
