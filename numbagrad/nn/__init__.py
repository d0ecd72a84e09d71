"""Layers, losses and the Module that holds their parameters."""

import sys

from numbagrad.nn import attention, common_types, functional, init, parallel, utils
from numbagrad.nn.modules import *  # noqa: F403
from numbagrad.nn.parallel import DataParallel
from numbagrad.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

__effects__ = "guarded"

# The star import replaced these two with the submodules of `modules` that have the same names, so put them back.
globals().update({name: sys.modules[f"{__name__}.{name}"] for name in ("attention", "utils")})
