"""Automatic differentiation."""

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
