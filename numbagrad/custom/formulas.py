"""`elementwise`: a user's scalar formula as one fused op."""

import functools
from collections.abc import Callable
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.custom import vocabulary
from numbagrad.custom.rebinding import Rebinder, python_function
from numbagrad.custom.tracing import Untraceable, trace
from numbagrad.custom.user_op import UserOp
from numbagrad.kernels.expr import Expr, cast, define, variable
from numbagrad.ops.pointwise import Pointwise

Function = Callable[..., Any]


class _Formula(Pointwise):
    def __init__(self, function: Function, derivative: Function | None) -> None:
        self.rebinder = Rebinder(lambda copy, _: copy, vocabulary.translate)
        self.derivative = derivative and self.rebinder(derivative)
        super().__init__(self.rebinder(function), settings=1, name=function.__name__.strip("<>"))

    def _trace(self, kinds: tuple[str | None, ...], dtype: dtypes.dtype, settings: tuple[Any, ...]) -> Expr:
        working, keywords = dtype.arithmetic, dict(settings[0])
        inputs = [
            cast(variable(i, kind), "bool" if kind == "bool" else working.name) if kind else None
            for i, kind in enumerate(kinds)
        ]
        value = trace(functools.partial(self.formula, **keywords), inputs, working)
        if self.derivative:
            value = _with_derivative(value, functools.partial(self.derivative, **keywords), inputs, working)
        return cast(value, dtype.name) if value.dtype == working.name else value


def _with_derivative(value: Expr, derivative: Function, inputs: list[Expr | None], dtype: dtypes.dtype) -> Expr:
    places = [i for i, x in enumerate(inputs) if x is not None and x.is_float]

    def partial(position: int, *args: Any) -> Any:
        partials = derivative(*args)
        partials = partials if isinstance(partials, tuple) else (partials,)
        if len(partials) != len(args):
            raise Untraceable(f"the derivative must give {len(args)} partials, or Nones, but gave {len(partials)}")
        return 0 if partials[position] is None else partials[position]

    def rule(g: Expr, out: Expr, *args: Expr) -> tuple[Expr, ...]:
        given = iter(args)
        current = [None if x is None else next(given) for x in inputs]
        slopes = {i: g * cast(trace(functools.partial(partial, i), current, dtype), g.dtype) for i in places}
        return tuple([slopes.get(i, g) for i, x in enumerate(inputs) if x is not None])

    return define(rule)(lambda *_: value)(*[x for x in inputs if x is not None])


class Elementwise(UserOp[_Formula]):
    def __init__(self, function: Function, derivative: Function | None) -> None:
        source = python_function(function)
        if source is None:
            raise TypeError(f"elementwise expects a function written in Python, but got {function!r}")
        super().__init__(source, lambda: _Formula(function, derivative))
        self._plain_count = -1 if source.__code__.co_kwonlyargcount else source.__code__.co_argcount

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        if len(args) == self._plain_count and not kwargs:
            return self.current().call(*args, ())
        bound = self.bind(args, kwargs)
        return self.current().call(*bound.args, tuple(bound.kwargs.items()))


def elementwise(function: Function | None = None, *, derivative: Function | None = None) -> Any:
    """Make a function of numbers into an op on tensors: one vectorised, threaded loop, with broadcasting.

    The function may use operators, `if`, and the elementwise functions of numbagrad, `math` and NumPy. Its positional
    arguments are tensors or numbers. Keyword-only ones are settings, for each value of which it is compiled anew.

    Derivatives of every order are derived. If `derivative` is given, it takes the same arguments and returns the
    partial derivative for each positional one, or None; the higher orders are derived from that.
    """
    if function is None:
        return functools.partial(elementwise, derivative=derivative)
    return Elementwise(function, derivative)
