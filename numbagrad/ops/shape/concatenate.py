"""Joining tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape, wrap_dim
from numbagrad.core.plans.plan import Operand, Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.factories import empty
from numbagrad.ops.images import empty_images, is_channels_last
from numbagrad.ops.registry import op
from numbagrad.ops.shape.views import at_least, reshaped, sizes_from, with_axis, without

_GROUP, _SMALL = 32, 4096


def _checked(name: str, operands: Sequence[Operand]) -> tuple[list[Ref], dtypes.dtype]:
    if not operands:
        raise (ValueError if name == "cat" else RuntimeError)(
            f"{name}() needs at least one tensor, but the list is empty"
        )
    parts = []
    for position, x in enumerate(operands):
        if not isinstance(x, Ref):
            raise TypeError(f"{name}() joins only tensors, but item {position} is {x and x.type.__name__}")
        parts.append(x)
    return parts, functools.reduce(dtypes.promote_types, {x.dtype for x in parts})


def _joined(plan: Plan, parts: list[Ref], axis: int, dtype: dtypes.dtype) -> Ref:
    shape = (*parts[0].shape[:axis], sum([x.shape[axis] for x in parts]), *parts[0].shape[axis + 1 :])
    out, start = empty_images(plan, shape, dtype, all(map(is_channels_last, parts))), 0
    for x in parts:
        plan.assign(out.narrow(axis, start, x.shape[axis]), x)
        start += x.shape[axis]
    return out


@primitive(settings=1)
def _cat(plan: Plan, *args: *tuple[*tuple[Ref, ...], int]) -> Ref:
    operands, dtype = _checked("cat", args[:-1])
    # An empty vector joins anything, so that a loop can start from `tensor([])`.
    kept = tuple([i for i, x in enumerate(operands) if x.shape != (0,)])
    parts = [operands[i] for i in kept]
    if not parts:
        plan.save(kept=(), sizes=(), axis=0)
        return plan.empty((0,), dtype)
    if not all(x.ndim for x in parts):
        raise RuntimeError("cat(): a 0-d tensor has no dim to join along: use stack()")
    axis = wrap_dim(args[-1], parts[0].ndim)
    for position, x in zip(kept, parts, strict=True):
        if x.ndim != parts[0].ndim or without(x.shape, axis) != without(parts[0].shape, axis):
            raise RuntimeError(
                f"Sizes of tensors must match outside dim {axis}, but tensor {kept[0]} is {list(parts[0].shape)} "
                f"and tensor {position} is {list(x.shape)}"
            )
    plan.save(kept=kept, sizes=tuple([x.shape[axis] for x in parts]), axis=axis)
    return _joined(plan, parts, axis, dtype)


@reverse_of(_cat)
def _cat_reverse(needs: Needs, grad: Tensor, *, kept: tuple[int, ...], sizes: Shape, axis: int) -> Gradients:
    """`kept` numbers the operands that are not empty vectors, and `sizes` has their lengths along the axis."""
    if len(kept) == len(needs):
        return grad.split(sizes, axis)
    if not kept:
        return (grad,) * len(needs)
    found = dict(zip(kept, grad.split(sizes, axis), strict=True))
    return [found[i] if i in found else grad.new_zeros(0) for i in range(len(needs))]


@primitive(settings=1)
def _stack(plan: Plan, *args: *tuple[*tuple[Ref, ...], int]) -> Ref:
    parts, dtype = _checked("stack", args[:-1])
    for position, x in enumerate(parts):
        if x.shape != parts[0].shape:
            raise RuntimeError(
                f"stack() needs tensors of equal size, but tensor 0 is {list(parts[0].shape)} "
                f"and tensor {position} is {list(x.shape)}"
            )
    axis = wrap_dim(args[-1], parts[0].ndim + 1)
    plan.save(axis=axis)
    if axis < parts[0].ndim and all(map(is_channels_last, parts)):  # PyTorch's is a view of what `cat` gives
        shape = parts[0].shape
        return reshaped(plan, _joined(plan, parts, axis, dtype), (*shape[:axis], len(parts), *shape[axis:]))
    return _joined(plan, [with_axis(x, axis) for x in parts], axis, dtype)


@reverse_of(_stack)
def _stack_reverse(needs: Needs, grad: Tensor, *, axis: int) -> Gradients:
    return grad.unbind(axis)


def _listed(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"the tensors to join must come as a list or tuple, not as a {type(tensors).__name__}")
    return tensors


def _in_groups(join: Callable[..., Tensor], tensors: Sequence[Tensor], dim: int) -> Tensor:
    """Join a long list. A plan has a step for each tensor, so planning anew for each length of list would be slow.

    Small tensors are joined in groups that share one plan, at the price of a second copy.
    """
    layouts: set[Any] = {getattr(x, "_layout", None) for x in tensors}
    if None in layouts or any(own.numel > _SMALL or own.dtype is not tensors[0].dtype for own in layouts):
        return join(*tensors, dim)
    groups = [join(*tensors[start : start + _GROUP], dim) for start in range(0, len(tensors), _GROUP)]
    return cat(groups, dim)


@op("concat concatenate", method=False)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors end to end along `dim`. Their other sizes must agree, and their dtypes are promoted to one.

    A tensor of shape (0,) is skipped, whatever the shape of the others.

    >>> numbagrad.cat([numbagrad.tensor([1, 2]), numbagrad.tensor([3])])
    tensor([1, 2, 3])
    """
    return _cat(*tensors, dim) if len(_listed(tensors)) <= _GROUP else _in_groups(_cat, tensors, dim)


@op(method=False)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dim, which is `dim` of the result.

    >>> numbagrad.stack([numbagrad.tensor([1, 2]), numbagrad.tensor([3, 4])], 1)
    tensor([[1, 3],
            [2, 4]])
    """
    return _stack(*tensors, dim) if len(_listed(tensors)) <= _GROUP else _in_groups(_stack, tensors, dim)


def _some(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not _listed(tensors):
        raise RuntimeError("at least one tensor is needed, but the list is empty")
    return tensors


@op(method=False)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dim 1, or along dim 0 for vectors and 0-d tensors."""
    parts = at_least(1, _some(tensors))
    return _cat(*parts, int(parts[0].ndim > 1))


@op("row_stack", method=False)
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dim 0, after `atleast_2d` has made each vector a row."""
    return _cat(*at_least(2, _some(tensors)), 0)


@op(method=False)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dim 2, after `atleast_3d`."""
    return _cat(*at_least(3, _some(tensors)), 2)


@op(method=False)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dim 1, with each vector or 0-d tensor taken as a column."""
    return _cat(*[x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in _some(tensors)], 1)


@primitive()
def _block_diag(plan: Plan, *operands: Operand) -> Ref:
    blocks, dtype = _checked("block_diag", operands)
    out = plan.full((sum([x.shape[0] for x in blocks]), sum([x.shape[1] for x in blocks])), 0, dtype)
    places, row, column = [], 0, 0
    for x in blocks:
        rows, columns = x.shape
        places.append((row, rows, column, columns))
        plan.assign(out.narrow(0, row, rows).narrow(1, column, columns), x)
        row, column = row + rows, column + columns
    plan.save(places=tuple(places))
    return out


@reverse_of(_block_diag)
def _block_diag_reverse(needs: Needs, grad: Tensor, *, places: Sequence[tuple[int, int, int, int]]) -> Gradients:
    return [grad.narrow(0, row, rows).narrow(1, column, columns) for row, rows, column, columns in places]


@op(method=False)
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the given ones corner to corner down its diagonal, and zeros elsewhere. A vector is one row.

    >>> numbagrad.block_diag(numbagrad.tensor([1, 2]), numbagrad.tensor([3]))
    tensor([[1, 2, 0],
            [0, 0, 3]])
    """
    if any(x.ndim > 2 for x in tensors):
        raise RuntimeError(f"block_diag takes at most 2 dimensions, but got shapes {[list(x.shape) for x in tensors]}")
    return _block_diag(*at_least(2, tensors)) if tensors else empty(1, 0)


@primitive(settings=3)
def _grid(plan: Plan, x: Ref, shape: Shape, axis: int, dtype: dtypes.dtype) -> Ref:
    if x.ndim > 1 or x.dtype is not dtype:
        raise RuntimeError(f"meshgrid expects 0-d or 1-d tensors of one dtype, but got {x.layout} beside {dtype}")
    line = tuple([n if i == axis else 1 for i, n in enumerate(shape)])
    plan.save(line=line, shape=x.shape)
    return x.with_ones(line).expand(shape)


@reverse_of(_grid)
def _grid_reverse(needs: Needs, grad: Tensor, *, line: Shape, shape: Shape) -> Gradients:
    return (grad.sum_to_size(line).reshape(shape),)


@op(method=False)
def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinates on a grid: n vectors become n expanded views of one shape, in which the i-th varies along dim i.

    That is `indexing="ij"`, the default. "xy" swaps the first two dims, so that the first vector runs along each row.

    >>> rows, columns = numbagrad.meshgrid(numbagrad.arange(2), numbagrad.arange(3), indexing="ij")
    >>> rows.tolist(), columns.tolist()
    ([[0, 0, 0], [1, 1, 1]], [[0, 1, 2], [0, 1, 2]])
    """
    vectors = _some(sizes_from(tensors))
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid(): indexing is {indexing!r}, which is neither 'ij' nor 'xy'")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple([vectors[axis]._layout.numel for axis in axes])
    return tuple([_grid(x, shape, axis, vectors[0].dtype) for x, axis in zip(vectors, axes, strict=True)])


@op(method=False)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector, the last varying fastest.

    A single vector is returned as it is.
    """
    if any(x.ndim != 1 for x in tensors):
        raise RuntimeError(f"cartesian_prod expects vectors, but got shapes {[list(x.shape) for x in tensors]}")
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(*tensors), -1).flatten(0, -2)
