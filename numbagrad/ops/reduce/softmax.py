"""Softmax, its logarithm, and logsumexp."""

import enum
import math

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Dims
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.loop import Immediate, Loop, Store, variables_for
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import complex_form_of, primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scratch
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr
from numbagrad.ir.math.elementary import exp, log
from numbagrad.ir.math.softmax import clamped, exp_below
from numbagrad.ops.reduce.planning import Reduction, Spread, identity, in_arithmetic, require_floating, spread
from numbagrad.ops.registry import op
from numbagrad.runtime import host
from numbagrad.runtime.jit.kernel import Kernel

_ROWS, _SHORT_ROWS = Kernel("nn.softmax.rows"), Kernel("nn.softmax.short_rows")
_ROWS_BACKWARD = Kernel("nn.softmax.rows_backward")
# A longer row would leave the cache, keep to one thread and be summed too coarsely.
_LONGEST_ROW = 2**18


class Mode(enum.IntEnum):
    """What `exponentiate` computes: only the rows' totals, or also the softmax or its logarithm."""

    TOTALS, SOFTMAX, LOGARITHM = range(3)


def _in_rows(x: Ref, over: Reduction) -> bool:
    trailing = math.prod(x.shape[min(over.axes, default=0) :]) == over.count
    return trailing and x.layout.contiguous and 0 < over.count <= _LONGEST_ROW


def exponentiate(plan: Plan, x: Ref, over: Reduction, mode: Mode, limit: float = math.inf) -> tuple[Ref, Ref, Ref]:
    """What the mode asks for, each row's peak, and its total of exp(x - peak) with the peak clamped to `limit`.

    `x` has an arithmetic dtype. In the mode TOTALS, the first is only a placeholder.
    """
    return (_by_rows if _in_rows(x, over) else _by_loops)(plan, x, over, mode, limit)


def _by_rows(plan: Plan, x: Ref, over: Reduction, mode: Mode, limit: float) -> tuple[Ref, Ref, Ref]:
    peaks, totals = plan.empty(over.kept, x.dtype), plan.empty(over.kept, x.dtype)
    out = plan.empty(x.shape, x.dtype) if mode else totals
    arguments = x, out, peaks, totals, over.count, int(mode), limit
    rows, lanes, writes = peaks.numel, host.VECTOR_BYTES // x.dtype.itemsize, (out, peaks, totals)
    work = 0.07 * x.numel * x.dtype.itemsize
    if over.count <= lanes:
        block = Scratch(x.dtype, lanes * lanes)
        plan.launch(_SHORT_ROWS, *arguments, rows, block, writes=writes, items=-(-rows // lanes), work=work + rows)
    else:
        plan.launch(_ROWS, *arguments, writes=writes, items=rows, work=work + 6 * rows)
    return out, peaks, totals


def _by_loops(plan: Plan, x: Ref, over: Reduction, mode: Mode, limit: float) -> tuple[Ref, Ref, Ref]:
    shifts = peaks = over.reduce(plan, "max", x.dtype, identity, x)
    if limit < math.inf:
        shifts = plan.loop(plan.empty(over.kept, x.dtype), clamped, peaks, Immediate(limit, float))
    if mode is Mode.SOFTMAX:
        out, totals = plan.empty(x.shape, x.dtype), plan.empty(over.kept, x.dtype)
        value = exp_below(*variables_for((x, shifts)))
        plan.steps.append(Loop(x.shape, (x, shifts), (Store(out, value), Store(totals, value, "sum")), plan.name))
        return plan.loop(out, lambda x, total: x / total, out, totals), peaks, totals
    out = totals = over.reduce(plan, "sum", x.dtype, exp_below, x, shifts)
    if mode is Mode.LOGARITHM:
        logs = plan.loop(plan.empty(over.kept, x.dtype), log, totals)
        out = plan.loop(plan.empty(x.shape, x.dtype), lambda x, peak, log: x - peak - log, x, peaks, logs)
    return out, peaks, totals


def _widened(plan: Plan, x: Ref) -> Ref:
    """x as float32 or float64, copied only if it is neither."""
    dtype = (x.dtype if x.dtype.is_floating_point else dtypes.get_default_dtype()).arithmetic
    return x if x.dtype is dtype else plan.copy(x, dtype)


@primitive(settings=2)
def normalised_exp(plan: Plan, x: Ref, dim: int, mode: Mode) -> Ref:
    """The softmax along a dim, or its logarithm."""
    plan.name = "softmax" if mode is Mode.SOFTMAX else "log_softmax"
    require_floating(plan.name, x.dtype, NotImplementedError)
    if dim is None or isinstance(dim, tuple):
        raise TypeError(f"{plan.name}(): dim takes one int, not {dim}")
    over = Reduction(x.shape, dim)
    out = plan.contiguous(exponentiate(plan, _widened(plan, x), over, mode)[0], x.dtype)
    plan.save(out, dim=dim, mode=mode)
    return out


@reverse_of(normalised_exp)
def _normalised_exp_reverse(needs: Needs, grad: Tensor, out: Tensor, *, dim: int, mode: Mode) -> Gradients:
    if not is_grad_enabled():
        return (_softmax_backward(grad, out, dim, mode),)
    if mode is Mode.SOFTMAX:
        return (out * (grad - (grad * out).sum(dim, True)),)
    return (grad - out.exp() * grad.sum(dim, True),)


@primitive(settings=2)
def _softmax_backward(plan: Plan, grad: Ref, out: Ref, dim: int, mode: Mode) -> Ref:
    over, result = Reduction(out.shape, dim), plan.empty(out.shape, out.dtype)
    if _in_rows(out, over) and out.dtype is out.dtype.arithmetic and grad.layout == out.layout:
        rows = out.numel // over.count
        arguments = grad, out, result, over.count, int(mode)
        plan.launch(_ROWS_BACKWARD, *arguments, writes=(result,), items=rows, work=0.06 * out.layout.span + 4 * rows)
        return result
    if mode is Mode.SOFTMAX:
        totals = over.reduce(plan, "sum", out.dtype.arithmetic, lambda g, y: g * y, grad, out)
        return plan.loop(result, in_arithmetic(lambda g, y, total: y * (g - total)), grad, out, totals)
    totals = over.reduce(plan, "sum", out.dtype.arithmetic, identity, grad)
    return plan.loop(result, in_arithmetic(lambda g, y, total: g - exp(y) * total), grad, out, totals)


@op()
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`: weights that sum to 1. Large inputs do not overflow.

    `dtype` converts the input first.

    >>> numbagrad.tensor([1000.0, 1000.0, float("-inf")]).softmax(0)
    tensor([0.5000, 0.5000, 0.0000])
    """
    return normalised_exp(input if dtype is None else input.to(dtype), dim, Mode.SOFTMAX)


@op()
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """x - logsumexp(x) along `dim`: the logarithm of `softmax`, accurate even where that underflows to 0.

    `dtype` converts the input first.
    """
    return normalised_exp(input if dtype is None else input.to(dtype), dim, Mode.LOGARITHM)


def _logsumexp_backward(g: Expr, x: Expr, out: Expr) -> Expr:
    return g * exp(x - out)


@primitive(settings=2)
def _logsumexp(plan: Plan, x: Ref, dim: Dims, keepdim: bool) -> Ref:
    over, wide = Reduction(x.shape, dim, keepdim), _widened(plan, x)
    # The peak is clamped to a finite value, or an infinite element would give inf - inf, which is NaN.
    _, peaks, totals = exponentiate(plan, wide, over, Mode.TOTALS, float(np.finfo(wide.dtype.numpy).max))
    dtype = x.dtype if x.dtype.is_floating_point else dtypes.get_default_dtype()
    out = over.finish(plan, dtype, lambda peak, total: peak + log(total), peaks, totals)
    plan.save(x, out, how=Spread(over, _logsumexp_backward))
    return out


@complex_form_of(_logsumexp)
def _complex_logsumexp(z: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    shift = _logsumexp(z.detach().real, dim, True).nan_to_num(0, 0, 0)
    total = (z - shift).exp().sum(dim, keepdim)
    return total.log() + shift.view(total.shape)


@reverse_of(_logsumexp)
def _logsumexp_reverse(needs: Needs, grad: Tensor, x: Tensor, out: Tensor, *, how: Spread) -> Gradients:
    return (spread(grad, x, out, how),)


@op()
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))) over one dim or several, computed so that exp does not overflow."""
    return _logsumexp(input, dim, keepdim)
