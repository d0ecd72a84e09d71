"""Primitives: a planner, the plans that it has made, and the native function that looks them up and runs them."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad.core import dtypes, observer
from numbagrad.core.plan import Operand, Plan, operand_changed
from numbagrad.core.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.runtime import builtins

MAX_PLANS = 8192
Key = tuple[object, ...]
_cached: collections.deque[tuple[dict[Key, Plan], Key]] = collections.deque()


class NotAnOperand(TypeError):
    """An argument is neither a tensor nor a number."""


def number_type(value: object) -> type | None:
    if isinstance(value, bool):
        return bool
    if isinstance(value, int | np.integer):
        return int
    return float if isinstance(value, float | np.floating) else None


def _as_operand(value: object, name: str) -> Any:
    # A proxy can fool `isinstance`.
    if value is None or issubclass(type(value), Tensor) or number_type(value):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, np.ndarray):
        return from_array(value)
    if isinstance(value, complex):
        raise NotImplementedError(f"{name}(): numbagrad does not support complex numbers")
    raise NotAnOperand(f"{name}(): expected a Tensor or a number, but got {type(value).__name__}")


def _describe(slot: int, value: Any) -> Operand:
    if isinstance(value, Tensor):
        return Ref(slot, 0, value._layout)
    return None if value is None else Scalar(slot, number_type(value) or float)


def _plain(setting: Any) -> Any:
    """A setting that can be part of a key. A tensor or an array would be hashed by identity, or not at all."""
    if type(setting) in (tuple, list):
        return tuple(map(_plain, setting))
    return _plain(setting.tolist()) if isinstance(setting, Tensor | np.ndarray) else setting


class Primitive:
    """`planner(plan, *operands, *settings)` is called once for each combination of layouts and settings.

    Operands are tensors, Python numbers or None, and reach it as Refs, Scalars and None. The last `settings`
    arguments are hashable values that it gets as they are. Settings that are equal (1, 1.0, True) share a plan.
    """

    def __init__(self, planner: Callable[..., Any], settings: int = 0, name: str | None = None) -> None:
        self.planner, self.settings, self.name = planner, settings, name or planner.__name__.lstrip("_")
        self.plans: dict[Key, Plan] = {}
        self.call = self.entry(self.miss)

    def entry(self, on_miss: Callable[[Key, tuple[Any, ...]], Any]) -> Callable[..., Any]:
        return builtins.builtin("dispatch.dispatch", bound=(self.plans, on_miss, self.settings, list))

    def miss(self, key: Key, args: tuple[Any, ...]) -> Any:
        count = len(args) - self.settings
        operands = tuple([_as_operand(value, self.name) for value in args[:count]])
        settings = tuple(map(_plain, args[count:]))
        if any(new is not old for new, old in zip(operands, args, strict=False)):
            return self.call(*operands, *settings)
        key = key[:count] + settings
        plan = self.plans.get(key)
        if plan is None:
            plan = self.plans[key] = self.make_plan(key, operands, settings)
            _remember(self.plans, key)
        return observer.run(plan, operands)

    def make_plan(self, key: Key, operands: tuple[Any, ...], settings: tuple[Any, ...]) -> Plan:
        described = [_describe(slot, value) for slot, value in enumerate(operands)]
        plan = Plan(self.name, described, tuple([self._needs_gradient(x, key) for x in described]))
        plan.repeat = lambda *others: self.call(*others, *settings)
        plan.finish(self.planner(plan, *plan.operands, *settings))
        return plan

    def _needs_gradient(self, operand: Operand, key: Key) -> bool:
        if not isinstance(operand, Ref) or key[operand.slot] is operand.layout:
            return False
        if key[operand.slot] is not operand.layout.tracked:  # another thread has set `.data`
            raise operand_changed(self.name, operand.slot)
        return True

    @functools.cached_property
    def operator(self) -> Callable[..., Any]:
        """The same as a method for a Python operator, which lets an operand of another type have its turn."""

        def miss(key: Key, args: tuple[Any, ...]) -> Any:
            try:
                return NotImplemented if any(value is None for value in args) else self.miss(key, args)
            except NotAnOperand:
                return NotImplemented

        method: Callable[..., Any] = builtins.as_method(self.entry(miss))
        return method


def primitive(settings: int = 0) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a planner into the function that calls it, with positional arguments. See `Primitive`."""
    return lambda planner: Primitive(planner, settings).call


def _remember(plans: dict[Key, Plan], key: Key) -> None:
    _cached.append((plans, key))
    if len(_cached) > MAX_PLANS:
        _forget_oldest()


def _forget_oldest() -> None:
    plans, key = _cached.popleft()
    plans.pop(key, None)


def forget_plans() -> None:
    while _cached:
        _forget_oldest()


dtypes.on_default_change.append(forget_plans)
