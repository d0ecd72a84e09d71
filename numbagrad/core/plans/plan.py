"""A plan: a primitive specialised for its operands' layouts. All checking and choosing happens once, here."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Self, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.forms import Record, with_facts
from numbagrad.core.graph import Derivative, Needs, Rule
from numbagrad.core.layout import Layout, Shape, broadcast_shapes, layout_following, layout_of
from numbagrad.core.plans import table
from numbagrad.core.plans.callback import Callback
from numbagrad.core.plans.loop import Immediate, Input, Loop, Store, variables_for
from numbagrad.core.plans.steps import Call, Error, Launch, Ref, Scalar, Step, refs_in
from numbagrad.ir.expr import Expr, cast
from numbagrad.runtime import abi, storage
from numbagrad.runtime.jit.kernel import Kernel

if TYPE_CHECKING:
    from numbagrad.core.plans.formula import Formula
    from numbagrad.core.plans.primitive import ForwardRule, Primitive, Results

Operand: TypeAlias = Ref | Scalar | None


class Errors(Protocol):
    def __getitem__(self, launch: int, /) -> Error | None: ...


class Runnable(abi.PlanSlots, Record):
    """As much of a plan as running it takes. The rest is dozens of objects for the garbage collector to visit."""

    __slots__ = ("derivative", "elementwise", "errors", "kept", "name", "primitive", "settings")
    table: bytes
    name: str
    primitive: Primitive | None  # a compiled program has none
    settings: tuple[object, ...]
    derivative: Derivative | None
    elementwise: bool  # an in-place write then may read the very elements that it writes
    errors: Errors  # of each launch, or empty if none has one
    kept: tuple[object, ...]  # what the table and the plan's key refer to

    def repeat(self, *operands: object) -> Results:
        """Call the same primitive, with the same settings, on other operands."""
        assert self.primitive
        return self.primitive.call(*operands, *self.settings)


class Plan(Runnable):
    """A planner asks it for buffers, adds steps, says how to differentiate, and returns the Refs of the results.

    Returning a Ref into an operand makes a view of it; returning the first operand after writing to it makes an
    in-place op. `needs[i]` tells whether operand i needs a gradient.

    `finish` completes it, with no code loaded and no memory allocated. It can run once `encode` has made its table.
    """

    def __init__(
        self,
        name: str,
        operands: Sequence[Operand],
        needs: Needs,
        primitive: Primitive | None = None,
        settings: tuple[object, ...] = (),
    ) -> None:
        self.name, self.operands, self.needs = name, operands, needs
        self.primitive, self.settings = primitive, settings
        self.buffers: list[Layout] = []
        self.steps: list[Step] = []
        self.results: tuple[Ref, ...] = ()
        self.saved: tuple[Operand, ...] = ()
        self.pinned: tuple[Ref, ...] = ()  # see `pin`
        self.constants: list[Ref] = []
        self.launches: list[Launch] = []
        self.derivative, self.elementwise = None, False
        self.reusable = False  # it saves only numbers that PyTorch would not free, so backward may pass again
        self.discards_imaginary = False  # whether a loop may store a complex value in a real tensor
        self.add_to: Callable[..., None] | None = None  # see `Derivative`
        self.formula: Formula | None = None  # what `compute` was given
        self.deferred: Step | None = None  # what `compile` records in place of the steps
        self.facts: dict[str, object] = {}  # see `save`
        self._rule = primitive.reverse if primitive else None
        self._copies: list[tuple[Ref, int]] = []  # not a dict, as hashing a Ref would pin its symbols

    @functools.cached_property
    def has_complex(self) -> bool:
        """Whether any operand is complex."""
        return any(type(x) is Ref and x.layout.dtype.is_complex for x in self.operands)

    def allocate(self, layout: Layout) -> Ref:
        """A buffer that each run takes from the pool, uninitialised."""
        self.buffers.append(layout)
        return Ref(len(self.operands) + len(self.buffers) - 1, 0, layout)

    def empty(self, shape: Shape, dtype: dtypes.dtype) -> Ref:
        """A contiguous buffer, uninitialised."""
        return self.allocate(layout_of(shape, dtype))

    def full(self, shape: Shape, value: float, dtype: dtypes.dtype) -> Ref:
        """A contiguous buffer that is filled with `value`."""
        return self.assign(self.empty(shape, dtype), Immediate(value, float if isinstance(value, float) else int))

    def copy(self, source: Ref, dtype: dtypes.dtype | None = None) -> Ref:
        """A contiguous copy. A copy of a whole operand may be saved for backward in place of the operand."""
        result = self.assign(self.empty(source.shape, dtype or source.dtype), source)
        if (original := source.slot if source in self.operands else self._original(source)) is not None:
            self._copies.append((result, original))
        return result

    def _original(self, copy: Operand) -> int | None:
        return next((slot for ref, slot in reversed(self._copies) if ref == copy), None)

    def snapshot(self, operand: Ref) -> Ref:
        """A copy to save in an operand's place, so that it may be overwritten. Repeated elements are copied once."""
        shape = tuple([n if stride else min(n, 1) for n, stride in zip(operand.shape, operand.strides, strict=True)])
        distinct = operand.view(shape, operand.strides)
        buffer = self.allocate(layout_following(shape, operand.dtype, [distinct.layout]))
        result = self.assign(buffer, distinct).expand(operand.shape)
        self.stand_in(result, operand)
        return result

    def stand_in(self, saved: Ref, operand: Ref) -> None:
        """For higher orders, a gradient with respect to this saved buffer passes unchanged to the operand."""
        self._copies.append((saved, operand.slot))

    def pin(self, *operands: Ref | None) -> None:
        """Backward reads the memory that these have now, even if their `.data` is set in between.

        PyTorch does so wherever its op saves a view of an operand, as `linear` does of its weight.
        """
        for operand in filter(None, operands):
            self.pinned += (operand,)
            self.stand_in(operand, operand)

    def contiguous(self, source: Ref, dtype: dtypes.dtype | None = None) -> Ref:
        """`source` itself if it is contiguous and of that dtype, or else a copy."""
        fits = source.layout.contiguous and dtype in (None, source.dtype)
        return source if fits else self.copy(source, dtype)

    def assign(self, target: Ref, source: Input) -> Ref:
        """Broadcast and convert `source` into `target`."""
        return self.loop(target, lambda x: x, source)

    def loop(self, target: Ref, formula: Callable[..., Expr], *inputs: Input, reduction: str | None = None) -> Ref:
        """Store a formula of the inputs, converted to the target's dtype. It is not differentiated."""
        shape = broadcast_shapes(target.shape, *[source.shape for source in inputs if isinstance(source, Ref)])
        assert reduction or shape == target.shape, f"{list(shape)} does not fit {list(target.shape)}"
        value = formula(*variables_for(inputs))
        if (
            value.is_complex
            and not target.dtype.is_complex
            and target.dtype is not dtypes.bool
            and not self.discards_imaginary
        ):
            raise NotImplementedError(f"{self.name}() is not implemented for torch.{value.dtype}")
        value = cast(value, (target.dtype.arithmetic if reduction else target.dtype).name)
        self.steps.append(Loop(shape, inputs, (Store(target, value, reduction),), self.name))
        return target

    def launch(
        self,
        kernel: Kernel,
        *arguments: object,
        writes: Sequence[Ref | None],
        items: int = 1,
        work: float = 0.0,
        error: Error | None = None,
        exclusive: bool = False,
        takes_complex: bool = False,
    ) -> None:
        """Call `kernel(*arguments, start, stop)` over ranges of items, on as many threads as `work` is worth.

        `work` is roughly the nanoseconds that all the items take on one thread. If the kernel returns
        `failure(value)`, the call raises `error(value)`.
        """
        for ref in refs_in(arguments) if self.has_complex and not takes_complex else ():
            if isinstance(ref, Ref) and ref.dtype.is_complex:
                raise NotImplementedError(f"{self.name}() is not implemented for {ref.dtype}")
        self.steps.append(Call(kernel, arguments, tuple([ref for ref in writes if ref]), items, work, error, exclusive))

    def callback(self, function: Callable[..., object], reads: Sequence[Ref], writes: Sequence[Ref]) -> None:
        """Call `function(*reads, *writes)` in Python, on NumPy arrays. See `Callback`."""
        self.steps.append(Callback(function, tuple(reads), tuple(writes)))

    def save(self, *saved: Operand, **facts: object) -> None:
        """What the primitive's rule gets after `grad`. Save only what it reads.

        `facts` are plain data for its keyword-only parameters: settings, and the sizes that no saved tensor has.
        """
        self.saved, self.facts = saved, facts

    def derive(self, rule: Rule, *saved: Operand) -> None:
        """`save`, with a rule that is made for this plan, as a formula's is, in place of the primitive's."""
        self._rule, self.saved, self.facts, self.formula = rule, saved, {}, None

    def constant(self, *results: Ref) -> None:
        """These results have no gradient. Those that are not floating point never do."""
        self.constants += results

    def lower(self) -> list[Launch]:
        """The launches that carry out the steps, in order."""
        return [launch for step in self.steps for launch in step.lower(self.allocate)]

    def finish(self, returned: Ref | Sequence[Ref] | None, lowered: bool = True) -> None:
        """Take what the planner has returned, lower the steps and make the derivative."""
        single = isinstance(returned, Ref)
        self.results = (returned,) if isinstance(returned, Ref) else tuple(returned or ())
        self.launches, count = self.lower() if lowered else [], len(self.operands)
        self.written = {ref.slot for step in self.steps for ref in step.writes if ref.slot < count}  # operands
        for slot in self.written:
            _check_writable(self.operands[slot])
        varying = []
        if True in self.needs:
            varying = [ref for ref in self.results if ref.layout.dtype.is_inexact and ref not in self.constants]
            self.derivative = self._derivative(varying) if varying else None
        self._outline = single, varying

    def encode(self) -> Self:
        """Give a finished plan its table, which loads or compiles its code. Returns the plan."""
        errors = tuple([launch.error for launch in self.launches])
        self.table, self.errors = table.encode(self, *self._outline), errors if any(errors) else ()
        return self

    @property
    def is_formula(self) -> bool:
        """Whether it is nothing but one differentiable loop from its operands into a new tensor."""
        if self.formula is None or len(self.steps) != 1 or len(self.results) != 1 or self.constants:
            return False
        count, target = len(self.operands), self.formula.store.target
        return len(self.formula.inputs) >= count and self.results[0].slot == target.slot >= count

    @property
    def forward(self) -> ForwardRule | None:
        """Its rule for forward mode: the primitive's, or else the one that is generated for a formula."""
        if self.primitive and self.primitive.forward:
            return self.primitive.forward
        return (
            self.formula.forward
            if self.formula and self.is_formula and not self.formula.store.value.has_complex
            else None
        )

    def saved_with(self, results: tuple[Any, ...]) -> tuple[Any, ...]:
        """What the node of these results was given. Some of it is in no tensor that the caller sees."""
        if not self.derivative or not self.saved:
            return ()
        pairs = zip(results, self.results, strict=True)
        node = next(x._node for x, ref in pairs if x._node and ref not in self.constants)
        return (node.edges[0] if self.derivative.ports else node).saved

    def runnable(self) -> Runnable:
        """What is left of an encoded plan that no observer will read. Only an in-place op can still `repeat`."""
        left = Runnable()
        left.table, left.errors, left.name = self.table, self.errors, self.name
        left.derivative, left.elementwise = self.derivative, self.elementwise
        left.primitive, left.settings = (self.primitive, self.settings) if 0 in self.written else (None, ())
        layouts = [ref.layout for ref in (*self.operands, *self.results, *self.saved) if type(ref) is Ref]
        left.kept = (*layouts, *[launch.kept for launch in self.launches if launch.kept])
        return left

    def with_launches(self, launches: list[Launch]) -> Plan:
        """A copy of a finished plan that runs these instead."""
        changed = copy.copy(self)
        changed.launches = launches
        return changed.encode()

    def _derivative(self, varying: list[Ref]) -> Derivative:
        rule = with_facts(self._rule, self.facts) if self._rule else functools.partial(_no_derivative, self.name)
        if self.has_complex and self.primitive and self._rule is self.primitive.reverse:
            rule = self._on_complex(rule)
        layouts = tuple([x.layout if need and x else None for x, need in zip(self.operands, self.needs, strict=True)])
        several = len(varying) if len(varying) > 1 else None
        derivative = Derivative(self.name, rule, layouts, tuple(self._origins(varying)), several)
        derivative.reusable, derivative.add_to = self.reusable, self.add_to and with_facts(self.add_to, self.facts)
        derivative.expects = tuple([ref.layout if isinstance(ref, Ref) else None for ref in self.saved])
        derivative.tensors = tuple([isinstance(x, Ref) for x in self.operands])
        return derivative

    def _on_complex(self, rule: Rule) -> Rule:
        """A rule that reads no complex value has real coefficients, and serves as it is. Any other must be marked."""
        kind = getattr(self._rule, "on_complex", None)
        if kind == "conjugating" or not any(isinstance(x, Ref) and x.dtype.is_complex for x in self.saved):
            return rule
        return (
            functools.partial(_conjugated, rule) if kind else functools.partial(_no_derivative, f"complex {self.name}")
        )

    def _origins(self, varying: list[Ref]) -> list[tuple[int, str, int]]:
        origins = []
        for position, ref in enumerate(self.saved):
            if ref in varying:
                origins.append((position, "result", varying.index(ref)))
            elif (original := self._original(ref)) is not None and self.needs[original]:
                origins.append((position, "operand", original))
        return origins


def _check_writable(operand: Operand) -> None:
    if isinstance(operand, Ref) and not operand.layout.contiguous and operand.layout.expanded:
        raise RuntimeError(
            f"cannot write to an expanded tensor (shape {list(operand.shape)}, strides {list(operand.strides)}), in "
            "which more than one element is at a single memory location: clone() it first"
        )


def _conjugated(rule: Rule, needs: Needs, grad: Any, *saved: object) -> list[Any]:
    """See `holomorphic`."""
    turned = [x if x is None else x.conj() for x in grad] if type(grad) is list else grad.conj()
    return [part if part is None else part.conj() for part in rule(needs, turned, *saved)]


def _no_derivative(name: str, *_: object) -> NoReturn:
    raise NotImplementedError(f"the derivative for '{name}' is not implemented")


def operand_changed(name: str, position: int) -> RuntimeError:
    """The error for an operand whose `.data` another thread has set during a call."""
    return RuntimeError(f"operand {position} of {name} is no longer the tensor that it was when the call began")


def _fail(plan: Runnable, details: tuple[int, int]) -> NoReturn:
    step, status = details
    if step == abi.Fault.CHANGED:
        raise operand_changed(plan.name, status)
    if step == abi.Fault.OUT_OF_MEMORY:
        raise storage.out_of_memory(status)
    if step == abi.Fault.READ_ONLY:
        raise RuntimeError(f"{plan.name} cannot write to a tensor that shares a read-only array's memory: clone() it")
    error = plan.errors[step] if plan.errors else None
    raise error(status >> 1) if error and status % 2 else RuntimeError(f"a kernel of {plan.name} raised an exception")


abi.state.fail = abi.immortal(_fail)
