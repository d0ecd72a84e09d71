"""A plan for one sample, made into a plan for a batch. There is a rule for each kind of step, and none for any op.

A loop gains axes, a product gains rows or batch axes, and any other step is repeated natively. Steps that read nothing
which varies, such as the packing of a shared weight, run once.
"""

import copy
import dataclasses
import functools
import math
from typing import NamedTuple, TypeAlias

from numbagrad.core.layout import Shape, broadcast_strides, contiguous_strides, layout_of
from numbagrad.core.plans.loop import Immediate, Loop, Store
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.product import Product
from numbagrad.core.plans.repeated import Repeated, samples_of
from numbagrad.core.plans.steps import Ref, Step
from numbagrad.core.samples import NotBatchable
from numbagrad.ir.expr import cast
from numbagrad.ops.linalg.matmul import transposed
from numbagrad.ops.shape.views import reshaped

Spread: TypeAlias = tuple[tuple[int, int], ...]  # each axis that something varies on, by depth, and its stride in bytes


class Setting(NamedTuple):
    """The axes that are open, outermost first."""

    sizes: Shape
    randomness: tuple[str, ...]
    averaged: frozenset[int]  # see `observer.averaging`


class Widened(NamedTuple):
    plan: Plan | None  # None if it writes samples to an operand that has no room for them
    spreads: list[Spread]  # by slot
    cramped: list[tuple[int, list[int]]]  # each such operand, and the axes that it lacks


@functools.lru_cache(maxsize=4096)
def widened(plan: Plan, setting: Setting, operands: tuple[Spread, ...]) -> Widened:
    """The plan for operands that are spread in these ways."""
    return _Widening(plan, setting, operands).result()


def _is_draw(step: Step) -> bool:
    """Whether it advances a generator, whose state is then the first thing that it writes."""
    return getattr(step, "exclusive", False) and len(step.writes) > 1


class _Widening:
    def __init__(self, plan: Plan, setting: Setting, operands: tuple[Spread, ...]) -> None:
        self.original, self.setting, self.operands = plan, setting, operands
        self.varies = [set(dict(spread)) for spread in operands] + [set() for _ in plan.buffers]
        while any(list(map(self.propagate, plan.steps))):
            pass
        self.plan = copy.copy(plan)
        self.plan.buffers, self.plan.steps, self.plan.deferred, self.plan.formula = [], [], None, None
        self.spreads = [*operands, *map(self.add_buffer, range(len(plan.buffers)))]

    def axes_of(self, step: Step) -> set[int]:
        axes = set().union(*[self.varies[x.slot] for x in (*step.reads, *step.writes)])
        for axis, randomness in enumerate(self.setting.randomness) if _is_draw(step) else ():
            if randomness == "error":
                raise NotBatchable(
                    f"vmap: {self.original.name} is random, so choose randomness='different' or randomness='same'"
                )
            if randomness == "same" and axis in axes:
                raise NotBatchable(f"vmap: {self.original.name} of batched tensors needs randomness='different'")
            axes |= {axis} if randomness == "different" else set()
        return axes

    def averaged(self, step: Step) -> set[int]:
        """The axes over which the step gives its mean."""
        if type(step) is not Product or step.bias or step.paired or step.a.dtype is not step.b.dtype:
            return set()
        axes = (self.axes_of(step) & self.setting.averaged) - self.varies[step.out.slot]
        return axes if self.is_aligned(step.a, step.b, step.out) else set()

    def propagate(self, step: Step) -> bool:
        """What a step writes varies on every axis that the step does. Returns whether that is news."""
        axes = self.axes_of(step) - self.averaged(step)
        behind = [self.varies[x.slot] for x in step.writes[_is_draw(step) :] if not axes <= self.varies[x.slot]]
        for own in behind:
            own |= axes
        return bool(behind)

    def add_buffer(self, index: int) -> Spread:
        layout, axes = self.original.buffers[index], sorted(self.varies[len(self.operands) + index])
        shape = (*[self.setting.sizes[axis] for axis in axes], layout.span // layout.dtype.itemsize)
        self.plan.buffers.append(layout_of(shape, layout.dtype) if axes else layout)
        strides = [stride * layout.dtype.itemsize for stride in contiguous_strides(shape)]
        return tuple(zip(axes, strides, strict=False))

    def is_aligned(self, *refs: object) -> bool:
        """Whether samples are a whole number of elements apart. They may not be, once the bytes are seen as wider."""
        return not any(stride % x.dtype.itemsize for x in refs if isinstance(x, Ref) for stride in self.gaps(x.slot))

    def gaps(self, slot: int) -> list[int]:
        if slot < len(self.operands):
            return [stride for _, stride in self.operands[slot]]
        return [self.original.buffers[slot - len(self.operands)].span] if self.varies[slot] else []

    def result(self) -> Widened:
        lacking = [sorted(axes - set(dict(x))) for axes, x in zip(self.varies, self.operands, strict=False)]
        if any(lacking):
            return Widened(None, [], [(slot, axes) for slot, axes in enumerate(lacking) if axes])
        if not any(self.varies):
            return Widened(self.original, [], [])
        for step in self.original.steps:
            self.add_step(step, sorted(self.axes_of(step)))
        self.plan.launches = self.plan.lower()
        return Widened(self.plan.encode(), self.spreads, [])

    def strides(self, axes: list[int], x: Ref) -> Shape:
        spread = dict(self.spreads[x.slot])
        return tuple([spread.get(axis, 0) for axis in axes])

    def lifted(self, axes: list[int], x: Ref, shape: Shape) -> Ref:
        """With the batch's axes in front, and the sample's own broadcast to `shape`."""
        steps = [stride // x.dtype.itemsize for stride in self.strides(axes, x)]
        sizes = [self.setting.sizes[axis] for axis in axes]
        return x.view((*sizes, *shape), (*steps, *broadcast_strides(x.layout, shape)))

    def add_step(self, step: Step, axes: list[int]) -> None:
        sizes, steps = tuple([self.setting.sizes[axis] for axis in axes]), self.plan.steps
        if not axes:
            steps.append(step)
        elif type(step) is Loop and self.is_aligned(*step.reads, *step.writes):
            steps.append(self.loop(step, axes, sizes))
        elif type(step) is Product and (averaged := self.averaged(step)):
            self.add_mean_product(step, [axis for axis in axes if axis not in averaged], sorted(averaged))
        elif type(step) is Product and self.is_aligned(*step.reads, *step.writes):
            steps.append(_product(step, _turned(self.matrices(step, axes))))
        else:
            steps.append(Repeated.of(step, sizes, functools.partial(self.strides, axes)))

    def loop(self, step: Loop, axes: list[int], sizes: Shape) -> Loop:
        def lift(x: Ref) -> Ref:
            if not self.varies[x.slot]:
                return x
            own = (1,) * (len(step.shape) - x.ndim) + x.shape
            whole = self.lifted(axes, x, own)
            shown = [size if axis in self.varies[x.slot] else 1 for axis, size in zip(axes, sizes, strict=True)]
            return whole.view((*shown, *own), whole.strides)

        inputs = tuple([lift(x) if isinstance(x, Ref) else x for x in step.inputs])
        stores = tuple([Store(lift(target), value, reduction) for target, value, reduction in step.stores])
        return Loop((*sizes, *step.shape), inputs, stores, step.name)

    def matrices(self, step: Product, axes: list[int]) -> list[Ref]:
        """The result, the factors and any bias, all with the same leading axes."""
        *batch, m, n = step.out.shape
        k = step.a.shape[-1]
        pairs = (step.out, (m, n)), (step.a, (m, k)), (step.b, (k, n)), (step.bias, (m, n))
        return [self.lifted(axes, x, (*batch, *shape)) for x, shape in pairs if x]

    def add_mean_product(self, step: Product, kept: list[int], averaged: list[int]) -> None:
        """The samples lie side by side along the depth, so that one product sums over them."""
        out, (_, a, b) = self.lifted(kept, step.out, step.out.shape), self.matrices(step, averaged + kept)
        summed, others = range(len(averaged)), range(len(averaged), a.ndim - 2)
        (*batch, m, n), count = out.shape, math.prod(a.shape[: len(averaged)])
        a = reshaped(self.plan, a.permute(*others, -2, *summed, -1), (*batch, m, count * a.shape[-1]))
        b = reshaped(self.plan, b.permute(*others, *summed, -2, -1), (*batch, count * b.shape[-2], n))
        self.plan.steps.append(_product(step, [out, a, b]))
        self.plan.loop(out, lambda total, count: total / cast(count, total.dtype), out, Immediate(count, int))


def _product(step: Product, matrices: list[Ref]) -> Step:
    """The step for these matrices. A `Product` takes two leading axes, and is repeated over any before them."""
    matrices = _merged(_folded(matrices))
    extra = max(matrices[0].ndim - 4, 0)
    inner = [Ref(i, 0, x.view(x.shape[extra:], x.strides[extra:]).layout) for i, x in enumerate(matrices)]
    out, a, b, *bias = inner if extra else matrices
    product = dataclasses.replace(step, out=out, a=a, b=b, bias=bias[0] if bias else None)
    if not extra:
        return product
    sizes = matrices[0].shape[:extra]
    places = [
        samples_of(x._replace(layout=one.layout), sizes, tuple([n * x.dtype.itemsize for n in x.strides[:extra]]))
        for x, one in zip(matrices, inner, strict=True)
    ]
    return Repeated(product, sizes, tuple(places))


def _turned(matrices: list[Ref]) -> list[Ref]:
    """One matrix times many vectors is transposed, so that the vectors can be the rows of one matrix."""
    out, a, b, *bias = matrices
    is_by_rows = out.strides[-2] == 1 and all(x.strides[-2] <= 1 for x in bias)
    if out.shape[-1] == 1 and not any(a.strides[:-2]) and is_by_rows and a.dtype is b.dtype:
        return list(map(transposed, (out, b, a, *bias)))
    return matrices


def _without(x: Ref, axis: int, into: int) -> Ref:
    """Make two axes one. `into` comes later, and has the shorter stride unless its extent is 1."""
    shape, strides = list(x.shape), list(x.strides)
    strides[into] = strides[into] if shape[into] != 1 else strides[axis]
    shape[into] *= shape[axis]
    del shape[axis], strides[axis]
    return x.view(tuple(shape), tuple(strides))


def _can_join(x: Ref, axis: int, into: int) -> bool:
    return 1 in (x.shape[axis], x.shape[into]) or x.strides[axis] == x.shape[into] * x.strides[into]


def _folded(refs: list[Ref]) -> list[Ref]:
    """Along an axis on which the second factor is shared, the first one's matrices are rows of one matrix."""
    for axis in reversed(range(refs[0].ndim - 2)):
        out, a, b, *bias = refs
        if (b.shape[axis] == 1 or not b.strides[axis]) and all(_can_join(x, axis, -2) for x in (out, a, *bias)):
            refs = [_without(x, axis, -2) for x in (out, a, b.narrow(axis, 0, 1), *bias)]
    return refs


def _merged(refs: list[Ref]) -> list[Ref]:
    """Join the leading axes that every operand walks as one."""
    for axis in reversed(range(refs[0].ndim - 3)):
        if all(_can_join(x, axis, axis + 1) for x in refs):
            refs = [_without(x, axis, axis + 1) for x in refs]
    return refs
