"""A step that calls back into Python, for the few things that NumPy does better: LAPACK and sorting."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core.steps import Allocate, Launch, Ref
from numbagrad.runtime import builtins


def _array(ref: Ref, slots: int) -> NDArray[Any]:
    layout, address = ref.layout, ctypes.c_int64.from_address(slots + 8 * ref.slot).value + ref.offset
    memory = memoryview((ctypes.c_char * layout.span).from_address(address))
    return np.ndarray(layout.shape, layout.dtype.numpy, memory, 0, [n * layout.dtype.itemsize for n in layout.strides])


def _call(function: Callable[..., object], refs: tuple[Ref, ...], slots: int) -> None:
    try:
        with np.errstate(all="ignore"):
            function(*(_array(ref, slots) for ref in refs))
    except BaseException as error:
        error.with_traceback(None)  # its frames hold arrays that are about to be freed
        raise


@dataclasses.dataclass(frozen=True, slots=True)
class Callback:
    """`function(*reads, *writes)` on NumPy arrays, which it must not keep. It fills the written ones."""

    function: Callable[..., object]
    reads: tuple[Ref, ...]
    writes: tuple[Ref, ...]

    @property
    def name(self) -> str:
        return "numpy"

    def rebind(self, change: Callable[[Any], Any]) -> Callback:
        return Callback(self.function, tuple(map(change, self.reads)), tuple(map(change, self.writes)))

    def lower(self, allocate: Allocate) -> list[Launch]:
        function = functools.partial(_call, self.function, self.reads + self.writes)
        return [Launch(builtins.native_address("callback.call_python"), [id(function)], 1, 0.0, kept=function)]
