"""Automatic differentiation."""

import importlib
from types import ModuleType

from numbagrad.autograd import forward_ad, functional, node_hooks
from numbagrad.autograd.anomaly import (
    detect_anomaly,
    is_anomaly_check_nan_enabled,
    is_anomaly_enabled,
    set_detect_anomaly,
)
from numbagrad.autograd.function import Function
from numbagrad.autograd.gradcheck import gradcheck, gradgradcheck
from numbagrad.autograd.reverse import backward, grad
from numbagrad.autograd.variable import Variable
from numbagrad.core.modes import enable_grad, inference_mode, no_grad, set_grad_enabled

__effects__ = "guarded"


def __getattr__(name: str) -> ModuleType:
    """Import `graph` or `profiler` on first use."""
    return importlib.import_module("numbagrad.compat.module_paths").import_child(__name__, name)
