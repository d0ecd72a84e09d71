"""Making room for a program, whose one large block cannot reuse the small ones of the calls that were recorded."""

import ctypes
import sys

from numbagrad.runtime.jit import builtins

_release_blocks = builtins.builtin("release.release_idle")
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None  # glibc keeps freed pages


def release_idle() -> None:
    """Give the buffer pool's idle blocks back to the system."""
    _release_blocks()
    if _trim:
        _trim(ctypes.c_size_t(0))
