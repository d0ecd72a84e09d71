"""The library that this process is timing, under PyTorch's names. BENCHMARK_LIBRARY chooses it."""

import importlib
import os

NAME = os.environ.get("BENCHMARK_LIBRARY", "numbagrad")
torch = importlib.import_module(NAME)
if torch.__name__ != NAME:
    raise ImportError(f"`import {NAME}` gives {torch.__name__}: run the benchmarks without `python -m numbagrad`")
nn, F = torch.nn, torch.nn.functional
