"""Switches for libraries that numbagrad does not use. Scripts may set and read them."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from numbagrad.compat import hints
from numbagrad.runtime import host

__path__: list[str] = []  # which makes this a package


def _backend(name: str, **switches: object) -> Any:
    """A submodule, so that `import torch.backends.cudnn` works."""
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(module).update(switches, is_available=hints.no, is_built=hints.no)
    return module


def _flags(module: ModuleType, **defaults: object) -> Callable[..., contextlib.AbstractContextManager[None]]:
    """A backend's `flags`, which sets every switch for a block: to its default, unless it is given."""

    @contextlib.contextmanager
    def flags(*args: object, **switches: object) -> Iterator[None]:
        wanted = defaults | dict(zip(defaults, args, strict=False)) | switches
        earlier = {name: vars(module)[name] for name in wanted if name in vars(module) and wanted[name] is not None}
        vars(module).update({name: wanted[name] for name in earlier})
        try:
            yield
        finally:
            vars(module).update(earlier)

    return flags


cudnn = _backend("cudnn", enabled=True, deterministic=False, benchmark=False, allow_tf32=True)
cudnn.flags = _flags(cudnn, enabled=False, benchmark=False, benchmark_limit=10, deterministic=False, allow_tf32=True)
cudnn.version, cudnn.conv, cudnn.rnn = hints.ignored, SimpleNamespace(), SimpleNamespace()
cuda = _backend("cuda", matmul=SimpleNamespace(allow_tf32=False), sdp_kernel=hints.nothing_within)
cuda.enable_flash_sdp = cuda.enable_mem_efficient_sdp = cuda.enable_math_sdp = cuda.enable_cudnn_sdp = hints.ignored
mkldnn = _backend("mkldnn", enabled=True)
mkldnn.flags = _flags(mkldnn, enabled=False)
mha = _backend("mha", set_fastpath_enabled=hints.ignored)
mps = _backend("mps", is_macos_or_newer=hints.no)
cpu = _backend("cpu", get_cpu_capability=lambda: {64: "AVX512", 32: "AVX2"}.get(host.VECTOR_BYTES, "DEFAULT"))
mkl, openmp, opt_einsum = map(_backend, ("mkl", "openmp", "opt_einsum"))
fp32_precision = "none"
__allow_nonbracketed_mutation = hints.nothing_within
