"""Automatic differentiation for CPUs, compiled with Numba, behind PyTorch's API."""

from typing import TYPE_CHECKING

from numbagrad import autograd, nn, ops
from numbagrad.core.dtypes import (
    bfloat16,
    bool,
    can_cast,
    dtype,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from numbagrad.core.layout import Size
from numbagrad.core.modes import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from numbagrad.core.tensor import Tensor
from numbagrad.ops.registry import FUNCTIONS as _FUNCTIONS
from numbagrad.runtime.threads import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from numbagrad.functions import *  # noqa: F403
else:
    globals().update(_FUNCTIONS)
