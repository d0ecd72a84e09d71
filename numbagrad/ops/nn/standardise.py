"""The one computation behind batch, layer, group, instance and RMS norm: standardise over some axes, then scale and
shift. Contiguous rows and planes have kernels. Generated loops do the rest, in a few more passes.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from numbagrad.core.backward import differentiate
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape, broadcast_shapes, layout_following
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.loop import Immediate, Input, Loop, Store, variables_for
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, constant, maximum, sqrt
from numbagrad.ops.images import as_images
from numbagrad.ops.reduce.moments import deviations
from numbagrad.ops.reduce.planning import Reduction, identity
from numbagrad.ops.shape.views import reshaped
from numbagrad.runtime.jit.kernel import Kernel
from numbagrad.symbols import greater, lesser

_ROWS, _ROWS_BACKWARD = Kernel("nn.normalisation.rows"), Kernel("nn.normalisation.rows_backward")
_PLANES, _PLANES_BACKWARD = Kernel("nn.normalisation.planes"), Kernel("nn.normalisation.planes_backward")
_LONGEST_ROW = 2**18  # beyond this, a row is better shared among the threads
_SAMPLED = 2**16  # from this size on, loops take the rough centre from an eighth of the input


class Geometry(NamedTuple):
    """The input is seen as `over.shape`, in which weight and bias have the shape `affine`.

    `rows` chooses the kernel for rows. `planes` chooses the kernel for planes, and holds its sizes. Otherwise, and
    always for `channels_last`, loops sum over the axes in `sweep` first, and hold statistics for each position in the
    others, so that their vectors can run across short axes.
    """

    over: Reduction
    affine: Shape
    sweep: tuple[int, ...]
    centred: bool = True
    rows: bool = False
    planes: tuple[int, int, int, int] | None = None
    channels_last: bool = False

    @staticmethod
    def of_rows(rows: int, n: int, centred: bool) -> "Geometry":
        return Geometry(Reduction((rows, n), 1), (1, n), (1,), centred, rows=rows > 0 and 0 < n <= _LONGEST_ROW)


class Statistics(NamedTuple):
    """The mean is a rough centre plus a residue. The scale is 1 / sqrt(variance + eps)."""

    centre: Ref
    residue: Ref
    variance: Ref
    scale: Ref

    @staticmethod
    def within(buffer: Ref) -> "Statistics":
        return Statistics(*[buffer.view(buffer.shape[1:], start=i * buffer.numel // 4) for i in range(4)])


def _arranged(plan: Plan, x: Ref, geometry: Geometry) -> Ref:
    x = as_images(plan, x, x.dtype.arithmetic, geometry.channels_last)
    return x if x.shape == geometry.over.shape else reshaped(plan, x, geometry.over.shape)


def _affine(plan: Plan, given: Ref | None, default: int, x: Ref, geometry: Geometry) -> Ref:
    if given is None:
        return plan.full(geometry.affine, default, x.dtype)
    return plan.contiguous(given, x.dtype).view(geometry.affine)


def _restored(plan: Plan, out: Ref, like: Ref, geometry: Geometry) -> Ref:
    out = out if out.shape == like.shape else reshaped(plan, out, like.shape)
    return as_images(plan, out, like.dtype, geometry.channels_last)


def standardise(
    plan: Plan, input: Ref, weight: Ref | None, bias: Ref | None, eps: Scalar, geometry: Geometry
) -> tuple[Ref, Statistics]:
    """Plan the result and its statistics, for a primitive whose rule is `standardise_reverse`.

    Its first operands must be the input, the weight and the bias.
    """
    x, over = _arranged(plan, input, geometry), geometry.over
    out, buffer = plan.allocate(layout_following(x.shape, x.dtype, [x.layout])), plan.empty((4, *over.kept), x.dtype)
    stats = Statistics.within(buffer)
    arguments = x, _affine(plan, weight, 1, x, geometry), _affine(plan, bias, 0, x, geometry), out, stats, eps
    items, writes = stats.scale.numel, (out, *stats)
    work = 0.05 * x.layout.span + 15 * items
    if geometry.rows:
        plan.launch(_ROWS, *arguments, over.count, geometry.centred, writes=writes, items=items, work=work)
    elif geometry.planes:
        plan.launch(_PLANES, *arguments, geometry.planes, writes=writes, items=items, work=work)
    else:
        _forward_by_loops(plan, *arguments, geometry)
    bias_shape, attached = bias.shape if bias else geometry.affine, plan.name != "group_norm"
    plan.save(input, weight, buffer, eps, geometry=geometry, bias_shape=bias_shape, attached=attached)
    return _restored(plan, out, input, geometry), stats


def standardise_reverse(
    needs: Needs,
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    stats: Tensor,
    eps: float,
    *,
    geometry: Geometry,
    bias_shape: Shape,
    attached: bool,
) -> Gradients:
    """`attached` says whether the bias's gradient is `tied` to the input and the weight."""
    if not is_grad_enabled():
        return _backward(grad, x, weight, stats, geometry, bias_shape)
    plain = functools.partial(_plain, eps=eps, geometry=geometry)
    parts = differentiate(plain, needs[:2], grad, x, weight) if any(needs[:2]) else [None, None]
    of_bias = grad.reshape(geometry.over.shape).sum_to_size(geometry.affine).reshape(bias_shape)
    return *parts, tied(of_bias, x, weight) if attached else of_bias


@primitive()
def tied(plan: Plan, value: Ref, *others: Ref | None) -> Ref:
    """A copy of `value` that requires a gradient if any of `others` does, though it does not depend on them.

    PyTorch's gradient of a bias does so in every norm but group norm, and programs differentiate it again.
    """
    return plan.copy(value)


@reverse_of(tied)
def _tied_reverse(needs: Needs, grad: Tensor) -> Gradients:
    return (grad,)


def _plain(x: Tensor, weight: Tensor | None, eps: float, geometry: Geometry) -> Tensor:
    axes, seen = geometry.over.axes, x.reshape(geometry.over.shape).to(x.dtype.arithmetic)
    apart = seen - seen.mean(axes, True) if geometry.centred else seen
    scores = apart * (apart.square().mean(axes, True) + eps).rsqrt()
    return (scores if weight is None else scores * weight.reshape(geometry.affine)).reshape(x.shape).to(x.dtype)


def _score(x: Expr, centre: Expr, residue: Expr, scale: Expr) -> Expr:
    return (x - centre - residue) * scale


def _summed_to(plan: Plan, shape: Shape, partials: Sequence[Ref]) -> list[Ref]:
    """Sum two buffers of partial results down to `shape`, in one pass."""
    axes = [axis for axis, n in enumerate(partials[0].shape) if n != shape[axis]]
    return Reduction(partials[0].shape, axes).sums(plan, lambda a, b: (a, b), *partials) if axes else list(partials)


def _laid_out(plan: Plan, sweep: Reduction, *values: Ref) -> list[Ref]:
    """Copy out to the shape `sweep.kept` the values that broadcast to it, so that loops read them contiguously."""
    short = [x.shape != broadcast_shapes(x.shape, sweep.kept) == sweep.kept for x in values]
    return [plan.copy(x.expand(sweep.kept)) if widen else x for x, widen in zip(values, short, strict=True)]


def _rough_centre(plan: Plan, x: Ref, centre: Ref, sweep: Reduction) -> None:
    if x.numel >= _SAMPLED:
        axis = max(sweep.axes, key=x.shape.__getitem__)
        x = x.narrow(axis, 0, -(-x.shape[axis] // 8))
    if sweep.kept != centre.shape:
        x = sweep.reduce(plan, "mean", x.dtype, identity, x)
    plan.loop(centre, identity, x, reduction="mean")


def _forward_by_loops(
    plan: Plan, x: Ref, weight: Ref, bias: Ref, out: Ref, stats: Statistics, eps: Scalar, geometry: Geometry
) -> None:
    over, sweep = geometry.over, Reduction(x.shape, geometry.sweep)
    if geometry.centred:
        _rough_centre(plan, x, stats.centre, sweep)
    else:
        plan.assign(stats.centre, Immediate(0, int))
    (centre,) = _laid_out(plan, sweep, stats.centre)
    sums = _summed_to(plan, over.kept, sweep.sums(plan, deviations, x, centre))
    inputs: tuple[Input, ...] = (*sums, Immediate(over.count, float), eps)
    total, squares, count, small = [cast(value, x.dtype.name) for value in variables_for(inputs)]
    residue = total / count if geometry.centred else constant(0, x.dtype.name)
    variance = maximum(squares / count - residue * residue, 0)
    stores = map(Store, stats[1:], (residue, variance, 1 / sqrt(variance + small)))
    plan.steps.append(Loop(over.kept, inputs, tuple(stores), plan.name))
    weight, bias, *terms = _laid_out(plan, sweep, weight, bias, stats.residue, stats.scale)
    plan.loop(out, lambda w, b, *rest: _score(*rest) * w + b, weight, bias, x, centre, *terms)


@primitive(settings=2)
def _backward(
    plan: Plan, grad: Ref, input: Ref, weight: Ref | None, buffer: Ref, geometry: Geometry, bias_shape: Shape
) -> list[Ref]:
    plan.name = "normalisation_backward"
    if input.shape != grad.shape or (weight and weight.numel != math.prod(geometry.affine)):
        raise RuntimeError(f"a tensor saved for backward has changed shape: the input is now {list(input.shape)}")
    g, x = _arranged(plan, grad, geometry), _arranged(plan, input, geometry)
    out = plan.allocate(layout_following(x.shape, x.dtype, [x.layout]))
    by = _backward_by_rows if geometry.rows else _backward_by_planes if geometry.planes else _backward_by_loops
    totals = by(plan, g, x, _affine(plan, weight, 1, x, geometry), Statistics.within(buffer), out, geometry)
    shapes = weight.shape if weight else geometry.affine, bias_shape
    return [_restored(plan, out, input, geometry), *map(Ref.view, totals, shapes)]


def _backward_by_rows(
    plan: Plan, g: Ref, x: Ref, weight: Ref, stats: Statistics, out: Ref, geometry: Geometry
) -> list[Ref]:
    rows, n = x.shape
    band = greater(greater(8, 4096 // n), lesser(-(-rows // 16), 256))
    items = -(-rows // band)
    partials = plan.empty((items, n), x.dtype), plan.empty((items, n), x.dtype)
    arguments = g, x, weight, stats, out, partials, (rows, band, n, geometry.centred)
    plan.launch(_ROWS_BACKWARD, *arguments, writes=(out, *partials), items=items, work=0.07 * x.layout.span + 10 * rows)
    return _summed_to(plan, (1, n), partials)


def _backward_by_planes(
    plan: Plan, g: Ref, x: Ref, weight: Ref, stats: Statistics, out: Ref, geometry: Geometry
) -> list[Ref]:
    assert geometry.planes
    items, (_, groups, channels, _) = stats.scale.numel, geometry.planes
    shape = items // groups, groups * channels
    partials = plan.empty(shape, x.dtype), plan.empty(shape, x.dtype)
    arguments = g, x, weight, stats, out, partials, geometry.planes
    work = 0.07 * x.layout.span + 10 * items * channels
    plan.launch(_PLANES_BACKWARD, *arguments, writes=(out, *partials), items=items, work=work)
    return _summed_to(plan, (1, shape[1]), partials)


def _backward_by_loops(
    plan: Plan, g: Ref, x: Ref, weight: Ref, stats: Statistics, out: Ref, geometry: Geometry
) -> list[Ref]:
    over, sweep = geometry.over, Reduction(x.shape, geometry.sweep)
    scoring = (x, *_laid_out(plan, sweep, stats.centre, stats.residue, stats.scale))

    def terms(g: Expr, *rest: Expr) -> tuple[Expr, Expr]:
        return g * _score(*rest), g

    if all(geometry.affine[axis] == 1 for axis in sweep.axes):  # one sweep then serves the weights and the means
        partials, count = sweep.sums(plan, terms, g, *scoring), Immediate(over.count, float)
        totals = _summed_to(plan, geometry.affine, partials)
        means = [
            over.reduce(plan, "sum", x.dtype, lambda t, w, n: t * w / cast(n, t.dtype), partial, weight, count)
            for partial in partials
        ]
    else:
        totals = Reduction(x.shape, 0).sums(plan, terms, g, *scoring)
        formulas = (lambda g, w, *rest: g * w * _score(*rest)), (lambda g, w, *rest: g * w)
        means = [over.reduce(plan, "mean", x.dtype, formula, g, weight, *scoring) for formula in formulas]

    def gradient(g: Expr, w: Expr, scored: Expr, plain: Expr, *rest: Expr) -> Expr:
        return ((g * w - plain if geometry.centred else g * w) - _score(*rest) * scored) * rest[-1]

    plan.loop(out, gradient, g, *_laid_out(plan, sweep, weight, *means), *scoring)
    return totals
