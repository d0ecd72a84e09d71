"""Schedulers that multiply the learning rate by a factor."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numbagrad.optim.lr_scheduler.base import LRScheduler, Rates, per_group, rates_of, state_of
from numbagrad.optim.optimizer import Optimizer

Factor = Callable[[int], float]


def _scaled(rates: Rates, factor: float) -> Rates:
    return [lr if factor == 1 else lr * factor for lr in rates]


def _scaled_by_function(rates: Rates, factors: list[Factor], epoch: int) -> Rates:
    return [lr * factor(epoch) for lr, factor in zip(rates, factors, strict=True)]


class _ByFunction(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": [state_of(factor) for factor in self.lr_lambdas]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for factor, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if state:
                vars(factor).update(state)


class LambdaLR(_ByFunction):
    """Sets the rate to `lr * lr_lambda(epoch)`. A list gives a function for each group."""

    def get_lr(self) -> Rates:
        return _scaled_by_function(self.base_lrs, self.lr_lambdas, self.last_epoch)


class MultiplicativeLR(_ByFunction):
    """Multiplies the current rate by `lr_lambda(epoch)`, from epoch 1 on. A list gives a function for each group."""

    def get_lr(self) -> Rates:
        rates = rates_of(self.optimizer)
        return rates if self._is_initial else _scaled_by_function(rates, self.lr_lambdas, self.last_epoch)


# In the schedulers below, `get_lr` scales the current rate, which keeps changes made by hand or by other schedulers.
# `_get_closed_form_lr` serves `step(epoch)`, and scales the initial rate.


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs: `lr * gamma ** (epoch // step_size)`.

    >>> optimizer = numbagrad.optim.SGD([numbagrad.zeros(1)], lr=1.0)
    >>> scheduler = numbagrad.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    >>> for epoch in range(5):
    ...     print(scheduler.get_last_lr(), end=" ")
    ...     scheduler.step()
    [1.0] [1.0] [0.5] [0.5] [0.25]
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        due = self.last_epoch and self.last_epoch % self.step_size == 0
        return _scaled(rates_of(self.optimizer), self.gamma if due else 1)

    def _get_closed_form_lr(self) -> Rates:
        return _scaled(self.base_lrs, self.gamma ** (self.last_epoch // self.step_size))


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each milestone: `lr * gamma ** sum(m <= epoch for m in milestones)`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        return _scaled(rates_of(self.optimizer), self.gamma ** self.milestones[self.last_epoch])

    def _get_closed_form_lr(self) -> Rates:
        passed = sum(count for milestone, count in self.milestones.items() if milestone <= self.last_epoch)
        return _scaled(self.base_lrs, self.gamma**passed)


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every epoch: `lr * gamma**epoch`."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        return _scaled(rates_of(self.optimizer), 1 if self._is_initial or not self.last_epoch else self.gamma)

    def _get_closed_form_lr(self) -> Rates:
        return _scaled(self.base_lrs, self.gamma**self.last_epoch)


class ConstantLR(LRScheduler):
    """The rate is `lr * factor` while `epoch < total_iters`, and `lr` from then on."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"factor must be between 0 and 1, but is {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        if self.last_epoch == 0:
            return _scaled(rates_of(self.optimizer), self.factor)
        return _scaled(rates_of(self.optimizer), 1 / self.factor if self.last_epoch == self.total_iters else 1)

    def _get_closed_form_lr(self) -> Rates:
        return _scaled(self.base_lrs, self.factor if self.last_epoch < self.total_iters else 1)


def _progress(epoch: int, total_iters: int) -> float:
    return min(epoch / total_iters, 1) if epoch and total_iters else 0


def _along_ramp(ramp: "LinearLR | PolynomialLR", scale: Factor) -> Rates:
    epoch, rates = ramp.last_epoch, rates_of(ramp.optimizer)
    if epoch == 0:
        return _scaled(rates, scale(0))
    return rates if ramp._is_initial or epoch > ramp.total_iters else _scaled(rates, scale(epoch) / scale(epoch - 1))


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` over `total_iters` epochs.

    The rate is `lr * (start_factor + (end_factor - start_factor) * min(epoch / total_iters, 1))`.
    """

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"the factors must be in (0, 1] and [0, 1], but are {start_factor} and {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        return _along_ramp(self, self.__scale)

    def _get_closed_form_lr(self) -> Rates:
        return _scaled(self.base_lrs, self.__scale(self.last_epoch))

    def __scale(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * _progress(epoch, self.total_iters)


class PolynomialLR(LRScheduler):
    """Lowers the rate to 0 over `total_iters` epochs: `lr * (1 - min(epoch / total_iters, 1)) ** power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Rates:
        return _along_ramp(self, self.__scale)

    def _get_closed_form_lr(self) -> Rates:
        return _scaled(self.base_lrs, self.__scale(self.last_epoch))

    def __scale(self, epoch: int) -> float:
        return (1 - _progress(epoch, self.total_iters)) ** self.power
