"""What scripts ask about XPU devices. There are none."""

from numbagrad.compat.cuda import (
    device_count,
    empty_cache,
    is_available,
    is_bf16_supported,
    manual_seed,
    manual_seed_all,
)

__all__ = ["device_count", "empty_cache", "is_available", "is_bf16_supported", "manual_seed", "manual_seed_all"]
