"""Gathering and scattering by tensors of indices."""

import math
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.layout import broadcast_shapes, wrap_dim
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.elementwise.pointwise import TensorLike
from numbagrad.ops.indexing.selection import Elements, Selection, Slices, Subscripts, as_element, place, select
from numbagrad.ops.random.uniform_normal import integer_limits
from numbagrad.ops.registry import op, write_out


class _BroadcastElements(Selection):
    """As in `take_along_dim`: like `Elements`, but the index and x broadcast along their other axes."""

    wraps = spares_indices = True

    def arrange(self, x: Ref, indices: list[Ref], where: int) -> None:
        (index,), axis = indices, wrap_dim(where, x.ndim)
        if x.ndim != index.ndim:
            raise RuntimeError(f"take_along_dim(): input has {x.ndim} dimensions, but indices has {index.ndim}")
        others = tuple([1 if i == axis else n for i, n in enumerate(x.shape)])
        self.shape, self.indices = broadcast_shapes(others, index.shape), [(axis, index)]
        self.walks = [None if n == 1 else i for i, n in enumerate(others)]


class _FilledSlices(Slices):
    wraps = keeps_order = True

    def fit(self, source: Ref) -> Ref:
        if source.ndim:
            raise RuntimeError(f"index_fill only supports a 0-dimensional value tensor, but got {list(source.shape)}")
        return source


def write_out_strictly(out: Tensor, result: Tensor, *operands: Tensor) -> Tensor:
    """For the ops whose `out` must have just the right dtype, and memory of its own."""
    if out.dtype is not result.dtype:
        raise RuntimeError(f"Expected out tensor to have dtype {result.dtype}, but got {out.dtype} instead")
    if out._layout.expanded or any(_overlap(out, x) for x in operands):
        raise RuntimeError("unsupported operation: out overlaps itself or an input. Please clone() it first.")
    return write_out(result, out)


def _overlap(a: Tensor, b: Tensor) -> bool:
    near = -b._layout.span < b.data_ptr() - a.data_ptr() < a._layout.span
    return near and all(x._layout.dense and x.numel() for x in (a, b))


@op()
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None) -> Tensor:
    if sparse_grad:
        raise NotImplementedError("numbagrad has no sparse tensors: sparse_grad=True is not supported")
    result = select(input, index, "gather", Elements, dim)
    return result if out is None else write_out_strictly(out, result, input, index)


@op()
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    if not input._layout.ndim and index.numel() != 1:
        raise RuntimeError(f"index_select(): Index to scalar can have only 1 value, got {index.numel()} value(s)")
    result = select(input, index, "index_select", Slices, dim)
    return result if out is None else write_out_strictly(out, result, input, index)


@op()
def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    result = select(input.reshape(-1), index, "take", Subscripts, (0,))
    return result if out is None else write_out_strictly(out, result, input, index)


@op()
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        input, indices, dim = input.reshape(-1), indices.reshape(-1), 0
    return select(input, indices, "take_along_dim", _BroadcastElements, dim)


def _scatter(x: Tensor, dim: int, index: Tensor, src: Any, value: Any, reduce: str | None, inplace: bool) -> Tensor:
    mode = {None: "set", "add": "add", "multiply": "prod"}.get(reduce)
    if mode is None:
        raise RuntimeError(f"reduce argument must be either add or multiply, but is {reduce!r}")
    if (src is None) == (value is None):
        raise TypeError("scatter() takes either src or value")
    source = src if isinstance(src, Tensor) else as_element(value if src is None else src, x.dtype)
    return place(x, source, index, "scatter", Elements, dim, mode, inplace)


@op()
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    return _scatter(input, dim, index, src, value, reduce, False)


@op(function=False)
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    return _scatter(input, dim, index, src, value, reduce, True)


@op()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return place(input, src, index, "scatter_add", Elements, dim, "add", False)


@op(function=False)
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return place(input, src, index, "scatter_add", Elements, dim, "add", True)


def _identity(mode: str, dtype: dtypes.dtype) -> float:
    if mode in ("add", "prod"):
        return int(mode == "prod")
    if dtype.is_floating_point:
        return -math.inf if mode == "amax" else math.inf
    return integer_limits(dtype)[mode == "amin"]


def _reduce(x: Tensor, source: Tensor, at: tuple[Tensor, str, type[Selection], int], reduce: str, own: bool) -> Tensor:
    mode = {
        "sum": "add",
        "mean": "add",
        "prod": "prod",
        "amax": "amax",
        "amin": "amin",
        "max": "amax",
        "min": "amin",
    }.get(reduce)
    if mode is None:
        raise RuntimeError(f"reduce argument must be either sum, prod, mean, amax or amin, got {reduce}")
    start = x if own else place(x, _identity(mode, x.dtype), *at, "set", False)
    result = place(start, source, *at, mode, False)
    if reduce != "mean":
        return result
    counts = place(x.new_full(x.shape, int(own), dtype=dtypes.int64), 1, *at, "add", True).clamp_min(1)
    return result / counts if x.dtype.is_floating_point else (result // counts).to(x.dtype)


@op(inplace=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _reduce(input, src, (index, "scatter_reduce", Elements, dim), reduce, include_self)


@op(inplace=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _reduce(input, source, (index, "index_reduce", Slices, dim), reduce, include_self)


def _scaled(source: Tensor, alpha: float) -> Tensor:
    return source if alpha == 1 else (source * alpha).to(source.dtype)


@op()
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return place(input, _scaled(source, alpha), index, "index_add", Slices, dim, "add", False)


@op(function=False)
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return place(input, _scaled(source, alpha), index, "index_add", Slices, dim, "add", True)


@op()
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return place(input, source, index, "index_copy", Slices, dim, "set", False)


@op(function=False)
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return place(input, source, index, "index_copy", Slices, dim, "set", True)


def _fill(x: Tensor, dim: int, index: Tensor, value: TensorLike, inplace: bool) -> Tensor:
    at = (index, "index_fill", _FilledSlices, dim, "set")
    if isinstance(value, Tensor) and value.requires_grad:  # a repeated index must not count twice in its gradient
        mask = place(x.new_zeros(x.shape, dtype=dtypes.bool), True, *at, True)
        return x.masked_fill_(mask, value) if inplace else x.masked_fill(mask, value)
    return place(x, as_element(value, x.dtype), *at, inplace)


@op()
def index_fill(input: Tensor, dim: int, index: Tensor, value: TensorLike) -> Tensor:
    return _fill(input, dim, index, value, False)


@op(function=False)
def index_fill_(input: Tensor, dim: int, index: Tensor, value: TensorLike) -> Tensor:
    return _fill(input, dim, index, value, True)


@op(inplace=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if index.numel() != source.numel():
        raise IndexError(f"put(): index has {index.numel()} elements, but source has {source.numel()}")
    flat = [x.reshape(-1) for x in (input, source, index)]
    return place(*flat, "put", Subscripts, (0,), "add" if accumulate else "set", False).view(input.shape)
