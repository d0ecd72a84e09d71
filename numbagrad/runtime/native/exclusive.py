"""Runs a kernel while no other thread is in one like it: two threads must not draw the same random numbers."""

from numbagrad.runtime.abi import POOL_EXCLUSIVE, WORD
from numbagrad.runtime.jit.dialect import call, words
from numbagrad.runtime.native.pool import add, replace, wait
from numbagrad.runtime.native.python import state


def run_alone(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """The arguments are the kernel's address, and then its own. The lock is the pool's, so a fork renews it."""
    lock, spins = state().pool + POOL_EXCLUSIVE, 0
    while not replace(lock, 0, 1):
        spins = wait(spins)
    status = call(words(arguments)[0], (slots, arguments + WORD, start, stop, scratch))
    add(lock, -1)
    return status
