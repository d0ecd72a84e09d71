"""How many threads kernels use, and the workers behind them, which start when a plan first splits."""

import _thread
import ctypes
import operator
import os

from numbagrad.runtime import abi, host
from numbagrad.runtime.abi import state
from numbagrad.runtime.jit import builtins

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_int64, ctypes.c_int64)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)


def get_num_threads() -> int:
    """The number of threads that a kernel may use."""
    return int(state.threads)


def set_num_threads(count: int) -> None:
    """Let kernels use up to `count` threads. Results do not depend on it."""
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, but got {count}")
    state.threads = min(count, abi.MAX_THREADS)


def _start_workers() -> None:
    """Workers are plain system threads that never touch Python, so they cannot hold up its exit."""
    work = builtins.native_address("pool.work")
    with _starting:
        while state.seated < state.threads:
            seat = state.pool + abi.POOL_SEATS + state.seated * abi.SEAT_BYTES
            lock = ctypes.c_int64.from_address(seat + abi.SEAT_LOCK).value = _new_lock()
            _acquire(lock, 1)
            # Counted first: after a Ctrl-C here an empty seat is harmless, but two workers would share their scratch.
            state.seated += 1
            if _start_thread(work, state.seated - 1) == -1:
                state.threads = state.seated = state.seated - 1  # the system has no more threads to give


def _new_pool() -> None:
    """Set up a pool with no workers.

    A forked child needs a new one: it has none of its parent's workers, and may have caught them in mid-job.
    """
    global _starting
    _starting = _thread.allocate_lock()
    state.pool = abi.permanent_memory(abi.POOL_SEATS + abi.MAX_THREADS * abi.SEAT_BYTES)
    state.seated = 1


_starting: _thread.LockType
_new_pool()
set_num_threads(host.default_thread_count())
state.start_workers = abi.immortal(_start_workers)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)
