"""The categorical distribution, with one-hot vectors for its values."""

from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.categorical import OverCategories
from numbagrad.distributions.distribution import Sizes
from numbagrad.ops.nn.embedding import one_hot


class OneHotCategorical(OverCategories):
    """A `Categorical` whose events are one-hot vectors of k floats. `probs` or `logits` is `batch_shape + (k,)`."""

    has_enumerate_support = True
    support = constraints.one_hot

    def _encoded(self, indices: Tensor) -> Tensor:
        return one_hot(indices, self._event_shape[0]).to(self.probs.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._encoded(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def _events(self) -> Tensor:
        return self._encoded(self._categorical._events())


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` with an `rsample`, whose draws pass their gradient unchanged to `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
