"""The questions that device-agnostic scripts ask of `torch.cuda`, answered for the CPU."""

from numbagrad.compat import hints

synchronize = set_device = hints.ignored


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"
