"""Finding places among sorted boundaries, and finding distinct values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import wrap_dim
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref, Scalar, Scratch
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.ops.pointwise import TensorLike, result_dtype
from numbagrad.ops.registry import op
from numbagrad.runtime.kernel import Kernel

_SEARCH = Kernel("ordering.search")
_BATCH = 128


@primitive(settings=2)
def _searchsorted(plan: Plan, boundaries: Ref, values: Ref | Scalar, right: bool, int32: bool) -> Ref:
    dtype = result_dtype([boundaries, values]).arithmetic
    values = plan.assign(plan.empty((), dtype), values) if isinstance(values, Scalar) else values
    if boundaries.ndim != 1 and (
        boundaries.ndim != values.ndim or boundaries.shape[:-1] != values.shape[:-1] or not values.ndim
    ):
        raise RuntimeError(
            "searchsorted(): boundaries must have one dim, or match the values in all but the last, but got "
            f"{list(boundaries.shape)} and {list(values.shape)}"
        )
    out, n = plan.empty(values.shape, dtypes.int32 if int32 else dtypes.int64), boundaries.shape[-1]
    per_row = values.numel if boundaries.ndim == 1 else values.shape[-1]
    state = Scratch(dtypes.int64, _BATCH)
    arguments = plan.contiguous(boundaries, dtype), plan.contiguous(values, dtype), out, state, state
    plan.launch(
        _SEARCH,
        *arguments,
        (n, per_row, _BATCH, right),
        writes=(out,),
        items=out.numel,
        work=out.numel * n.bit_length(),
    )
    return out


@op(method=False)
def searchsorted(
    sorted_sequence: Tensor,
    input: TensorLike,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if side not in (None, "right") and (side != "left" or right):
        raise RuntimeError(f"searchsorted(): side must be 'left' or 'right' and agree with right={right}, not {side!r}")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or sorter.dtype is not dtypes.int64:
            raise RuntimeError(
                f"searchsorted(): sorter must be int64{list(sorted_sequence.shape)}, not {sorter._layout}"
            )
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    return _searchsorted(sorted_sequence, input, right or side == "right", out_int32)


@op(method=False)
def bucketize(input: TensorLike, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    if boundaries.ndim != 1:
        raise RuntimeError(f"boundaries tensor must be 1 dimension, but got shape {list(boundaries.shape)}")
    return _searchsorted(boundaries, input, right, out_int32)


@primitive(settings=1)
def without_derivative(plan: Plan, result: Ref, source: Ref, name: str) -> Ref:
    """The result, with a history that refuses to give the source a gradient."""
    plan.name = name
    return plan.copy(result)


def _distinct(x: Tensor, dim: int | None, consecutive: bool, inverse: bool, counts: bool) -> Any:
    """The result's shape depends on the values, so NumPy may as well do the work."""
    if dim is not None and not x.ndim:
        raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
    array, axis = x.detach().to(x.dtype.arithmetic).numpy(), 0 if dim is None else wrap_dim(dim, x.ndim)
    items = array.reshape(-1) if dim is None else np.moveaxis(array, axis, 0)
    if len(items) and not items.size:
        raise RuntimeError(f"unique cannot be applied along dim {dim} of {list(x.shape)}, as other dims are empty")
    order: Any = slice(None)
    if not consecutive and items.size and (inverse or items.ndim > 1):
        order = np.argsort(items) if items.ndim == 1 else np.lexsort(items.reshape(len(items), -1).T[::-1])
    items = np.sort(items) if items.ndim == 1 and not consecutive else items[order]
    starts = _starts_of_runs(items)
    values = from_array(items[starts] if axis == 0 else np.moveaxis(items[starts], 0, axis)).to(x.dtype)
    results = [without_derivative(values, x, "unique") if x.requires_grad else values]
    if inverse:
        runs = np.empty(len(items), np.int64)
        runs[order] = starts.cumsum() - 1
        results.append(from_array(runs.reshape(array.shape) if dim is None else runs))
    if counts:
        results.append(from_array(np.diff(np.flatnonzero(starts), append=len(items))))
    return tuple(results) if len(results) > 1 else results[0]


def _starts_of_runs(items: NDArray[Any]) -> NDArray[Any]:
    starts, differs = np.ones(len(items), bool), items[1:] != items[:-1]
    starts[1:] = differs if items.ndim == 1 else differs.any(tuple(range(1, items.ndim)))
    return starts


@op()
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along a dim. They always come sorted."""
    return _distinct(input, dim, False, return_inverse, return_counts)


@op()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _distinct(input, dim, True, return_inverse, return_counts)
