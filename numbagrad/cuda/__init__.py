"""What scripts ask about CUDA, answered for a machine that has none."""

from typing import Any

from numbagrad.cuda import amp
from numbagrad.outside import Unsupported


class OutOfMemoryError(RuntimeError):
    """Never raised, but often caught."""


def _no(*args: Any, **kwargs: Any) -> bool:
    return False


def _zero(*args: Any, **kwargs: Any) -> int:
    return 0


def _for_each_gpu(*args: Any, **kwargs: Any) -> None:
    """There are none."""


def get_rng_state_all() -> list[Any]:
    return []


is_available = is_initialized = is_bf16_supported = _no
device_count = memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _zero
manual_seed = manual_seed_all = seed = seed_all = set_rng_state_all = empty_cache = _for_each_gpu


def __getattr__(name: str) -> Any:
    raise Unsupported(f"{__name__}.{name}", "GPUs")
