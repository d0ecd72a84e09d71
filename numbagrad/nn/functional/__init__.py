"""The layers as functions, one file for each family."""

from numbagrad.nn.functional.activation import *  # noqa: F403
from numbagrad.nn.functional.dense import *  # noqa: F403
