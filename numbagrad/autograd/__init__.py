"""Automatic differentiation."""

from numbagrad.autograd import forward_ad
from numbagrad.autograd.function import Function
from numbagrad.autograd.reverse import backward, grad
from numbagrad.autograd.variable import Variable
from numbagrad.core.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
