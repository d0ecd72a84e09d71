"""Routines as machine code, and the exceptions that their statuses stand for."""

import ctypes
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numbagrad.custom import machine

if TYPE_CHECKING:
    from numbagrad.custom.programs.code import Block


class _NumbasRecord(ctypes.Structure):
    _fields_ = (
        ("pickled", ctypes.c_void_p),
        ("size", ctypes.c_int32),
        ("hash", ctypes.c_void_p),
        ("builder", ctypes.c_void_p),
        ("is_built_as_it_runs", ctypes.c_int32),
    )


class Routine:
    """`write` gives a routine and some plain `facts` about it. It is not called if the code is in a cache."""

    def __init__(self, description: str | None, write: Callable[[], tuple["Block", Any]]) -> None:
        def build() -> machine.Module:
            from numbagrad.custom.programs.emit import Emission

            routine, facts = write()
            emission = Emission(routine)
            return machine.Module(emission.module, emission.libraries, (emission.errors, facts))

        self.address, (self.errors, self.facts) = machine.load(description, build)

    def error(self, status: int) -> BaseException:
        record, number = divmod(status, 1 << machine.ERROR_BITS)
        kind, args = self.errors[number - 1]
        if record and not (raised := _NumbasRecord.from_address(record)).is_built_as_it_runs:
            kind, args, _ = pickle.loads(ctypes.string_at(raised.pickled, raised.size))
        error: BaseException = kind(*args or ())
        return error
