"""Turning a Python function of numbers into an expression, by calling it on symbols.

A symbol goes through the same ops as a tensor, so every elementwise op can be traced. A function that branches is
called once for each way through it, and `where` joins the results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.layout import layout_of
from numbagrad.core.plans.primitive import number_type
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.custom import vocabulary
from numbagrad.ir import expr
from numbagrad.ir.expr import Expr, cast, constant, define, require, substitute, variable, walk
from numbagrad.ops.elementwise.pointwise import Pointwise, Symbolic
from numbagrad.ops.registry import METHODS

MAX_PATHS = 128
_ALWAYS = constant(True, "bool")


class Untraceable(TypeError):
    """The function does something that no formula can."""


class NoExpression(Untraceable):
    """It does something that a loop of Numba code can."""


@define(lambda g, out, x, taken: (expr.where(taken, g, 0), None))
def _into_branch(x: Expr, taken: Expr) -> Expr:
    """Every branch is computed for every element. This stops the NaN gradients of one that was not taken."""
    return x


class Symbol(Symbolic):
    """One element of a tensor. `taken` is the condition of the branch that made it."""

    shape, ndim = (), 0
    __hash__ = object.__hash__

    def __init__(self, value: Expr, path: _Path) -> None:
        self.value, self.path, self.taken = value, path, path.taken
        self.dtype = dtypes.BY_NAME[value.dtype]
        self._layout = layout_of((), self.dtype)

    def apply(self, op: Pointwise, args: tuple[object, ...]) -> Symbol:
        return self.path.apply(op, args)

    def to(self, dtype: dtypes.dtype) -> Symbol:
        return Symbol(cast(self.path.read(self), dtype.arithmetic.name), self.path)

    def as_float(self) -> Symbol:
        return self if self.value.is_float else self.to(self.path.float_dtype)

    def detach(self) -> Symbol:
        return Symbol(_into_branch(self.value, ~_ALWAYS), self.path)

    def __bool__(self) -> bool:
        return self.path.decide(cast(self.value, "bool"))

    def __float__(self) -> NoReturn:
        raise Untraceable(
            "an elementwise formula's argument has no one value, so it cannot be the argument of this function. "
            "Make a setting keyword-only, or write the op with numbagrad.primitive."
        )

    __int__ = __float__

    def __index__(self) -> NoReturn:
        raise NoExpression("an argument is a count or an index")

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        if name not in METHODS or name.endswith("_"):
            raise AttributeError(f"an elementwise formula's argument has no attribute '{name}'")
        return functools.partial(METHODS[name], self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> object:
        return self.__array_function__(ufunc, (), args, kwargs) if method == "__call__" else NotImplemented

    def __array_function__(
        self, function: Callable[..., object], _: object, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> object:
        equivalent = vocabulary.equivalent(function.__name__)
        if equivalent is None:
            raise Untraceable(f"{function.__name__} cannot be used in an elementwise formula")
        return equivalent(*args, **kwargs)

    def __round__(self, digits: int = 0) -> Symbol:
        return self.round(decimals=digits)

    def __pos__(self) -> Symbol:
        return self


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]:
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Symbol, _method, METHODS[_method])
for _name in ["neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"]:
    setattr(Symbol, f"__{_name}__", METHODS[f"__{_name}__"])


class _Path:
    """One call of the function. Its first conditions get the given answers, and any later ones are true."""

    def __init__(self, answers: Sequence[bool], dtype: dtypes.dtype) -> None:
        self.answers, self.taken = list(answers), _ALWAYS
        self.conditions: list[Expr] = []
        self.float_dtype = dtype if dtype.is_floating_point else dtypes.get_default_dtype().arithmetic

    def decide(self, condition: Expr) -> bool:
        position = len(self.conditions)
        if position >= MAX_PATHS:
            _too_many_paths()
        if position == len(self.answers):
            self.answers.append(True)
        self.conditions.append(condition)
        self.taken &= condition if self.answers[position] else ~condition
        return self.answers[position]

    def read(self, x: Any) -> Expr:
        """The expression for a symbol or a number. Floats have the formula's precision, not the default one."""
        if isinstance(x, Symbol):
            return x.value if x.taken is self.taken or not x.value.is_float else _into_branch(x.value, self.taken)
        kind = bool if isinstance(x, np.bool_) else number_type(x)
        if isinstance(x, tuple):
            raise NoExpression("there are several results")
        if kind is None:
            hint = ": pass it as an argument" if isinstance(x, Tensor | np.ndarray) else ""
            raise Untraceable(f"an elementwise formula works on numbers, but got {type(x).__name__}{hint}")
        return constant(x, (self.float_dtype if kind is float else dtypes.of_number(kind)).name)

    def apply(self, op: Pointwise, args: tuple[object, ...]) -> Symbol:
        count = len(args) - op.settings
        values = {i: self.read(x) for i, x in enumerate(args[:count]) if x is not None}
        operands: list[Any] = [None] * count
        for i, value in values.items():
            if number_type(args[i]) is int and i not in op.tensors:
                operands[i] = Scalar(i, int)
            else:
                operands[i] = Ref(i, 0, layout_of((), dtypes.BY_NAME[value.dtype]))
        formula = op.value_of((*operands, *args[count:]))[2]
        # A check, such as that of an integer divisor, applies only where this branch is taken.
        skipped = variable(count, "bool")
        checks = {x: require(x.args[1] | skipped, x.args[0], *x.value) for x in walk([formula]) if x.op == "require"}
        inputs = {variable(i, value.dtype): value for i, value in values.items()} | {skipped: ~self.taken}
        return Symbol(substitute(substitute([formula], checks), inputs)[0], self)


def _too_many_paths() -> NoReturn:
    raise NoExpression(f"there are more than {MAX_PATHS} ways through this formula")


def trace(function: Callable[..., object], inputs: Sequence[Expr | None], dtype: dtypes.dtype) -> Expr:
    """What the function returns. An exception in a branch is raised when an element takes that branch."""
    outcomes: list[tuple[Expr, Expr]] = []
    failures: list[tuple[Expr, Exception]] = []
    waiting: list[list[bool]] = [[]]
    while waiting:
        if len(outcomes) + len(failures) == MAX_PATHS:
            _too_many_paths()
        given = waiting.pop()
        path = _Path(given, dtype)
        try:
            result = path.read(function(*[None if x is None else Symbol(x, path) for x in inputs]))
            outcomes.append((path.taken, result))
        except Exception as error:
            if isinstance(error, Untraceable) or not path.conditions:
                raise
            failures.append((path.taken, error))
        waiting += [[*path.answers[:i], False] for i in range(len(given), len(path.answers))]
    if not outcomes:
        raise failures[0][1]
    value = _joined(outcomes, dtype)
    for taken, failure in failures:
        kind = next(cls for cls in type(failure).__mro__ if cls.__module__ == "builtins")
        value = require(~taken, value, kind, str(failure))
    return value


def _joined(outcomes: list[tuple[Expr, Expr]], dtype: dtypes.dtype) -> Expr:
    """A condition stays a bool. Any other result is at least of the arguments' kind, so `return 0` gives a float."""
    common = dtypes.promote([(value.op == "constant", dtypes.BY_NAME[value.dtype]) for _, value in outcomes])
    if common is not dtypes.bool and common.category < dtype.category:
        common = dtype
    joined = cast(outcomes[-1][1], common.name)
    for taken, value in outcomes[-2::-1]:
        joined = expr.where(taken, cast(value, common.name), joined)
    return joined
