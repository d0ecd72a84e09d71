"""LLVM IR for vectors: broadcasts, masks, loads and stores. LLVM legalises any width for any CPU."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir

from numbagrad.runtime import host

IR: TypeAlias = Any  # an LLVM value
I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))

_TYPES = {"bool": I1, "float32": ir.FloatType(), "float64": ir.DoubleType(), "uint8": I8, "int8": I8}
_TYPES |= dict.fromkeys(("uint16", "int16", "float16", "bfloat16"), ir.IntType(16))
_TYPES |= {"int32": I32, "uint32": I32, "int64": I64, "uint64": I64}


def llvm_type(dtype: str, lanes: int = 0) -> Any:
    """The type of a value in registers: a scalar when `lanes` is 0."""
    return ir.VectorType(_TYPES[dtype], lanes) if lanes else _TYPES[dtype]


def lanes_of(value: IR) -> int:
    return value.type.count if isinstance(value.type, ir.VectorType) else 0


def _mangled(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_mangled(kind.element)}"
    return "p0" if isinstance(kind, ir.PointerType) else str(kind.intrinsic_name)


def call(builder: ir.IRBuilder, name: str, result: Any, args: Sequence[IR], overloads: Sequence[Any] = ()) -> IR:
    """Call a function by name. An LLVM intrinsic's name is completed by the types that it is overloaded on."""
    name = ".".join([name, *map(_mangled, overloads)])
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), args)


def shuffle(builder: ir.IRBuilder, a: IR, b: IR, indices: Sequence[int]) -> IR:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(indices)), list(indices)))


def splat(builder: ir.IRBuilder, value: IR, lanes: int) -> IR:
    """A scalar in every lane. A vector is left as it is."""
    if lanes_of(value) or not lanes:
        return value
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(I32, lanes)(None))


def lane_numbers(lanes: int, kind: Any = I64) -> IR:
    return ir.VectorType(kind, lanes)(list(range(lanes)))


def first_lanes(builder: ir.IRBuilder, count: IR, lanes: int) -> IR:
    """The mask of the first `count` lanes. `count` may be any number."""
    count = call(
        builder, "llvm.smax", I64, [call(builder, "llvm.smin", I64, [count, I64(lanes)], [I64]), I64(0)], [I64]
    )
    return builder.icmp_signed("<", lane_numbers(lanes, I32), splat(builder, builder.trunc(count, I32), lanes))


def any_lane(builder: ir.IRBuilder, mask: IR) -> IR:
    return call(builder, "llvm.vector.reduce.or", I1, [mask], [mask.type]) if lanes_of(mask) else mask


def fold(builder: ir.IRBuilder, value: IR, combine: Callable[[IR, IR], IR], lanes: int = 0) -> IR:
    """Combine a vector's halves until `lanes` are left, or a scalar."""
    while (count := lanes_of(value)) > max(lanes, 1):
        low, high = (shuffle(builder, value, value, range(start, start + count // 2)) for start in (0, count // 2))
        value = combine(low, high)
    return value if lanes else builder.extract_element(value, I32(0))


def _pointers(builder: ir.IRBuilder, pointer: IR, stride: IR, lanes: int) -> IR:
    offsets = builder.mul(lane_numbers(lanes), splat(builder, stride, lanes))
    addresses = builder.add(splat(builder, builder.ptrtoint(pointer, I64), lanes), offsets)
    return builder.inttoptr(addresses, ir.VectorType(I8.as_pointer(), lanes))


def load(builder: ir.IRBuilder, pointer: IR, kind: Any, mask: IR = None, stride: IR = None) -> IR:
    """A value at any alignment. Lanes are `stride` bytes apart if it is given. Those masked off read as 0."""
    pointer = builder.bitcast(pointer, kind.as_pointer())
    if stride is not None:
        pointer, mask = _pointers(builder, pointer, stride, kind.count), mask or ir.VectorType(I1, kind.count)(1)
    if mask is None:
        return builder.load(pointer, align=1)
    name = "llvm.masked.load" if stride is None else "llvm.masked.gather"
    return call(builder, name, kind, [pointer, I32(1), mask, kind(None)], [kind, pointer.type])


def store(builder: ir.IRBuilder, pointer: IR, value: IR, mask: IR = None, stride: IR = None) -> None:
    """Store at any alignment. Lanes go `stride` bytes apart if it is given, and those masked off are not written."""
    kind = value.type
    pointer = builder.bitcast(pointer, kind.as_pointer())
    if stride is not None:
        pointer, mask = _pointers(builder, pointer, stride, kind.count), mask or ir.VectorType(I1, kind.count)(1)
    if mask is None:
        builder.store(value, pointer, align=1)
    else:
        name = "llvm.masked.store" if stride is None else "llvm.masked.scatter"
        call(builder, name, ir.VoidType(), [value, pointer, I32(1), mask], [kind, pointer.type])


def whole_or_masked(builder: ir.IRBuilder, count: IR, lanes: int, emit: Callable[[IR], IR]) -> IR:
    """`emit(mask)` for the first `count` lanes. Where masks cost, a whole vector takes a branch whose mask is None."""
    if host.MASKS_ARE_FREE:
        return emit(first_lanes(builder, count, lanes))
    with builder.if_else(builder.icmp_signed(">=", count, I64(lanes)), likely=True) as (whole, partial):
        with whole:
            plain = emit(None), builder.block
        with partial:
            masked = emit(first_lanes(builder, count, lanes)), builder.block
    if plain[0] is None:
        return None
    result = builder.phi(plain[0].type)
    result.add_incoming(*plain)
    result.add_incoming(*masked)
    return result


def store_whole_or_masked(builder: ir.IRBuilder, pointer: IR, value: IR, mask: IR) -> None:
    """A masked store, but a plain one where masks cost and this one is full."""
    if host.MASKS_ARE_FREE:
        return store(builder, pointer, value, mask)
    with builder.if_else(any_lane(builder, builder.not_(mask)), likely=False) as (partial, whole):
        with partial:
            store(builder, pointer, value, mask)
        with whole:
            store(builder, pointer, value)
    return None


def opaque(builder: ir.IRBuilder, pointer: IR) -> IR:
    """The pointer, at no cost, but unknown to LLVM, which would run out of registers working out addresses early."""
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], side_effect=False)


def prefetch(builder: ir.IRBuilder, pointer: IR) -> None:
    pointer = builder.bitcast(pointer, I8.as_pointer())
    call(builder, "llvm.prefetch", ir.VoidType(), [pointer, I32(0), I32(3), I32(1)], [pointer.type])


def transpose(builder: ir.IRBuilder, rows: Sequence[IR]) -> list[IR]:
    """A square of vectors, transposed by swapping ever larger blocks."""
    rows, size = list(rows), len(rows)
    # x86 cannot swap 32-bit neighbours in one instruction, but it can interleave them, which leaves rows out of order.
    interleaves = size >= 4 and rows[0].type.element in (I32, ir.FloatType())
    block = 1
    while block < size:
        if block == 1 and interleaves:
            low = [lane % 2 * size + lane // 4 * 4 + lane % 4 // 2 for lane in range(size)]
            high = [lane + 2 for lane in low]
        else:
            low = [size + lane - block if lane & block else lane for lane in range(size)]
            high = [lane + block for lane in low]
        for i in (i for i in range(size) if not i & block):
            a, b = rows[i], rows[i + block]
            rows[i], rows[i + block] = shuffle(builder, a, b, low), shuffle(builder, a, b, high)
        block *= 2
    return [rows[i // 4 * 4 + (0, 2, 1, 3)[i % 4]] for i in range(size)] if interleaves else rows
