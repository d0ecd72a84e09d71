"""The step that evaluates expressions over a shape, and stores or reduces them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numbagrad.codegen.tiling import Axis
from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, layout_of
from numbagrad.core.plans import lowering
from numbagrad.core.plans.steps import Allocate, Change, Launch, Ref, Scalar, float_bits
from numbagrad.ir.expr import Expr, bitcast, cast, constant, pair, substitute, variable, variables
from numbagrad.ir.math import pairs


@dataclasses.dataclass(frozen=True, slots=True)
class Index:
    """An int64 input that is computed from the position: the sum of each axis's index times its step."""

    steps: Shape


@dataclasses.dataclass(frozen=True, slots=True)
class Immediate:
    """An input that is fixed for the plan but no part of the machine code, such as a count of elements."""

    value: float
    type: type


Input: TypeAlias = Ref | Scalar | Index | Immediate


class Store(NamedTuple):
    """`reduction` (sum, mean, prod, max or min) runs over the axes along which `target` broadcasts."""

    target: Ref
    value: Expr
    reduction: str | None = None


def dtype_name(source: Input) -> str:
    """The dtype in which a loop reads an input. Numbers have 64 bits."""
    if isinstance(source, Ref):
        return source.layout.dtype.name
    return "float64" if not isinstance(source, Index) and source.type is float else "int64"


def variables_for(inputs: list[Input] | tuple[Input, ...]) -> list[Expr]:
    """The variable that stands for each input of a loop."""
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

    def rebind(self, change: Change) -> Loop:
        inputs = tuple([change(source) if isinstance(source, Ref | Scalar) else source for source in self.inputs])
        stores = tuple([Store(change(target), value, reduction) for target, value, reduction in self.stores])
        return Loop(self.shape, inputs, stores, self.name)

    def lower(self, allocate: Allocate) -> list[Launch]:
        shape = self.shape
        if any(store.value.has_complex for store in self.stores):
            return _in_reals(self).lower(allocate)
        if 0 in shape:
            return [launch for store in self.stores for launch in _fill_with_identity(store).lower(allocate)]
        operands = [_operand(source, shape) for source in self.inputs]
        operands += [lowering.in_memory(store.target, shape) for store in self.stores]
        reduced = [i for i, store in enumerate(self.stores, len(self.inputs)) if store.reduction]
        axes, divisor = [], 1
        for extent, strides in zip(shape, zip(*[x.strides for x in operands], strict=True), strict=True):
            if extent != 1:
                axes.append(Axis(extent, strides, bool(reduced) and not strides[reduced[0]]))
                divisor *= extent if axes[-1].reduced else 1
        return lowering.launches(axes[::-1], operands, self.stores, divisor, allocate)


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


def _as_words(x: Ref) -> Ref:
    """A complex64 is moved as one int64, which needs no strides."""
    return x._replace(layout=layout_of(x.shape, dtypes.int64, x.strides))


@functools.lru_cache(maxsize=1024)
def _real_values(values: tuple[Expr, ...], count: int) -> list[Expr]:
    """Variable i becomes the words of a complex64, or a complex128's real part, with `count + i` its imaginary one."""
    inputs = {}
    for z in variables(values):
        if z.dtype == "complex128":
            inputs[z] = pair(variable(z.value, "float64"), variable(count + z.value, "float64"))
        elif z.is_complex:
            word = variable(z.value, "int64")
            inputs[z] = pair(*[bitcast(cast(half, "int32"), "float32") for half in (word, word >> 32)])
    return pairs.expanded(values, inputs)


def _in_reals(loop: Loop) -> Loop:
    """The same loop with nothing complex in it."""
    inputs, stores = dict(enumerate(loop.inputs)), []
    for i, x in enumerate(loop.inputs):
        if isinstance(x, Ref) and x.dtype.is_complex:
            inputs[i], inputs[len(loop.inputs) + i] = _as_words(x) if x.dtype.itemsize == 8 else x.part(0), x.part(1)
    values = _real_values(tuple([store.value for store in loop.stores]), len(loop.inputs))
    for (target, _, reduction), value in zip(loop.stores, values, strict=True):
        if not value.is_complex:
            stores.append(Store(target, value, reduction))
        elif reduction not in (None, "sum", "mean"):
            raise NotImplementedError(f"{loop.name}() is not implemented for {target.dtype}")
        elif reduction or value.dtype == "complex128":
            stores += [Store(target.part(i), part, reduction) for i, part in enumerate(value.args)]
        else:
            low, high = (cast(bitcast(part, "uint32"), "int64") for part in value.args)
            stores.append(Store(_as_words(target), low | high << 32))
    return loop_of(loop.name, loop.shape, inputs, stores)


def _operand(source: Input, shape: Shape) -> lowering.Stream:
    if isinstance(source, Ref):
        return lowering.in_memory(source, shape)
    still = (0,) * len(shape)
    if isinstance(source, Index):
        return lowering.Stream(-1, 0, 1, (still + source.steps)[len(source.steps) :], "index")
    if isinstance(source, Scalar):
        return lowering.Stream(source.slot, 0, 0, still, "scalar")
    bits = float_bits(source.value) if source.type is float else math.trunc(source.value)
    return lowering.Stream(-1, bits, 0, still, "scalar")


def _fill_with_identity(store: Store) -> Loop:
    """What a reduction over no elements gives."""
    if not store.target.numel:
        return Loop((0,), (), ())
    value = {"prod": 1.0, "mean": math.nan}.get(store.reduction or "", 0.0)
    return Loop(store.target.shape, (), (Store(store.target, constant(value, store.value.dtype)),))


def copy_loop(target: Ref, source: Ref) -> Loop:
    """A loop that copies between Refs of one shape and dtype."""
    return Loop(source.shape, (source,), (Store(target, variable(0, source.dtype.name)),), "copy")
