"""Fourier transforms, and what signal processing builds on them."""
