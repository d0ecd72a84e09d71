"""Running sums, products and extremes."""

import math

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import wrap_dim
from numbagrad.core.plans.loop import Immediate
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import holomorphic, primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scratch
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, where
from numbagrad.ir.math.elementary import exp
from numbagrad.ops.elementwise.pointwise import pointwise
from numbagrad.ops.reduce.planning import require_floating
from numbagrad.ops.reduce.sums import total_dtype
from numbagrad.ops.registry import op
from numbagrad.return_types import ValuesAndIndices, named_result
from numbagrad.runtime.jit.kernel import Kernel

_SCANS = {name: Kernel("reduce.scans.scan", operation=name) for name in ("sum", "prod")}
_SUM_ROWS = {reverse: Kernel("reduce.scans.sum_rows", reverse=reverse) for reverse in (False, True)}
_RUNNING_BEST, _SUM_REIGNS = Kernel("reduce.scans.running_best"), Kernel("reduce.scans.sum_reigns")
_CumMax, _CumMin = named_result("cummax", ValuesAndIndices), named_result("cummin", ValuesAndIndices)
_TILE = 512


def _line(x: Ref, dim: int) -> tuple[int, int]:
    """The length of a contiguous tensor's lines along a dim, and their stride."""
    axis = wrap_dim(dim, x.ndim)
    return math.prod(x.shape[axis : axis + 1]), math.prod(x.shape[axis + 1 :])


def _launch_lines(plan: Plan, kernel: Kernel, dim: int, *arguments: object, writes: tuple[Ref, ...]) -> None:
    (n, inner), size = _line(writes[0], dim), writes[0].numel
    items = size and size // (n * inner) * -(-inner // _TILE)
    plan.launch(
        kernel,
        *arguments,
        (n, inner, _TILE),
        writes=writes,
        items=items,
        work=size,
        takes_complex=kernel in _SCANS.values(),
    )


def scanned(plan: Plan, operation: str, x: Ref, dim: int, reverse: bool = False, decay: Ref | None = None) -> Ref:
    (n, inner), dtype = _line(x, dim), total_dtype(x.dtype)
    x, out = plan.contiguous(x, dtype.arithmetic), plan.empty(x.shape, dtype.arithmetic)
    if x.numel and n >= 8 and inner == 1 and operation == "sum" and not decay and out.dtype is dtypes.float32:
        plan.launch(_SUM_ROWS[reverse], x, out, n, writes=(out,), items=x.numel // n, work=0.3 * x.numel)
    else:
        totals = Scratch(dtypes.promote_types(dtype, dtypes.float64) if dtype.is_inexact else dtypes.int64, _TILE)
        arguments = x, decay and plan.contiguous(decay, out.dtype), out, totals, -1 if reverse else 1
        _launch_lines(plan, _SCANS[operation], dim, *arguments, writes=(out,))
    return plan.contiguous(out, dtype)


@primitive(settings=2)
def _cumsum(plan: Plan, x: Ref, dim: int, reverse: bool) -> Ref:
    plan.save(dim=dim, reverse=reverse)
    return scanned(plan, "sum", x, dim, reverse)


@reverse_of(_cumsum)
def _cumsum_reverse(needs: Needs, grad: Tensor, *, dim: int, reverse: bool) -> Gradients:
    return (_cumsum(grad, dim, not reverse),)


@primitive(settings=3)
def _shifted(plan: Plan, x: Ref, dim: int, reverse: bool, fill: float) -> Ref:
    """Each element's predecessor along a dim, or its successor if `reverse`."""
    plan.save(dim=dim, reverse=reverse)
    if not x.ndim or not x.numel:
        return plan.full(x.shape, fill, x.dtype)
    out, axis = plan.empty(x.shape, x.dtype), wrap_dim(dim, x.ndim)
    rest = x.shape[axis] - 1
    plan.assign(out.narrow(axis, rest if reverse else 0, 1), Immediate(fill, float))
    plan.assign(out.narrow(axis, not reverse, rest), x.narrow(axis, reverse, rest))
    return out


@reverse_of(_shifted)
def _shifted_reverse(needs: Needs, grad: Tensor, *, dim: int, reverse: bool) -> Gradients:
    return (_shifted(grad, dim, not reverse, 0),)


@primitive(settings=2)
def _recurrence(plan: Plan, x: Ref, decay: Ref, dim: int, reverse: bool) -> Ref:
    """h[i] = x[i] + decay[i] * h[i - 1], or with h[i + 1] if `reverse`. Its gradient is another, run backwards."""
    out = scanned(plan, "sum", x, dim, reverse, decay)
    plan.save(decay, out, dim=dim, reverse=reverse)
    return out


@reverse_of(_recurrence)
@holomorphic
def _recurrence_reverse(
    needs: Needs, grad: Tensor, decay: Tensor, out: Tensor, *, dim: int, reverse: bool
) -> Gradients:
    back = _recurrence(grad, _shifted(decay, dim, not reverse, 0), dim, not reverse)
    return back, back * _shifted(out, dim, reverse, 0) if needs[1] else None


@primitive(settings=1)
def _cumprod(plan: Plan, x: Ref, dim: int) -> Ref:
    out = scanned(plan, "prod", x, dim)
    plan.save(x, out, dim=dim)
    return out


@reverse_of(_cumprod)
@holomorphic
def _cumprod_reverse(needs: Needs, grad: Tensor, x: Tensor, out: Tensor, *, dim: int) -> Gradients:
    """It never divides, so zeros are no special case."""
    return (_shifted(out, dim, False, 1) * _recurrence(grad, _shifted(x, dim, True, 0), dim, True),)


@op(inplace=True)
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Running sums along `dim`. `dtype` converts the input first; without it, integers and bools give int64.

    >>> numbagrad.tensor([1, 2, 3]).cumsum(0)
    tensor([1, 3, 6])
    """
    return _cumsum(input, dim, False) if dtype is None else _cumsum(input.to(dtype), dim, False).to(dtype)


@op(inplace=True)
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Running products along `dim`. `dtype` converts the input first; without it, integers and bools give int64."""
    return _cumprod(input, dim) if dtype is None else _cumprod(input.to(dtype), dim).to(dtype)


@pointwise(name="logcumsumexp")
def _exp_below(x: Expr, peak: Expr) -> Expr:
    return exp(where(x.eq(peak) & abs(x).eq(math.inf), 0, x - peak))


@pointwise(name="logcumsumexp")
def _excess(x: Expr, peak: Expr, decay: Expr) -> Expr:
    """An element's term in sum(exp(x - peak)) - 1. Leaving out the peak's 1 keeps the digits of much smaller terms."""
    term = _exp_below.formula(x, peak)
    return where(x.eq(peak), (term - 1) + decay, term)


@op()
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(input))) along `dim`, computed so that exp does not overflow."""
    require_floating("logcumsumexp", input.dtype.to_real(), NotImplementedError)
    x = input.to(input.dtype.arithmetic)
    # The sum so far is kept relative to the peak so far, and rescaled whenever that rises.
    peaks = _running_best(x.detach().real, dim, True)[0]
    decay = _exp_below.call(_shifted(peaks, dim, False, -math.inf), peaks)
    if x.dtype.is_complex:
        return peaks + _recurrence(_exp_below.call(x, peaks), decay, dim, False).log()
    return (peaks + _recurrence(_excess.call(x, peaks, decay), decay, dim, False).log1p()).to(input.dtype)


@primitive(settings=1)
def _running_best_backward(plan: Plan, grad: Ref, indices: Ref, dim: int) -> Ref:
    out = plan.empty(grad.shape, grad.dtype.arithmetic)
    arguments = plan.contiguous(grad, out.dtype), plan.contiguous(indices), out, Scratch(out.dtype, _TILE)
    _launch_lines(plan, _SUM_REIGNS, dim, *arguments, writes=(out,))
    plan.save(indices, dim=dim)
    return plan.contiguous(out, grad.dtype)


@reverse_of(_running_best_backward)
def _running_best_backward_reverse(needs: Needs, grad: Tensor, indices: Tensor, *, dim: int) -> Gradients:
    return (grad.gather(dim, indices),)


@primitive(settings=2)
def _running_best(plan: Plan, x: Ref, dim: int, largest: bool) -> tuple[Ref, Ref]:
    plan.name = "cummax" if largest else "cummin"
    dtype = dtypes.uint8 if x.dtype is dtypes.bool else x.dtype.arithmetic
    written = values, indices = plan.empty(x.shape, dtype), plan.empty(x.shape, dtypes.int64)
    _launch_lines(plan, _RUNNING_BEST, dim, plan.contiguous(x, dtype), values, indices, largest, writes=written)
    plan.save(indices, dim=dim)
    return plan.contiguous(values, x.dtype), indices


@reverse_of(_running_best)
def _running_best_reverse(needs: Needs, grad: Tensor, indices: Tensor, *, dim: int) -> Gradients:
    return (_running_best_backward(grad, indices, dim),)


@op()
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """(values, indices): the largest element so far along `dim`, and where it is. The latest of a tie is chosen.

    >>> values, indices = numbagrad.tensor([2, 1, 5, 5]).cummax(0)
    >>> values, indices
    (tensor([2, 2, 5, 5]), tensor([0, 0, 2, 3]))
    """
    return _CumMax(_running_best(input, dim, True))


@op()
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """(values, indices): the smallest element so far along `dim`, and where it is. The latest of a tie is chosen."""
    return _CumMin(_running_best(input, dim, False))
