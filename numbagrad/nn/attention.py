"""Choosing among PyTorch's attention kernels. numbagrad has one, which serves for them all."""

import contextlib
import enum
from typing import Any


class SDPBackend(enum.Enum):
    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION = range(4)


def sdpa_kernel(backends: Any, set_priority: bool = False) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


__path__: list[str] = []  # which makes this a package, for `flex_attention`
