"""A kernel that calls Python. Unlike a ctypes callback it loses no exception, so a Ctrl-C on the way in counts."""

from numbagrad.runtime.jit.dialect import RAISED, words
from numbagrad.runtime.native import python


def call_python(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """Call the first argument with the slots' address. If it raises, the exception stays set on this thread."""
    earlier = python.ensure_gil()
    address = python.new_int(slots)
    result = python.swap(address, python.call_one(words(arguments)[0], address)) if address else 0
    python.decref(result)
    python.restore_gil(earlier)
    return 0 if result else RAISED
