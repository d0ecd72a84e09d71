"""The named tuples that ops with several results return, such as `return_types.max`."""

from numbagrad.ops.return_types import *  # noqa: F403
