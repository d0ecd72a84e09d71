"""Schedules for learning rates. Call a scheduler's `step` after the optimizer's."""

from numbagrad.compat import module_paths
from numbagrad.optim.lr_scheduler.base import ChainedScheduler, LRScheduler, SequentialLR
from numbagrad.optim.lr_scheduler.cycles import CosineAnnealingLR, CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from numbagrad.optim.lr_scheduler.factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from numbagrad.optim.lr_scheduler.plateau import ReduceLROnPlateau
from numbagrad.optim.optimizer import Optimizer

_LRScheduler = LRScheduler  # its older name

module_paths.publish(__name__)
