"""Layers, losses and the Module that holds their parameters."""

import sys

from numbagrad.nn import functional, init, parallel, utils
from numbagrad.nn.modules import *  # noqa: F403
from numbagrad.nn.parameter import Buffer, Parameter

globals()["utils"] = sys.modules[f"{__name__}.utils"]  # the star import also brings `modules.utils`
