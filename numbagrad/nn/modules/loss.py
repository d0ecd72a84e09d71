"""Losses as modules. Each calls its function in `nn.functional`.

`reduction` makes a scalar of the losses by their "mean" or "sum", or with "none" returns them all. `size_average` and
`reduce` are the deprecated way to choose it.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional as F
from numbagrad.nn.functional.linear_loss import LinearCrossEntropyOptions
from numbagrad.nn.functional.loss import chosen_reduction
from numbagrad.nn.functional.margin import positive_margin
from numbagrad.nn.modules.distance import PairwiseDistance
from numbagrad.nn.modules.linear import Linear
from numbagrad.nn.modules.module import Module

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LinearCrossEntropyLoss",
    "LinearCrossEntropyOptions",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]  # fmt: skip

Flag: TypeAlias = bool | None  # the deprecated ways to choose a reduction


class _Loss(Module):
    def __init__(self, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = chosen_reduction(size_average, reduce, reduction)


class _WeightedLoss(_Loss):
    weight: Tensor | None

    def __init__(
        self, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)


class L1Loss(_Loss):
    """`abs(input - target)`, for two tensors of one shape. `reduction` is "mean", "sum" or "none"."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(input, target, reduction=self.reduction)


class MSELoss(_Loss):
    """`(input - target) ** 2`, for two tensors of one shape. `reduction` is "mean", "sum" or "none".

    >>> nn.MSELoss()(numbagrad.tensor([1.0, 3.0]), numbagrad.zeros(2)).item()
    5.0
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(_Loss):
    """`d ** 2 / (2 * beta)` where d < beta, and `d - beta / 2` elsewhere, with `d = abs(input - target)`.

    The two tensors have one shape. `reduction` is "mean", "sum" or "none".
    """

    def __init__(
        self, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean", beta: float = 1.0
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.beta = beta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class HuberLoss(_Loss):
    """`d ** 2 / 2` where d < delta, and `delta * (d - delta / 2)` elsewhere, with `d = abs(input - target)`.

    The two tensors have one shape. `reduction` is "mean", "sum" or "none".
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.huber_loss(input, target, self.reduction, self.delta)


class NLLLoss(_WeightedLoss):
    """`-weight[target] * input[target]` for each sample, where the input holds log-probabilities.

    The input is (C,), (N, C) or (N, C, *), and the target holds class indices, in that shape without the C. `weight` is
    (C,). Targets equal to `ignore_index` count for nothing. `reduction` is "mean", "sum" or "none". The mean divides by
    the total weight of the targets that count.
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Flag = None,
        ignore_index: int = -100,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.nll_loss(input, target, self.weight, None, self.ignore_index, None, self.reduction)


class CrossEntropyLoss(_WeightedLoss):
    """`-weight[target] * log_softmax(input)[target]` for each sample, where the input holds logits.

    The input is (C,), (N, C) or (N, C, *), and `weight` is (C,). The target holds class indices, in the input's shape
    without the C, or probabilities, in the input's shape. `label_smoothing` mixes that share of the uniform
    distribution into it. `reduction` is "mean", "sum" or "none". With indices, those equal to `ignore_index` count for
    nothing, and the mean divides by the total weight of the rest.

    >>> round(nn.CrossEntropyLoss()(numbagrad.zeros(1, 2), numbagrad.tensor([0])).item(), 4)
    0.6931
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Flag = None,
        ignore_index: int = -100,
        reduce: Flag = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(
            input, target, self.weight, None, self.ignore_index, None, self.reduction, self.label_smoothing
        )


class BCELoss(_WeightedLoss):
    """`-weight * (target * log(input) + (1 - target) * log(1 - input))`, for probabilities of one shape.

    Each logarithm is held at or above -100. `weight` broadcasts to the input. `reduction` is "mean", "sum" or "none".
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """`BCELoss` of `p = sigmoid(input)`, computed without overflow. The input and the target have one shape.

        -weight * (pos_weight * target * log(p) + (1 - target) * log(1 - p))

    `weight` and `pos_weight` broadcast to the input. `reduction` is "mean", "sum" or "none".
    """

    pos_weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            input, target, self.weight, None, None, self.reduction, self.pos_weight
        )


class KLDivLoss(_Loss):
    """`target * (log(target) - input)`, where the input holds log-probabilities and the target probabilities.

    With `log_target`, the target holds logarithms too. `reduction="batchmean"` divides the sum by the length of the
    first axis, which gives the mean divergence. "mean" divides by the number of elements; "sum" and "none" are as
    usual.
    """

    def __init__(
        self, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean", log_target: bool = False
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_target = log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


class PoissonNLLLoss(_Loss):
    """`rate - target * log(rate)` for each element: how unlikely the target is as a Poisson count.

    The input is log(rate), or without `log_input` the rate, to which `eps` is added inside the logarithm. `full` adds
    Stirling's approximation of log(target!) where the target exceeds 1. `reduction` is "mean", "sum" or "none".
    """

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: Flag = None,
        eps: float = 1e-8,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_input, self.full, self.eps = log_input, full, eps

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        return F.poisson_nll_loss(log_input, target, self.log_input, self.full, eps=self.eps, reduction=self.reduction)


class GaussianNLLLoss(_Loss):
    """`(log(var) + (input - target) ** 2 / var) / 2` for each element, where the input is the predicted mean.

    `var` is held at or above `eps`. It is a number, or has the input's shape, in which the last axis may be absent or
    any one axis 1. `full` adds the constant log(2 * pi) / 2. `reduction` is "mean", "sum" or "none".
    """

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.full, self.eps = full, eps

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return F.gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


class CTCLoss(_Loss):
    """Connectionist temporal classification: -log of the total probability of the alignments that spell the target.

    An alignment has one class for each frame, and spells what is left after merging repeats and dropping `blank`.
    `log_probs` is (T, [N], C). `targets` is (N, S) with padding, or all the targets end to end. The lengths are (N,).
    `zero_infinity` gives a loss of 0 to a target that cannot be aligned. `reduction` is "mean", "sum" or "none". The
    mean first divides each loss by its target's length.
    """

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.blank, self.zero_infinity = blank, zero_infinity

    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | Sequence[int],
        target_lengths: Tensor | Sequence[int],
    ) -> Tensor:
        settings = self.blank, self.reduction, self.zero_infinity
        return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings)


class SoftMarginLoss(_Loss):
    """`log(1 + exp(-target * input))` for each element, with targets of 1 or -1.

    `reduction` is "mean", "sum" or "none".
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.soft_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(_WeightedLoss):
    """`BCEWithLogitsLoss` averaged over each sample's classes, for logits and targets of 0 or 1, both (N, C).

    `weight` is (C,). `reduction` is "mean", "sum" or "none".
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multilabel_soft_margin_loss(input, target, self.weight, reduction=self.reduction)


class _MarginLoss(_Loss):
    def __init__(
        self, margin: float = 0.0, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin = margin


class MarginRankingLoss(_MarginLoss):
    """`max(0, margin - target * (input1 - input2))` for each element.

    The target is 1 where `input1` should be the larger, and -1 where `input2` should. `reduction` is "mean", "sum" or
    "none".
    """

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return F.margin_ranking_loss(input1, input2, target, self.margin, reduction=self.reduction)


class CosineEmbeddingLoss(_MarginLoss):
    """`1 - cosine` where the target is 1, and `max(0, cosine - margin)` where it is -1.

    The cosine is between the rows of two inputs of ([N], D), and the target is ([N],). `reduction` is "mean", "sum" or
    "none".
    """

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return F.cosine_embedding_loss(input1, input2, target, self.margin, reduction=self.reduction)


class HingeEmbeddingLoss(_MarginLoss):
    """The input, usually a distance, where the target is 1, and `max(0, margin - input)` where it is -1.

    `reduction` is "mean", "sum" or "none".
    """

    def __init__(
        self, margin: float = 1.0, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
    ) -> None:
        super().__init__(margin, size_average, reduce, reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


class LinearCrossEntropyLoss(_WeightedLoss):
    """A `Linear` to scores of (num_classes, *out_features), and their cross entropy: see `F.linear_cross_entropy`."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features = num_classes, tuple(out_features)
        self.ignore_index, self.label_smoothing, self.options = ignore_index, label_smoothing, options
        self.linear = Linear(in_features, num_classes * math.prod(out_features), bias, device, dtype)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        scores, bias = (self.num_classes, *self.out_features), self.linear.bias
        return F.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, scores),
            target,
            linear_bias=None if bias is None else bias.view(scores),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )


class MultiLabelMarginLoss(_Loss):
    """A hinge loss for scores of ([N], C), and lists of labels of that shape: see `F.multilabel_margin_loss`."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multilabel_margin_loss(input, target, reduction=self.reduction)


class MultiMarginLoss(_WeightedLoss):
    """A hinge loss for scores of ([N], C) and class indices of ([N],). For each sample:

        weight[target] / C * sum over i != target of max(0, margin - input[target] + input[i]) ** p

    p is 1 or 2, and `weight` is (C,). `reduction` is "mean", "sum" or "none".
    """

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.p, self.margin = p, margin

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multi_margin_loss(input, target, self.p, self.margin, self.weight, reduction=self.reduction)


class TripletMarginLoss(_MarginLoss):
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, for three tensors of ([N], D).

    d is `PairwiseDistance(p, eps)`. With `swap`, `d(positive, negative)` replaces the last term where it is smaller.
    `reduction` is "mean", "sum" or "none".
    """

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(positive_margin(margin), size_average, reduce, reduction)
        self.p, self.eps, self.swap = p, eps, swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.triplet_margin_loss(
            anchor, positive, negative, self.margin, self.p, self.eps, self.swap, reduction=self.reduction
        )


class TripletMarginWithDistanceLoss(_MarginLoss):
    """`TripletMarginLoss` with any `distance_function` of two tensors as d. The default is `PairwiseDistance()`."""

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(positive_margin(margin), reduction=reduction)
        self.distance_function, self.swap = distance_function or PairwiseDistance(), swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )
