"""Automatic differentiation."""

from numbagrad.autograd.reverse import backward, grad

__all__ = ["backward", "grad"]
