"""The register tile at the heart of every product: a few rows of C, held in vectors across the whole depth."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from numbagrad.kernels.simd import vector_of
from numbagrad.runtime import vectors
from numbagrad.runtime.jit import intrinsic, word
from numbagrad.runtime.vectors import I64, IR, llvm_type


def register_tile(rows: int, width: int) -> Callable[..., Any]:
    """`tile(columns, depth, a, a_row, a_step, b, b_step, c, c_row, start, start_row)`: C = start + A @ B.

    It covers `rows` rows and `columns` columns, which end within vector number `width`. A null `start` is zero.
    """

    def typer(
        typing: Any,
        columns: Any,
        depth: Any,
        a: Any,
        a_row: Any,
        a_step: Any,
        b: Any,
        b_step: Any,
        c: Any,
        c_row: Any,
        start: Any,
        start_row: Any,
    ) -> Any:
        signature = types.void(word, word, a, word, word, b, word, c, word, start, word)
        return signature, lambda context, builder, _, args: _emit(builder, vector_of(a), rows, width, *args)

    return intrinsic(typer)


def _emit(builder: Any, vector: Any, rows: int, width: int, columns: IR, depth: IR, *operands: IR) -> None:
    a, a_row, a_step, b, b_step, c, c_row, start, start_row = operands
    lanes, kind = vector.lanes, llvm_type(vector.element, vector.lanes)
    masks = [None] * (width - 1) + [vectors.first_lanes(builder, builder.sub(columns, I64((width - 1) * lanes)), lanes)]
    totals = {(i, j): cgutils.alloca_once_value(builder, kind(None)) for i in range(rows) for j in range(width)}

    def element(base: IR, stride: IR, i: int, j: int = 0) -> IR:
        return builder.gep(base, [builder.add(builder.mul(stride, I64(i)), I64(j * lanes))])

    with builder.if_then(cgutils.is_not_null(builder, start)):
        for (i, j), total in totals.items():
            builder.store(vectors.load(builder, element(start, start_row, i, j), kind, masks[j]), total)
    with cgutils.for_range(builder, depth) as loop:
        a_here, b_here = (
            builder.gep(a, [builder.mul(loop.index, a_step)]),
            builder.gep(b, [builder.mul(loop.index, b_step)]),
        )
        row_of_b = [vectors.load(builder, element(b_here, b_step, 0, j), kind, masks[j]) for j in range(width)]
        for i in range(rows):
            factor = vectors.splat(builder, builder.load(element(a_here, a_row, i)), lanes)
            for j in range(width):
                arguments = [factor, row_of_b[j], builder.load(totals[i, j])]
                builder.store(vectors.call(builder, "llvm.fmuladd", kind, arguments, [kind]), totals[i, j])
    for (i, j), total in totals.items():
        vectors.store(builder, element(c, c_row, i, j), builder.load(total), masks[j])
