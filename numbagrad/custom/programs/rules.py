"""Formulas as ops, and their derivatives, which are those of the tensors' own elementwise functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Op
from numbagrad.ir import calculus, expr
from numbagrad.ir.expr import Expr, substitute, variable, walk
from numbagrad.ir.math import elementary, powers, special, trigonometry

# These call the C library, as Numba does, so that a program's values are the ones that its function computes.
_IN_LIBM = {
    elementary: "exp log tanh",
    powers: "exp2 expm1 log1p log2 log10 sinh cosh asinh acosh atanh hypot",
    special: "erf erfc lgamma",
    trigonometry: "sin cos tan atan atan2 asin acos",
}
LIBM: dict[str, Any] = {name: getattr(module, name) for module, names in _IN_LIBM.items() for name in names.split()}
LIBM["pow"] = powers.power
LIBM["tgamma"] = expr.define(lambda g, out, x: g * out * special.polygamma(0)(x))(lambda x: expr.libm("tgamma", x))
_NAMES = {vars(function)["derivative"]: name for name, function in LIBM.items()}
_NAMES[vars(elementary.exp_nonpositive)["derivative"]] = "exp"
CHEAP_NODES = 12


@functools.cache
def libm(name: str, dtype: str, count: int) -> Expr:
    inputs = [variable(i, dtype) for i in range(count)]
    return expr.node("define", dtype, expr.libm(name, *inputs), *inputs, value=vars(LIBM[name])["derivative"])


@functools.cache
def is_cheap(formula: Expr) -> bool:
    """Whether computing it again takes no longer than keeping it."""
    nodes = walk([formula])
    return len(nodes) <= CHEAP_NODES and not any(
        x.op in ("libm", "rarely") or (x.op == "rem" and x.is_float) for x in nodes
    )


def _operands(node: Expr) -> tuple[Expr, ...]:
    return node.args[1:] if node.op == "define" else node.args[:1] if node.op == "require" else node.args


@functools.cache
def _on_variables(node: Expr) -> Expr:
    operands = _operands(node)
    if node.op == "define" and node.value in _NAMES and node.is_float:
        return libm(_NAMES[node.value], node.dtype, len(operands))
    inputs = [variable(i, x.dtype) for i, x in enumerate(operands)]
    body = substitute(node.args[:1], dict(zip(operands, inputs, strict=True))) if node.op == "define" else []
    return expr.node(node.op, node.dtype, *body, *inputs, value=node.value)


def evaluate(root: Expr, inputs: Sequence[Value], divide: Callable[[Value, Value], Value] = Value.__truediv__) -> Value:
    """Write an op for each node of an expression. A defined function stays whole, and keeps its rule."""
    values: dict[Expr, Value] = {}
    for node in walk([root], _operands):
        args = [values[x] for x in _operands(node)]
        match node.op:
            case "input":
                values[node] = inputs[node.value]
            case "constant":
                values[node] = build.constant(node.value, node.dtype)
            case "require":
                values[node] = args[0]
            case "div" if node.is_float:
                values[node] = divide(*args)
            case _:
                values[node] = build.formula(_on_variables(node), args)
    return values[root]


class _Partial(NamedTuple):
    """A rule, in terms of the op's arguments, then its result, then the derivative that it is applied to."""

    rule: Expr
    selects: bool  # it may drop the derivative
    scales: bool  # it multiplies by something that may not be finite


@functools.cache
def _partial(formula: Expr, position: int, count: int) -> _Partial:
    x = next(x for x in expr.variables([formula]) if x.value == position)
    result, g = variable(count, formula.dtype), variable(count + 1, formula.dtype)
    (rule,) = substitute(calculus.gradients([(formula, g)], [x]), {formula: result})
    nodes = walk([rule], _operands)
    scales = any(node.op == "input" and node.is_float and node is not g for node in nodes)
    return _Partial(rule, any(node.op == "where" for node in nodes), scales)


@expr.define(lambda g, out, x, gate: (g, None))
def _unless_zero(x: Expr, gate: Expr) -> Expr:
    return expr.where(gate.eq(0), 0, x)


@functools.cache
def _gating(dtype: str, gate: str) -> Expr:
    return _unless_zero(variable(0, dtype), variable(1, gate))


class Slope(NamedTuple):
    """A tangent or an adjoint. It is `value`, except that it is zero wherever `gate` is.

    A value that goes unused has the adjoint zero, and zero times its infinite or NaN partial must stay zero. A chain
    of rules shares one gate, so the test is made once, at the chain's end.
    """

    value: Value
    gate: Value
    is_exact: bool = True  # whether `value` is right as it is

    @staticmethod
    def of(value: Value) -> "Slope":
        return Slope(value, value)

    def settled(self) -> Value:
        if self.is_exact or self.gate.constant:
            return self.value
        return build.formula(_gating(self.value.dtype, self.gate.dtype), [self.value, self.gate])

    def plus(self, other: "Slope | None") -> "Slope":
        if other is None:
            return self
        if self.gate is other.gate:
            return Slope(self.value + other.value, self.gate, self.is_exact and other.is_exact)
        return Slope.of(self.settled() + other.settled())


def through(op: Op, position: int, operands: Sequence[Value], slope: Slope, dtype: str) -> Slope | None:
    """A slope times the partial derivative of a formula by one argument. `operands` are its arguments and result."""
    if op.info.op == "cast":
        return slope._replace(value=build.cast(slope.value, dtype))
    rule, selects, scales = _partial(op.info, position, len(op.args))
    if expr.is_zero(rule):
        return None
    # A reciprocal is shared among the rules, and is off the chain of operations that wait for each other.
    given = build.cast(slope.value, op.results[0].dtype)
    value = build.cast(evaluate(rule, [*operands, given], lambda a, b: a * (1 / b)), dtype)
    result = Slope(value, slope.gate, slope.is_exact and not scales)
    return Slope.of(result.settled()) if selects else result
