"""Compiled functions of `runtime.native` as Python builtins, which cost 20 ns a call."""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

from numbagrad.runtime import abi
from numbagrad.runtime.jit import loader, sources

METH_O, METH_FASTCALL = 0x08, 0x80

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def numba_ir(module: str, function: str) -> str:
    """Compile a function of words. This is where Numba is first imported."""
    jit = importlib.import_module("numbagrad.runtime.jit.dialect")
    text: str = jit.llvm_ir(getattr(importlib.import_module(module), function))
    return text


@functools.cache
def native_address(path: str) -> int:
    """The address of a function such as "pool.work"."""
    module, _, function = f"numbagrad.runtime.native.{path}".rpartition(".")
    return loader.address_of(f"{path} {sources.fingerprint(module)}", lambda: [numba_ir(module, function)])


@functools.cache
def _definition(name: str, code: int, flags: int, doc: str | None = None) -> int:
    definition = _MethodDef(name.encode(), code, flags, doc.encode() if doc else None)
    abi.immortal(definition)
    return ctypes.addressof(definition)


def builtin(
    path: str, flags: int = METH_FASTCALL, bound: object = None, module: str | None = None
) -> Callable[..., Any]:
    """A builtin function whose code receives `bound` as its first argument. `module` is its `__module__`."""
    definition = _definition(path.rpartition(".")[2], native_address(path), flags)
    function: Callable[..., Any] = _new_builtin(definition, bound, module)
    return function


def operator_form(operator: Any, name: str, parameters: str, doc: str) -> Callable[..., Any]:
    """A copy of a primitive's native `operator`. CPython reads a builtin's signature from the head of its docstring."""
    text = f"{name}({parameters}, /)\n--\n\n{doc}"
    definition = _definition(name, native_address("dispatch.dispatch"), METH_FASTCALL, text)
    function: Callable[..., Any] = _new_builtin(definition, operator.__self__, operator.__module__)
    return function
