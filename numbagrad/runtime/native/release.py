"""Giving the buffer pool's idle blocks back to the system."""

from numbagrad.runtime.jit.dialect import word
from numbagrad.runtime.native import heap, python


def release_idle(_: int, argv: int, argc: int) -> int:
    heap.shrink(word(0))
    return python.retain(python.state().none)
