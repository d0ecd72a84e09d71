"""Bases for distributions that are given by the same kind of parameters."""

from typing import Any

from numbagrad.core.layout import Size
from numbagrad.core.tensor import Tensor
from numbagrad.distributions import constraints
from numbagrad.distributions.distribution import Distribution
from numbagrad.distributions.utils import broadcast_all, lazy_property, logits_to_probs, probs_to_logits


class Centred(Distribution):
    """Unless a subclass says otherwise, `loc` is its mean and its mode."""

    loc: Tensor

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc


class LocationScale(Centred):
    """`loc + scale * z`, for a z on the real line that the subclass defines."""

    has_rsample = True
    arg_constraints: Any = {"loc": constraints.real, "scale": constraints.positive}
    support: Any = constraints.real

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def _standardised(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale


def one_of(probs: Any, logits: Any) -> Any:
    """Whichever of the two was given."""
    if (probs is None) == (logits is None):
        raise ValueError(f"give exactly one of probs and logits, but got {'neither' if probs is None else 'both'}")
    return logits if probs is None else probs


class Trials(Distribution):
    """Built on one chance of success, as `probs` or as `logits`."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        (given,) = broadcast_all(one_of(probs, logits))
        setattr(self, "logits" if probs is None else "probs", given)
        super().__init__(given.shape, validate_args=validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of success, `log(probs / (1 - probs))`."""
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        """The chance of success, `sigmoid(logits)`."""
        return logits_to_probs(self.logits, is_binary=True)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._batch_shape
