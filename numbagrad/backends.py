"""Switches for libraries that numbagrad does not use. Scripts may set and read them."""

import contextlib
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from numbagrad import hints

__path__: list[str] = []  # which makes this a package


def _backend(name: str, **switches: Any) -> Any:
    """A submodule, so that `import torch.backends.cudnn` works."""
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(module).update(switches, is_available=hints.no, is_built=hints.no)
    return module


def _within(*args: Any, **switches: Any) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


cudnn = _backend("cudnn", enabled=True, deterministic=False, benchmark=False, allow_tf32=True, flags=_within)
cudnn.version, cudnn.conv, cudnn.rnn = hints.ignored, SimpleNamespace(), SimpleNamespace()
cuda = _backend("cuda", matmul=SimpleNamespace(allow_tf32=False), sdp_kernel=_within)
cuda.enable_flash_sdp = cuda.enable_mem_efficient_sdp = cuda.enable_math_sdp = cuda.enable_cudnn_sdp = hints.ignored
mkldnn = _backend("mkldnn", enabled=True, flags=_within)
mha = _backend("mha", set_fastpath_enabled=hints.ignored)
mps, mkl, openmp, opt_einsum = map(_backend, ("mps", "mkl", "openmp", "opt_einsum"))
