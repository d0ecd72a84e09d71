"""Rarely used ops on shapes and views, each a line or two of others."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.layout import wrap_dim
from numbagrad.core.tensor import Tensor, from_array, recast, usable, wrap
from numbagrad.ops.creation.factories import arange, as_dtype, configured, factory, ones
from numbagrad.ops.registry import method, op, publish_as
from numbagrad.ops.shape.concatenate import stack
from numbagrad.ops.shape.views import reshape, without


@op("conj_physical resolve_conj resolve_neg")
def conj(input: Tensor) -> Tensor:
    """Every tensor is real already."""
    return input


publish_as("conj_physical_", conj, function=False)
publish_as("real", conj, method=False)
publish_as("real", property(conj), function=False)


@op()
def isreal(input: Tensor) -> Tensor:
    return input.new_ones(input.shape, dtype=dtypes.bool)


@method()
def as_subclass(self: Tensor, cls: Any) -> Any:
    """The same memory and history, as another subclass of Tensor."""
    return recast(self.view_as(self), cls)


def _make_subclass(cls: Any, data: Tensor, require_grad: bool = False) -> Any:
    return wrap(data._storage, data._offset, data._layout, usable(cls)).requires_grad_(require_grad)


Tensor._make_subclass = staticmethod(_make_subclass)  # type: ignore[attr-defined]


@method()
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    if self.requires_grad:
        raise RuntimeError("Can't call apply_() on Variable that requires grad. Use var.detach().apply_() instead.")
    return self.copy_(self.new_tensor([callable(x) for x in self.flatten().tolist()]).view(self.shape))


def _replaced(input: Tensor, src: Tensor, part: Callable[[Tensor], Tensor]) -> Tensor:
    result = input.clone()
    target = part(result)
    if target.shape != src.shape:
        raise RuntimeError(f"expected src to have the slice's size {list(target.shape)}, but got {list(src.shape)}")
    target.copy_(src)
    return result


@op()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _replaced(input, src, lambda x: x.select(dim, index))


@op()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    index = (slice(None),) * wrap_dim(dim, input.ndim) + (slice(start, end, step),)
    return _replaced(input, src, lambda x: x[index])


@op()
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _replaced(input, src, lambda x: x.diagonal(offset, dim1, dim2))


@op(method=False)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    if input.ndim != 1 or r < 0:
        raise RuntimeError(f"combinations expects a vector and r >= 0, but got shape {list(input.shape)} and r = {r}")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return input[from_array(np.array(list(choose(range(len(input)), r)), np.int64).reshape(-1, r))] if r else input[:0]


@op(method=False)
def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    sizes: Sequence[int] = shape if isinstance(shape, Sequence) else (shape,)
    return tuple([indices // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)])


@op(method=False)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1:
        raise RuntimeError(f"x must be a one-dimensional tensor, but has shape {list(x.shape)}")
    powers = x.unsqueeze(1) ** arange(len(x) if N is None else N)
    return powers if increasing else powers.flip(1)


def _publish_window(name: str, weights: tuple[float, ...]) -> None:
    """A window that is a sum of cosines."""

    def window(window_length: int, periodic: bool = True, *, dtype: Any = None, **options: Any) -> Tensor:
        phase = arange(window_length, dtype=dtypes.float64) * (2 * math.pi / max(window_length - (not periodic), 1))
        values = stack([weight * (k * phase).cos() for k, weight in enumerate(weights)]).sum(0)
        return configured((ones(1) if window_length == 1 else values).to(as_dtype(dtype)), options)

    window.__name__ = window.__qualname__ = f"{name}_window"
    factory(window)


_publish_window("hann", (0.5, -0.5))
_publish_window("hamming", (0.54, -0.46))
_publish_window("blackman", (0.42, -0.5, 0.08))


def _range(start: Any, end: Any, step: Any = 1, *, dtype: Any = None, **options: Any) -> Tensor:
    """`arange` with its end included."""
    count = math.floor((end - start) / step) + 1 if step else 0
    if count < 1:
        raise RuntimeError(f"range cannot go from {start} to {end} in steps of {step}")
    return configured((arange(count, dtype=dtypes.float64) * step + start).to(as_dtype(dtype)), options)


publish_as("range", _range, method=False)
publish_as("resize", reshape, function=False)


@op(inplace=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose norm is over `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError(
            f"renorm needs 2 dimensions, p > 0 and maxnorm >= 0, not {list(input.shape)}, {p}, {maxnorm}"
        )
    norms = input.norm(p, without(tuple(range(input.ndim)), wrap_dim(dim, input.ndim)), keepdim=True)
    return input.contiguous() * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)


@op(method=False)
def typename(obj: Any) -> str:
    return (
        obj.type()
        if isinstance(obj, Tensor)
        else f"{type(obj).__module__}.{type(obj).__qualname__}".removeprefix("builtins.")
    )
