"""Wraps a kernel in the one calling convention, by unpacking its arguments from a step's table."""

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types

from numbagrad.runtime.jit.dialect import I64, intrinsic, llvm_ir, numba_type, word
from numbagrad.runtime.jit.signature import Parameter, Signature


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Arguments", fields)


def _type_of(parameter: Parameter) -> Any:
    match parameter.kind:
        case "none":
            return types.none
        case "pointer" | "scratch":
            return types.CPointer(numba_type(parameter.dtype))
        case "tuple":
            cls = _named_tuple(parameter.fields) if parameter.fields else None
            return types.BaseTuple.from_types([_type_of(part) for part in parameter.parts], cls)
    return numba_type(parameter.dtype)


class _Unpacker:
    def __init__(self, context: Any, builder: ir.IRBuilder, slots: Any, arguments: Any, scratch: Any) -> None:
        self.context, self.builder, self.slots, self.scratch = context, builder, slots, scratch
        self.words: Iterator[Any] = (self.word_at(arguments, I64(i)) for i in itertools.count())

    def word_at(self, address: Any, index: Any) -> Any:
        return self.builder.load(self.builder.gep(self.builder.inttoptr(address, I64.as_pointer()), [index]))

    def unpack(self, parameter: Parameter) -> Any:
        builder, kind = self.builder, _type_of(parameter)
        match parameter.kind:
            case "none":
                return self.context.get_dummy_value()
            case "tuple":
                return self.context.make_tuple(builder, kind, [self.unpack(part) for part in parameter.parts])
            case "pointer" | "scratch":
                base = self.scratch if parameter.kind == "scratch" else self.word_at(self.slots, next(self.words))
                return builder.inttoptr(builder.add(base, next(self.words)), self.context.get_value_type(kind))
        bits = self.word_at(self.slots, next(self.words)) if parameter.kind == "scalar" else next(self.words)
        if parameter.dtype == "float64":
            return builder.bitcast(bits, ir.DoubleType())
        return self.context.cast(builder, bits, word, kind)


@intrinsic
def _as_status(typing: Any, result: Any) -> Any:
    """A kernel's result as a status word: 0 for a kernel that cannot fail, and so returns nothing."""
    if isinstance(result, types.NoneType):
        return word(result), lambda *_: I64(0)
    return word(word), lambda context, builder, _, args: args[0]


def kernel_ir(kernel: Any, signature: Signature | None) -> str:
    """The IR of a kernel behind an entry that unpacks its arguments. With no signature, it takes plain words."""
    if signature is None:
        return llvm_ir(kernel)
    parameters = Parameter("tuple", parts=signature)

    @intrinsic
    def unpack(typing: Any, slots: Any, arguments: Any, scratch: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return _Unpacker(context, builder, *args).unpack(parameters)

        return _type_of(parameters)(word, word, word), emit

    def entry(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
        status: int = _as_status(kernel(*unpack(slots, arguments, scratch), start, stop))
        return status

    return llvm_ir(entry)
