"""`primitive`: a user's Numba functions of arrays as an op.

The first call with given shapes runs the function from Python, with bounds checks, to learn the shapes of its
results. After that it is a native step of a plan, like any other kernel.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numbagrad.autograd.checking import is_checked
from numbagrad.autograd.trees import as_tuple
from numbagrad.core import dtypes, observer
from numbagrad.core.graph import Gradients, Needs, Rule
from numbagrad.core.layout import Layout, layout_of
from numbagrad.core.plans.callback import Callback
from numbagrad.core.plans.code import Code
from numbagrad.core.plans.plan import Operand, Plan
from numbagrad.core.plans.primitive import Primitive, number_type
from numbagrad.core.plans.steps import Allocate, Change, Launch, Ref, Scalar
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.custom.rebinding import python_function
from numbagrad.custom.user_op import UserOp, Version, bind
from numbagrad.custom.watch import Watch

if TYPE_CHECKING:
    from numbagrad.compiler.guards.facts import Facts, Source
    from numbagrad.custom.native import Kind

MAX_SHAPES = 1024
_NUMBERS = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64}
_WORK = 1e6  # unknown, so taken to be long enough to release the GIL for


class _ShapeChanged(RuntimeError):
    """A result's shape is not what it was for other values of the same shapes."""


@dataclasses.dataclass(frozen=True, slots=True)
class _NativeStep:
    """`fallback` does the same through Python. It runs when the native code fails, to raise the real exception."""

    name: str
    code: Code
    fallback: Callback

    @property
    def reads(self) -> tuple[Ref, ...]:
        return self.fallback.reads

    @property
    def writes(self) -> tuple[Ref, ...]:
        return self.fallback.writes

    def rebind(self, change: Change) -> _NativeStep:
        return _NativeStep(self.name, self.code, self.fallback.rebind(change))

    def lower(self, allocate: Allocate) -> list[Launch]:
        (python,) = self.fallback.lower(allocate)
        words = [word for ref in self.reads + self.writes for word in (ref.slot, ref.offset, *ref.shape)]
        return [Launch(self.code, [python.code, *python.words, *words], 1, _WORK, kept=python.kept)]


def _read_only(array: ArrayLike) -> NDArray[np.generic]:
    view = np.asarray(array, order="C").view()
    view.flags.writeable = False
    return view


def _plain(value: object) -> object:
    """An argument as the function gets it. Only shapes are learnt from this, so `compile` need not know of it."""
    if not isinstance(value, Tensor):
        return None if value is None else (number_type(value) or bool)(value)
    layout = value._layout
    strides = [stride * layout.dtype.itemsize for stride in layout.strides]
    if not layout.numel:
        return _read_only(np.empty(layout.shape, layout.dtype.numpy))
    return _read_only(np.ndarray(layout.shape, layout.dtype.numpy, value._storage, value._offset, strides))


class _Compiled(Version):
    @observer.unwatched()
    def __init__(self, function: Callable[..., object], derivative: Rule) -> None:
        from numbagrad.custom import jitting, native

        watch = Watch()
        self.native, self.name, self.derivative = native, function.__name__, derivative
        self.signature = inspect.signature(python_function(function) or function)
        self.fast, self.checked = (jitting.Jitter(watch, checked).main(function) for checked in (False, True))
        self.is_current = watch.checker()
        self.entry_for = functools.cache(functools.partial(native.entry_for, self.fast))
        self.call = Primitive(self.plan, 2, self.name, is_traceable=False).call
        self.results: dict[tuple[Any, ...], tuple[bool, tuple[Layout | None, ...]]] = {}

    def __call__(self, args: Sequence[object]) -> Any:
        key = tuple([x._layout if isinstance(x, Tensor) else float if type(x) is float else (type(x), x) for x in args])
        several, layouts = self.results.get(key) or self.learn(key, args)
        try:
            made = self.call(*args, layouts, is_checked())
        except _ShapeChanged:
            several, layouts = self.learn(key, args)
            made = self.call(*args, layouts, is_checked())
        found = iter(made or ())
        results = tuple([layout and next(found) for layout in layouts])
        return results if several else results[0]

    @observer.unwatched()
    def run_checked(self, arguments: Sequence[object]) -> object:
        try:
            return self.checked(*arguments)
        except IndexError as error:
            shapes = ", ".join(str(list(x.shape)) for x in arguments if isinstance(x, np.ndarray))
            raise IndexError(f"{error} in {self.name}, whose arrays have the shapes {shapes}") from None

    @observer.unwatched()
    def learn(self, key: tuple[object, ...], args: Sequence[object]) -> tuple[bool, tuple[Layout | None, ...]]:
        if any(isinstance(x, Tensor) and x.dtype is not x.dtype.arithmetic for x in args):
            raise TypeError(f"{self.name}: Numba has no 16-bit floats, so convert them with float() first")
        arguments = list(map(_plain, args))
        results = self.run_checked(arguments)
        kinds = self.native.returned_dtypes(self.checked, arguments)
        if not any(kinds):
            raise TypeError(f"{self.name} must return its results, but returns nothing")
        layouts = [
            layout_of(np.shape(x), dtype) if dtype else None for x, dtype in zip(as_tuple(results), kinds, strict=True)
        ]
        if len(self.results) >= MAX_SHAPES:
            self.results.clear()
        learnt = self.results[key] = isinstance(results, tuple), tuple(layouts)
        return learnt

    def plan(self, plan: Plan, *args: Any) -> list[Ref]:
        *operands, layouts, with_checks = args
        reads = tuple([_in_memory(plan, x) for x in operands if x])
        writes = tuple([plan.allocate(layout) for layout in layouts if layout])
        python = Callback(functools.partial(self.through_python, operands), reads, writes)
        if with_checks:
            plan.steps.append(python)
        else:
            code = Code(self.address_for, tuple(map(_kind, operands)), tuple(map(_kind, writes)))
            plan.steps.append(_NativeStep(self.name, code, python))
        plan.derive(functools.partial(self.derivative, len(writes)), *writes, *operands)
        return list(writes)

    def address_for(self, inputs: tuple[Kind, ...], outputs: tuple[Kind, ...]) -> int:
        """The code lives as long as this version does."""
        return self.entry_for(inputs, outputs).address

    def through_python(self, operands: Sequence[Operand], *arrays: NDArray[np.generic]) -> None:
        rest = iter(arrays)
        arguments = [x and (_read_only(next(rest)) if isinstance(x, Ref) else next(rest).item()) for x in operands]
        results = [x for x in as_tuple(self.run_checked(arguments)) if x is not None]
        for target, result in zip(rest, results, strict=True):
            if np.shape(result) != target.shape:
                raise _ShapeChanged(
                    f"{self.name} returned the shape {list(np.shape(result))}, and before that {list(target.shape)}. "
                    "Under compile, the shapes of a primitive's results may not depend on its arguments' values."
                )
            target[...] = result


def _in_memory(plan: Plan, x: Ref | Scalar) -> Ref:
    return plan.contiguous(x) if isinstance(x, Ref) else plan.assign(plan.empty((), _NUMBERS[x.type]), x)


def _kind(x: Operand) -> Kind:
    return None if x is None else (x.dtype.name, x.ndim) if isinstance(x, Ref) else (_NUMBERS[x.type].name, None)


def _operand(name: str, value: object) -> object:
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return from_array(value)
    if number_type(value) or isinstance(value, np.bool_):
        return _plain(value)
    raise TypeError(f"{name}(): expected a Tensor, a number or None, but got {type(value).__name__}")


class ArrayOp(UserOp[_Compiled]):
    """The op that `primitive` makes. It takes its function's arguments, with tensors in place of arrays."""

    def __init__(self, function: Callable[..., object]) -> None:
        source = python_function(function)
        if source is None:
            raise TypeError(f"primitive expects a Python function or a Numba one, but got {function!r}")
        super().__init__(source, lambda: _Compiled(function, self._gradients))
        self._backward: ArrayOp | None = None

    def __call__(self, *args: object, **kwargs: object) -> Any:
        version = self.version
        if kwargs or len(args) != len(version.signature.parameters):
            args = tuple(bind(version.signature, args, kwargs).arguments.values())
        return version([_operand(self.__name__, x) for x in args])

    def backward(self, function: Callable[..., object]) -> ArrayOp:
        """Give the op its derivative. That is an op too, whose own `backward` gives the second order."""
        self._backward = ArrayOp(function)
        return self._backward

    def guard_with(self, guard: Facts, source: Source) -> None:
        super().guard_with(guard, source)
        guard.attribute(source, self, "_backward", self._backward)
        if self._backward:
            self._backward.guard_with(guard, source)

    def _gradients(self, count: int, needs: Needs, grad: Tensor | list[Tensor | None], *saved: Any) -> Gradients:
        """`saved` is `count` results, and then the arguments."""
        name = self.__name__
        if self._backward is None:
            raise NotImplementedError(f"the derivative of {name} is not implemented: give it with @{name}.backward")
        varying = [y for y in saved[:count] if y.dtype.is_inexact]
        seeds = zip(grad if isinstance(grad, list) else [grad], varying, strict=True)
        parts = as_tuple(self._backward(*[y.new_zeros(y.shape) if g is None else g for g, y in seeds], *saved))
        if len(parts) > len(needs) or any(needs[len(parts) :]):
            raise RuntimeError(f"the backward of {name} returned {len(parts)} gradients for {len(needs)} arguments")
        for i, (part, x, need) in enumerate(zip(parts, saved[count:], needs, strict=False)):
            if need and part is not None and part.shape != x.shape:
                raise RuntimeError(
                    f"the backward of {name} returned the shape {list(part.shape)} for argument {i}, of {list(x.shape)}"
                )
        return parts


def primitive(function: Callable[..., object]) -> ArrayOp:
    """Make a function of NumPy arrays into an op on tensors. Numba compiles it; it may be `@njit` already.

    Its arguments are read-only arrays, numbers or None, and it returns an array, a number or a tuple of them.
    `@op.backward` gives it a derivative: a function like it of the gradient of each floating-point result, then the
    results, then the arguments, which returns a gradient or None for each argument.

    >>> @numbagrad.primitive
    ... def reverse(x):
    ...     return x[::-1]
    >>> reverse(numbagrad.tensor([1.0, 2.0, 3.0]))
    tensor([3., 2., 1.])
    """
    return ArrayOp(function)
