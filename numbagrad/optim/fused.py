"""Optimizers that are a formula for one element. A step over a group of parameters is one native call.

For each parameter that call runs two loops. The first has a single element: it advances the counters and works out,
in float64, the coefficients that depend on them. The second makes one pass over the parameter and its state.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from numbagrad.core import dtypes
from numbagrad.core.layout import layout_of
from numbagrad.core.modes import enable_grad
from numbagrad.core.observer import live, live_groups, unwatched
from numbagrad.core.plans.loop import Input, Loop, Store, dtype_name
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, primitive_of
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, cast, fma, substitute, variable, variables, where
from numbagrad.ops.sparse.building import coalesced
from numbagrad.ops.sparse.tensor import SparseTensor
from numbagrad.optim.builtin import BuiltinOptimizer, counter, refuse_init_group
from numbagrad.optim.optimizer import Group, Optimizer, ParamsT


class Update:
    """What a formula sees of one parameter. It returns the parameter's new value, and assigns the new state.

    `numbers` are the hyperparameters in float64, and `switches` the names of those that are set or not zero.
    """

    def __init__(self, numbers: Sequence[Input], switches: frozenset[str], refs: Callable[[str, bool], Ref]) -> None:
        self.switches, self._refs = switches, refs
        self.inputs: list[Input] = []
        self.stores: dict[bool, list[Store]] = {True: [], False: []}  # True: counters and coefficients
        self._counters: dict[str, Expr] = {}
        self._dtype = refs("param", False).dtype.arithmetic
        self.numbers = [self._read(number, "float64") for number in numbers]
        self.param, self.grad = self["param"], -self["grad"] if "maximize" in switches else self["grad"]

    def _read(self, source: Input, dtype: str) -> Expr:
        if source not in self.inputs:
            self.inputs.append(source)
        return cast(variable(self.inputs.index(source), dtype_name(source)), dtype)

    def __getitem__(self, name: str) -> Expr:
        """An element of the state, as it was before this step."""
        return self._read(self._refs(name, False), self._dtype.name)

    def __setitem__(self, name: str, value: Expr) -> None:
        single = name in self._counters
        target = self._refs(name, single)
        self.stores[single].append(Store(target, cast(value, target.dtype.name)))

    def counter(self, name: str) -> Expr:
        """State that is one number for the whole parameter, in float64."""
        return self._counters.setdefault(name, self._read(self._refs(name, True), "float64"))

    def count_step(self) -> Expr:
        """The number of this step, from 1."""
        self["step"] = step = self.counter("step") + 1
        return step

    def coefficient(self, value: Expr) -> Expr:
        """A function of hyperparameters and counters, for use on elements."""
        value = cast(value, self._dtype.name)
        if set(variables([value])).isdisjoint(variables(self._counters.values())):
            return value
        target = self._refs("coefficient", True)
        self.stores[True].append(Store(target, value))
        return self._read(target, self._dtype.name)

    def average(self, name: str, value: Expr, decay: Expr) -> Expr:
        """Advance the state `name` to `decay * old + (1 - decay) * value`, and return it.

        It is computed from whichever of the two weighs more, so that a decay of 0 gives exactly `value`.
        """
        weight, old = self.coefficient(where(decay > 0.5, 1 - decay, -decay)), self[name]
        self[name] = new = fma(weight, value - old, where(self.coefficient(decay - 0.5) > 0, old, value))
        return new

    def average_square(self, name: str, value: Expr, decay: Expr) -> Expr:
        """Advance the state `name` to `decay * old + (1 - decay) * value**2`, and return it."""
        self[name] = new = fma(self.coefficient(1 - decay) * value, value, self.coefficient(decay) * self[name])
        return new

    def apply_weight_decay(self, weight_decay: Expr, lr: Expr) -> None:
        """Add `weight_decay * param` to `grad`, or if the decay is decoupled shrink `param` itself."""
        if "weight_decay" in self.switches and "decoupled_weight_decay" in self.switches:
            self.param *= self.coefficient(1 - lr * weight_decay)
        elif "weight_decay" in self.switches:
            self.grad = fma(self.coefficient(weight_decay), self.param, self.grad)

    def descend(self, rate: Expr, direction: Expr) -> Expr:
        """`param - rate * direction`."""
        return fma(self.coefficient(-rate), direction, self.param)

    def loop(self, single: bool, name: str) -> Loop:
        """The loop that makes the stores to the counters and coefficients if `single`, or else those to elements."""
        values = [store.value for store in self.stores[single]]
        used = variables(values)
        values = substitute(values, {x: variable(i, x.dtype) for i, x in enumerate(used)})
        stores = [Store(store.target, value) for store, value in zip(self.stores[single], values, strict=True)]
        return Loop((), tuple([self.inputs[x.value] for x in used]), tuple(stores), name)


class Hyperparameter(NamedTuple):
    """A hyperparameter's key in its group, and its index if it is one of a pair."""

    key: str
    position: int | None = None


class Rule:
    """A formula, and the hyperparameters that it reads.

    These are not attributes of the optimizer, where they could clash with those of a user's subclass.
    """

    numbers: ClassVar[tuple[Hyperparameter, ...]]
    flags: ClassVar[tuple[str, ...]] = ("maximize",)  # booleans
    needs_sparse: ClassVar[bool] = False
    is_lazy: ClassVar[bool] = False  # whether a sparse gradient leaves the other rows alone, if no optional term is on
    is_linear: ClassVar[bool] = False  # and whether a row's step is then the sum of its entries' steps
    optional: ClassVar[tuple[str, ...]] = ("weight_decay",)  # numbers whose term is left out when they are zero

    @staticmethod
    def formula(u: Update) -> Expr:
        """The parameter's new value. New state is assigned to `u`."""
        raise NotImplementedError

    @staticmethod
    def initial(name: str, parameter: Tensor, group: Group, defaults: Group) -> float | Tensor:
        """What a piece of state starts as: a number to fill it with, or a tensor."""
        return 0.0


class _Variant:
    """An optimizer's formula under one setting of its switches, and the state that it then keeps."""

    def __init__(self, rule: type[Rule], switches: frozenset[str]) -> None:
        self.rule, self.switches = rule, switches
        self.name = rule.__name__.removeprefix("_").removesuffix("Rule")
        self.state: dict[str, bool] = {}  # in the order of first use: whether each is a counter
        self.trace([Scalar(slot, float) for slot in range(len(rule.numbers))], self._note)
        self.names = ("param", "grad", *self.state)
        fetch = operator.itemgetter(*self.state) if len(self.state) > 1 else None
        self.fetch = fetch or (lambda state: [state[name] for name in self.state])

    def _note(self, name: str, single: bool) -> Ref:
        if name not in ("param", "grad", "coefficient"):
            self.state[name] = single
        return Ref(-1, 0, layout_of((), dtypes.float32))

    def trace(self, numbers: Sequence[Input], refs: Callable[[str, bool], Ref]) -> Update:
        update = Update(numbers, self.switches, refs)
        update["param"] = self.rule.formula(update)
        return update


@functools.cache
def _loops(variant: _Variant, *sources: Ref | Scalar) -> tuple[list[Loop], list[Ref]]:
    """One parameter's loops and coefficients, on stand-ins that every parameter of the same dtypes shares."""
    count, name = len(variant.rule.numbers), variant.name.lower()
    refs: dict[str, Any] = dict(zip(variant.names, sources[count:], strict=True))
    coefficients: list[Ref] = []

    def find(key: str, single: bool) -> Ref:
        if key != "coefficient":
            return refs[key]
        coefficients.append(Ref(len(sources) + len(coefficients), 0, layout_of((), refs["param"].dtype.arithmetic)))
        return coefficients[-1]

    update = variant.trace(sources[:count], find)
    counting = [update.loop(True, f"{name}_count")] if update.stores[True] else []
    return [*counting, update.loop(False, name)], coefficients


def _checked(variant: _Variant, operands: Sequence[Any]) -> list[Ref]:
    """A parameter, its gradient and its state, with the counters as 0-d."""
    param, name, refs = operands[0], variant.name, []
    if not param.dtype.is_inexact:
        raise RuntimeError(f"{name} needs floating-point parameters, but got {param.dtype}")
    for key, ref in zip(variant.names, operands, strict=True):
        single = variant.state.get(key)
        if not isinstance(ref, Ref) or (ref.numel != 1 if single else ref.shape != param.shape):
            found = list(ref.shape) if isinstance(ref, Ref) else "no tensor"
            raise RuntimeError(f"{name}: '{key}' does not fit a parameter of shape {list(param.shape)}: it is {found}")
        refs.append(ref.view(()) if single else ref.as_real() if ref.dtype.is_complex else ref)
    return refs


def _plan_parameter(plan: Plan, variant: _Variant, numbers: list[Ref | Scalar], refs: list[Ref]) -> None:
    sources = numbers + refs
    stand_ins = [
        Ref(slot, 0, layout_of((), source.dtype)) if isinstance(source, Ref) else Scalar(slot, source.type)
        for slot, source in enumerate(sources)
    ]
    loops, coefficients = _loops(variant, *stand_ins)
    sources += [plan.allocate(ref.layout) for ref in coefficients]
    *counting, update = (loop.rebind(lambda stand_in: sources[stand_in.slot]) for loop in loops)
    plan.steps += [*counting, dataclasses.replace(update, shape=refs[0].shape)]


@primitive(settings=1)
def _optimizer_step(plan: Plan, *arguments: Any) -> None:
    """The operands are the hyperparameters, and then each parameter with its gradient and state."""
    *operands, variant = arguments
    count, width = len(variant.rule.numbers), len(variant.names)
    numbers = [number.view(()) if isinstance(number, Ref) else number for number in operands[:count]]
    for start in range(count, len(operands), width):
        _plan_parameter(plan, variant, numbers, _checked(variant, operands[start : start + width]))


def _sparse_step(*arguments: Any) -> None:
    """Where it may, the formula runs on just the rows that a gradient holds, which are then put back."""
    *operands, variant = arguments
    rule, width = variant.rule, len(variant.names)
    numbers = operands[: len(rule.numbers)]
    for start in range(len(numbers), len(operands), width):
        param, grad, *state = operands[start : start + width]
        if not (isinstance(grad, SparseTensor) and rule.is_lazy and variant.switches.isdisjoint(rule.optional)):
            _optimizer_step(*numbers, param, grad.to_dense(), *state, variant)
            continue
        if rule.is_linear:
            changes = grad.entries.new_zeros(grad.entries.shape)
            _optimizer_step(*numbers, changes, grad.entries, variant)
            param.detach().index_put_(tuple(grad.pattern.coordinates), changes, accumulate=True)
            continue
        grad, wholes = coalesced(grad), [param.detach(), *state]
        where, is_counter = tuple(grad.pattern.coordinates), [False, *variant.state.values()]
        parts = [x if single else x[where] for x, single in zip(wholes, is_counter, strict=True)]
        _optimizer_step(*numbers, parts[0], grad.entries, *parts[1:], variant)
        for whole, part in zip(wholes, parts, strict=True):
            if part is not whole:
                whole.index_put_(where, part)


primitive_of(_optimizer_step).on_sparse = _sparse_step


class FusedOptimizer(BuiltinOptimizer):
    """An optimizer whose step is a `Rule`, which a subclass names: `class SGD(FusedOptimizer, rule=...)`."""

    __rule: ClassVar[type[Rule]]

    def __init_subclass__(cls, rule: type[Rule] | None = None, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if rule:
            cls.__rule = rule

    def __init__(self, params: ParamsT, **defaults: object) -> None:
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict) and (self.defaults | param_group).get("differentiable"):
            raise NotImplementedError(f"{type(self).__name__}(differentiable=True) is not supported")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if hasattr(self, "_init_group"):
            refuse_init_group(self)
        loss = None if closure is None else enable_grad()(closure)()
        state, rule = self.state, self.__rule
        for group in live_groups(self):
            variant = _variant_for(rule, group)
            operands = [live(group, key, position) for key, position in rule.numbers]
            fetch = variant.state and variant.fetch
            for parameter in group["params"]:
                if (grad := parameter._grad) is not None:
                    operands += (parameter, grad.to_sparse() if rule.needs_sparse else grad)
                    if fetch:
                        try:
                            operands += fetch(state[parameter])
                        except KeyError:
                            operands += fetch(complete_state(self, rule, parameter, group))
            _optimizer_step(*operands, variant)
        return loss


def complete_state(optimizer: Optimizer, rule: type[Rule], parameter: Tensor, group: Group) -> dict[str, Any]:
    """A parameter's state, once whatever it lacks has been given its initial value."""
    state: dict[str, Any] = optimizer.state[parameter]
    layout = parameter._layout
    strides = layout.strides if layout.dense else None
    for name, single in _variant_for(rule, group).state.items():
        if name not in state:
            value = rule.initial(name, parameter, group, optimizer.defaults)
            if layout.dtype.is_complex and not single and not isinstance(value, Tensor):
                value = complex(value, value)  # type: ignore[assignment]  # each part is a parameter of its own
            state[name] = counter(value) if single else parameter.new_empty_strided(layout.shape, strides).copy_(value)
    return state


def _variant_for(rule: type[Rule], group: Group) -> _Variant:
    switches: tuple[str, ...] = ()
    for key in rule.flags:
        if group[key]:
            switches += (key,)
    for key in rule.optional:
        if live(group, key):
            switches += (key,)
    return _variant_of(rule, switches)  # type: ignore[arg-type]


@functools.cache
@unwatched()
def _variant_of(rule: type[Rule], switches: tuple[str, ...]) -> _Variant:
    return _Variant(rule, frozenset(switches))
