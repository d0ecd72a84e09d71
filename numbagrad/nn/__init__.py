"""Layers, losses and the Module that holds their parameters."""

import sys

from numbagrad.nn import attention, common_types, functional, init, parallel, utils
from numbagrad.nn.modules import *  # noqa: F403
from numbagrad.nn.parallel import DataParallel
from numbagrad.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

__effects__ = "guarded"

# The star import also brings the submodules of `modules` that have these names.
globals().update({name: sys.modules[f"{__name__}.{name}"] for name in ("attention", "utils")})
