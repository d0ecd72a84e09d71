"""Vectors of the host's width, for hand-written kernels: `store(out, i, exp(load(x, i) * 2))`.

Arithmetic and comparisons work on vectors. A number beside one is converted to its dtype, so nothing is promoted.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from numbagrad.codegen import vectors
from numbagrad.codegen.emit import Emitter
from numbagrad.codegen.vectors import IR, llvm_type
from numbagrad.ir import expr
from numbagrad.ir.math import elementary
from numbagrad.runtime import host
from numbagrad.runtime.jit.dialect import Pointer, Value, caster, inline, intrinsic, numba_type, pointer_to, word


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes, self.dtype = element, lanes, numba_type(element)
        super().__init__(f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, llvm_type(kind.element, kind.lanes))


class Narrow(types.Integer):  # type: ignore[misc]
    """float16 or bfloat16 in memory. What is loaded from a pointer to one is widened to float32."""

    def __init__(self, name: str) -> None:
        super().__init__(name, bitwidth=16, signed=True)


register_model(Narrow)(models.IntegerModel)


def widening_pointer_to(dtype: str) -> Callable[[int], Pointer]:
    """`pointer_to`, but what is loaded through a pointer to 16-bit floats is float32."""
    return caster(types.CPointer(Narrow(dtype))) if dtype.endswith("float16") else pointer_to(dtype)


def vector_of(pointer: Any) -> Vector:
    """The Numba type of one register of what a pointer, or another vector, holds."""
    if isinstance(pointer, Vector):
        return pointer
    element = types.float32 if isinstance(pointer.dtype, Narrow) else pointer.dtype
    return Vector(element.name, host.VECTOR_BYTES * 8 // element.bitwidth)


def _read(builder: Any, pointer: Any, at: IR, count: int, mask: IR = None) -> IR:
    """`count` lanes, or a scalar for 0, from an address whose Numba type is `pointer`."""
    stored = expr.variable(0, pointer.dtype.name)
    value = vectors.load(builder, at, llvm_type(stored.dtype, count), mask)
    return Emitter(builder).evaluate([expr.cast(stored, vector_of(pointer).element)], {stored: value})[0]


def _specialise(function: Callable[..., expr.Expr], kinds: Sequence[Any]) -> tuple[Any, Callable[..., IR]]:
    """A formula's result type for these argument types, and its code generator."""
    lanes = max(getattr(kind, "lanes", 0) for kind in kinds)
    dtypes = [
        kind.element if isinstance(kind, Vector) else "bool" if kind == types.boolean else kind.name for kind in kinds
    ]
    ranked = sorted(
        zip(kinds, dtypes, strict=True), key=lambda pair: (pair[1] == "bool", not isinstance(pair[0], Vector))
    )
    inputs = [
        expr.variable(i, dtype if isinstance(kind, Vector) or dtype == "bool" else ranked[0][1])
        for i, (kind, dtype) in enumerate(zip(kinds, dtypes, strict=True))
    ]
    result = function(*inputs)

    def emit(context: Any, builder: Any, args: Sequence[IR]) -> IR:
        values = {
            x: value if isinstance(kind, Vector) else context.cast(builder, value, kind, numba_type(x.dtype))
            for x, value, kind in zip(inputs, args, kinds, strict=True)
        }
        return vectors.splat(builder, Emitter(builder).evaluate([result], values)[0], lanes)

    return Vector(result.dtype, lanes) if lanes else numba_type(result.dtype), emit


def _register(
    target: Callable[..., Any],
    function: Callable[..., expr.Expr],
    *patterns: tuple[Any, ...],
    vectors_only: bool = True,
) -> None:
    """Make calls of `target` on matching types compute a formula, in line."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = target

        def generic(self, kinds: Any, _: Any) -> Any:
            kinds = [types.unliteral(kind) for kind in kinds]
            if not vectors_only or any(isinstance(kind, Vector) for kind in kinds):
                return _specialise(function, kinds)[0](*kinds)
            return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> IR:
        return _specialise(function, signature.args)[1](context, builder, args)

    infer_global(target, types.Function(Template))
    for pattern in patterns:
        lower_builtin(target, *pattern)(lower)


def formula(function: Callable[..., expr.Expr]) -> Callable[..., Any]:
    """A formula of expressions as a Numba function of vectors or numbers.

    Numbers take the dtype of the first vector that is not a mask or, with no vector, of the first argument.
    """

    def callee(*args: expr.Expr) -> expr.Expr:
        return function(*args)

    _register(callee, callee, (types.VarArg(types.Any),), vectors_only=False)
    return callee


_BINARY = ((Vector, Vector), (Vector, types.Number), (types.Number, Vector), (Vector, types.Boolean))
for _name in ("add", "sub", "mul", "truediv", "and_", "or_"):
    for _target in (_name, "i" + _name.strip("_")):
        _register(getattr(operator, _target), getattr(operator, _name), *_BINARY)
for _target, _function in {"eq": expr.Expr.eq, "ne": expr.Expr.ne}.items():
    _register(getattr(operator, _target), _function, *_BINARY)
for _name in ("lt", "le", "gt", "ge"):
    _register(getattr(operator, _name), getattr(operator, _name), *_BINARY)
for _name in ("neg", "invert"):
    _register(getattr(operator, _name), getattr(operator, _name), (Vector,))

fma, where, sqrt = formula(expr.fma), formula(expr.where), formula(expr.sqrt)
maximum, minimum = formula(expr.maximum), formula(expr.minimum)
exp, log, tanh, sigmoid = map(formula, (elementary.exp, elementary.log, elementary.tanh, elementary.sigmoid))


@intrinsic
def lanes(typing: Any, example: Any) -> Any:
    """How many of a pointer's elements fill a vector."""
    return word(example), lambda *_: vectors.I64(vector_of(example).lanes)


@intrinsic
def splat(typing: Any, example: Any, value: Any) -> Any:
    """A vector like `example`, a pointer or a vector, with a number in every lane."""
    kind = vector_of(example)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> IR:
        return vectors.splat(builder, context.cast(builder, args[1], value, kind.dtype), kind.lanes)

    return kind(example, value), emit


@intrinsic
def lane_numbers(typing: Any, example: Any) -> Any:
    """0, 1, 2... as a vector like `example`."""
    kind = vector_of(example)
    return kind(example), lambda *_: vectors.lane_numbers(kind.lanes, llvm_type(kind.element))


@intrinsic
def first_lanes(typing: Any, example: Any, count: Any) -> Any:
    """The mask of the first `count` lanes, for `where`."""
    kind = Vector("bool", vector_of(example).lanes)
    return kind(example, word), lambda context, builder, _, args: vectors.first_lanes(builder, args[1], kind.lanes)


def _masked(builder: Any, count: Any, value: IR, kind: Vector, emit: Callable[[IR], IR]) -> IR:
    if isinstance(count, types.NoneType | types.Omitted):
        return emit(None)
    return vectors.whole_or_masked(builder, value, kind.lanes, emit)


def _word_or_none(kind: Any) -> Any:
    return kind if isinstance(kind, types.NoneType | types.Omitted) else word


@intrinsic
def _load(typing: Any, pointer: Any, index: Any, count: Any) -> Any:
    kind = vector_of(pointer)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> IR:
        at = builder.gep(args[0], [args[1]])
        return _masked(builder, count, args[2], kind, lambda mask: _read(builder, pointer, at, kind.lanes, mask))

    return kind(pointer, word, _word_or_none(count)), emit


@intrinsic
def _store(typing: Any, pointer: Any, index: Any, value: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        at = builder.gep(args[0], [args[1]])
        _masked(builder, count, args[3], value, lambda mask: vectors.store(builder, at, args[2], mask))

    return (types.void(pointer, word, value, _word_or_none(count)), emit) if value.dtype == pointer.dtype else None


@inline
def load(pointer: Pointer, index: int, count: Value = None) -> Value:
    """The vector at `pointer[index]`. With a count, lanes from it on are 0 and their memory is not touched."""
    return _load(pointer, index, count)


@inline
def store(pointer: Pointer, index: int, value: Value, count: Value = None) -> None:
    _store(pointer, index, value, count)


@intrinsic
def element(typing: Any, pointer: Any, index: Any) -> Any:
    """`pointer[index]`, widened as `load` would."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> IR:
        return _read(builder, pointer, builder.gep(args[0], [args[1]]), 0)

    return vector_of(pointer).dtype(pointer, word), emit


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Ask for a cache line, at any address. The CPU does not foresee masked loads and stores by itself."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        vectors.prefetch(builder, builder.gep(args[0], [args[1]]))

    return types.void(pointer, word), emit


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    return types.boolean(mask), lambda context, builder, _, args: vectors.any_lane(builder, args[0])


def across_lanes(combine: Callable[[expr.Expr, expr.Expr], expr.Expr]) -> Callable[..., Any]:
    """Make an intrinsic that reduces a vector's lanes to one scalar with `combine`."""

    def typer(typing: Any, kind: Any) -> Any:
        x, y = expr.variable(0, kind.element), expr.variable(1, kind.element)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> IR:
            return vectors.fold(
                builder, args[0], lambda a, b: Emitter(builder).evaluate([combine(x, y)], {x: a, y: b})[0]
            )

        return kind.dtype(kind), emit

    return intrinsic(typer)


sum_lanes, max_lanes = across_lanes(operator.add), across_lanes(expr.maximum)


@intrinsic
def transpose_block(
    typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any, rows: Any, columns: Any
) -> Any:
    """Write `rows` by `columns` elements, each from 1 to `lanes`, as `columns` rows of whole vectors.

    Lanes from `rows` on hold copies of the last row.
    """
    kind = vector_of(source)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        start, stride, output, output_stride, row_count, column_count = args
        mask, last = vectors.first_lanes(builder, column_count, kind.lanes), builder.sub(row_count, vectors.I64(1))
        loaded = []
        for i in map(vectors.I64, range(kind.lanes)):
            row = builder.select(builder.icmp_signed("<", i, last), i, last)
            first = builder.gep(start, [builder.mul(row, stride)])
            vectors.prefetch(builder, builder.gep(first, [vectors.I64(2 * kind.lanes)]))
            loaded.append(_read(builder, source, first, kind.lanes, mask))
        for i, value in enumerate(vectors.transpose(builder, loaded)):
            with builder.if_then(builder.icmp_signed("<", vectors.I64(i), column_count), likely=True):
                vectors.store(builder, builder.gep(output, [builder.mul(vectors.I64(i), output_stride)]), value)

    return types.void(source, word, target, word, word, word), emit


@intrinsic
def transpose_square(typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    """`transpose_block` for `lanes` rows and columns, which needs no masks."""
    kind = vector_of(source)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def rows(row: IR, stride: IR) -> Iterator[IR]:
            for _ in range(kind.lanes):
                yield row
                row = vectors.opaque(builder, builder.gep(row, [stride]))

        loaded = [_read(builder, source, row, kind.lanes) for row in rows(*args[:2])]
        for row, value in zip(rows(*args[2:]), vectors.transpose(builder, loaded), strict=True):
            vectors.store(builder, row, value)

    return types.void(source, word, target, word), emit
