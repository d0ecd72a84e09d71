"""A step that calls back into Python, for the few things that NumPy does better: LAPACK and sorting."""

from __future__ import annotations

import ctypes
import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core.steps import Allocate, Launch, Ref

_KERNEL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)


def _array(ref: Ref, slots: int) -> NDArray[Any]:
    layout, address = ref.layout, ctypes.c_int64.from_address(slots + 8 * ref.slot).value + ref.offset
    memory = memoryview((ctypes.c_char * layout.span).from_address(address))
    return np.ndarray(layout.shape, layout.dtype.numpy, memory, 0, [n * layout.dtype.itemsize for n in layout.strides])


class _Bridge:
    """Native code that calls a function. The plan keeps it alive, as the step's `error`."""

    def __init__(self, function: Callable[..., object], refs: tuple[Ref, ...]) -> None:
        self.raised = raised = threading.local()

        def kernel(slots: int, *_: int) -> int:
            try:
                with np.errstate(all="ignore"):
                    function(*(_array(ref, slots) for ref in refs))
            except BaseException as error:
                raised.error = error.with_traceback(None)  # its frames hold arrays that are about to be freed
                return 1
            return 0

        self.code = _KERNEL(kernel)

    def __call__(self, _: int) -> BaseException:
        error: BaseException = vars(self.raised).pop("error")
        return error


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
        bridge = _Bridge(self.function, self.reads + self.writes)
        return [Launch(ctypes.cast(bridge.code, ctypes.c_void_p).value or 0, [], 1, 0.0, error=bridge)]
