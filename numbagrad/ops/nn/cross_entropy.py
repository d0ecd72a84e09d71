"""Cross-entropy and negative log-likelihood, against class indices."""

import math
from collections.abc import Callable

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, where
from numbagrad.ir.math.elementary import log
from numbagrad.ops.nn.losses import check_reduction
from numbagrad.ops.reduce.planning import Reduction, Spread, require_floating, spread
from numbagrad.ops.reduce.softmax import Mode, exponentiate
from numbagrad.runtime.jit.kernel import Kernel

_PICK = Kernel("nn.labels.pick")


def _check_shapes(scores: Shape, labels: Shape) -> None:
    if not scores:
        raise ValueError("the input needs an axis of classes, but has no dimensions")
    if len(scores) == 1 and labels in ((), (1,)):
        return
    if len(scores) <= 2 and len(labels) > 1:
        raise RuntimeError(f"an input of {list(scores)} takes a label per sample, not a target of {list(labels)}")
    if len(scores) == 1:
        raise ValueError(f"an input of shape {list(scores)} is one sample, but the target has {labels[0]} labels")
    if labels[:1] != scores[:1]:
        raise ValueError(f"the input of shape {list(scores)} and the target of {list(labels)} differ in batch size")
    if labels[1:] != scores[2:]:
        raise RuntimeError(
            f"an input of shape {list(scores)} needs a target of {[scores[0], *scores[2:]]}, but got {list(labels)}"
        )


class _Samples:
    """Checked operands, and each sample's score for its label. Classes lie along axis 1, or the only one."""

    def __init__(self, plan: Plan, x: Ref, labels: Ref, class_weights: Ref | None, reduction: str) -> None:
        check_reduction(reduction)
        _check_shapes(x.shape, labels.shape)
        require_floating(plan.name, x.dtype, NotImplementedError)
        if labels.dtype not in (dtypes.int64, dtypes.uint8):
            raise RuntimeError(f"class indices must be int64 or uint8, but the target is {labels.dtype}")
        self.plan, self.dtype, self.reduction = plan, x.dtype, reduction
        self.over = Reduction(x.shape, min(1, x.ndim - 1), keepdim=False)
        if class_weights and (class_weights.shape, class_weights.dtype) != ((self.over.count,), x.dtype):
            raise RuntimeError(f"weight should be {x.dtype}[{self.over.count}], but is {class_weights.layout}")
        if plan.needs[2]:
            raise RuntimeError(f"{plan.name}(): the class weights are not differentiable, but they require grad")
        wide = x.dtype.arithmetic
        self.scores, self.labels = plan.contiguous(x, wide), plan.contiguous(labels, dtypes.int64)
        self.class_weights = class_weights and plan.contiguous(class_weights, wide)
        self.picked, self.weights = plan.empty(self.over.kept, wide), plan.empty(self.over.kept, wide)

    def pick(self, ignored: int, slopes: Ref | None = None) -> None:
        """Read each sample's score and weight by its label, and subtract 1 from `slopes` there."""
        written, count, classes = (self.picked, self.weights, slopes), self.picked.numel, self.over.count
        self.plan.launch(
            _PICK,
            *(self.scores, self.labels, self.class_weights, *written),
            *(classes, math.prod(self.scores.shape[2:]), ignored),
            writes=written,
            items=count,
            work=1.5 * count,
            error=lambda label: IndexError(f"the label {label} is out of bounds for {classes} classes"),
        )

    def reduce(self, loss: Callable[..., Expr], *inputs: Ref) -> tuple[Ref, Ref | None]:
        """The weighted `loss(picked, *inputs)`, and what a mean was divided by."""
        plan, inputs = self.plan, (self.weights, self.picked, *inputs)

        def weighted(weight: Expr, *rest: Expr) -> Expr:
            return where(weight.eq(0), 0, weight * loss(*rest))

        if self.reduction == "none":
            return self.over.finish(plan, self.dtype, weighted, *inputs), None
        everything = Reduction(self.over.kept, None, keepdim=False)
        if self.reduction == "sum":
            return everything.result(everything.reduce(plan, "sum", self.dtype, weighted, *inputs)), None
        total, weight = everything.sums(plan, lambda *inputs: (weighted(*inputs), inputs[0]), *inputs)
        return everything.finish(plan, self.dtype, lambda a, b: a / b, total, weight), everything.result(weight)


def _scale(g: Expr, divisor: tuple[Expr, ...]) -> Expr:
    """When every sample is ignored, the mean is NaN and its gradient 0."""
    return where(divisor[0].eq(0), 0, g / divisor[0]) if divisor else g


def _per_sample(g: Expr, weight: Expr, *divisor: Expr) -> Expr:
    return -_scale(g, divisor) * weight


def _nll_loss_backward(g: Expr, label: Expr, weight: Expr, *rest: Expr) -> Expr:
    return where(rest[-1].eq(label), _per_sample(g, weight, *rest[:-1]), 0)


@primitive(settings=2)
def nll_loss(plan: Plan, x: Ref, labels: Ref, class_weights: Ref | None, ignored: int, reduction: str) -> Ref:
    """Minus each sample's score for its label, weighted and reduced."""
    samples = _Samples(plan, x, labels, class_weights, reduction)
    samples.pick(ignored)
    loss, divisor = samples.reduce(lambda picked: -picked)
    over = samples.over
    sparse = over.count >= 32 and x.numel >= 2**17  # then clearing memory beats comparing each class with its label
    how = Spread(Reduction(over.kept, over.axes), _per_sample) if sparse else Spread(over, _nll_loss_backward, True)
    plan.save(*filter(None, (samples.labels, samples.weights, divisor)), over=over, how=how, sparse=sparse)
    return loss


@reverse_of(nll_loss)
def _nll_loss_reverse(
    needs: Needs, grad: Tensor, labels: Tensor, *factors: Tensor, over: Reduction, how: Spread, sparse: bool
) -> Gradients:
    if not sparse:
        return (spread(grad, labels, *factors, how),)
    places = labels.reshape(over.kept).clamp(0, over.count - 1)  # an ignored sample puts its 0 anywhere
    return (grad.new_zeros(over.shape).scatter_(over.axes[0], places, spread(grad, *factors, how)),)


def _cross_entropy_backward(g: Expr, slope: Expr, *divisor: Expr) -> Expr:
    return slope * _scale(g, divisor)


def _weighted_cross_entropy_backward(g: Expr, slope: Expr, weight: Expr, *divisor: Expr) -> Expr:
    return slope * (weight * _scale(g, divisor))


def _with_derivatives(slopes: Tensor, axis: int) -> Tensor:
    """The saved softmax(logits) - one_hot(labels), with the same values but the derivatives of that softmax.

    In the graph `slopes` stands in for the logits, which were not saved, so higher orders go through this.
    """
    fixed = slopes.detach()
    probabilities = (fixed + (fixed < 0)).masked_fill(~fixed.any(axis, True), 1)
    varying = (probabilities.log() + (slopes - fixed)).softmax(axis)
    return fixed + (varying - varying.detach()) * fixed.any(axis, True)


@primitive(settings=2)
def cross_entropy(plan: Plan, x: Ref, labels: Ref, class_weights: Ref | None, ignored: int, reduction: str) -> Ref:
    """`nll_loss` of `log_softmax`. The forward pass saves softmax - one_hot, which the backward pass only scales."""
    samples = _Samples(plan, x, labels, class_weights, reduction)
    over, training = samples.over, plan.needs[0]
    slopes, peaks, totals = exponentiate(plan, samples.scores, over, Mode.SOFTMAX if training else Mode.TOTALS)
    samples.pick(ignored, slopes if training else None)
    loss, divisor = samples.reduce(lambda picked, peak, total: log(total) - (picked - peak), peaks, totals)
    how = Spread(over, _weighted_cross_entropy_backward if class_weights else _cross_entropy_backward)
    plan.stand_in(slopes, x)
    plan.save(*filter(None, (slopes, class_weights and samples.weights, divisor)), how=how)
    return loss


@reverse_of(cross_entropy)
def _cross_entropy_reverse(needs: Needs, grad: Tensor, slopes: Tensor, *factors: Tensor, how: Spread) -> Gradients:
    return (spread(grad, _with_derivatives(slopes, how.over.axes[0]) if is_grad_enabled() else slopes, *factors, how),)
