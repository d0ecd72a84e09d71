"""Asking for memory before it is needed."""

from typing import Any

from llvmlite import ir
from numba import types

from numbagrad.runtime import vectors
from numbagrad.runtime.jit import intrinsic, word
from numbagrad.runtime.vectors import I8, I32, IR


def emit_prefetch(builder: Any, pointer: IR) -> None:
    """Start to bring a line into the L2 cache. Any address is safe."""
    line = builder.bitcast(pointer, I8.as_pointer())
    vectors.call(builder, "llvm.prefetch", ir.VoidType(), [line, I32(0), I32(2), I32(1)], [line.type])


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    return types.void(pointer, word), lambda _, builder, __, args: emit_prefetch(
        builder, builder.gep(args[0], args[1:])
    )
