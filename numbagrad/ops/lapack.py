"""What the linear algebra shares: its checks, its error, and steps that call NumPy's LAPACK."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape
from numbagrad.core.plan import Plan
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor

Array: TypeAlias = NDArray[Any]


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive definite, or a factorisation did not converge."""


def check_matrices(name: str, a: Ref | Tensor, *others: Ref | Tensor, square: bool = False) -> None:
    """Any others are right-hand sides for `a`."""
    if min(x.ndim for x in (a, *others)) < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind, shapes = "square matrices" if square else "matrices", [list(x.shape) for x in (a, *others)]
        raise RuntimeError(f"linalg.{name}: expected batches of {kind}, with at least 2 dimensions, but got {shapes}")
    if a.dtype not in (dtypes.float32, dtypes.float64) or any(x.dtype is not a.dtype for x in others):
        found = " and ".join(str(x.dtype) for x in (a, *others))
        raise RuntimeError(f"linalg.{name}: expected tensors of one dtype, float32 or float64, but got {found}")
    for b in others:
        if b.shape[-2] != a.shape[-2]:
            raise RuntimeError(f"linalg.{name}: Incompatible shapes of A {list(a.shape)} and B {list(b.shape)}")


def call_numpy(plan: Plan, function: Callable[..., Any], inputs: Sequence[Ref], *shapes: Shape) -> list[Ref]:
    """Results of these shapes, in the first input's dtype, from a function of arrays."""
    name, count = plan.name, len(inputs)

    def fill(*arrays: Array) -> None:
        try:
            found = function(*arrays[:count])
        except np.linalg.LinAlgError as error:
            raise LinAlgError(f"linalg.{name}: {error}, for an input of shape {list(arrays[0].shape)}") from None
        for target, value in zip(arrays[count:], found if len(shapes) > 1 else [found], strict=True):
            target[...] = value

    results = [plan.empty(shape, inputs[0].dtype) for shape in shapes]
    if any(result.numel for result in results):
        plan.callback(fill, inputs, results)
    return results


def finite(a: Array) -> Array:
    """LAPACK's iterations may never end on a NaN or an infinity."""
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("The algorithm failed to converge because the matrix contained non-finite values")
    return a


def identity_like(a: Tensor, n: int | None = None) -> Tensor:
    return a.new_ones(a.shape[-1] if n is None else n).diag_embed()


def per_matrix(x: Tensor) -> Tensor:
    """One number for each matrix, in a shape that broadcasts over the matrices."""
    return x.reshape(*x.shape, 1, 1)
