"""Switches for warnings about changes in PyTorch 0.2, which old scripts still set. Nothing reads them."""

from types import SimpleNamespace

broadcast_warning, keepdim_warning = SimpleNamespace(enabled=False), SimpleNamespace(enabled=False)
