"""Derivatives of expressions. They are expressions too, so every order is a fused kernel."""

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.ir.expr import Expr, cast, conj, constant, copysign, imag, pair, real, trunc, walk, where


def sign(x: Expr) -> Expr:
    """-1, 0 or 1, and 0 for NaN. A complex number's is its direction."""
    if x.is_complex:
        size = where(x.eq(0), 1, abs(x))
        return where(x.eq(0), 0, pair(real(x) / size, imag(x) / size))
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def _zero(g: Expr, out: Expr, x: Expr) -> Expr:
    return constant(0, g.dtype)


_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda g, out, a, b: (g, g),
    "sub": lambda g, out, a, b: (g, -g),
    "mul": lambda g, out, a, b: (g * b, g * a),
    "div": lambda g, out, a, b: (g / b, -g * (a / b / b)),
    "rem": lambda g, out, a, b: (g, -g * trunc(a / b)),
    "fma": lambda g, out, a, b, c: (g * b, g * a, g),
    "neg": lambda g, out, x: -g,
    "abs": lambda g, out, x: cast(g, x.dtype) * sign(x),
    "pair": lambda g, out, a, b: (real(g), imag(g)),
    "real": lambda g, out, z: pair(g, 0),
    "imag": lambda g, out, z: pair(0, g),
    "sqrt": lambda g, out, x: g / (2 * out),
    "cast": lambda g, out, x: cast(g, x.dtype),
    "where": lambda g, out, condition, a, b: (None, where(condition, g, 0), where(condition, 0, g)),
    "copysign": lambda g, out, a, b: (g * sign(a) * copysign(1, b), None),
    "require": lambda g, out, x, condition: (g, None),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), _zero),
}


def _differentiated_args(expr: Expr) -> tuple[Expr, ...]:
    return expr.args[1:] if expr.op == "define" else expr.args


def gradients(seeds: Sequence[tuple[Expr, Expr]], inputs: Sequence[Expr]) -> list[Expr]:
    """The gradient of each input, given pairs of an output and its upstream gradient."""
    order = walk((output for output, _ in seeds), _differentiated_args)
    wanted = set(inputs)
    for expr in order:
        if (expr.is_float or expr.is_complex) and not wanted.isdisjoint(_differentiated_args(expr)):
            wanted.add(expr)
    totals: dict[Expr, Expr] = {}
    for output, seed in seeds:
        _add(totals, output, seed)
    for expr in reversed(order):
        if expr.args and expr in wanted and expr in totals:
            for arg, part in _partials(expr, totals[expr]):
                if part is not None and arg in wanted:
                    _add(totals, arg, part)
    return [totals[x] if x in totals else constant(0, x.dtype) for x in inputs]


def _partials(expr: Expr, g: Expr) -> Any:
    rule = expr.value if expr.op == "define" else _RULES.get(expr.op)
    if rule is None:
        raise NotImplementedError(f"the derivative of {expr.value or expr.op} is not implemented")
    args = _differentiated_args(expr)
    # A holomorphic function keeps its real rule, but a gradient takes the conjugate of the derivative.
    turn = conj if expr.is_complex and expr.op in ("mul", "div", "sqrt", "define") else lambda x: x
    parts = rule(turn(g), expr, *args)
    return zip(
        args, [None if x is None else turn(x) for x in (parts if isinstance(parts, tuple) else (parts,))], strict=True
    )


def _add(totals: dict[Expr, Expr], expr: Expr, part: Expr) -> None:
    if expr in totals:
        # The 16-bit floats have no arithmetic of their own.
        dtype = "float32" if expr.dtype.endswith("float16") else expr.dtype
        part = cast(cast(totals[expr], dtype) + cast(part, dtype), expr.dtype)
    totals[expr] = part
