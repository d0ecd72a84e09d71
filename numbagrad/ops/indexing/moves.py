"""Steps that move elements through a tensor of indices, for planners."""

import functools
import math
import operator
from typing import NamedTuple

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, broadcast_shapes, broadcast_strides, layout_of
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Ref
from numbagrad.runtime.jit.kernel import Kernel
from numbagrad.symbols import lesser

_LOCATE = Kernel("indexing.gather_scatter.locate")
_READ = Kernel("indexing.gather_scatter.mover", mode="set", reads=True)
_WRITE = {
    mode: Kernel("indexing.gather_scatter.mover", mode=mode, reads=False)
    for mode in ("set", "add", "prod", "amax", "amin")
}
_FOR_BOOLS = {"add": "amax", "prod": "amin"}
_USUAL_RANK = 3  # shallower nests are padded to it, and share its machine code
_ENOUGH_ITEMS = 8
_MIN_CHUNK_BYTES = 256  # threads that cut rows any finer fight over cache lines

Axis = tuple[int, int, int, int]  # extent, then strides: the target's, the source's and the index's


class OutOfRange(IndexError, RuntimeError):
    """A bad index. It is both types, as PyTorch raises one or the other depending on the op and even on the shapes."""


def out_of_range(index: int, axis: int, size: int) -> OutOfRange:
    """The error for an index that an axis of this size does not have."""
    return OutOfRange(f"index {index} is out of bounds: dim {axis} has size {size}")


def as_bytes(x: Ref) -> Ref:
    """A bool tensor viewed as uint8, for kernels. Any other is returned as it is."""
    return x._replace(layout=layout_of(x.shape, dtypes.uint8, x.strides)) if x.dtype is dtypes.bool else x


def as_bits(x: Ref) -> Ref:
    """The elements as integers, so that one kernel moves all the dtypes of a size."""
    return x._replace(layout=layout_of(x.shape, dtypes.BY_NAME[f"int{8 * x.dtype.itemsize}"], x.strides))


class Route(NamedTuple):
    """Where elements lie in a tensor: at their own position times `strides`, plus their index times `stride`."""

    strides: Shape
    indices: Ref
    stride: int
    size: int
    wraps: bool = False  # whether a negative index counts from the end
    axis: int = 0

    @property
    def bounds(self) -> tuple[int, int, int]:
        """What a kernel needs to check and scale an index: the size, what to add if it is negative, and the stride."""
        return self.size, self.size * self.wraps, self.stride

    def error(self, index: int) -> OutOfRange:
        """The error for an index that a kernel has refused."""
        return out_of_range(index, self.axis, self.size)


def locate(plan: Plan, route: Route) -> Ref:
    """Check a route's indices, and return them times its stride."""
    index = route.indices
    distinct = tuple([n if stride else min(n, 1) for n, stride in zip(index.shape, index.strides, strict=True)])
    index, offsets = plan.contiguous(index.view(distinct, index.strides)), plan.empty(distinct, dtypes.int64)
    count = offsets.numel
    plan.launch(
        _LOCATE, offsets, index, *route.bounds, writes=[offsets], items=count, work=0.2 * count, error=route.error
    )
    return offsets


def joined(plan: Plan, x: Ref, routes: list[Route]) -> Route:
    """Check the indices of routes along several axes of x, and sum them into one route that cannot fail."""
    total, *others = parts = [locate(plan, route) for route in routes]
    if others:
        total = plan.empty(broadcast_shapes(*[part.shape for part in parts]), dtypes.int64)
        plan.loop(total, lambda *terms: functools.reduce(operator.add, terms), *parts)
    return Route(routes[0].strides, total, 1, x.layout.span // x.dtype.itemsize)


def read(plan: Plan, out: Ref, x: Ref, route: Route) -> Ref:
    """Fill `out` with the elements of x that a route leads to, and return it."""
    order = sorted(range(out.ndim), key=lambda axis: -out.strides[axis])
    columns = out.shape, out.strides, route.strides, broadcast_strides(route.indices.layout, out.shape)
    _launch(plan, _READ, out, x, route, _merged(*[tuple([column[axis] for axis in order]) for column in columns]))
    return out


def write(plan: Plan, x: Ref, route: Route, source: Ref, mode: str) -> None:
    """The reverse of `read`. `mode` is set, add, prod, amax or amin; 16-bit floats can only be set."""
    axes = _merged(source.shape, route.strides, source.strides, broadcast_strides(route.indices.layout, source.shape))
    _launch(plan, _WRITE[_FOR_BOOLS.get(mode, mode) if x.dtype is dtypes.bool else mode], x, source, route, axes)


def _merged(shape: Shape, *strides: Shape) -> list[Axis]:
    axes: list[Axis] = []
    for extent, a, b, c in zip(shape, *strides, strict=True):
        if axes and axes[-1][1:] == (a * extent, b * extent, c * extent):
            axes[-1] = (axes[-1][0] * extent, a, b, c)
        elif extent != 1:
            axes.append((extent, a, b, c))
    return [(1, 0, 0, 0)] * (_USUAL_RANK - len(axes)) + axes


def _cut(axes: list[Axis], itemsize: int) -> tuple[int, int]:
    """The axis to share among threads, and how many steps along it make a work item.

    The target must have a stride along that axis, or two threads could write the same element.
    """
    best, most = (0, axes[0][0]), 1
    for i, (extent, stride, _, _) in enumerate(axes):
        chunk = -(-_MIN_CHUNK_BYTES // (stride * itemsize)) if stride else extent
        if most < lesser(extent // chunk, _ENOUGH_ITEMS):
            best, most = (i, chunk), extent // chunk
    return best


def _launch(plan: Plan, kernel: Kernel, target: Ref, source: Ref, route: Route, axes: list[Axis]) -> None:
    if target.dtype.is_complex and kernel in (_READ, _WRITE["set"], _WRITE["add"]):
        doubled = [(n, 2 * a, 2 * b, c) for n, a, b, c in axes] + [(2, 1, 1, 0)]
        target, source, route = target.as_real(), source.as_real(), route._replace(stride=2 * route.stride)
        axes = _merged(*zip(*doubled, strict=True))
    count = math.prod([axis[0] for axis in axes])
    if not count:
        return
    cut, chunk = _cut(axes, target.dtype.itemsize)
    columns, *strides = axes[-1]
    work = count / columns * (2 + columns * (0.08 if strides in ([1, 1, 0], [1, 0, 0]) else 0.5))
    target, items = as_bytes(target), -(-axes[cut][0] // chunk)
    arguments = (target, as_bytes(source), route.indices, route.bounds, tuple(axes), cut, chunk)
    plan.launch(kernel, *arguments, writes=[target], items=items, work=work, error=route.error)
