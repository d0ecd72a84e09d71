"""Machine code that may call into Numba's runtime: from this process, from the disk cache, or by building it."""

import ctypes
import functools
import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from numbagrad.custom import stored
from numbagrad.runtime.jit import builtins, frontend, loader, sources, toolchain

ARENA = "numbagrad_arena_"  # what the names of the functions of `runtime.native.arena` start with
ERROR_BITS = 12  # of a status. The rest are the address of Numba's record of the exception, if it was Numba that raised
_BOUND_TO_PROCESS = "numba.dynamic.globals", "numba_parallel_for"
_idle_arena = ctypes.c_int64()
llvm.add_symbol(ARENA + "idle", ctypes.addressof(_idle_arena))


class Module(NamedTuple):
    """LLVM IR, the libraries of Numba's that it calls, and what its caller has to know of it."""

    ir: Any
    libraries: Sequence[Any]
    facts: Any = None


class Loaded(NamedTuple):
    address: int
    facts: Any


_loaded: dict[str, Loaded] = {}


@functools.cache
def own_code() -> str:
    return sources.fingerprint(*[f"numbagrad.custom.{name}" for name in ("compiled", "gradients", "looped")])


def load(description: str | None, build: Callable[[], Module]) -> Loaded:
    """`description` must cover all of the user's that the code depends on. Without one, it is not kept."""
    with global_compiler_lock:
        if description in _loaded:
            return _loaded[description]
        key = f"{description or os.urandom(16).hex()} {own_code()}"
        symbol = "numbagrad_" + sources.digest(key.encode())
        if payload := loader.stored(key):
            code, needed, facts = pickle.loads(payload)
        else:
            with loader.building():
                module = build()
                texts = [
                    str(module.ir),
                    *dict.fromkeys(x for part in module.libraries for x in frontend.modules_of(part)),
                ]
                if any(mark in text for mark in _BOUND_TO_PROCESS for text in texts):
                    description, symbol = None, "numbagrad_" + os.urandom(16).hex()
                linked = toolchain.link(texts, symbol, transform_loops=True)
                code, needed, facts = toolchain.machine_code(linked), toolchain.external_symbols(linked), module.facts
            if description:
                loader.store(key, pickle.dumps((code, needed, facts)))
        _provide(needed)
        loaded = Loaded(loader.loaded(code, symbol), facts)
        return _loaded.setdefault(description, loaded) if description else loaded


def _provide(symbols: Sequence[str]) -> None:
    """An unresolved symbol would end the process."""
    for name in symbols:
        if name.startswith(ARENA) and llvm.address_of_symbol(name) is None:
            llvm.add_symbol(name, builtins.native_address("arena." + name.removeprefix(ARENA)))
        if name.startswith("NRT_") or llvm.address_of_symbol(name) is None:
            stored.prepare()
        if llvm.address_of_symbol(name) is None:
            raise RuntimeError(f"compiled code needs the function {name}, which this process has not loaded")
