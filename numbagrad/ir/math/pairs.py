"""Complex arithmetic as real arithmetic on pairs. It is done last, so that derivatives and fusion see whole numbers."""

import math
from collections.abc import Iterable, Mapping

from numbagrad.ir.expr import Expr, copysign, fma, is_zero, node, pair, sqrt, walk, where
from numbagrad.ir.math.powers import hypot


def _product(a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    if is_zero(b) or is_zero(d):
        return pair(a * c, a * d if is_zero(b) else b * c)
    return pair(fma(a, c, -(b * d)), a * d + b * c)  # with no fma in the second, z * conj(z) is exactly real


def _quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    """Smith's method, which never squares the divisor."""
    if is_zero(d):
        return pair(a / c, b / c)
    is_flat, by_zero = abs(c) >= abs(d), c.eq(0) & d.eq(0)
    large, small = where(is_flat, c, d), where(is_flat, d, c)
    ratio = where(by_zero, 0, small / large)
    scale = 1 / fma(small, ratio, large)
    x, y = where(is_flat, fma(b, ratio, a), fma(a, ratio, b)), where(is_flat, fma(-a, ratio, b), fma(b, ratio, -a))
    return pair(x * scale, y * scale)


def _root(a: Expr, b: Expr) -> Expr:
    large = where(abs(b).eq(math.inf), math.inf, sqrt(0.5 * hypot(a, b) + 0.5 * abs(a)))
    small = where(large.eq(0), 0, where(abs(b).eq(math.inf), math.inf, abs(b) / (2 * large)))
    return pair(where(a >= 0, large, small), copysign(where(a >= 0, small, large), b))


def _in_reals(x: Expr, args: list[Expr]) -> Expr:
    """`x` on these arguments, of which each complex one is a `pair`."""
    parts = [part for z in args if z.is_complex for part in z.args]
    match x.op if parts else "":
        case "add":
            return pair(parts[0] + parts[2], parts[1] + parts[3])
        case "sub":
            return pair(parts[0] - parts[2], parts[1] - parts[3])
        case "neg":
            return pair(-parts[0], -parts[1])
        case "mul" | "div" | "sqrt" | "abs":
            return {"mul": _product, "div": _quotient, "sqrt": _root, "abs": hypot}[x.op](*parts)  # type: ignore[operator]
        case "eq" | "ne":
            same = parts[0].eq(parts[2]) & parts[1].eq(parts[3])
            return same if x.op == "eq" else ~same
        case "where":
            return pair(where(args[0], parts[0], parts[2]), where(args[0], parts[1], parts[3]))
        case "real" | "imag":
            return parts[x.op == "imag"]
        case "require":
            return pair(node(x.op, parts[0].dtype, parts[0], args[1], value=x.value), parts[1])
    return args[0] if x.op == "define" else node(x.op, x.dtype, *args, value=x.value)


def expanded(roots: Iterable[Expr], inputs: Mapping[Expr, Expr]) -> list[Expr]:
    """The roots with nothing complex under them: a complex one becomes a `pair`. So must each complex input."""
    roots, done = list(roots), dict(inputs)
    for x in walk(roots):
        if x not in done:
            done[x] = _in_reals(x, [done[arg] for arg in (x.args[:1] if x.op == "define" else x.args)])
    return [done[root] for root in roots]
