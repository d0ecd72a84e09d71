"""Choosing among PyTorch's attention kernels. numbagrad has one, which serves for them all."""

import contextlib
import enum


class SDPBackend(enum.Enum):
    """The names of PyTorch's attention kernels, for `sdpa_kernel`."""

    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION = range(4)


def sdpa_kernel(backends: SDPBackend | list[SDPBackend], set_priority: bool = False) -> contextlib.nullcontext[None]:
    """A context that changes nothing: one kernel computes attention, whichever backends are asked for."""
    return contextlib.nullcontext()


__path__: list[str] = []  # as a package, it lets an import of `flex_attention` be refused by name
