"""Tools for parameters and their gradients."""

from numbagrad.nn.utils.clip_grad import *  # noqa: F403
from numbagrad.nn.utils.convert_parameters import *  # noqa: F403
from numbagrad.nn.utils.reparametrize import *  # noqa: F403
