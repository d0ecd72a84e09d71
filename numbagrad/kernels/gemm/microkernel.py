"""The register tile at the heart of every product: a few rows of C, held in vectors across the whole depth."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from numbagrad.codegen import vectors
from numbagrad.codegen.simd import vector_of
from numbagrad.codegen.vectors import I64, IR, llvm_type, opaque
from numbagrad.kernels.gemm.blocking import LINE_BYTES, STEPS, TILE_ROWS, TILE_VECTORS
from numbagrad.runtime import host
from numbagrad.runtime.jit.dialect import intrinsic, word


class Pairs(types.CPointer):  # type: ignore[misc]
    """An A whose elements, like B's, are moved as float32s but hold two bfloat16s, neighbours along the depth."""

    def __init__(self) -> None:
        super().__init__(types.float32)
        self.name = "pairs*"


register_model(Pairs)(models.PointerModel)


def register_tile(heights: range, width: int) -> Callable[..., Any]:
    """`tile(rows, columns, depth, a, b, c, start, ahead)`: C = start + A @ B.

    `rows` is one of `heights`, and any that are spare repeat the last. `columns` end within vector number `width`.
    `a` is (pointer, row stride, step along the depth), and `b` (pointer, step). Either step may be a table, which holds
    the offset for each position. `c` and `start` are (pointer, row stride), and a null `start` is zero. `ahead` is
    (pointer, step): memory to prefetch meanwhile, a line for every STEPS of the depth. Asking for it all at once would
    stall the products.
    """

    def typer(typing: Any, rows: Any, columns: Any, depth: Any, a: Any, b: Any, c: Any, start: Any, ahead: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            values = [*args[:3], *[value for group in args[3:] for value in cgutils.unpack_tuple(builder, group)]]
            call_apart(builder, lambda inner, *given: _Tile(a[0], heights, width, inner).emit(*given), values)

        return types.void(word, word, word, a, b, c, start, ahead), emit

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


class _Tile:
    """Emits a register tile."""

    def __init__(self, pointer: Any, heights: range, width: int, builder: Any) -> None:
        vector, rows, self.least = vector_of(pointer), heights[-1], heights[0]
        self.add_product = _add_pairs if isinstance(pointer, Pairs) else _add_product
        self.builder, self.rows, self.width, self.lanes = builder, rows, width, vector.lanes
        self.kind = llvm_type(vector.element, vector.lanes)
        zero = self.kind(None)
        self.totals = {(i, j): cgutils.alloca_once_value(builder, zero) for i in range(rows) for j in range(width)}

    def element(self, base: IR, stride: IR, i: int, j: int = 0) -> IR:
        builder = self.builder
        row = I64(i) if i < self.least else vectors.call(builder, "llvm.smin", I64, [I64(i), self.last], [I64])
        return builder.gep(base, [builder.add(builder.mul(stride, row), I64(j * self.lanes))])

    def emit(self, rows: IR, columns: IR, depth: IR, *operands: IR) -> None:
        builder, a, b, c, start, ahead = self.builder, operands[:3], operands[3:5], *_pairs(operands[5:])
        self.last = builder.sub(rows, I64(1))

        def tile(last_mask: IR) -> None:
            masks, done = [None] * (self.width - 1) + [last_mask], I64(0)
            # Any other tile is too rare to be worth the code for prefetching.
            if self.width > 1 if host.MASKS_ARE_FREE else last_mask is None:
                done = builder.and_(depth, I64(-STEPS))
                for strides in self.known_strides(a, b):
                    self.run(I64(0), done, *strides, masks, ahead)
            self.run(done, depth, a, b, masks)
            self.finish(c, start, masks)

        # C is fetched while the products run. A shallow tile ends too soon for that, and fetches for a later one.
        lead = builder.select(builder.icmp_signed("<", depth, I64(64)), I64(2 * self.width * self.lanes), I64(0))
        for i, j in self.totals:
            if j in (0, self.width - 1) or host.VECTOR_BYTES == LINE_BYTES:
                vectors.prefetch(builder, builder.gep(self.element(c[0], c[1], i, j), [lead]))
        vectors.whole_or_masked(builder, builder.sub(columns, I64((self.width - 1) * self.lanes)), self.lanes, tile)

    def known_strides(self, a: Sequence[IR], b: Sequence[IR]) -> Iterator[tuple[Sequence[IR], Sequence[IR]]]:
        """Branch on whether the steps are the usual ones. As constants, they save a fifteenth of the instructions."""
        builder, panel = self.builder, I64(self.width * self.lanes)
        if STEPS == 1 or (self.rows, self.width) != (TILE_ROWS, TILE_VECTORS) or a[2].type != I64 or b[1].type != I64:
            yield a, b
            return
        is_usual = builder.and_(builder.icmp_signed("==", a[2], I64(1)), builder.icmp_signed("==", b[1], panel))
        with builder.if_else(is_usual) as (usual, other):
            with usual:
                yield (*a[:2], I64(1)), (b[0], panel)
            with other:
                yield a, b

    def run(self, first: IR, last: IR, a: Sequence[IR], b: Sequence[IR], masks: list[IR], ahead: Any = None) -> None:
        """Add the products over a range of the depth. With memory `ahead` to prefetch, it goes STEPS at a time."""
        builder, steps = self.builder, STEPS if ahead else 1
        left, right = _Cursor(builder, a[0], a[2], first), _Cursor(builder, b[0], b[1], first)
        upcoming = ahead and _Cursor(builder, ahead[0], ahead[1], first)
        with _counting(builder, builder.udiv(builder.sub(last, first), I64(steps))):
            if upcoming:
                vectors.prefetch(builder, *upcoming.take(1))
            for column, row in zip(left.take(steps), right.take(steps), strict=True):
                self.step(column, a[1], row, masks)

    def step(self, column: IR, a_row: IR, row: IR, masks: list[IR]) -> None:
        builder = self.builder
        of_b = [vectors.load(builder, self.element(row, I64(0), 0, j), self.kind, mask) for j, mask in enumerate(masks)]
        for i in range(self.rows):
            factor = vectors.splat(builder, builder.load(self.element(column, a_row, i)), self.lanes)
            for j in range(self.width):
                self.add_product(builder, self.totals[i, j], factor, of_b[j])

    def finish(self, c: Sequence[IR], start: Sequence[IR], masks: list[IR]) -> None:
        builder = self.builder
        add = builder.add if self.kind.element == I64 else builder.fadd
        with builder.if_then(cgutils.is_not_null(builder, start[0])):
            for (i, j), total in self.totals.items():
                first = vectors.load(builder, self.element(start[0], start[1], i, j), self.kind, masks[j])
                builder.store(add(first, builder.load(total)), total)
        for (i, j), total in self.totals.items():
            vectors.store(builder, self.element(c[0], c[1], i, j), builder.load(total), masks[j])


def _pairs(values: Sequence[IR]) -> list[tuple[IR, IR]]:
    return list(zip(values[::2], values[1::2], strict=True))


class _Cursor:
    """An address that a loop moves along the depth, by a step or by a table of offsets."""

    def __init__(self, builder: Any, base: IR, step: IR, position: IR) -> None:
        self.builder, self.base, self.step = builder, base, step
        start = builder.gep(base, [builder.mul(position, step)]) if step.type == I64 else builder.gep(step, [position])
        self.place = cgutils.alloca_once(builder, start.type)
        builder.store(start, self.place)

    def take(self, count: int) -> Iterator[IR]:
        """The next addresses."""
        builder, is_table = self.builder, self.step.type != I64
        place, step = builder.load(self.place), I64(1) if is_table else self.step
        for i in range(count):
            yield opaque(builder, builder.gep(self.base, [builder.load(place)])) if is_table else place
            place = builder.gep(place, [step])
            if i == count - 1 or not isinstance(step, ir.Constant):
                place = opaque(builder, place)
        builder.store(place, self.place)


@contextlib.contextmanager
def _counting(builder: Any, count: IR) -> Iterator[None]:
    """A loop that LLVM leaves as it is. Unrolled any further, it would run out of registers for its addresses."""
    with cgutils.for_range(builder, count):
        yield
        last = builder.block
    module = builder.module
    identity = module.add_metadata([module.get_unique_name("loop")])  # a loop's metadata must begin with itself
    identity.operands = (identity, module.add_metadata(["llvm.loop.unroll.disable"]))
    last.terminator.set_metadata("llvm.loop", identity)


def _along(builder: Any, base: IR, step: IR, index: IR) -> IR:
    offset = builder.mul(index, step) if step.type == I64 else builder.load(builder.gep(step, [index]))
    return builder.gep(base, [offset])


def _add_product(builder: Any, total: IR, a: IR, b: IR) -> None:
    if a.type.element == I64:
        builder.store(builder.add(builder.load(total), builder.mul(a, b)), total)
    else:
        builder.store(vectors.call(builder, "llvm.fmuladd", a.type, [a, b, builder.load(total)], [a.type]), total)


class _Bfloat16(ir.Type):  # type: ignore[misc]
    """A type of LLVM's that llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT16 = _Bfloat16()


def _add_pairs(builder: Any, total: IR, a: IR, b: IR) -> None:
    halves = ir.VectorType(_BFLOAT16, 2 * a.type.count)
    operands = builder.load(total), builder.bitcast(a, halves), builder.bitcast(b, halves)
    builder.store(vectors.call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", a.type, operands), total)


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
    sums = [_sums(builder, [builder.load(total) for total in row_totals]) for row_totals in totals]

    def finish(mask: IR) -> None:
        for i, value in enumerate(sums):
            target = _along(builder, c, c_row, I64(i))
            before = vectors.load(builder, target, value.type, mask)
            vectors.store(builder, target, builder.select(add, builder.fadd(value, before), value), mask)

    vectors.whole_or_masked(builder, columns, width, finish)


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
