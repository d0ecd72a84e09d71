"""Views of a part of a tensor. The gradient is the upstream one, put in its place among zeros."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbagrad.core import dtypes, observer
from numbagrad.core.device import contiguous_format
from numbagrad.core.graph import Needs
from numbagrad.core.layout import Layout, Shape, layout_of, wrap_dim
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.kernels.expr import cast
from numbagrad.ops.joining import cat, stack
from numbagrad.ops.registry import op, publish_as
from numbagrad.ops.views import without


def _disjoint_parts(window: Ref, values: Ref) -> Iterator[tuple[Ref, Ref]]:
    """Cut a window into parts that each hold no element twice, and its values likewise."""
    reach = 1
    for stride, extent, axis in sorted(zip(window.strides, window.shape, itertools.count())):
        if extent > 1 and stride < reach:
            every = min(-(-reach // stride), extent)
            for first in range(every):
                yield from _disjoint_parts(*(_every(ref, axis, first, every) for ref in (window, values)))
            return
        reach += (extent - 1) * stride
    yield window, values


def _every(x: Ref, axis: int, first: int, step: int) -> Ref:
    shape, strides = list(x.shape), list(x.strides)
    shape[axis], strides[axis] = len(range(first, shape[axis], step)), strides[axis] * step
    return x.view(tuple(shape), tuple(strides), first * x.strides[axis])


@primitive(settings=3)
def embed(plan: Plan, values: Ref, shape: Shape, strides: Shape, start: int) -> Ref:
    """Contiguous zeros of a shape, with the values added to the window that has these strides and this start."""
    out = plan.full(shape, 0, values.dtype)
    window, extents = out.view(values.shape, strides, start), values.shape
    plan.derive(lambda needs, grad: (_as_strided(grad.contiguous(), extents, strides, start),))
    if not window.layout.may_overlap:
        plan.assign(window, values)
        return out
    if window.layout.expanded:
        window = window.view(tuple([n if stride else 1 for n, stride in zip(extents, strides, strict=True)]), strides)
        values = plan.loop(plan.empty(window.shape, values.dtype), lambda x: x, values, reduction="sum")
    wide = out.dtype.arithmetic.name
    for part, addend in _disjoint_parts(window, values):
        plan.loop(part, lambda a, b: cast(a, wide) + cast(b, wide), part, addend)
    return out


def part_of(plan: Plan, x: Ref, pick: Callable[[Ref], Ref]) -> Ref:
    """The view `pick(x)`, with its derivative."""
    if plan.needs[0]:
        window = pick(x.view(x.shape))
        start = window.offset // x.dtype.itemsize
        plan.derive(lambda needs, grad: (embed(grad, x.shape, window.strides, start),))
    return pick(x)


@primitive(settings=3)
def _as_strided(plan: Plan, x: Ref, shape: Shape, strides: Shape, start: int) -> Ref:
    """`start` counts from the tensor's own first element. The caller has checked that the storage holds the result."""
    result = x.view(shape, strides, start)
    plan.derive(lambda needs, grad: (_restrided(grad, result.layout, start, x.layout),))
    return result


def _restrided(grad: Tensor, window: Layout, start: int, source: Layout) -> Tensor:
    """Add a gradient into a model of the memory, and read that as the source does."""
    if not window.numel or not source.numel:
        return grad.new_zeros(source.shape)
    itemsize, before = source.dtype.itemsize, max(-start, 0)
    length = (before + max(source.span // itemsize, start + window.span // itemsize),)
    memory = embed(grad, length, window.strides, before + start)
    if not source.may_overlap:
        return _as_strided(memory, source.shape, source.strides, before)
    # Elements that share a place in memory share its gradient.
    counts = embed(grad.new_ones(source.shape), length, source.strides, before)
    shares, sharers = (_as_strided(x, source.shape, source.strides, before) for x in (memory, counts))
    return shares / sharers


def checked_window(input: Tensor, size: Sequence[int], stride: Sequence[int], offset: int) -> Layout:
    """The layout of a view of a tensor's storage, which must hold all of it."""
    if len(size) != len(stride):
        raise RuntimeError(f"mismatch in length of strides {list(stride)} and shape {list(size)}")
    layout = layout_of(size, input._layout.dtype, stride)
    needed = offset * layout.dtype.itemsize + layout.span
    if not 0 <= offset < 2**59 or (layout.numel and needed > input._storage.nbytes):
        raise RuntimeError(
            f"sizes {list(size)}, strides {list(stride)} and storage offset {offset} need {needed} bytes, "
            f"and are out of bounds for storage of size {input._storage.nbytes}"
        )
    return layout


@op()
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    own = input.storage_offset()
    start = 0 if storage_offset is None else operator.index(storage_offset) - own
    layout = checked_window(input, size, stride, own + start)
    beyond = start < 0 or start * layout.dtype.itemsize + layout.span > input._layout.span
    if beyond and (watching := observer.current()):
        watching.exposed(input)  # another tensor of the same layout may have no such neighbours
    return _as_strided(input, layout.shape, layout.strides, start)


def _axis_of(x: Ref | Layout, dim: int, name: str) -> int:
    if not x.ndim:
        raise (RuntimeError if name in ("narrow", "split") else IndexError)(
            f"{name}() cannot be applied to a 0-dim tensor."
        )
    return wrap_dim(dim, x.ndim)


def _row(x: Ref, axis: int, index: int) -> Ref:
    return x.view(without(x.shape, axis), without(x.strides, axis), index * x.strides[axis])


def _needs_own_plan(input: Tensor) -> bool:
    """Unless a gradient or an observer needs to know where a view starts, one plan serves for every start."""
    return bool(observer.current()) or (is_grad_enabled() and input.requires_grad)


@primitive(settings=2)
def _select(plan: Plan, x: Ref, dim: int, index: int) -> Ref:
    axis = _axis_of(x, dim, "select")
    if not -x.shape[axis] <= operator.index(index) < x.shape[axis]:
        raise IndexError(f"select(): index {index} out of range for tensor of size {list(x.shape)} at dimension {axis}")
    return part_of(plan, x, lambda whole: _row(whole, axis, index % x.shape[axis]))


@op()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    if type(index) is not int or index <= 0 or _needs_own_plan(input):
        return _select(input, dim, index)
    view, layout = _select(input, dim, 0), input._layout
    if index >= layout.shape[dim]:
        return _select(input, dim, index)
    view._offset += index * layout.strides[dim] * layout.dtype.itemsize
    return view


@primitive(settings=3)
def _narrow(plan: Plan, x: Ref, dim: int, start: int, length: int) -> Ref:
    axis = _axis_of(x, dim, "narrow")
    extent = x.shape[axis]
    if not -extent <= operator.index(start) <= extent:
        raise IndexError(f"start out of range (expected to be in range of [{-extent}, {extent}], but got {start})")
    start += extent if start < 0 else 0
    if not 0 <= length <= extent - start:
        raise RuntimeError(f"start ({start}) + length ({length}) must be between the start and the size ({extent}).")
    return part_of(plan, x, lambda whole: whole.narrow(axis, start, length))


@op()
def narrow(input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    if isinstance(start, Tensor) and (start.ndim or start.dtype.is_floating_point or start.dtype is dtypes.bool):
        raise RuntimeError(f"start must be an 0-dim integral Tensor, not {start._layout}")
    if type(start) is not int or start <= 0 or _needs_own_plan(input):
        return _narrow(input, dim, start, length)
    view, layout = _narrow(input, dim, 0, length), input._layout
    if start + length > layout.shape[dim]:
        return _narrow(input, dim, start, length)
    view._offset += start * layout.strides[dim] * layout.dtype.itemsize
    return view


@op()
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    return narrow(input, dim, start, length).clone(memory_format=contiguous_format)


def diagonal_of(x: Ref, offset: int, dim1: int, dim2: int) -> Ref:
    a, b = wrap_dim(dim1, x.ndim), wrap_dim(dim2, x.ndim)
    if a == b:
        raise RuntimeError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    row, column, down, across = max(-offset, 0), max(offset, 0), x.strides[a], x.strides[b]
    length = max(min(x.shape[a] - row, x.shape[b] - column), 0)
    start = row * down + column * across if length else 0
    return x.view((*without(x.shape, a, b), length), (*without(x.strides, a, b), down + across), start)


@primitive(settings=3)
def _diagonal(plan: Plan, x: Ref, offset: int, dim1: int, dim2: int) -> Ref:
    return part_of(plan, x, lambda whole: diagonal_of(whole, offset, dim1, dim2))


@op()
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _diagonal(input, offset, dim1, dim2)


@primitive(settings=3)
def _unfold(plan: Plan, x: Ref, dimension: int, size: int, step: int) -> Ref:
    axis = wrap_dim(dimension, x.ndim)
    extent = x.shape[axis] if x.ndim else 1
    if not 0 <= size <= extent or step <= 0:
        raise RuntimeError(f"cannot unfold dimension {axis} of shape {list(x.shape)} with size {size} and step {step}")

    def pick(whole: Ref) -> Ref:
        if not whole.ndim:
            return whole.view((size,))
        starts = _every(whole.narrow(axis, 0, extent - size + 1), axis, 0, step)
        return whole.view((*starts.shape, size), (*starts.strides, whole.strides[axis]))

    return part_of(plan, x, pick)


@op(function=False)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    return _unfold(input, dimension, size, step)


def _with_gradient_of_parts(plan: Plan, parts: list[Ref], join: Callable[..., Tensor], axis: int) -> list[Ref]:
    def rule(needs: Needs, grad: Any) -> tuple[Tensor]:
        grads = grad if type(grad) is list else [grad]
        some = next(part for part in grads if part is not None)
        zeros = {
            shape: some.new_zeros(shape) for shape in {r.shape for r, g in zip(parts, grads, strict=True) if g is None}
        }
        return (join([zeros[r.shape] if g is None else g for r, g in zip(parts, grads, strict=True)], axis),)

    plan.derive(rule)
    return parts


def _pieces(plan: Plan, x: Ref, axis: int, sizes: Sequence[int]) -> list[Ref]:
    starts = itertools.accumulate(sizes, initial=0)
    parts = [x.narrow(axis, start, size) for start, size in zip(starts, sizes, strict=False)]
    return _with_gradient_of_parts(plan, parts, cat, axis)


def _sizes_up_to(size: int, extent: int) -> list[int]:
    return [min(size, extent - start) for start in range(0, extent, size)] if extent else [0]


@primitive(settings=2)
def _split(plan: Plan, x: Ref, sizes: int | Shape, dim: int) -> list[Ref]:
    axis = _axis_of(x, dim, "split")
    extent = x.shape[axis]
    if not isinstance(sizes, tuple):
        if sizes < 0 or (extent and not sizes):
            raise RuntimeError(f"cannot split a dimension of size {extent} into pieces of size {sizes}")
        return _pieces(plan, x, axis, _sizes_up_to(sizes, extent))
    if sum(sizes) != extent or min(sizes, default=0) < 0:
        raise RuntimeError(
            f"split sizes {list(sizes)} must be non-negative and sum to {extent}, the size of dimension {dim}"
        )
    return _pieces(plan, x, axis, sizes)


@op("split_with_sizes", method=False)
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return _split(tensor, split_size_or_sections, dim)


def _split_method(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return _split(self, split_size, dim)


publish_as("split split_with_sizes", _split_method, function=False)


@primitive(settings=2)
def _chunk(plan: Plan, x: Ref, chunks: int, dim: int) -> list[Ref]:
    axis = _axis_of(x, dim, "split")
    if chunks <= 0:
        raise RuntimeError(f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    extent = x.shape[axis]
    return _pieces(plan, x, axis, _sizes_up_to(-(-extent // chunks), extent) if extent else [0] * chunks)


@op()
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _chunk(input, chunks, dim)


@primitive(settings=1)
def _unbind(plan: Plan, x: Ref, dim: int) -> list[Ref]:
    axis = _axis_of(x, dim, "unbind")
    return _with_gradient_of_parts(plan, [_row(x, axis, index) for index in range(x.shape[axis])], stack, axis)


@op()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return _unbind(input, dim)


@op()
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    extent = input.shape[_axis_of(input._layout, dim, "split")]
    cuts = indices_or_sections.tolist() if hasattr(indices_or_sections, "tolist") else indices_or_sections
    if not isinstance(cuts, Sequence):
        if cuts <= 0:
            raise RuntimeError(f"number of sections must be larger than 0, got {cuts}")
        return _split(input, [extent // cuts + (i < extent % cuts) for i in range(cuts)], dim)
    spans = [range(extent)[start:stop] for start, stop in itertools.pairwise([0, *cuts, extent])]
    return tuple([_narrow(input, dim, span.start, len(span)) for span in spans])


def _split_evenly(input: Tensor, sections: Any, dim: int, rank: int) -> tuple[Tensor, ...]:
    if input.ndim < rank:
        raise RuntimeError(f"expected a tensor with at least {rank} dimensions, but got shape {list(input.shape)}")
    if isinstance(sections, int) and (not sections or input.shape[dim] % sections):
        raise RuntimeError(f"dimension {dim} of shape {list(input.shape)} is not divisible by {sections}")
    return tensor_split(input, sections, dim)


@op()
def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, indices_or_sections, int(input.ndim > 1), 1)


@op()
def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, indices_or_sections, 0, 2)


@op()
def dsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, indices_or_sections, 2, 3)
