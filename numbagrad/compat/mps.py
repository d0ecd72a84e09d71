"""What scripts ask about MPS devices. There are none."""

from numbagrad.compat.cuda import device_count, empty_cache, is_available, manual_seed

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed"]
