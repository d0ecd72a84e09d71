"""What scripts ask about accelerators. There are none."""

from numbagrad.compat.cuda import device_count, empty_cache, is_available

__all__ = ["current_accelerator", "device_count", "empty_cache", "is_available"]


def current_accelerator(check_available: bool = False) -> None:
    return None
