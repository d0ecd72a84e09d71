"""Kernels that call something else: Python, or the routine that was made from a user's Numba code."""

from numbagrad.runtime.jit.dialect import RAISED, call, failure, stack, words
from numbagrad.runtime.native import python


def call_python(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """Call the first argument with the slots' address. If it raises, the exception stays set on this thread.

    Unlike a ctypes callback it loses no exception, so a Ctrl-C on the way in counts.
    """
    earlier = python.ensure_gil()
    address = python.new_int(slots)
    result = python.swap(address, python.call_one(words(arguments)[0], address)) if address else 0
    python.decref(result)
    python.restore_gil(earlier)
    return 0 if result else RAISED


def call_routine(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """Call the routine in the first argument with a table of as many words as the second says.

    For each there follow a slot and an offset from its address, or -1 and the word itself.
    """
    given = words(arguments)
    table = stack(given[1])
    for i in range(given[1]):
        slot = given[2 + 2 * i]
        words(table)[i] = given[3 + 2 * i] + (words(slots)[slot] if slot >= 0 else 0)
    status = call(given[0], (table,))
    return failure(status) if status else 0
