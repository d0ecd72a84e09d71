"""Primitives: a planner, the plans that it has made, and the native function that looks them up and runs them."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from operator import is_not
from typing import Any, TypeAlias, TypeVar

import numpy as np

from numbagrad import symbols
from numbagrad.core import dtypes, forms, observer
from numbagrad.core.forms import Record, Sizeless
from numbagrad.core.graph import Needs, Rule
from numbagrad.core.layout import Layout, SparseLayout
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans import hollow, table
from numbagrad.core.plans.keys import Inputs, signature_of
from numbagrad.core.plans.plan import Operand, Plan, Runnable, operand_changed
from numbagrad.core.plans.steps import Error, Ref, Scalar
from numbagrad.core.plans.templates import Templates
from numbagrad.core.tensor import Parameter, Tensor, from_array
from numbagrad.runtime import abi
from numbagrad.runtime.jit import builtins

MAX_PLANS = 32768  # a few kilobytes each. A model has a hundred or so for each length of sequence that it meets
_ARRAYS = Tensor, np.ndarray, np.generic
_SIMPLE = frozenset((float, int, bool, str, type(None), type, dtypes.dtype))
_USUAL = frozenset((Tensor, Parameter, float, int, bool, type(None)))
Key = tuple[object, ...]
Results: TypeAlias = Any  # what a call gives: a Tensor, a tuple of them or None, as its planner returned Refs
Planner: TypeAlias = Callable[..., Ref | Sequence[Ref] | None]
ForwardRule: TypeAlias = Callable[
    [Plan, Sequence[object], Sequence[Tensor | None], Sequence[Tensor]], Sequence[Tensor | None]
]
Form = TypeVar("Form", bound=Callable[..., Results])
AnyRule = TypeVar("AnyRule", bound=Rule)
_cached: collections.deque[tuple[dict[Key, Any], Key]] = collections.deque()
_templates: weakref.WeakValueDictionary[int, Templates] = weakref.WeakValueDictionary()


class NotAnOperand(TypeError):
    """An argument is neither a tensor nor a number."""


def number_type(value: object) -> type | None:
    """bool, int or float for a number of Python's or NumPy's, and None for anything else, as for NumPy's bool."""
    if isinstance(value, bool):
        return bool
    if isinstance(value, int | np.integer):
        return int
    return float if isinstance(value, float | np.floating) else None


@functools.lru_cache(maxsize=256)
def _constant(text: str, dtype: dtypes.dtype) -> Tensor:
    return observer.own(lambda: from_array(np.array(complex(text)), dtype))


def complex_operand(value: complex, others: Sequence[object]) -> Tensor:
    """A complex number as a 0-d tensor, no wider than the floats beside it, so that it promotes as a number does."""
    inexact = [x.dtype for x in others if isinstance(x, Tensor) and x.dtype.is_inexact] or [dtypes.get_default_dtype()]
    return _constant(repr(complex(value)), functools.reduce(dtypes.promote_types, inexact).to_complex())


def _as_operand(value: object, name: str, others: Sequence[object]) -> object:
    # Not `isinstance`: a proxy can claim to be a Tensor, and native code would read it as one.
    if value is None or issubclass(type(value), Tensor) or number_type(value):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, np.ndarray):
        return from_array(value)
    if isinstance(value, complex | np.complexfloating):
        return complex_operand(complex(value), others)
    raise NotAnOperand(f"{name}(): expected a Tensor or a number, but got {type(value).__name__}")


def _number_in(tensor: Tensor) -> object:
    if tensor._layout.numel != 1 or (tensor.requires_grad and is_grad_enabled()):
        raise TypeError(f"expected a number, or a tensor of one that needs no gradient, but got {tensor._layout}")
    return tensor.item()


def _plain(setting: object) -> Any:
    """A setting in Python's own types, which can be part of a key. A tensor of one element stands for a number."""
    if type(setting) is tuple or type(setting) is list:
        return tuple(setting if _SIMPLE.issuperset(map(type, setting)) else map(_plain, setting))
    if isinstance(setting, symbols.Symbol):
        return setting if setting.tape is symbols.current() else setting.value
    if isinstance(setting, Tensor) and setting._layout.numel == 1:
        return _number_in(setting)
    return _plain(setting.tolist()) if isinstance(setting, _ARRAYS) else setting


class Primitive(Sizeless):
    """`planner(plan, *operands, *settings)` is called once for each combination of layouts and settings.

    Operands are tensors, Python numbers or None, and reach it as Refs, Scalars and None. A parameter annotated
    `Scalar` gets one for a tensor of one element too. The last `settings` arguments are hashable values that it gets
    as they are. Settings that are equal (1, 1.0, True) share a plan.

    It has a slot for the rule of each transform. A formula needs none, as its rules are generated.

    - `reverse(needs, grad, *saved, **facts)` is for the backward pass. `reverse_of` fills it in.
    - `forward(plan, operands, tangents, results)` gives each result's tangent in new memory, or None. A tangent has
      its operand's layout, or is None. Where the slot is empty, forward mode transposes `reverse`.

    `vmap` needs no rule, as it works on a plan's steps.
    """

    def __init__(self, planner: Planner, settings: int = 0, name: str | None = None, is_traceable: bool = True) -> None:
        self.planner, self.settings, self.name = planner, settings, name or planner.__name__.lstrip("_")
        self.plans: dict[Key, Runnable] = {}
        self.observed_plans: dict[Key, Plan] = {}
        self.templates, self.is_traceable = Templates(), is_traceable
        _templates[id(self.templates)] = self.templates
        self.reverse: Rule | None = None
        self.forward: ForwardRule | None = None
        self.on_complex: Callable[..., Results] | None = None  # takes the call in its place, if an operand is complex
        self.on_sparse: Callable[..., Results] | None = None  # likewise, if one is sparse
        self.call = self.entry(self.miss)

    def entry(self, on_miss: Callable[[Key, tuple[object, ...]], object]) -> Callable[..., Results]:
        """A native function that runs the cached plan for its arguments, or else calls `on_miss(key, args)`."""
        bound = self.plans, self.observed_plans, on_miss, self.settings, list, self.templates
        return builtins.builtin("dispatch.dispatch", bound=bound, module=__name__)

    @functools.cached_property
    def number_slots(self) -> list[int]:
        """The positions of the operands that the planner annotates as `Scalar`."""
        _, *parameters = inspect.signature(self.planner).parameters.values()
        return [slot for slot, parameter in enumerate(parameters) if parameter.annotation in (Scalar, "Scalar")]

    def miss(self, key: Key, args: tuple[Any, ...]) -> Results:
        """Convert any unusual arguments, or else make a plan, cache it and run it."""
        count = len(args) - self.settings
        operands, settings = args[:count], _plain(args[count:]) if self.settings else ()
        if not _USUAL.issuperset(map(type, operands)):
            operands = tuple([_as_operand(value, self.name, operands) for value in operands])
            if any(map(is_not, operands, args)):
                return self.call(*operands, *settings)
        if any(isinstance(x, Tensor) and type(x._layout) is SparseLayout for x in operands):
            return self._sparse(*operands, *settings)
        if self.on_complex and any(isinstance(x, Tensor) and x._layout.dtype.is_complex for x in operands):
            return self.on_complex(*operands, *settings)
        for slot in self.number_slots:
            if isinstance(args[slot], Tensor):
                if args[slot].dtype.is_complex:
                    raise RuntimeError(f"{self.name}(): expected a real number, but got a complex one")
                return self.call(*args[:slot], _number_in(args[slot]), *args[slot + 1 :])
        watching, (described, needs) = observer.current(), self._described(key, operands)
        if any(map(hollow.is_meta, described)):
            return self.on_meta(described, needs, settings, operands)
        if watching and symbols.current():
            return watching(watching.plan_on_tape(self, described, needs, settings), operands)
        key = key[:count] + settings
        plans: dict[Key, Any] = self.observed_plans if watching else self.plans
        plan = plans.get(key) or (self._find(key, *operands) if self.templates and not watching else None)
        if plan is None:
            with observer.unwatched() if watching else contextlib.nullcontext():
                plan = self._new_plan(key, described, needs, settings, bool(watching))
            _remember(plans, key, plan)
        return (watching or observer.run_unobserved)(plan, operands)

    def _sparse(self, *args: object) -> Results:
        result = self.on_sparse(*args) if self.on_sparse else NotImplemented
        if result is NotImplemented:
            raise NotImplementedError(f"numbagrad does not support {self.name} of these sparse tensors: use to_dense()")
        return result

    def on_meta(
        self, described: Sequence[Operand], needs: Needs, settings: tuple[object, ...], operands: tuple[object, ...]
    ) -> Results:
        """Give meta results. No observer sees the call."""
        observer.unreplayable("uses the meta device")
        key: Key = hollow, *described, needs, settings
        with observer.unwatched():
            if (plan := self.plans.get(key)) is None:
                given, settings = forms.concrete(forms.mapped((list(described), settings), symbols.pinned))
                planned = self.plan(list(map(hollow.for_planner, given)), needs, settings, lowered=False)
                _remember(self.plans, key, plan := hollow.hollowed(planned, given))
        return observer.run_unobserved(plan, operands)

    def _described(self, key: Key, operands: tuple[object, ...]) -> tuple[list[Operand], Needs]:
        described: list[Operand] = []
        needs = []
        for slot, value in enumerate(operands):
            if isinstance(value, Tensor):
                layout = value._layout
                if key[slot] is not layout and key[slot] is not layout.tracked:  # another thread has set `.data`
                    raise operand_changed(self.name, slot)
                described.append(Ref(slot, 0, layout))
                needs.append(key[slot] is not layout)
            else:
                described.append(None if value is None else Scalar(slot, number_type(value) or float))
                needs.append(False)
        return described, tuple(needs)

    def _new_plan(
        self, key: Key, operands: list[Operand], needs: Needs, settings: tuple[object, ...], whole: bool
    ) -> Runnable:
        """Symbols come here only from another thread's tape, or from a part of a call that no observer sees."""
        if symbols.current() or any(type(x) is Ref and type(x.layout) is not Layout for x in operands):
            operands, settings = forms.concrete(forms.mapped((operands, settings), symbols.pinned))
        with symbols.paused() if symbols.current() else contextlib.nullcontext():
            plan = self.plan(operands, needs, settings).encode()
        if not whole and self.is_traceable:
            values = [x.layout if isinstance(x, Ref) else kind for x, kind in zip(operands, key, strict=False)]
            self.templates.note_miss(
                signature_of((*values, *settings), needs), functools.partial(self.on_symbols, plan)
            )
        return plan if whole else plan.runnable()

    def observed_plan(self, operands: list[Operand], needs: Needs, settings: tuple[object, ...]) -> Plan:
        """The whole plan for a call, from the cache if it is there."""
        layouts = [x.layout if isinstance(x, Ref) else x.type if x else type(None) for x in operands]
        key = *[x.tracked if need else x for x, need in zip(layouts, needs, strict=True)], *settings  # type: ignore[union-attr]
        with symbols.paused():
            if (plan := self.observed_plans.get(key)) is None:
                _remember(self.observed_plans, key, plan := self.plan(operands, needs, settings).encode())
        return plan

    def plan(
        self, operands: Sequence[Operand], needs: Needs, settings: tuple[object, ...], lowered: bool = True
    ) -> Plan:
        """Run the planner. The plan is neither encoded nor cached."""
        plan = Plan(self.name, operands, needs, self, settings)
        plan.finish(self.planner(plan, *operands, *settings), lowered)
        return plan

    @functools.cached_property
    def _find(self) -> Callable[..., Runnable | None]:
        return self.templates.finder(lambda _: None, self.plans)

    def on_symbols(self, plan: Plan, inputs: Inputs) -> Runnable:
        """Make a plan again, for a template. A planner that can tell symbols from ints may not, and is refused."""
        layouts = [inputs.symbolic(x.layout) if isinstance(x, Ref) else x and x.type for x in plan.operands]
        settings = tuple(map(inputs.symbolic, plan.settings))
        again = self.plan(_operands(layouts), plan.needs, settings).encode().runnable()
        if not table.is_like(again.table, plan.table):
            raise TypeError(f"{self.name} plans differently for symbols")
        again.errors = _Errors(self, tuple(layouts), plan.needs, inputs.key) if again.errors else ()
        return again

    @functools.cached_property
    def operator(self) -> Callable[..., Any]:
        """The same for a Python operator, which lets an operand of another type have its turn."""

        def miss(key: Key, args: tuple[object, ...]) -> Results:
            try:
                return NotImplemented if any(value is None for value in args) else self.miss(key, args)
            except NotAnOperand:
                return NotImplemented

        return self.entry(miss)


def _operands(layouts: Sequence[Any]) -> list[Operand]:
    """From each tensor's layout, and each number's type."""
    return [x and (Ref(slot, 0, x) if isinstance(x, Layout) else Scalar(slot, x)) for slot, x in enumerate(layouts)]


class _Errors(Record):
    """The errors of a plan from a template. They name its sizes, and are seldom needed, so it is planned then."""

    __slots__ = ("key", "layouts", "needs", "primitive")

    def __init__(self, primitive: Primitive, layouts: tuple[Layout | type | None, ...], needs: Needs, key: Any) -> None:
        self.primitive, self.layouts, self.needs, self.key = primitive, layouts, needs, key

    def __getitem__(self, step: int) -> Error | None:
        return (
            self.primitive.plan(_operands(self.layouts), self.needs, self.key[len(self.layouts) :]).launches[step].error
        )


def primitive(settings: int = 0) -> Callable[[Planner], Callable[..., Results]]:
    """Turn a planner into the function that calls it, with positional arguments. See `Primitive`."""
    return lambda planner: Primitive(planner, settings).call


def primitive_of(call: Any) -> Primitive:
    """The primitive behind a function that `primitive` has made."""
    _, _, miss, *_ = call.__self__
    return miss.__self__


def result_layouts(call: Callable[..., Results], *args: object) -> tuple[Layout, ...]:
    """The layouts of what a primitive's `call(*args)` would return, where a Layout stands for each tensor.

    It makes the planner's checks, but loads no code and allocates no tensor.
    """
    planned = primitive_of(call)
    count = len(args) - planned.settings
    operands = [_described(slot, value, planned.name) for slot, value in enumerate(args[:count])]
    plan = planned.plan(operands, (False,) * count, _plain(args[count:]))
    return tuple([result.layout for result in plan.results])


def _described(slot: int, value: object, name: str) -> Operand:
    if isinstance(value, Layout):
        return Ref(slot, 0, value)
    if kind := number_type(value):
        return Scalar(slot, kind)
    if value is not None:
        raise TypeError(f"{name}(): expected a Layout, a number or None, but got {type(value).__name__}")
    return None


def reverse_of(*calls: Callable[..., object]) -> Callable[[AnyRule], AnyRule]:
    """Make a top-level function the rule of these primitives: `rule(needs, grad, *saved, **facts)`.

    It gets what their planners give to `Plan.save`, and captures nothing. `Derivative` says what it returns.
    """

    def attach(rule: AnyRule) -> AnyRule:
        for call in calls:
            primitive_of(call).reverse = rule
        return rule

    return attach


def holomorphic(rule: AnyRule) -> AnyRule:
    """Mark a rule that is written for real numbers, of an op that is analytic in complex ones.

    A complex gradient takes the conjugate of the derivative, so the rule then runs between two conjugations.
    """
    vars(rule)["on_complex"] = "holomorphic"
    return rule


def conjugating(rule: AnyRule) -> AnyRule:
    """Mark a rule that is right for complex numbers as it is written."""
    vars(rule)["on_complex"] = "conjugating"
    return rule


def complex_form_of(*calls: Callable[..., object]) -> Callable[[Form], Form]:
    """Make a function of tensors take these primitives' calls on complex ones."""

    def attach(form: Form) -> Form:
        for call in calls:
            primitive_of(call).on_complex = form
        return form

    return attach


def _remember(plans: dict[Key, Any], key: Key, plan: Runnable) -> None:
    plans[key] = plan
    _cached.append((plans, key))
    if len(_cached) > MAX_PLANS:
        _forget_oldest()


def _forget_oldest() -> None:
    plans, key = _cached.popleft()
    plans.pop(key, None)


def forget_plans() -> None:
    """Empty the cache of every primitive."""
    while _cached:
        _forget_oldest()
    for templates in list(_templates.values()):
        templates.forget()


abi.state.remember = abi.immortal(_remember)
dtypes.on_default_change.append(forget_plans)
