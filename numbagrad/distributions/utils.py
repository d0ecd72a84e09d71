"""What the distributions share: broadcasting parameters, and going between probabilities and logits."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Tensor


class lazy_property(functools.cached_property[Any]):  # noqa: N801
    """A property that is computed at first use and kept. It ignores `no_grad`, as later uses may need gradients."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        with numbagrad.enable_grad():
            value = vars(instance)[self.attrname] = self.func(instance)
        return value


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers, as tensors of one shape. Numbers take the dtype of the first tensor."""
    for value in values:
        if not isinstance(value, Tensor) or value._layout.shape != values[0]._layout.shape:
            break
    else:
        return values
    if not all(isinstance(value, Tensor | numbers.Real) for value in values):
        kinds = ", ".join(type(value).__name__ for value in values)
        raise ValueError(f"only numbers and Tensors can be broadcast together, but got {kinds}")
    dtype = next((x.dtype for x in values if isinstance(x, Tensor)), numbagrad.get_default_dtype())
    tensors = [x if isinstance(x, Tensor) else numbagrad.full((), x, dtype=dtype) for x in values]
    return tuple(numbagrad.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Clamp to [eps, 1 - eps] for the dtype, so that the logarithms of `probs` and `1 - probs` are finite."""
    eps = numbagrad.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """`log(probs)`, or if `is_binary` `log(probs / (1 - probs))`, after `clamp_probs`."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The softmax along the last axis, or if `is_binary` the sigmoid of each element."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def sum_rightmost(value: Tensor, count: int) -> Tensor:
    """The sum over the last `count` axes, which may be none."""
    return value.sum(tuple(range(-count, 0))) if count else value


def standard_normal(shape: Sequence[int], dtype: dtypes.dtype, device: DeviceLike = None) -> Tensor:
    """Draws from `Normal(0, 1)`."""
    return numbagrad.randn(shape, dtype=dtype, device=device)


def side_of_triangle(count: int, diag: int) -> int:
    """The side of the square that has this many elements on and below its diagonal `diag`, which is at most 0."""
    rows = math.isqrt(2 * count)
    if diag > 0 or rows * (rows + 1) != 2 * count:
        raise ValueError(f"{count} elements do not fill a triangle from diagonal {diag} down")
    return rows - diag


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements of each square matrix on and below its diagonal `diag`, row by row."""
    return mat[..., *numbagrad.tril_indices(mat.shape[-2], mat.shape[-1], diag)]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros above."""
    side = side_of_triangle(vec.shape[-1], diag)
    matrix = vec.new_zeros((*vec.shape[:-1], side, side))
    matrix[..., *numbagrad.tril_indices(side, side, diag)] = vec
    return matrix


_standard_normal, _sum_rightmost = standard_normal, sum_rightmost  # the names that PyTorch's users import
