"""Schedulers that multiply the learning rate by a factor."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numbagrad.optim.lr_scheduler.base import LRScheduler, per_group, state_of
from numbagrad.optim.optimizer import Optimizer

Factor = Callable[[int], float]


class _ByFunction(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def _times(self, rates: list[Any]) -> list[Any]:
        return [lr * factor(self.last_epoch) for lr, factor in zip(rates, self.lr_lambdas, strict=True)]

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
        return self._times(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """The last rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[Any]:
        return self._rates() if self._is_initial else self._times(self._rates())


class _Chainable(LRScheduler):
    """A step multiplies the current rate by `_ratio`, so other changes to it are kept. `_scale` is their product."""

    def _ratio(self, epoch: int) -> float:
        raise NotImplementedError

    def _scale(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[Any]:
        ratio = self._ratio(self.last_epoch) if self.last_epoch else self._scale(0)
        return [lr if ratio == 1 else lr * ratio for lr in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [lr * self._scale(self.last_epoch) for lr in self.base_lrs]


class StepLR(_Chainable):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return 1 if epoch % self.step_size else self.gamma

    def _scale(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Chainable):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch]

    def _scale(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)


class ExponentialLR(_Chainable):
    """Multiplies the rate by `gamma` at every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma

    def _scale(self, epoch: int) -> float:
        return self.gamma**epoch


class ConstantLR(_Chainable):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"factor must be between 0 and 1, but is {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return 1 / self.factor if epoch == self.total_iters else 1

    def _scale(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class _Ramp(_Chainable):
    total_iters: int

    def _progress(self, epoch: int) -> float:
        return min(epoch / self.total_iters, 1) if epoch and self.total_iters else 0

    def _ratio(self, epoch: int) -> float:
        return 1 if self._is_initial or epoch > self.total_iters else self._scale(epoch) / self._scale(epoch - 1)


class LinearLR(_Ramp):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` over `total_iters` epochs."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"the factors must be in (0, 1] and [0, 1], but are {start_factor} and {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * self._progress(epoch)


class PolynomialLR(_Ramp):
    """Scales the rate by `(1 - epoch / total_iters) ** power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return (1 - self._progress(epoch)) ** self.power
