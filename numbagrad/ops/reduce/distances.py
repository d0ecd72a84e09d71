"""Distances and similarities between vectors."""

import itertools
import math

from numbagrad.core.dtypes import float32, float64, promote_types
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import broadcast_shapes
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.formula import compute
from numbagrad.core.plans.loop import Store, variables_for
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar, Scratch
from numbagrad.core.tensor import Tensor
from numbagrad.ir.calculus import sign
from numbagrad.ir.expr import Expr, cast, constant, define, sqrt, where
from numbagrad.ir.math.powers import power
from numbagrad.ops.elementwise.pointwise import Pointwise, pointwise
from numbagrad.ops.elementwise.where_clamp import held_above
from numbagrad.ops.reduce.norms import vector_norm
from numbagrad.ops.reduce.planning import require_floating
from numbagrad.ops.registry import op
from numbagrad.ops.shape.diagonals import triu_indices
from numbagrad.runtime.jit.kernel import Kernel

_PAIRS, _PAIRS_GRADIENT = Kernel("linalg.pdist.distances"), Kernel("linalg.pdist.gradient")
_MIN_ROWS_FOR_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": 26,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": math.inf,
}


@op()
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other` over all its elements, as a 0-d tensor."""
    return vector_norm(input - other, p)


@pointwise()
def _difference(a: Expr, b: Expr, eps: Expr) -> Expr:
    return a - b + eps


@op(method=False)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dim: the distance between corresponding rows."""
    return vector_norm(_difference.call(x1, x2, float(eps)), p, -1, keepdim)


def _cosine_terms(a: Expr, b: Expr, norm_a: Expr, norm_b: Expr, eps: Expr) -> Expr:
    return a / held_above(norm_a, eps) * (b / held_above(norm_b, eps))


# Keyed by which inputs need gradients. One that needs none is saved as a copy, as PyTorch lets it be overwritten.
_COSINE_TERMS = {
    needs: Pointwise(_cosine_terms, copied=tuple([i for i in (0, 1) if not needs[i]]))
    for needs in itertools.product((False, True), repeat=2)
}


@op(method=False)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`: sum(x1 / max(|x1|, eps) * x2 / max(|x2|, eps)).

    The two broadcast together, and the result lacks that dim.
    """
    if x1.shape != x2.shape or x1.dtype is not x2.dtype:
        shape, dtype = broadcast_shapes(x1.shape, x2.shape), promote_types(x1.dtype, x2.dtype)
        x1, x2 = x1.to(dtype).expand(shape), x2.to(dtype).expand(shape)
    terms = _COSINE_TERMS[x1.requires_grad, x2.requires_grad]
    return terms.call(x1, x2, vector_norm(x1, 2, dim, True), vector_norm(x2, 2, dim, True), eps).sum(dim)


@pointwise(name="pdist")
def _pull(grad: Expr, distance: Expr) -> Expr:
    """The factor by which a pair's difference enters the gradient. It is 0 for rows that coincide."""
    return where(distance.eq(0), 0, grad / where(distance.eq(0), 1, distance))


@primitive()
def _pdist_backward(plan: Plan, x: Ref, pulls: Ref) -> Ref:
    n, out = x.shape[0], plan.empty(x.shape, x.dtype)
    arguments = plan.contiguous(x), *x.shape, plan.contiguous(pulls), Scratch(x.dtype, n), out
    plan.launch(_PAIRS_GRADIENT, *arguments, writes=[out], items=n, work=n * (n + 0.1 * x.numel))
    return out


@primitive()
def _pdist(plan: Plan, x: Ref) -> Ref:
    n, width = x.shape
    out = plan.empty((n * (n - 1) // 2,), x.dtype)
    plan.launch(_PAIRS, plan.contiguous(x), n, width, out, writes=[out], items=n, work=out.numel * (2 + 0.1 * width))
    plan.save(x, out)
    return out


@reverse_of(_pdist)
def _pdist_reverse(needs: Needs, grad: Tensor, x: Tensor, distances: Tensor) -> Gradients:
    pulls = _pull.call(grad, distances)
    if not is_grad_enabled():
        return (_pdist_backward(x, pulls),)
    first, second = triu_indices(len(x), len(x), 1)
    forces = (x[first] - x[second]) * pulls.unsqueeze(1)
    return (x.new_zeros(x.shape).index_add(0, first, forces).index_add(0, second, -forces),)


@op(method=False)
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """How far apart every two rows of an (n, d) matrix are in the `p`-norm, as a vector of n * (n - 1) / 2.

    The pairs come in the order (0, 1), (0, 2), ..., (1, 2), ...

    >>> numbagrad.pdist(numbagrad.tensor([[0.0], [1.0], [5.0]]))
    tensor([1., 5., 4.])
    """
    layout = input._layout
    if layout.ndim != 2:
        raise RuntimeError(f"pdist needs a matrix with a point in each row, but got shape {list(layout.shape)}")
    if p == 2 and layout.dtype in (float32, float64):
        return _pdist(input)
    first, second = triu_indices(len(input), len(input), 1)
    return cdist(input, input, p, "donot_use_mm_for_euclid_dist")[first, second]


@primitive(settings=1)
def _powers_apart(plan: Plan, a: Ref, b: Ref, p: Scalar, special: float | None) -> Ref:
    """sum(abs(a - b) ** p) for each pair of rows, with no tensor of all the differences, forward or backward."""
    plan.name = "cdist"
    inputs = a.with_ones((*a.shape[:-1], 1, a.shape[-1])), b.with_ones((*b.shape[:-2], 1, *b.shape[-2:])), p
    shape = broadcast_shapes(inputs[0].shape, inputs[1].shape)
    x, y, exponent = [cast(value, a.dtype.arithmetic.name) for value in variables_for(inputs)]
    value = abs(x - y) if special == 1 else (x - y) * (x - y) if special == 2 else _flat_at_zero(abs(x - y), exponent)
    out = plan.empty((*shape[:-1], 1), a.dtype)
    compute(plan, shape, inputs, Store(out, value, "sum"))
    return out.view(shape[:-1])


def _flat_at_zero(x: Expr, exponent: Expr) -> Expr:
    return where(x <= 0, 0, power(where(x <= 0, 1, x), exponent))


_root = Pointwise(_flat_at_zero, name="cdist")


@pointwise(name="cdist")
def _length(square: Expr) -> Expr:
    return where(square <= 0, 0, sqrt(where(square <= 0, 1, square)))


@pointwise(name="cdist")
def _length_by_products(aa: Expr, ab: Expr, bb: Expr) -> Expr:
    return _length.formula(aa - 2 * ab + bb)


@pointwise(name="cdist")
@define(lambda g, out, gap, widest: (where(abs(gap).eq(widest), g * sign(gap), 0), None))
def _slope_if_widest(gap: Expr, widest: Expr) -> Expr:
    """Zero, with the infinity norm's slope. Gaps that tie each get the whole gradient, where `amax` would share it."""
    return constant(0, gap.dtype)


@op(method=False)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`: (..., n, d) and (..., m, d) give (..., n, m).

    For p = 2, a matrix product is quicker, but loses digits between close rows. By default it is used when either
    side has over 25 rows. `compute_mode` "use_mm_for_euclid_dist" always uses it, and "donot_use_mm_for_euclid_dist"
    never does.
    """
    if compute_mode not in _MIN_ROWS_FOR_PRODUCT:
        raise ValueError(f"cdist: compute_mode is {compute_mode!r}, not one of {', '.join(_MIN_ROWS_FOR_PRODUCT)}")
    require_floating("cdist", x1.dtype)
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1] or x1.dtype is not x2.dtype or p < 0:
        raise RuntimeError(
            f"cdist needs rows of one length and dtype, and p >= 0: got {x1._layout}, {x2._layout} and {p}"
        )
    if p == 2 and max(x1.shape[-2], x2.shape[-2]) >= _MIN_ROWS_FOR_PRODUCT[compute_mode]:
        return _length_by_products.call(x1.square().sum(-1, True), x1 @ x2.mT, x2.square().sum(-1).unsqueeze(-2))
    if p in (0, math.inf) and x1.shape[-1]:
        gaps = x1.unsqueeze(-2) - x2.unsqueeze(-3)
        if not p or not gaps.requires_grad:
            return vector_norm(gaps, p, -1)
        widest = vector_norm(gaps.detach(), p, -1, True)
        return widest.squeeze(-1) + _slope_if_widest.call(gaps, widest).sum(-1)
    if x2.shape[-1] < x2.shape[-2]:
        x2 = x2.mT.contiguous().mT  # there are more rows than columns, so let the loop vectorise across the rows
    powers: Tensor = _powers_apart(x1, x2, p, p if p in (1, 2) else None)
    return _length.call(powers) if p == 2 else powers if p in (0, 1) else _root.call(powers, 1 / p)
