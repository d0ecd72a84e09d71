"""The base class of schedulers, and those that combine others."""

import bisect
import types
from collections.abc import Iterable, Sequence
from typing import Any

from numbagrad.core.observer import deferrable
from numbagrad.core.tensor import Tensor
from numbagrad.optim.optimizer import Optimizer

scheduler_step = deferrable("last_epoch", "_step_count", "_last_lr", "T_cur", "T_i", "param_groups")


def _snapshot(lr: Any) -> Any:
    return lr.clone() if isinstance(lr, Tensor) else lr


def per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """A setting that is given once, or as a list with an entry for each group."""
    count = len(optimizer.param_groups)
    if isinstance(value, list | tuple) and len(value) != count:
        raise ValueError(f"{name} must have a value for each of the {count} parameter groups, but has {len(value)}")
    return list(value) if isinstance(value, list | tuple) else [value] * count


def state_of(function: object) -> dict[str, Any] | None:
    """What a state dict keeps of a user's callable: an object's attributes, and nothing of a function."""
    return None if isinstance(function, types.FunctionType | None) else dict(getattr(function, "__dict__", {}))


def checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
    return optimizer


def rates_of(optimizer: Optimizer) -> list[Any]:
    return [_snapshot(group["lr"]) for group in optimizer.param_groups]


def set_rates(scheduler: "LRScheduler", rates: Iterable[Any]) -> None:
    for group, lr in zip(scheduler.optimizer.param_groups, rates, strict=True):
        group["lr"] = group["lr"].fill_(lr) if isinstance(group["lr"], Tensor) else lr
    scheduler._last_lr = rates_of(scheduler.optimizer)


class LRScheduler:
    """Subclasses define `get_lr`, which gives each group's rate for step number `last_epoch`."""

    _last_lr: list[Any]
    _is_initial = False  # during the step that the constructor takes
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"param 'initial_lr' is not specified in param_groups[{number}] when resuming")
        self.base_lrs = [_snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[Any]:
        raise NotImplementedError

    def get_last_lr(self) -> list[Any]:
        return self._last_lr

    @scheduler_step
    def step(self, epoch: Any = None) -> None:
        """Move on by one, or jump to `epoch`."""
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        """A jump uses `_get_closed_form_lr` if there is one: it works from `base_lrs`, not from the current rates."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        set_rates(self, self.get_lr() if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)())
        self._get_lr_called_within_step = False

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class _Combined(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        if not schedulers:
            raise ValueError(f"{type(self).__name__} expects at least one scheduler")
        self.optimizer = checked(schedulers[0].optimizer if optimizer is None else optimizer)
        for number, scheduler in enumerate(schedulers):
            if hasattr(scheduler, "_reduce_lr"):
                raise ValueError(f"{type(self).__name__} cannot hold ReduceLROnPlateau, whose step needs a metric")
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(f"{type(self).__name__} needs one optimizer, but scheduler {number} has another")
        self._schedulers = list(schedulers)

    def _update_lr(self, epoch: Any = None) -> None:
        self.step(epoch)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)


class ChainedScheduler(_Combined):
    """Steps all its schedulers, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)
        self._last_lr = rates_of(self.optimizer)

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = rates_of(self.optimizer)

    @scheduler_step
    def step(self, epoch: Any = None) -> None:
        for scheduler in self._schedulers:
            scheduler.step(*() if epoch is None else (epoch,))
        self._last_lr = rates_of(self.optimizer)


class SequentialLR(_Combined):
    """Follows one scheduler after another. Each starts afresh at its milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"{len(schedulers)} schedulers need one milestone fewer, but got {len(milestones)}")
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        set_rates(self, [group["initial_lr"] for group in optimizer.param_groups])
        self.recursive_undo()
        self._initial_step()

    def recursive_undo(self, sched: LRScheduler | None = None) -> None:
        """Take back the step that each inner scheduler's constructor took."""
        scheduler = self if sched is None else sched
        if isinstance(scheduler, _Combined):
            for inner in scheduler._schedulers:
                self.recursive_undo(inner)
        else:
            scheduler.last_epoch -= 1

    def _initial_step(self) -> None:
        self._schedulers[0]._initial_step()
        self._last_lr = rates_of(self.optimizer)

    @scheduler_step
    def step(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        number = bisect.bisect_right(self._milestones, self.last_epoch)
        elapsed = self.last_epoch - (self._milestones[number - 1] if number else 0)
        if elapsed and epoch is None:
            self._schedulers[number].step()
        else:
            self._schedulers[number]._update_lr(elapsed)
        self._last_lr = rates_of(self.optimizer)
