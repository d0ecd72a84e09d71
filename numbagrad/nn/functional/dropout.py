"""Dropout, of elements and of whole channels."""

import warnings

from numbagrad.core.tensor import Tensor
from numbagrad.ops.nn.dropout import drop

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]


def checked_probability(p: float) -> float:
    """`p`, or a ValueError if it is below 0 or above 1."""
    if p < 0 or p > 1:
        raise ValueError(f"the dropout probability must be from 0 to 1, but is {p}")
    return p


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and divide the rest by 1 - p. If not `training`, return the input."""
    return drop(input, checked_probability(p), training, inplace)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L), chosen separately for each sample."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d takes (N, C, L) or (C, L), but the input has shape {list(input.shape)}")
    return drop(input, checked_probability(p), training, inplace, input.ndim - 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W), chosen separately for each sample."""
    if input.ndim != 4:
        warnings.warn(f"dropout2d: received a {input.ndim}D input, and takes it to be (N, C, ...)", stacklevel=2)
    return drop(input, checked_probability(p), training, inplace, 2)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W), chosen separately for each sample."""
    if input.ndim not in (4, 5):
        warnings.warn(f"dropout3d: received a {input.ndim}D input, and takes it to be (C, ...)", stacklevel=2)
    return drop(input, checked_probability(p), training, inplace, 2 if input.ndim == 5 else 1)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for use after SELU, which keeps a mean of 0 and a variance of 1. It does nothing unless `training`.

    With probability `p` an element becomes SELU's lower limit, -1.758. Then all are scaled and shifted.
    """
    return drop(input, checked_probability(p), training, inplace, alpha=True)


def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    return drop(input, checked_probability(p), training, inplace, 2, alpha=True)
