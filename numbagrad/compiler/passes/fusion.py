"""Loops in a form that is cheap to combine, which `inline` and `merge` share.

Axes of extent 1 are gone, and a variable stands for the same access in every loop. So putting one loop's value into
another's does not rewrite the value, however large it has grown.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple, TypeAlias

from numbagrad.codegen import loops
from numbagrad.codegen.tiling import Axis, merge
from numbagrad.compiler.passes.draft import can_raise
from numbagrad.compiler.passes.sealing import Seals
from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, broadcast_strides, layout_of
from numbagrad.core.plans.loop import Immediate, Index, Input, Loop, Store, dtype_name, loop_of
from numbagrad.core.plans.steps import Ref, Scalar, Step
from numbagrad.ir.expr import Expr, cast, variable, walk
from numbagrad.runtime import host
from numbagrad.symbols import unguarded

# Beyond these, a loop takes long to compile and runs out of registers.
MAX_SIZE = 400
MAX_OPERANDS = 48
STEP_COST = 40  # nanoseconds for one more loop, whatever its size
SHARED_COST = 0.04  # and for each element: the store and the load that joining two loops saves
DISTANT_BYTES, DISTANT_COST = 2 << 20, 0.08  # a larger array leaves the cache, and then each byte of it saves this


class Access(NamedTuple):
    """How a loop walks over memory. An `Index` has the slot -1."""

    slot: int
    offset: int  # in bytes
    strides: Shape
    dtype: dtypes.dtype

    def nbytes(self, shape: Shape) -> int:
        return math.prod([n for n, stride in zip(shape, self.strides, strict=True) if stride]) * self.dtype.itemsize


Source: TypeAlias = Access | Scalar | Immediate


class Stored(NamedTuple):
    value: Expr
    reduction: str | None


@dataclasses.dataclass(eq=False)
class Fusion:
    shape: Shape
    reads: set[Source]
    stores: dict[Access, Stored]
    names: list[str]
    size: int  # in expressions
    cost: float  # in nanoseconds an element
    raises: bool

    @property
    def accesses(self) -> list[Access]:
        return [source for source in self.reads if type(source) is Access and source.slot >= 0]

    def fits_with(self, other: Fusion) -> bool:
        operands = len(self.reads | other.reads) + len(self.stores) + len(other.stores)
        return self.size + other.size <= MAX_SIZE and operands <= MAX_OPERANDS

    def take_in(self, other: Fusion) -> None:
        self.size, self.cost, self.raises = self.size + other.size, self.cost + other.cost, self.raises or other.raises


def value_in_memory(target: Access, stored: Stored) -> Expr:
    return cast(stored.value, target.dtype.name)


def is_safe_to_write(target: Access, stored: Stored, others: list[Access]) -> bool:
    """Whether one loop can make this store and those accesses: each element must be read before it is written."""
    shared = [other for other in others if other.slot == target.slot]
    return not shared or (not stored.reduction and shared.count(target) == len(shared))


def runs_of(shape: Shape, accesses: list[Access]) -> list[tuple[int, Shape]]:
    """The axes in the first access's order, innermost first, joined wherever every access allows."""
    axes = [
        Axis(extent, strides, False)
        for extent, strides in zip(shape, zip(*[a.strides for a in accesses], strict=True), strict=True)
    ]
    return [axis[:2] for axis in merge(sorted(axes, key=lambda axis: axis.strides[0]))]


def _waste(shape: Shape, accesses: list[Access]) -> float:
    """How many lanes a loop spends on each element. Short rows leave most of a vector idle."""
    if len(shape) < 2:
        return 1.0
    widest = max(accesses, key=lambda access: access.nbytes(shape))
    lanes = host.VECTOR_BYTES // max(widest.dtype.itemsize, 4)
    runs = runs_of(shape, [widest, *accesses])
    return max(lanes / next((extent for extent, strides in runs if strides[0]), lanes), 1.0)


@unguarded
def pays_to_join(a: Fusion, b: Fusion, accesses: list[Access]) -> bool:
    """Whether one loop of b's shape over these accesses is no slower than the two."""
    waste = _waste(b.shape, accesses)
    if waste == 1:
        return True
    apart = sum(loop.cost * _waste(loop.shape, [*loop.stores, *loop.accesses]) for loop in (a, b))
    shared = max(access.nbytes(a.shape) for access in (*a.stores, *a.accesses))
    saved = STEP_COST + DISTANT_COST * shared * (shared > DISTANT_BYTES)
    return ((a.cost + b.cost - SHARED_COST) * waste - apart) * math.prod(b.shape) <= saved


@functools.lru_cache(maxsize=4096)
def _size(values: tuple[Expr, ...]) -> int:
    return sum(expr.op not in ("input", "constant", "define") for expr in walk(values))


class Symbols:
    """The variable for each source."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._variables: dict[Source, Expr] = {}
        self._seals = Seals()

    def __getitem__(self, source: Source) -> Expr:
        if source not in self._variables:
            dtype = source.dtype.name if isinstance(source, Access) else dtype_name(source)
            self._variables[source] = variable(len(self.sources), dtype)
            self.sources.append(source)
        return self._variables[source]

    def opened(self, step: Step, values: set[int]) -> list[Step | Fusion]:
        """A loop as fusions: one for each store, if those are `values` and so cannot clash. Other steps stay."""
        if not isinstance(step, Loop) or 0 in step.shape:
            return [step]
        if len(step.stores) > 1 and not can_raise(step) and all(ref.slot in values for ref in step.writes):
            return [self._opened(loop_of(step.name, step.shape, step.inputs, [store])) for store in step.stores]
        return [self._opened(step)]

    def _opened(self, loop: Loop) -> Fusion:
        axes = [axis for axis, extent in enumerate(loop.shape) if extent != 1]

        def source_of(given: Input) -> Source:
            if isinstance(given, Ref):
                strides = broadcast_strides(given.layout, loop.shape)
                return Access(given.slot, given.offset, tuple([strides[axis] for axis in axes]), given.layout.dtype)
            if isinstance(given, Index):
                steps = ((0,) * len(loop.shape) + given.steps)[len(given.steps) :]
                return Access(-1, 0, tuple([steps[axis] for axis in axes]), dtypes.int64)
            return given

        sources, values = list(map(source_of, loop.inputs)), tuple([store.value for store in loop.stores])
        inputs, stores = [self[source] for source in sources], {}
        for store in loop.stores:
            target = source_of(store.target)
            assert isinstance(target, Access)
            stores[target] = Stored(
                self._seals.sealed(store.value, inputs), store.reduction if 0 in target.strides else None
            )
        shape = tuple([loop.shape[axis] for axis in axes])
        return Fusion(shape, set(sources), stores, [loop.name], _size(values), loops.cost(values), can_raise(loop))

    def closed(self, fusion: Step | Fusion) -> Step:
        if not isinstance(fusion, Fusion):
            return fusion

        def ref_of(access: Access) -> Ref:
            shape = [extent if stride else 1 for extent, stride in zip(fusion.shape, access.strides, strict=True)]
            return Ref(access.slot, access.offset, layout_of(shape, access.dtype, access.strides))

        def input_of(source: Source) -> Input:
            return (
                source
                if not isinstance(source, Access)
                else Index(source.strides)
                if source.slot < 0
                else ref_of(source)
            )

        inputs = {self[source].value: input_of(source) for source in fusion.reads}
        stores = [Store(ref_of(target), *stored) for target, stored in fusion.stores.items()]
        loop = loop_of("+".join(dict.fromkeys(fusion.names)), fusion.shape, inputs, stores)
        values = self._seals.opened([store.value for store in loop.stores])
        stores = [store._replace(value=value) for store, value in zip(loop.stores, values, strict=True)]
        return dataclasses.replace(loop, stores=tuple(stores))
