"""Layers, losses and the Module that holds their parameters."""

from numbagrad.nn import functional, init, parallel, utils
from numbagrad.nn.modules import *  # noqa: F403
from numbagrad.nn.parameter import Buffer, Parameter
