"""Distances and similarities between vectors."""

from numbagrad.core.dtypes import promote_types
from numbagrad.core.layout import broadcast_shapes
from numbagrad.core.tensor import Tensor
from numbagrad.kernels.expr import Expr
from numbagrad.ops.losses import held_above
from numbagrad.ops.norms import vector_norm
from numbagrad.ops.pointwise import pointwise
from numbagrad.ops.registry import op


@op()
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return vector_norm(input - other, p)


@pointwise()
def _difference(a: Expr, b: Expr, eps: Expr) -> Expr:
    return a - b + eps


@op(method=False)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The norm of x1 - x2 + eps along the last dim."""
    return vector_norm(_difference.call(x1, x2, float(eps)), p, -1, keepdim)


@pointwise()
def _cosine_terms(a: Expr, b: Expr, norm_a: Expr, norm_b: Expr, eps: Expr) -> Expr:
    return a / held_above(norm_a, eps) * (b / held_above(norm_b, eps))


@op(method=False)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The dot product of the two along a dim, each divided by max(its norm, eps)."""
    if x1.shape != x2.shape or x1.dtype is not x2.dtype:
        shape, dtype = broadcast_shapes(x1.shape, x2.shape), promote_types(x1.dtype, x2.dtype)
        x1, x2 = x1.to(dtype).expand(shape), x2.to(dtype).expand(shape)
    return _cosine_terms.call(x1, x2, vector_norm(x1, 2, dim, True), vector_norm(x2, 2, dim, True), eps).sum(dim)


@op(method=False)
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance between each pair of rows, in the order of a matrix's upper triangle."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist only supports 2D tensors, but got shape {list(input.shape)}")
    upper = input.new_ones(len(input), len(input)).triu(1).bool()
    return cdist(input, input, p, "donot_use_mm_for_euclid_dist")[upper]
