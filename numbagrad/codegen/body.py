"""What a generated loop computes, as the LLVM functions that a nest calls."""

import contextlib
import math
from collections.abc import Iterator

from llvmlite import ir

from numbagrad.codegen import frames, strided_vectors, vectors
from numbagrad.codegen.emit import Emitter
from numbagrad.codegen.loops import STEPS, Body, Output, checks
from numbagrad.codegen.vectors import I8, I64, IR, llvm_type, splat
from numbagrad.ir.expr import BITS, UNSIGNED, Expr, cast, constant, maximum, minimum, variable, walk
from numbagrad.runtime import host

_NEVER = 2**62  # a width that no row has
_COMBINE = {"sum": Expr.__add__, "mean": Expr.__add__, "prod": Expr.__mul__, "max": maximum, "min": minimum}


def identity(reduction: str, dtype: str) -> float:
    """The value that a reduction starts from, which leaves any element unchanged."""
    if reduction not in ("max", "min"):
        return float(reduction == "prod")
    if dtype in UNSIGNED:
        return 0 if reduction == "max" else 2 ** BITS[dtype] - 1
    limit = math.inf if "float" in dtype else 2 ** (BITS[dtype] - 1)
    return -limit if reduction == "max" else limit - 1


class _Writer:
    def __init__(self, body: Body) -> None:
        self.body, self.module = body, ir.Module()
        self.module.triple = host.TRIPLE
        self.values = tuple(output.value for output in body.outputs)
        self.first_output = len(body.accesses) - len(body.outputs)
        self.reductions = [(i, output) for i, output in enumerate(body.outputs) if output.reduction]
        self.exprs = walk(self.values)
        # LLVM turns the load of an input that a condition chooses into a masked one, which needs prefetching.
        self.chosen = {x for expr in self.exprs if expr.op == "where" for x in expr.args[1:]}
        self.narrow = host.VECTOR_BYTES * 8 // self.lane_bits()
        # Several vectors at a time hide the latency of a reduction, and the loop's own cost in a short formula.
        scattered = any(access in ("strided", "transposed", *STEPS) for access in body.accesses)
        # In a long formula a mask costs nothing to speak of, and a second copy without one doubles the compile time.
        self.always_masked = len(self.exprs) > 200 and not scattered
        self.wide = self.narrow * (1 if scattered or len(self.exprs) > 60 else 2 if len(self.exprs) > 12 else 4)

    def lane_bits(self) -> int:
        """The widest type that varies along a row. Scalars arrive in 64 bits, but are converted outside the loop."""
        varying: set[Expr] = set()
        for expr in self.exprs:
            moves = expr.op == "input" and self.body.accesses[expr.value] not in ("scalar", "uniform")
            if moves or not varying.isdisjoint(expr.args):
                varying.add(expr)
        return max(32, *(BITS[expr.dtype] for expr in (*varying, *self.values)))

    @contextlib.contextmanager
    def function(self, name: str, arguments: int, returns: IR = None) -> Iterator[tuple[IR, ...]]:
        function = ir.Function(self.module, ir.FunctionType(returns or ir.VoidType(), [I64] * arguments), name)
        function.attributes.add("alwaysinline")
        self.builder = ir.IRBuilder(function.append_basic_block())
        yield function.args
        if returns is None:
            self.builder.ret_void()

    def widths(self, wide: IR, count: IR) -> Iterator[tuple[bool, int, IR]]:
        """Emit the caller's code once for each width. `wide` is a constant where the nest calls."""
        if self.always_masked:
            yield False, self.narrow, vectors.first_lanes(self.builder, count, self.narrow)
            return
        with self.builder.if_else(self.builder.icmp_signed("!=", wide, I64(0))) as (if_wide, if_narrow):
            with if_wide:
                yield True, self.wide, None
            with if_narrow:
                yield False, self.narrow, vectors.first_lanes(self.builder, count, self.narrow)

    def at(self, address: IR, offset: int, kind: IR = I64) -> IR:
        pointer = self.builder.gep(self.builder.inttoptr(address, I8.as_pointer()), [I64(offset)])
        return self.builder.bitcast(pointer, kind.as_pointer())

    def total(self, totals: IR, index: int, wide: bool) -> IR:
        position = [i for i, _ in self.reductions].index(index)
        kind = llvm_type(self.values[index].dtype, self.wide if wide else self.narrow)
        return self.at(totals, position * frames.TOTAL_BYTES + (0 if wide else frames.TOTAL_BYTES // 2), kind)

    def square(self, totals: IR, x: Expr) -> IR:
        """Where the rows of a transposed input's square are kept."""
        position = self.body.accesses[: x.value].count("transposed")
        return self.at(
            totals, position * frames.SQUARE_BYTES, llvm_type("uint8" if x.dtype == "bool" else x.dtype, self.narrow)
        )

    def locate(self, frame: IR, operand: int, dtype: str, row: IR, column: IR, mask: IR = None) -> tuple[IR, IR]:
        """The address of an operand's element, and its stride unless it is contiguous."""
        builder, access = self.builder, self.body.accesses[operand]
        start, row_stride, stride = (
            builder.load(self.at(frame, frames.FRAME_HEADER + 24 * operand + 8 * i)) for i in range(3)
        )
        step = I64(BITS[dtype] // 8) if access == "contiguous" else I64(0) if access == "uniform" else stride
        offset = builder.add(builder.mul(row, row_stride), builder.mul(column, step))
        pointer = builder.gep(builder.inttoptr(start, I8.as_pointer()), [offset])
        if mask and access == "contiguous":  # the CPU's own prefetching does not follow masked loads and stores
            vectors.prefetch(builder, builder.gep(pointer, [I64(512)]))
        return pointer, None if access in ("contiguous", "single") else stride

    def read(self, frame: IR, totals: IR, x: Expr, row: IR, column: IR, lanes: int, mask: IR) -> IR:
        builder, access = self.builder, self.body.accesses[x.value]
        if access == "scalar":
            return builder.bitcast(builder.load(self.at(frame, frames.FRAME_HEADER + 24 * x.value)), llvm_type(x.dtype))
        pointer, stride = self.locate(frame, x.value, x.dtype, row, column, mask)
        if access == "index":
            steps = builder.mul(vectors.lane_numbers(lanes), splat(builder, stride, lanes))
            return builder.add(splat(builder, builder.ptrtoint(pointer, I64), lanes), steps)
        stored = "uint8" if x.dtype == "bool" else x.dtype
        if access == "uniform":
            value = vectors.load(builder, pointer, llvm_type(stored))
            value.set_metadata("invariant.load", self.module.add_metadata([]))
        elif access == "transposed":
            value = builder.load(builder.gep(self.square(totals, x), [builder.and_(row, I64(lanes - 1))]))
        elif mask or not stride:
            if not mask and x in self.chosen:
                for line in range(0, lanes * BITS[x.dtype] // 8, 64):
                    vectors.prefetch(builder, builder.gep(pointer, [I64(1024 + line)]))
            value = vectors.load(builder, pointer, llvm_type(stored, lanes), mask, stride)
        elif access in STEPS:
            value = strided_vectors.load_every(builder, pointer, llvm_type(stored, lanes), STEPS[access])
        else:
            value = strided_vectors.load_each(builder, pointer, llvm_type(stored, lanes), stride)
        return builder.icmp_unsigned("!=", value, value.type(0)) if x.dtype == "bool" else value

    def write(self, frame: IR, index: int, value: IR, row: IR, column: IR, mask: IR) -> None:
        builder, output = self.builder, self.body.outputs[index]
        x, divisor = variable(0, output.value.dtype), variable(1, "int64")
        result = cast(x / cast(divisor, x.dtype) if output.reduction == "mean" else x, output.dtype)
        result = cast(result, "uint8") if output.dtype == "bool" else result
        (value,) = Emitter(builder).evaluate([result], {x: value, divisor: builder.load(self.at(frame, 8))})
        pointer, stride = self.locate(frame, self.first_output + index, output.dtype, row, column, mask)
        access, stride = self.body.accesses[self.first_output + index], stride if vectors.lanes_of(value) else None
        if mask and not stride:
            vectors.store_whole_or_masked(builder, pointer, value, mask)
        elif mask or not stride:
            vectors.store(builder, pointer, value, mask, stride)
        elif access in STEPS:
            strided_vectors.store_every(builder, pointer, value, STEPS[access])
        else:
            strided_vectors.store_each(builder, pointer, value, stride)

    def combine(self, output: Output, a: IR, b: IR) -> IR:
        x, y = variable(0, output.value.dtype), variable(1, output.value.dtype)
        return Emitter(self.builder).evaluate([_COMBINE[output.reduction or ""](x, y)], {x: a, y: b})[0]

    def step(self, frame: IR, totals: IR, row: IR, column: IR, wide: bool, lanes: int, mask: IR) -> None:
        builder = self.builder

        def on_require(check: Expr, holds: IR) -> None:
            broken = builder.not_(splat(builder, holds, lanes))
            broken = vectors.any_lane(builder, builder.and_(broken, mask) if mask else broken)
            status = I64(2 * (checks(self.values).index(check) + 1) + 1)
            builder.store(builder.select(broken, status, builder.load(self.at(frame, 0))), self.at(frame, 0))

        inputs = {x: self.read(frame, totals, x, row, column, lanes, mask) for x in self.exprs if x.op == "input"}
        for index, value in enumerate(Emitter(builder, on_require).evaluate(self.values, inputs)):
            output, value = self.body.outputs[index], splat(builder, value, lanes)
            if output.reduction:
                total = self.total(totals, index, wide)
                before = builder.load(total)
                after = self.combine(output, value, before)
                builder.store(builder.select(mask, after, before) if mask else after, total)
            else:
                self.write(frame, index, value, row, column, mask)

    def write_module(self) -> str:
        with self.function("loop_operand_count", 0, I64):
            self.builder.ret(I64(len(self.body.accesses)))
        if self.body.nest == "once":
            with self.function("loop_step", 6) as (frame, totals, *_):
                self.step(frame, totals, I64(0), I64(0), False, 0, None)
            return str(self.module)
        with self.function("loop_lanes", 1, I64) as (wide,):
            widths = I64(_NEVER if self.always_masked else self.wide), I64(self.narrow)
            self.builder.ret(self.builder.select(self.builder.trunc(wide, vectors.I1), *widths))
        with self.function("loop_clear", 1) as (totals,):
            self.write_clear(totals)
        with self.function("loop_step", 6) as (frame, totals, row, column, count, wide):
            for width in self.widths(wide, count):
                self.step(frame, totals, row, column, *width)
        if self.body.nest == "by_squares":
            self.write_turn()
        elif self.body.by_columns:
            self.write_column_finish()
        else:
            self.write_row_finish()
        return str(self.module)

    def write_clear(self, totals: IR) -> None:
        for index, (value, reduction, _) in self.reductions:
            start = constant(identity(reduction or "", value.dtype), value.dtype)
            (scalar,) = Emitter(self.builder).evaluate([start], {})
            for wide, lanes in ((True, self.wide), (False, self.narrow)):
                self.builder.store(splat(self.builder, scalar, lanes), self.total(totals, index, wide))

    def folded(self, totals: IR, index: int, wide: bool) -> IR:
        output, total = self.body.outputs[index], self.builder.load(self.total(totals, index, wide))
        return vectors.fold(self.builder, total, lambda a, b: self.combine(output, a, b), self.narrow * wide)

    def write_turn(self) -> None:
        with self.function("loop_turn", 6) as (frame, totals, row, column, rows, columns):
            builder, mask = self.builder, vectors.first_lanes(self.builder, rows, self.narrow)
            last = builder.sub(columns, I64(1))
            for x in (x for x in self.exprs if x.op == "input" and self.body.accesses[x.value] == "transposed"):
                (corner, stride), square = self.locate(frame, x.value, x.dtype, row, column), self.square(totals, x)
                # Columns past the tile's edge repeat its last one.
                steps = [vectors.call(builder, "llvm.smin", I64, [I64(i), last], [I64]) for i in range(self.narrow)]
                starts = [builder.gep(corner, [builder.mul(step, stride)]) for step in steps]
                for start in starts:
                    vectors.prefetch(builder, builder.gep(start, [I64(128)]))
                loaded = [vectors.load(builder, start, square.type.pointee, mask) for start in starts]
                for i, value in enumerate(vectors.transpose(builder, loaded)):
                    builder.store(value, builder.gep(square, [I64(i)]))

    def write_row_finish(self) -> None:
        with self.function("loop_fold", 1) as (totals,):
            for index, _ in self.reductions:
                self.builder.store(self.folded(totals, index, True), self.total(totals, index, False))
        with self.function("loop_finish_row", 3) as (frame, totals, row):
            for index, _ in self.reductions:
                self.write(frame, index, self.folded(totals, index, False), row, I64(0), None)

    def write_column_finish(self) -> None:
        with self.function("loop_finish_columns", 5) as (frame, totals, column, count, flag):
            for wide, _, mask in self.widths(flag, count):
                for index, _ in self.reductions:
                    self.write(frame, index, self.builder.load(self.total(totals, index, wide)), I64(0), column, mask)


def llvm_ir(body: Body) -> str:
    return _Writer(body).write_module()
