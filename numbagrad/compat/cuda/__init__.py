"""What scripts ask about CUDA, answered for a machine that has none."""

from typing import Any

from numbagrad.compat import hints, module_paths
from numbagrad.compat.cuda import amp
from numbagrad.compat.unsupported import Absent, Unsupported
from numbagrad.core.tensor import Tensor


class OutOfMemoryError(RuntimeError):
    """Never raised, but often caught."""


def _zero(*args: object, **kwargs: object) -> int:
    """Always 0, as there is no GPU."""
    return 0


def get_rng_state_all() -> list[Tensor]:
    """An empty list, as there is no GPU."""
    return []


is_available = is_initialized = is_bf16_supported = hints.no
device_count = memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _zero
manual_seed = manual_seed_all = seed = seed_all = set_rng_state_all = empty_cache = hints.ignored

# Programs name these in annotations, in `isinstance` and in tables of devices, whether or not there is a GPU.
_NAMED = """BFloat16Tensor BoolTensor ByteTensor DoubleTensor FloatTensor HalfTensor IntTensor LongTensor CUDAGraph
Event Stream StreamContext graph reset_max_memory_allocated reset_peak_memory_stats synchronize"""
globals().update({name: Absent(f"numbagrad.cuda.{name}", "GPUs") for name in _NAMED.split()})
module_paths.also_as(__name__, "memory random")


def __getattr__(name: str) -> Any:
    raise Unsupported(f"numbagrad.cuda.{name}", "GPUs")
