"""The step that evaluates expressions over a shape, and stores or reduces them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, broadcast_strides, layout_of
from numbagrad.core.steps import Allocate, Error, Launch, Ref, Scalar, float_bits
from numbagrad.kernels import loops, tiling
from numbagrad.kernels.expr import Expr, constant, substitute, variable, variables
from numbagrad.kernels.tiling import Axis

# A loop over one element shares its machine code with longer ones. With more operands it is a fused group that only
# this size will need, and compiles much faster without vectors.
MAX_SHARED_OPERANDS = 8


@dataclasses.dataclass(frozen=True, slots=True)
class Index:
    """An int64 input that is computed from the position: the sum of each axis's index times its step."""

    steps: Shape


@dataclasses.dataclass(frozen=True, slots=True)
class Number:
    """An input that is fixed for the plan but no part of the machine code, such as a count of elements."""

    value: float
    type: type


Input: TypeAlias = Ref | Scalar | Index | Number


class Store(NamedTuple):
    """`reduction` (sum, mean, prod, max or min) runs over the axes along which `target` broadcasts."""

    target: Ref
    value: Expr
    reduction: str | None = None


def dtype_name(source: Input) -> str:
    if isinstance(source, Ref):
        return source.layout.dtype.name
    return "float64" if not isinstance(source, Index) and source.type is float else "int64"


def variables_for(inputs: list[Input] | tuple[Input, ...]) -> list[Expr]:
    return [variable(i, dtype_name(source)) for i, source in enumerate(inputs)]


@dataclasses.dataclass(frozen=True, slots=True)
class Loop:
    """Variable i of the stores' values is input i. Refs broadcast to `shape`. All reductions share their axes."""

    shape: Shape
    inputs: tuple[Input, ...]
    stores: tuple[Store, ...]
    name: str = "loop"

    @property
    def reads(self) -> tuple[Ref | Scalar, ...]:
        return tuple([source for source in self.inputs if isinstance(source, Ref | Scalar)])

    @property
    def writes(self) -> tuple[Ref, ...]:
        return tuple([store.target for store in self.stores])

    def rebind(self, change: Callable[[Any], Any]) -> Loop:
        inputs = tuple([change(source) if isinstance(source, Ref | Scalar) else source for source in self.inputs])
        stores = tuple([Store(change(target), value, reduction) for target, value, reduction in self.stores])
        return Loop(self.shape, inputs, stores, self.name)

    def lower(self, allocate: Allocate) -> list[Launch]:
        if 0 in self.shape:
            return [launch for store in self.stores for launch in _fill_with_identity(store).lower(allocate)]
        operands = [_operand(source, self.shape) for source in (*self.inputs, *self.writes)]
        reduced = next((i for i, store in enumerate(self.stores, len(self.inputs)) if store.reduction), None)
        axes = [
            Axis(extent, strides, reduced is not None and not strides[reduced])
            for extent, strides in zip(
                self.shape, zip(*[operand.strides for operand in operands], strict=True), strict=True
            )
            if extent != 1
        ]
        divisor = math.prod([axis.extent for axis in axes if axis.reduced])
        return launches(axes[::-1], operands, self.stores, divisor, allocate)


@functools.lru_cache(maxsize=4096)
def renumbered(values: tuple[Expr, ...]) -> tuple[list[int], list[Expr]]:
    """Which inputs the values use, and the values in terms of those alone."""
    used = variables(values)
    return [x.value for x in used], substitute(values, {x: variable(i, x.dtype) for i, x in enumerate(used)})


def loop_of(name: str, shape: Shape, inputs: Sequence[Any] | Mapping[int, Input], stores: Sequence[Store]) -> Loop:
    """A loop over just the inputs that its stores use."""
    used, values = renumbered(tuple([store.value for store in stores]))
    stores = [Store(store.target, value, store.reduction) for store, value in zip(stores, values, strict=True)]
    return Loop(shape, tuple([inputs[i] for i in used]), tuple(stores), name)


class _Operand(NamedTuple):
    slot: int  # -1 where the offset is itself the value
    offset: int
    itemsize: int
    strides: Shape  # in bytes
    access: str | None = None  # where it does not follow from the strides


def _operand(source: Input, shape: Shape) -> _Operand:
    if isinstance(source, Ref):
        itemsize = source.layout.dtype.itemsize
        strides = tuple([stride * itemsize for stride in broadcast_strides(source.layout, shape)])
        return _Operand(source.slot, source.offset, itemsize, strides)
    still = (0,) * len(shape)
    if isinstance(source, Index):
        return _Operand(-1, 0, 1, (still + source.steps)[len(source.steps) :], "index")
    if isinstance(source, Scalar):
        return _Operand(source.slot, 0, 0, still, "scalar")
    return _Operand(-1, float_bits(source.value) if source.type is float else int(source.value), 0, still, "scalar")


def _fill_with_identity(store: Store) -> Loop:
    """What a reduction over no elements gives."""
    if not store.target.numel:
        return Loop((0,), (), ())
    value = {"prod": 1.0, "mean": math.nan}.get(store.reduction or "", 0.0)
    return Loop(store.target.shape, (), (Store(store.target, constant(value, store.value.dtype)),))


def _access(operand: _Operand, stride: int) -> str:
    return operand.access or ("contiguous" if stride == operand.itemsize else "strided" if stride else "uniform")


def _with_transposes(accesses: tuple[str, ...], inputs: list[_Operand], row_strides: Shape) -> tuple[str, ...]:
    turned = [i for i, x in enumerate(inputs) if accesses[i] == "strided" and row_strides[i] == x.itemsize]
    return tuple(["transposed" if i in turned[: tiling.MAX_SQUARES] else access for i, access in enumerate(accesses)])


def _error_of(values: tuple[Expr, ...]) -> Error:
    def error(position: int) -> BaseException:
        kind, message = loops.checks(values)[position - 1].value
        raised: BaseException = kind(message)
        return raised

    return error


def launches(
    axes: list[Axis], operands: list[_Operand], stores: tuple[Store, ...], divisor: int, allocate: Allocate
) -> list[Launch]:
    """A loop's launch, and those of the later stages that finish any reduction that spans several tiles."""
    values = tuple([store.value for store in stores])
    cost = loops.cost(values)
    tiles = tiling.tile(axes, [operand.itemsize for operand in operands], cost)
    counts, all_axes = tiles.tile_counts(), [tiles.columns, tiles.rows, *tiles.outer]
    # Each operand's strides: along a row, down a column, then from tile to tile along every axis.
    strides = [
        [column, row, column * tiles.tile_columns, row * tiles.tile_rows, *outer]
        for column, row, *outer in zip(*[axis.strides for axis in all_axes], strict=True)
    ]
    # Tiles that are whole along every reduced axis finish at once. Otherwise each leaves partial results.
    within = (tiles.columns.reduced, tiles.by_columns)
    left = [counts[i] if i < 2 and within[i] else axis.extent for i, axis in enumerate(all_axes)]
    staged = any(extent > 1 and axis.reduced for extent, axis in zip(left, all_axes, strict=True))
    operands, outputs, later = list(operands), [], []
    for i, (target, value, reduction) in enumerate(stores, len(operands) - len(stores)):
        if reduction and staged:
            partial = allocate(layout_of(left[::-1], dtypes.BY_NAME[value.dtype]))
            source = _operand(partial, partial.shape)
            steps = source.strides[::-1]
            stage = [
                Axis(n, (step, axis.strides[i]), axis.reduced)
                for n, step, axis in zip(left, steps, all_axes, strict=True)
                if n > 1
            ]
            finish = Store(target, variable(0, value.dtype), reduction)
            later += launches(stage, [source, operands[i]], (finish,), divisor, allocate)
            column, row = (0 if within[k] else steps[k] for k in range(2))
            strides[i] = [
                column,
                row,
                column * tiles.tile_columns or steps[0],
                row * tiles.tile_rows or steps[1],
                *steps[2:],
            ]
            operands[i] = source
            outputs.append(loops.Output(value, "sum" if reduction == "mean" else reduction, value.dtype))
        else:
            reduces = any(within)
            outputs.append(loops.Output(value, reduction if reduces else None, target.layout.dtype.name))
    words = [tiles.rows.extent, tiles.columns.extent, tiles.tile_rows, tiles.tile_columns, divisor]
    for operand, (column, row, *_) in zip(operands, strides, strict=True):
        words += (operand.slot, operand.offset, row, column)
    for axis, count in enumerate(counts, 2):
        words += (count, *[steps[axis] for steps in strides])
    accesses = tuple([_access(operand, steps[0]) for operand, steps in zip(operands, strides, strict=True)])
    if "strided" in accesses and not any(within) and min(tiles.rows.extent, tiles.columns.extent) >= 8:
        accesses = _with_transposes(accesses, operands[: -len(stores)], tiles.rows.strides)
    if not axes and len(operands) > MAX_SHARED_OPERANDS and "index" not in accesses:
        accesses = tuple([operand.access or "single" for operand in operands])
    rows = math.prod([axis.extent for axis in all_axes[1:]])
    work = rows * (1.0 + tiles.columns.extent * (cost + 0.5 * accesses.count("strided")))
    address = loops.address_of(loops.Body(tuple(outputs), accesses, tiles.by_columns))
    return [Launch(address, words, math.prod(counts), work, error=_error_of(values)), *later]


def copy_loop(target: Ref, source: Ref) -> Loop:
    return Loop(source.shape, (source,), (Store(target, variable(0, source.dtype.name)),), "copy")
