"""The register tile at the heart of every product: a few rows of C, held in vectors across the whole depth."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbagrad.codegen import vectors
from numbagrad.codegen.simd import vector_of
from numbagrad.codegen.vectors import I64, IR, llvm_type
from numbagrad.kernels.gemm.blocking import TILE_ROWS, TILE_VECTORS
from numbagrad.runtime.jit.dialect import intrinsic, word


def register_tile(rows: int, width: int) -> Callable[..., Any]:
    """`tile(columns, depth, a, b, c, start, ahead)`: C = start + A @ B.

    It covers `rows` rows and `columns` columns, which end within vector number `width`. `a` is (pointer, row stride,
    step along the depth), and `b` (pointer, step). Either step may be a table, which holds the offset for each
    position. `c` and `start` are (pointer, row stride), and a null `start` is zero. `ahead` is (pointer, step): memory
    to prefetch meanwhile. Asking for it all at once would stall the products until it came.
    """

    def typer(typing: Any, columns: Any, depth: Any, a: Any, b: Any, c: Any, start: Any, ahead: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            values = [*args[:2], *[value for group in args[2:] for value in cgutils.unpack_tuple(builder, group)]]
            body = functools.partial(_emit, vector_of(a[0]), rows, width)
            return call_apart(builder, body, values) if isinstance(b[1], types.CPointer) else body(builder, *values)

        return types.void(word, word, a, b, c, start, ahead), emit

    return intrinsic(typer)


def call_apart(builder: Any, emit: Callable[..., None], args: Sequence[IR], *attributes: str) -> None:
    """Emit code as a function of its own. Inlined in a large kernel, a tight loop would have to share its registers."""
    kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    function = ir.Function(builder.module, kind, builder.module.get_unique_name("tile"))
    function.linkage = "internal"
    for attribute in ("noinline", *attributes):
        function.attributes.add(attribute)
    inner = ir.IRBuilder(function.append_basic_block())
    emit(inner, *function.args)
    inner.ret_void()
    builder.call(function, args)


def _emit(vector: Any, rows: int, width: int, builder: Any, columns: IR, depth: IR, *operands: IR) -> None:
    a, a_row, a_step, b, b_step, c, c_row, start, start_row, ahead, pace = operands
    lanes, kind = vector.lanes, llvm_type(vector.element, vector.lanes)
    masks = [None] * (width - 1) + [vectors.first_lanes(builder, builder.sub(columns, I64((width - 1) * lanes)), lanes)]
    totals = {(i, j): cgutils.alloca_once_value(builder, kind(None)) for i in range(rows) for j in range(width)}

    def element(base: IR, stride: IR, i: int, j: int = 0) -> IR:
        return builder.gep(base, [builder.add(builder.mul(stride, I64(i)), I64(j * lanes))])

    # C is fetched while the products run, and `start` is added after them.
    with builder.if_then(builder.icmp_signed(">=", depth, I64(64))):
        for i, j in totals:
            vectors.prefetch(builder, element(c, c_row, i, j))
    with cgutils.for_range(builder, depth) as loop:
        a_here, b_here = _along(builder, a, a_step, loop.index), _along(builder, b, b_step, loop.index)
        if b_step.type == I64 and (rows, width) == (TILE_ROWS, TILE_VECTORS):  # the next eight rows of A, in turn
            below = builder.add(I64(rows), builder.and_(loop.index, I64(7)))
            vectors.prefetch(builder, builder.gep(a_here, [builder.mul(below, a_row)]))
        if rows == TILE_ROWS and width > 1:  # smaller tiles have no load to spare
            vectors.prefetch(builder, _along(builder, ahead, pace, loop.index))
        row_of_b = [vectors.load(builder, element(b_here, I64(0), 0, j), kind, masks[j]) for j in range(width)]
        for i in range(rows):
            factor = vectors.splat(builder, builder.load(element(a_here, a_row, i)), lanes)
            for j in range(width):
                _add_product(builder, totals[i, j], factor, row_of_b[j])
    with builder.if_then(cgutils.is_not_null(builder, start)):
        for (i, j), total in totals.items():
            first = vectors.load(builder, element(start, start_row, i, j), kind, masks[j])
            builder.store((builder.add if kind.element == I64 else builder.fadd)(first, builder.load(total)), total)
    for (i, j), total in totals.items():
        vectors.store(builder, element(c, c_row, i, j), builder.load(total), masks[j])


def _along(builder: Any, base: IR, step: IR, index: IR) -> IR:
    offset = builder.mul(index, step) if step.type == I64 else builder.load(builder.gep(step, [index]))
    return builder.gep(base, [offset])


def _add_product(builder: Any, total: IR, a: IR, b: IR) -> None:
    if a.type.element == I64:
        builder.store(builder.add(builder.load(total), builder.mul(a, b)), total)
    else:
        builder.store(vectors.call(builder, "llvm.fmuladd", a.type, [a, b, builder.load(total)], [a.type]), total)


def dot_tile(rows: int, width: int) -> Callable[..., Any]:
    """`tile(columns, depth, a, a_row, b, b_rows, c, c_row, add)`: C = A @ B.T, plus C itself if `add` is set.

    Vectors run along the depth. `b_rows` is a table of `width` offsets, of which the first `columns` count.
    """

    def typer(
        typing: Any, columns: Any, depth: Any, a: Any, a_row: Any, b: Any, b_rows: Any, c: Any, c_row: Any, add: Any
    ) -> Any:
        signature = types.void(word, word, a, word, b, b_rows, c, word, types.boolean)
        emit = functools.partial(_emit_dots, vector_of(a), rows, width)
        return signature, lambda context, builder, _, args: call_apart(builder, emit, args)

    return intrinsic(typer)


def _emit_dots(vector: Any, rows: int, width: int, builder: Any, columns: IR, depth: IR, *operands: IR) -> None:
    a, a_row, b, b_rows, c, c_row, add = operands
    lanes, kind = vector.lanes, llvm_type(vector.element, vector.lanes)
    totals = [[cgutils.alloca_once_value(builder, kind(None)) for _ in range(width)] for _ in range(rows)]
    left = [_along(builder, a, a_row, I64(i)) for i in range(rows)]
    right = [_along(builder, b, b_rows, I64(j)) for j in range(width)]

    def step(position: IR, mask: IR = None) -> None:
        loaded = [vectors.load(builder, builder.gep(row, [position]), kind, mask) for row in right]
        for row, row_totals in zip(left, totals, strict=True):
            factor = vectors.load(builder, builder.gep(row, [position]), kind, mask)
            for total, other in zip(row_totals, loaded, strict=True):
                _add_product(builder, total, factor, other)

    whole = builder.and_(depth, I64(-lanes))
    with cgutils.for_range_slice(builder, I64(0), whole, I64(lanes)) as (position, _):
        step(position)
    with builder.if_then(builder.icmp_signed("<", whole, depth)):
        step(whole, vectors.first_lanes(builder, builder.sub(depth, whole), lanes))
    written = vectors.first_lanes(builder, columns, width)
    read = vectors.first_lanes(builder, builder.select(add, columns, I64(0)), width)
    for i, row_totals in enumerate(totals):
        sums, target = _sums(builder, [builder.load(total) for total in row_totals]), _along(builder, c, c_row, I64(i))
        vectors.store(builder, target, builder.fadd(sums, vectors.load(builder, target, sums.type, read)), written)


def _sums(builder: Any, values: list[IR]) -> IR:
    """A vector of each value's sum. There are one, two or four of them."""
    count, lanes, run = len(values), vectors.lanes_of(values[0]), 1
    while len(values) > 1:
        if run >= lanes:  # the sums are complete, but need more than one register
            return vectors.shuffle(builder, values[0], values[1], range(count))
        # Two values share each addition, and runs of lanes then belong to them in turn.
        low = [lanes + lane - run if lane & run else lane for lane in range(lanes)]
        high = [lane + run for lane in low]
        values = [
            builder.fadd(vectors.shuffle(builder, x, y, low), vectors.shuffle(builder, x, y, high))
            for x, y in zip(values[::2], values[1::2], strict=True)
        ]
        run *= 2
    return vectors.fold(builder, values[0], builder.fadd, count)
