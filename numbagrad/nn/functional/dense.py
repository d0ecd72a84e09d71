"""Fully connected layers."""

from numbagrad.ops.linalg.matmul import linear
from numbagrad.ops.linalg.products import bilinear

__all__ = ["bilinear", "linear"]
