"""A softmax over a large vocabulary that spends little on the rare classes (Grave et al., 2017)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Tensor
from numbagrad.nn.modules.container import ModuleList, Sequential
from numbagrad.nn.modules.linear import Linear
from numbagrad.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


def _chosen(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, labels.unsqueeze(1)).squeeze(1)


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax classifier and its loss, for many classes that are numbered from the most frequent to the rarest.

    `cutoffs` splits the classes into a shortlist and clusters. `head`, a `Linear`, scores each class of the shortlist
    and each cluster. `tail[i]` scores the classes within cluster i, through a bottleneck of
    `in_features // div_value ** (i + 1)` features, and runs only for the samples whose target is there. Inputs are
    (N, in_features) with targets of (N,), or one sample without the N.
    """

    def __init__(
        self, in_features: int, n_classes: int, cutoffs: Sequence[int], div_value: float = 4.0, head_bias: bool = False,
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not len(cutoffs) or any(low >= high for low, high in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(f"cutoffs must increase from 1 to at most {n_classes - 1}, but are {list(cutoffs)}")
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head, self.tail = Linear(in_features, self.head_size, head_bias, device, dtype), ModuleList()
        for level, (low, high) in enumerate(itertools.pairwise(self.cutoffs), 1):
            widths = itertools.pairwise((in_features, int(in_features // div_value**level), high - low))
            self.tail.append(Sequential(*[Linear(a, b, False, device, dtype) for a, b in widths]))

    def reset_parameters(self) -> None:
        """Initialise the head and the tails, each as `Linear` does."""
        for layer in (self.head, *itertools.chain(*self.tail)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """`output`, each target's log-probability, and `loss`, the mean of their negatives."""
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(f"targets of shape {list(target_.shape)} do not fit an input of {list(input_.shape)}")
        x, target = numbagrad.atleast_2d(input_), target_.reshape(-1)
        output, in_head = x.new_zeros(len(x)), target
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"targets should be in [0, {self.n_classes}), not [{target.min()}, {target.max()}]")
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            inside = (target >= low) & (target < high)
            if len(rows := inside.nonzero().squeeze(1)):
                output = output.index_copy(0, rows, _chosen(self.tail[cluster](x[rows]), target[rows] - low))
                in_head = in_head.masked_fill(inside, self.shortlist_size + cluster)
        output = output + _chosen(self.head(x), in_head)
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class, from (N, in_features) to (N, n_classes)."""
        return self._get_full_log_prob(input, self.head(input))

    def _get_full_log_prob(self, input: Tensor, head_output: Tensor) -> Tensor:
        common, *clusters = head_output.log_softmax(1).split([self.shortlist_size, *[1] * self.n_clusters], 1)
        rare = [tail(input).log_softmax(1) + cluster for tail, cluster in zip(self.tail, clusters, strict=True)]
        return numbagrad.cat([common, *rare], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The most probable class of each sample, from (N, in_features) to (N,)."""
        return self._get_full_log_prob(input, self.head(input)).argmax(1)
