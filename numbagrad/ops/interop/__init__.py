"""Tensors as Python, NumPy and other processes see them."""
