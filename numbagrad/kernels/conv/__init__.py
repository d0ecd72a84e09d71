"""Convolution, by each of its methods."""
