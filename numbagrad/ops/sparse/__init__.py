"""Sparse tensors. Each is a pattern of positions and a dense tensor of their values, which carries the history."""
