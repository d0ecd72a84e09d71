"""Keeping what Numba compiles for a user's function in the disk cache."""

import ctypes
import pickle
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.core import caching, codegen, compiler, registry, serialize

from numbagrad.runtime import abi
from numbagrad.runtime.jit import loader

_DYNAMIC = "numba.dynamic.globals."


class Store(caching.NullCache):  # type: ignore[misc]
    """A dispatcher's cache. Unlike Numba's own, it needs no source file, and takes code that reads global arrays.

    Such code gets each address from a variable, which is set when it is loaded. It is loaded into an engine of its own,
    where the names of its variables and functions cannot be taken for those of other code.
    """

    def __init__(self, identity: str, arrays: Sequence[np.ndarray[Any, Any]]) -> None:
        self.identity = identity, numba.config.CPU_NAME, numba.config.CPU_FEATURES, numba.config.ENABLE_AVX
        self.addresses = [address for x in arrays for address in (x.ctypes.data, id(x))]
        self.names = [f"{_DYNAMIC}{address:x}" for address in self.addresses]

    def description(self, signature: object) -> str:
        return f"numba function {self.identity} {signature}"

    def load_overload(self, sig: object, target_context: Any) -> compiler.CompileResult | None:
        payload = loader.stored(self.description(sig))
        if payload is None:
            return None
        variables, parts = pickle.loads(payload)
        prepare()
        engine = codegen.JITCPUCodegen("numbagrad")
        abi.immortal(engine)  # an array that the code has made may outlive it
        result = compiler.CompileResult._rebuild(target_context.subtarget(_internal_codegen=engine), *parts)
        for name, position in variables.items():
            if address := engine._engine.get_global_value_address(name):
                ctypes.c_int64.from_address(address).value = self.addresses[position]
        return result

    def save_overload(self, sig: object, cres: compiler.CompileResult) -> None:
        variables = cres.library._dynamic_globals
        if not cres.lifted and set(variables) <= set(self.names):
            positions = {name: self.names.index(name) for name in variables}
            loader.store(self.description(sig), serialize.dumps((positions, cres._reduce())))


def prepare() -> None:
    """Make Numba's runtime known to the linker. That is far quicker than getting Numba ready to compile."""
    numba.core.runtime.rtsys.initialize(registry.cpu_target.target_context)
