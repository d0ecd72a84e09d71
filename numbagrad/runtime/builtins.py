"""Compiled functions of `runtime.native` as Python builtins, which cost 20 ns a call."""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

from numbagrad.runtime import abi, loader, sources

METH_O, METH_FASTCALL = 0x08, 0x80

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
as_method: Callable[[Callable[..., Any]], Any] = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
    ("PyInstanceMethod_New", ctypes.pythonapi)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def numba_ir(module: str, function: str) -> str:
    """Compile a function of words. This is where Numba is first imported."""
    jit = importlib.import_module("numbagrad.runtime.jit")
    text: str = jit.llvm_ir(getattr(importlib.import_module(module), function))
    return text


def native_address(path: str) -> int:
    """The address of a function such as "pool.work"."""
    module, _, function = f"numbagrad.runtime.native.{path}".rpartition(".")
    return loader.address_of(f"{path} {sources.fingerprint(module)}", lambda: [numba_ir(module, function)])


@functools.cache
def _definition(path: str, flags: int) -> int:
    definition = _MethodDef(path.rpartition(".")[2].encode(), native_address(path), flags, None)
    abi.immortal(definition)
    return ctypes.addressof(definition)


def builtin(
    path: str, flags: int = METH_FASTCALL, bound: object = None, module: str | None = None
) -> Callable[..., Any]:
    """A builtin function whose code receives `bound` as its first argument. `module` is its `__module__`."""
    function: Callable[..., Any] = _new_builtin(_definition(path, flags), bound, module)
    return function
