"""The library that this process is timing, under PyTorch's names. BENCHMARK_LIBRARY chooses it."""

import importlib
import os

torch = importlib.import_module(os.environ.get("BENCHMARK_LIBRARY", "numbagrad"))
nn, F = torch.nn, torch.nn.functional
