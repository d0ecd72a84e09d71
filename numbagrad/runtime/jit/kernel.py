"""Kernels by name, so that using one imports neither its module nor Numba unless it has to be compiled.

All machine code is called as `status = code(slots, arguments, start, stop, scratch)`. A generated wrapper unpacks
that for the kernel, an ordinary `@njit` function of (*arguments, start, stop), specialised on the arguments' types.
"""

import functools
import importlib
from typing import Any

import llvmlite.binding

from numbagrad.runtime.jit import builtins, loader, sources
from numbagrad.runtime.jit.signature import Signature


class Kernel:
    """`Kernel("nn.softmax.forward")` is that function of `numbagrad.kernels`.

    With keywords it is a factory, whose result for them is the kernel: they are its compile-time constants.
    """

    def __init__(self, path: str, **constants: object) -> None:
        self.name, self.constants = path, constants
        self.module, _, self.function = f"numbagrad.kernels.{path}".rpartition(".")
        self._addresses: dict[Signature | None, int] = {}

    def address(self, signature: Signature | None = None) -> int:
        """The kernel's code for these arguments. With no signature: a routine of words, for kernels to `call`."""
        if signature not in self._addresses:
            build = functools.partial(self._llvm_ir, signature)
            self._addresses[signature] = loader.address_of(f"{self.describe()} {signature}", build, True)
        return self._addresses[signature]

    def describe(self) -> str:
        """Everything that the machine code depends on, beside the signature."""
        return f"{self.name} {self.constants} {sources.fingerprint(self.module, 'numbagrad.runtime.jit.wrapper')}"

    def resolve(self) -> Any:
        """Import the kernel's function. If there are constants, it is a factory, and is called with them."""
        found = getattr(importlib.import_module(self.module), self.function)
        return found(**self.constants) if self.constants else found

    def _llvm_ir(self, signature: Signature | None) -> list[str]:
        return [importlib.import_module("numbagrad.runtime.jit.wrapper").kernel_ir(self.resolve(), signature)]


def library_ir(module: str, function: str) -> str:
    """The IR of a Numba function that other code is linked into. Numba compiles it once, for all of them."""
    description = f"ir {module}.{function} {sources.fingerprint(module)} {llvmlite.binding.llvm_version_info[0]}"
    return loader.cached(description, lambda: builtins.numba_ir(module, function).encode()).decode()
