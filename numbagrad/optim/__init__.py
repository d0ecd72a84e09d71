"""Optimizers, and schedules for their learning rates."""

from numbagrad.compat import module_paths
from numbagrad.optim import lr_scheduler, swa_utils
from numbagrad.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam, SparseAdam
from numbagrad.optim.adaptive import Adadelta, Adagrad, RMSprop, Rprop
from numbagrad.optim.lbfgs import LBFGS
from numbagrad.optim.matrices import Adafactor, Muon
from numbagrad.optim.optimizer import Optimizer
from numbagrad.optim.sgd import ASGD, SGD

__effects__ = "guarded"

module_paths.also_as(__name__, "adadelta adagrad adamax adamw asgd nadam radam rmsprop rprop sparse_adam")
module_paths.publish(__name__)
