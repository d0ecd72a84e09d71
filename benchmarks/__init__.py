"""Benchmarks beside other libraries. Run each from the checkout, as `python -m benchmarks.kernels`."""
