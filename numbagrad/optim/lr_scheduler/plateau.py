"""Lowering the learning rate when a metric stops improving."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from numbagrad.optim.lr_scheduler.base import LRScheduler, checked, per_group, rates_of, set_rates
from numbagrad.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for more than `patience` epochs.

    In the mode "min", an improvement is a value under `best * (1 - threshold)`, or under `best - threshold` if
    `threshold_mode` is "abs". The mode "max" mirrors that. The `cooldown` epochs after a cut are not counted. No cut
    goes below `min_lr`, and one of `eps` or less is not made.

    >>> optimizer = numbagrad.optim.SGD([numbagrad.zeros(1)], lr=1.0)
    >>> scheduler = numbagrad.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    >>> for loss in (3.0, 2.0, 2.0, 2.0):
    ...     scheduler.step(loss)
    ...     print(scheduler.get_last_lr(), end=" ")
    [1.0] [1.0] [1.0] [0.5]
    """

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10, threshold: float = 1e-4,
        threshold_mode: str = "rel", cooldown: int = 0, min_lr: float | Sequence[float] = 0, eps: float = 1e-8,
    ) -> None:  # fmt: skip
        self.optimizer = checked(optimizer)
        if factor >= 1:
            raise ValueError(f"factor must be under 1 to lower the rate, but is {factor}")
        self.factor, self.patience, self.cooldown, self.eps, self.last_epoch = factor, patience, cooldown, eps, 0
        self.min_lrs = per_group("min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self._last_lr = rates_of(optimizer)
        self._init_is_better(mode, threshold, threshold_mode)
        self._reset()

    def _init_is_better(self, mode: str, threshold: float, threshold_mode: str) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(f"mode is min or max and threshold_mode is rel or abs, not {mode} and {threshold_mode}")
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.mode_worse = math.inf if mode == "min" else -math.inf

    def _reset(self) -> None:
        self.best, self.cooldown_counter, self.num_bad_epochs = self.mode_worse, 0, 0

    @property
    def in_cooldown(self) -> bool:
        """Whether the last cut was so recent that epochs without improvement are not counted yet."""
        return self.cooldown_counter > 0

    def _is_better(self, a: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return a < bar if self.mode == "min" else a > bar

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:
        """Note this epoch's value of the metric, and cut the rates if it is time."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(float(metrics), self.best):
            self.best, self.num_bad_epochs = float(metrics), 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = rates_of(self.optimizer)

    def _reduce_lr(self, epoch: int) -> None:
        if len(self.min_lrs) != len(self.optimizer.param_groups):  # a group has been added
            floor = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = per_group("min_lr", floor, self.optimizer)
        rates = [float(lr) for lr in rates_of(self.optimizer)]
        lower = [max(lr * self.factor, floor) for lr, floor in zip(rates, self.min_lrs, strict=True)]
        set_rates(self, [new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)])
