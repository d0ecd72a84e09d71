"""Factorisations, solves and other kernels on whole matrices."""
