"""Fully connected layers."""

from numbagrad.ops.matmul import linear
from numbagrad.ops.products import bilinear

__all__ = ["bilinear", "linear"]
