"""Switches for libraries that numbagrad does not use. Scripts may set and read them."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

__path__: list[str] = []  # which makes this a package


def _absent() -> bool:
    return False


def _backend(name: str, **switches: Any) -> Any:
    """A submodule, so that `import torch.backends.cudnn` works."""
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(module).update(switches, is_available=_absent, is_built=_absent)
    return module


cudnn = _backend("cudnn", enabled=True, deterministic=False, benchmark=False, allow_tf32=True, version=lambda: None)
cuda = _backend("cuda", matmul=SimpleNamespace(allow_tf32=False))
cuda.enable_flash_sdp = cuda.enable_mem_efficient_sdp = cuda.enable_math_sdp = lambda enabled: None
mkldnn = _backend("mkldnn", enabled=True)
mps, mkl, openmp = map(_backend, ("mps", "mkl", "openmp"))
