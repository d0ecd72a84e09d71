"""Optimizers, and schedules for their learning rates."""

from numbagrad.optim import lr_scheduler, swa_utils
from numbagrad.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from numbagrad.optim.adaptive import Adadelta, Adagrad, RMSprop, Rprop
from numbagrad.optim.lbfgs import LBFGS
from numbagrad.optim.optimizer import Optimizer
from numbagrad.optim.sgd import ASGD, SGD
