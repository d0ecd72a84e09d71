"""Whether this thread's arithmetic treats subnormal numbers as zero, which is a mode of the CPU."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbagrad.runtime import host
from numbagrad.runtime.jit.dialect import I32, I64, inline, intrinsic, word
from numbagrad.runtime.native import python

FLUSH_BITS = 1 << 15 | 1 << 6 if host.IS_X86 else 1 << 24  # MXCSR's FTZ and DAZ, or FPCR's FZ


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def control_word(typing: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        if not host.IS_X86:
            return _call(builder, "llvm.aarch64.get.fpcr", I64)
        place = cgutils.alloca_once(builder, I32)
        _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), place)
        return builder.zext(builder.load(place), I64)

    return word(), emit


@intrinsic
def set_control_word(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        if host.IS_X86:
            place = cgutils.alloca_once_value(builder, builder.trunc(args[0], I32))
            _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), place)
        else:
            _call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), args[0])

    return types.void(word), emit


@inline
def mode() -> int:
    bits: int = control_word() & FLUSH_BITS
    return bits


@inline
def set_mode(bits: int) -> None:
    if mode() != bits:
        set_control_word(control_word() & ~FLUSH_BITS | bits)


def flush(_: int, enabled: int) -> int:
    """The builtin `flush(enabled)`: set whether this thread flushes denormals to zero."""
    set_mode(FLUSH_BITS if enabled == python.state().true else 0)
    return python.retain(python.state().none)
