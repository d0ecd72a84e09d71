"""Schedulers that multiply the learning rate by a factor."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numbagrad.optim.lr_scheduler.base import LRScheduler, per_group, rates_of, state_of
from numbagrad.optim.optimizer import Optimizer

Factor = Callable[[int], float]


def _scaled(rates: list[Any], factor: float) -> list[Any]:
    return [lr if factor == 1 else lr * factor for lr in rates]


def _scaled_by_function(rates: list[Any], factors: list[Factor], epoch: int) -> list[Any]:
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
    """The initial rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[Any]:
        return _scaled_by_function(self.base_lrs, self.lr_lambdas, self.last_epoch)


class MultiplicativeLR(_ByFunction):
    """The last rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[Any]:
        rates = rates_of(self.optimizer)
        return rates if self._is_initial else _scaled_by_function(rates, self.lr_lambdas, self.last_epoch)


# Below, a step scales the current rate, so that other changes to it are kept. A jump scales the initial one.


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        due = self.last_epoch and self.last_epoch % self.step_size == 0
        return _scaled(rates_of(self.optimizer), self.gamma if due else 1)

    def _get_closed_form_lr(self) -> list[Any]:
        return _scaled(self.base_lrs, self.gamma ** (self.last_epoch // self.step_size))


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return _scaled(rates_of(self.optimizer), self.gamma ** self.milestones[self.last_epoch])

    def _get_closed_form_lr(self) -> list[Any]:
        passed = sum(count for milestone, count in self.milestones.items() if milestone <= self.last_epoch)
        return _scaled(self.base_lrs, self.gamma**passed)


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return _scaled(rates_of(self.optimizer), 1 if self._is_initial or not self.last_epoch else self.gamma)

    def _get_closed_form_lr(self) -> list[Any]:
        return _scaled(self.base_lrs, self.gamma**self.last_epoch)


class ConstantLR(LRScheduler):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"factor must be between 0 and 1, but is {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self.last_epoch == 0:
            return _scaled(rates_of(self.optimizer), self.factor)
        return _scaled(rates_of(self.optimizer), 1 / self.factor if self.last_epoch == self.total_iters else 1)

    def _get_closed_form_lr(self) -> list[Any]:
        return _scaled(self.base_lrs, self.factor if self.last_epoch < self.total_iters else 1)


def _progress(epoch: int, total_iters: int) -> float:
    return min(epoch / total_iters, 1) if epoch and total_iters else 0


def _along_ramp(ramp: "LinearLR | PolynomialLR", scale: Factor) -> list[Any]:
    epoch, rates = ramp.last_epoch, rates_of(ramp.optimizer)
    if epoch == 0:
        return _scaled(rates, scale(0))
    return rates if ramp._is_initial or epoch > ramp.total_iters else _scaled(rates, scale(epoch) / scale(epoch - 1))


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` over `total_iters` epochs."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"the factors must be in (0, 1] and [0, 1], but are {start_factor} and {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return _along_ramp(self, self.__scale)

    def _get_closed_form_lr(self) -> list[Any]:
        return _scaled(self.base_lrs, self.__scale(self.last_epoch))

    def __scale(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * _progress(epoch, self.total_iters)


class PolynomialLR(LRScheduler):
    """Scales the rate by `(1 - epoch / total_iters) ** power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return _along_ramp(self, self.__scale)

    def _get_closed_form_lr(self) -> list[Any]:
        return _scaled(self.base_lrs, self.__scale(self.last_epoch))

    def __scale(self, epoch: int) -> float:
        return (1 - _progress(epoch, self.total_iters)) ** self.power
