"""Loss functions."""

import math
import warnings
from collections.abc import Sequence

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.ops.nn import cross_entropy as classification
from numbagrad.ops.nn import ctc, losses

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "ctc_loss",
    "gaussian_nll_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
]  # fmt: skip


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The deprecated flags override the name."""
    if size_average is None and reduce is None:
        return "mean" if reduction == "elementwise_mean" else reduction
    reduction = "none" if reduce is not None and not reduce else "mean" if size_average in (None, True) else "sum"
    warnings.warn(f"size_average and reduce are deprecated: use reduction='{reduction}' instead.", stacklevel=3)
    return reduction


def reduced(loss: Tensor, reduction: str) -> Tensor:
    losses.check_reduction(reduction)
    return loss if reduction == "none" else loss.sum() if reduction == "sum" else loss.mean()


def _warn_of_broadcast(input: Tensor, target: Tensor) -> None:
    if input._layout.shape != target._layout.shape:
        warnings.warn(
            f"Using a target size ({target.shape}) that is different to the input size ({input.shape}). This will "
            "likely lead to incorrect results due to broadcasting. Please ensure they have the same size.",
            stacklevel=3,
        )


def _require_shape(name: str, tensor: Tensor, input: Tensor) -> None:
    if tensor._layout.shape != input._layout.shape:
        raise ValueError(f"{name} size ({tensor.shape}) must be the same as input size ({input.shape})")


def _weighted(loss: Tensor, weight: Tensor, reduction: str) -> Tensor:
    _require_shape("Weight", weight, loss)
    return (loss * weight).sum() / weight.sum() if reduction == "mean" else reduced(loss * weight, reduction)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """(input - target) ** 2"""
    _warn_of_broadcast(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is None:
        return losses.mse_loss(input, target, reduction)
    return _weighted(losses.mse_loss(input, target, "none"), weight, reduction)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """abs(input - target)"""
    _warn_of_broadcast(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is None:
        return losses.l1_loss(input, target, reduction)
    return _weighted(losses.l1_loss(input, target, "none"), weight, reduction)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The L1 loss less beta / 2, with a parabola where the difference is under beta."""
    _warn_of_broadcast(input, target)
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss does not support negative values for beta, but got {beta}")
    reduction = chosen_reduction(size_average, reduce, reduction)
    return losses.smooth_l1_loss(input, target, beta, reduction) if beta else losses.l1_loss(input, target, reduction)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared difference up to delta, and a straight line from there."""
    _warn_of_broadcast(input, target)
    if delta <= 0:
        raise RuntimeError(f"huber_loss does not support non-positive values for delta, but got {delta}")
    if weight is None:
        return losses.huber_loss(input, target, delta, reduction)
    _require_shape("Weight", weight, input)
    return reduced(losses.huber_loss(input, target, delta, "none") * weight, reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-input[i, target[i]], for log-probabilities of shape (C,), (N, C) or (N, C, ...)."""
    return classification.nll_loss(
        input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction)
    )


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """For logits of shape (C,), (N, C) or (N, C, ...), against class indices or, in that same shape, probabilities."""
    if size_average is not None or reduce is not None:
        reduction = chosen_reduction(size_average, reduce, reduction)
    soft = input._layout.shape == target._layout.shape
    if not soft and label_smoothing <= 0:
        return classification.cross_entropy(input, target, weight, ignore_index, reduction)
    if label_smoothing > 1:
        raise RuntimeError(f"label_smoothing must be between 0.0 and 1.0. Got: {label_smoothing}")
    axis = int(input.ndim > 1)
    logs, classes = input.log_softmax(axis), input.size(axis)
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(f"weight should be defined for all {classes} classes, but has shape {list(weight.shape)}")
    weighted = logs if weight is None else logs * weight.view(classes, *[1] * (input.ndim - 2))
    if not soft:
        ignored = target == ignore_index
        sharp = classification.nll_loss(logs, target, weight, ignore_index, reduction)
        even = reduced(weighted.sum(axis).masked_fill(ignored, 0), "none" if reduction == "none" else "sum")
        if reduction == "mean":
            even = even / (~ignored if weight is None else weight[target * ~ignored] * ~ignored).sum()
        return (1 - label_smoothing) * sharp - label_smoothing / classes * even
    if not target.dtype.is_floating_point:
        raise RuntimeError(f"Expected floating point type for target with class probabilities, got {target.dtype}")
    if ignore_index >= 0:
        raise RuntimeError(f"ignore_index is not supported for floating point target, but is {ignore_index}")
    if label_smoothing > 0:
        target = target * (1 - label_smoothing) + label_smoothing / classes
    return reduced(-(weighted * target).sum(axis), reduction)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Of probabilities. Each logarithm is held above -100."""
    _require_shape("Target", target, input)
    if input.dtype is not target.dtype:
        raise RuntimeError(f"Found dtype {target.dtype} but expected {input.dtype}")
    weight = weight if weight is None else weight.expand(input.shape)
    return losses.binary_cross_entropy(input, target, weight, chosen_reduction(size_average, reduce, reduction))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Of sigmoid(input), computed stably. `pos_weight` scales the term for positive targets."""
    _require_shape("Target", target, input)
    weight = weight if weight is None else weight.expand(input.shape)
    pos_weight = pos_weight if pos_weight is None else pos_weight.expand(input.shape)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return losses.binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input). The reduction "batchmean" gives the divergence; "mean" is over all elements."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if reduction != "batchmean":
        return losses.kl_div(input, target, log_target, reduction)
    total: Tensor = losses.kl_div(input, target, log_target, "sum")
    return total / input.shape[0] if input.ndim else total


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate - target * log(rate). `full` adds Stirling's approximation of log(target!)."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    return losses.poisson_nll_loss(input, target, float(eps), log_input, full, reduction)


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """(log(var) + (input - target) ** 2 / var) / 2. `var` may lack the last dim, or have 1 for any one dim."""
    if isinstance(var, Tensor) and var.shape != input.shape:
        if var.shape == input.shape[:-1]:
            var = var.unsqueeze(-1)
        elif var.ndim != input.ndim or [n for n, m in zip(var.shape, input.shape, strict=True) if n != m] != [1]:
            raise ValueError(f"var is of incorrect size: {list(var.shape)} for an input of {list(input.shape)}")
    return losses.gaussian_nll_loss(input, target, var, eps, 0.5 * math.log(2 * math.pi) if full else 0.0, reduction)


def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """log(1 + exp(-target * input))"""
    return losses.soft_margin_loss(input, target, chosen_reduction(size_average, reduce, reduction))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the last dim."""
    input = input.clone() if target.requires_grad else input  # PyTorch does not keep it for the target's gradient
    each = losses.binary_cross_entropy_with_logits(input, target, weight, None, "none")
    return reduced(each.mean(-1), chosen_reduction(size_average, reduce, reduction))


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """For (frames, [batch], classes), against padded rows of labels or one run of them all. "mean" is per label."""
    frames, lengths = (numbagrad.as_tensor(x).reshape(-1) for x in (input_lengths, target_lengths))
    if log_probs.ndim not in (2, 3) or targets.ndim not in (1, 2) or not log_probs.numel():
        raise RuntimeError(
            f"ctc_loss: log_probs of {list(log_probs.shape)} do not fit targets of {list(targets.shape)}"
        )
    if frames.is_floating_point() or lengths.is_floating_point():
        raise RuntimeError(f"ctc_loss: lengths must be integral, but are {frames.dtype} and {lengths.dtype}")
    widest, batched = targets.shape[-1], log_probs.ndim == 3
    starts = numbagrad.arange(len(targets)) * widest if targets.ndim == 2 else lengths.cumsum(0) - lengths
    scores = log_probs if batched else log_probs.unsqueeze(1)
    each = ctc.ctc_loss(scores, targets, starts, frames, lengths, widest, blank, zero_infinity)
    each = each.where(each != math.inf, 0) if zero_infinity else each
    each = each / lengths.clamp_min(1) if reduction == "mean" else each
    return reduced(each if batched else each.squeeze(0), reduction)
