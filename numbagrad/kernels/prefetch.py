"""Asking for memory before it is needed."""

from typing import Any

from llvmlite import ir

from numba import types
from numbagrad.runtime import vectors
from numbagrad.runtime.jit import intrinsic, word
from numbagrad.runtime.vectors import I8, I32


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Start to bring the line of `pointer[index]` into the L2 cache. Any address is safe."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        line = builder.bitcast(builder.gep(args[0], [args[1]]), I8.as_pointer())
        vectors.call(builder, "llvm.prefetch", ir.VoidType(), [line, I32(0), I32(2), I32(1)], [line.type])

    return types.void(pointer, word), emit
