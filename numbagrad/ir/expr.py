"""Typed scalar expressions. A formula is a Python function of them, which the loop generator turns into vector code.

Nothing is promoted: both sides of an operator have one dtype, and a Python number takes the other side's.
"""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from numbagrad.runtime import host

BITS = {"bool": 8, "uint8": 8, "int8": 8, "uint16": 16, "int16": 16, "int32": 32, "int64": 64}
BITS |= {"uint32": 32, "uint64": 64, "float16": 16, "bfloat16": 16, "float32": 32, "float64": 64}
BITS |= {"complex64": 64, "complex128": 128}
PARTS = {"complex64": "float32", "complex128": "float64"}
# What can be done with a complex number. `pairs.py` writes each in real arithmetic.
_COMPLEX_OPS = (
    "sealed",
    "add",
    "sub",
    "mul",
    "div",
    "neg",
    "abs",
    "sqrt",
    "eq",
    "ne",
    "where",
    "real",
    "imag",
    "require",
    "define",
)
UNSIGNED = ("bool", "uint8", "uint16", "uint32", "uint64")

Term: TypeAlias = "Expr | float"
Formula = TypeVar("Formula", bound=Callable[..., Any])
ON_COMPLEX: dict[object, Callable[..., Expr]] = {}  # a defined function's body for complex arguments
_interned: weakref.WeakValueDictionary[tuple[object, ...], Expr] = weakref.WeakValueDictionary()


def _operator(op: str, swap: bool = False, result: str | None = None) -> Callable[[Expr, Term], Expr]:
    def method(self: Expr, other: Term) -> Expr:
        a, b = unify(other, self) if swap else unify(self, other)
        return node(op, result or a.dtype, a, b)

    return method


class Expr:
    """Interned, so equal expressions are one object. `==` compares identity: use `eq` and `ne` in formulas."""

    __slots__ = ("__weakref__", "args", "digest", "dtype", "has_complex", "op", "value")
    op: str
    dtype: str
    args: tuple[Expr, ...]
    value: Any
    has_complex: bool  # whether it or anything under it is complex
    digest: bytes  # a hash of what is computed, which is the same in every process

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    # On integers these two truncate, and give 0 for a divisor of 0.
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    rem = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    # A count outside the type's width shifts every bit out.
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt", result="bool"), _operator("lt", swap=True, result="bool")
    __le__, __ge__ = _operator("le", result="bool"), _operator("le", swap=True, result="bool")
    eq, ne = _operator("eq", result="bool"), _operator("ne", result="bool")

    def __neg__(self) -> Expr:
        return node("neg", self.dtype, self)

    def __abs__(self) -> Expr:
        return node("abs", PARTS.get(self.dtype, self.dtype), self)

    def __invert__(self) -> Expr:
        return node("not", self.dtype, self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on its argument: use where(condition, a, b), & and |")

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>"

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_complex(self) -> bool:
        return self.dtype in PARTS


class NotForComplex(NotImplementedError):
    """A formula needs something that complex numbers lack, such as an order."""


def node(op: str, dtype: str, *args: Expr, value: Any = None) -> Expr:
    text = repr(value) if op != "define" else ""  # a definition computes just what its body does
    key = (op, dtype, args, text or value)
    expr = _interned.get(key)
    if expr is None:
        if op not in _COMPLEX_OPS and any(arg.is_complex for arg in args):
            raise NotForComplex("this op is not implemented for complex numbers")
        expr = Expr()
        expr.has_complex = dtype in PARTS or any(arg.has_complex for arg in args)
        expr.op, expr.dtype, expr.args, expr.value = op, dtype, args, value
        content = b"".join([f"{op} {dtype} {text}".encode(), *(arg.digest for arg in args)])
        expr.digest = hashlib.blake2b(content, digest_size=16).digest()
        expr = _interned.setdefault(key, expr)
    return expr


def variable(index: int, dtype: str) -> Expr:
    return node("input", dtype, value=index)


def constant(value: Term, dtype: str) -> Expr:
    if isinstance(value, Expr):
        return value
    if dtype in PARTS:
        return pair(constant(value.real, PARTS[dtype]), value.imag)
    if dtype in ("float16", "bfloat16"):
        return cast(constant(value, "float32"), dtype)
    return node(
        "constant", dtype, value=float(value) if "float" in dtype else bool(value) if dtype == "bool" else int(value)
    )


def unify(*operands: Term) -> list[Expr]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"a formula's operands must have one dtype, but have {sorted(dtypes) or 'none'}: use cast")
    dtype = dtypes.pop()
    return [constant(operand, dtype) for operand in operands]


def where(condition: Expr, a: Term, b: Term) -> Expr:
    a, b = unify(a, b)
    return node("where", a.dtype, cast(condition, "bool"), a, b)


def fma(a: Term, b: Term, c: Term) -> Expr:
    """a * b + c, rounded once on a CPU that can. Nothing else is ever contracted."""
    a, b, c = unify(a, b, c)
    return node("fma", a.dtype, a, b, c) if a.is_float else a * b + c


def copysign(magnitude: Term, sign: Term) -> Expr:
    magnitude, sign = unify(magnitude, sign)
    return node("copysign", sign.dtype, magnitude, sign)


def _instruction(op: str) -> Callable[[Expr], Expr]:
    return lambda x: node(op, x.dtype, x) if x.is_float or x.is_complex else x


sqrt, floor, ceil, trunc, rint = map(_instruction, ("sqrt", "floor", "ceil", "trunc", "rint"))


def pair(real: Term, imag: Term) -> Expr:
    """The complex number with these parts."""
    real, imag = unify(real, imag)
    return node("pair", f"complex{2 * BITS[real.dtype]}", real, imag)


def real(z: Expr) -> Expr:
    return z.args[0] if z.op == "pair" else node("real", PARTS[z.dtype], z) if z.is_complex else z


def imag(z: Expr) -> Expr:
    return z.args[1] if z.op == "pair" else node("imag", PARTS[z.dtype], z) if z.is_complex else constant(0, z.dtype)


def conj(z: Expr) -> Expr:
    if not z.is_complex or is_zero(imag(z)):
        return z
    return pair(real(z), imag(z).args[0] if imag(z).op == "neg" else -imag(z))


def is_zero(x: Expr) -> bool:
    """Whether it is the constant 0, as the imaginary part of a real number is."""
    return x.op == "constant" and not x.value


def isnan(x: Expr) -> Expr:
    return x.ne(x)


def maximum(a: Term, b: Term) -> Expr:
    """The larger one, or NaN if either is."""
    a, b = unify(a, b)
    return where(isnan(a), a, where(a > b, a, b))


def minimum(a: Term, b: Term) -> Expr:
    a, b = unify(a, b)
    return where(isnan(a), a, where(a < b, a, b))


def bitcast(x: Expr, dtype: str) -> Expr:
    return node("bitcast", dtype, x)


def cast(x: Expr, dtype: str) -> Expr:
    if x.dtype == dtype:
        return x
    if dtype in PARTS:
        return pair(cast(real(x), PARTS[dtype]), cast(imag(x), PARTS[dtype]) if x.is_complex else 0)
    if x.is_complex and dtype != "bool":
        return cast(real(x), dtype)
    if x.dtype in ("float16", "bfloat16"):
        return cast(_widen(x), dtype)
    if dtype in ("float16", "bfloat16"):
        return (_to_float16 if dtype == "float16" else _to_bfloat16)(cast(x, "float32"))
    return x.ne(0) if dtype == "bool" else node("cast", dtype, x)


def libm(name: str, *args: Expr) -> Expr:
    """A function of the C maths library, called for one element at a time. It has no derivative of its own."""
    return node("libm", args[0].dtype, *args, value=name)


def rarely(condition: Expr, name: str, args: tuple[Expr, ...], usual: Expr) -> Expr:
    """`where(condition, libm(name, *args), usual)`, at no cost for a vector in which the condition never holds."""
    return node("rarely", usual.dtype, condition, usual, *args, value=name)


def require(condition: Expr, x: Expr, error: type[Exception], message: str) -> Expr:
    """`x`, in a loop that raises if the condition fails for any element."""
    return node("require", x.dtype, x, condition, value=(error, message))


def define(derivative: Callable[..., Any]) -> Callable[[Formula], Formula]:
    """Give a formula its derivative, in place of the one that would be derived from its body.

    `derivative(g, out, *args)` is `g` times the partial derivative: one, or a tuple with one (or None) for each
    argument. Using `out` where possible lets autograd keep the result instead of the arguments.
    """

    def decorate(formula: Any) -> Any:
        @functools.wraps(formula)
        def defined(*args: Expr) -> Expr:
            body = (ON_COMPLEX.get(defined, formula) if args[0].is_complex else formula)(*args)
            return node("define", body.dtype, body, *args, value=derivative)

        vars(defined)["derivative"] = derivative
        return defined

    return decorate


def _conversion_derivative(g: Expr, out: Expr, x: Expr) -> Expr:
    return cast(g, x.dtype)


@define(_conversion_derivative)
def _widen(x: Expr) -> Expr:
    bits = cast(bitcast(x, "int16"), "int32")
    if x.dtype == "bfloat16":
        return bitcast(bits << 16, "float32")
    if host.WIDENS_FLOAT16:
        return node("cast", "float32", x)
    shifted = (bits & 0x7FFF) << 13
    special = bitcast(shifted | 0x7F800000, "float32")
    magnitude = where(shifted >= 0x7C00 << 13, special, bitcast(shifted, "float32") * 2.0**112)
    return copysign(magnitude, bitcast(bits, "float32"))


@define(_conversion_derivative)
def _to_bfloat16(x: Expr) -> Expr:
    bits = bitcast(x, "int32")
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return bitcast(cast(where(isnan(x), 0x7FC0, rounded), "int16"), "bfloat16")


@define(_conversion_derivative)
def _to_float16(x: Expr) -> Expr:
    bits = bitcast(abs(x), "int32")
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # Adding a half rounds a subnormal's bits into place at the bottom of the mantissa.
    subnormal = bitcast(abs(x) + 0.5, "int32") - 0x3F000000
    finite = where(abs(x) < 2.0**-14, subnormal, normal)
    magnitude = where(isnan(x), 0x7E00, where(abs(x) >= 65520.0, 0x7C00, finite))
    return bitcast(cast(magnitude | ((bitcast(x, "int32") >> 16) & 0x8000), "int16"), "float16")


def computed_args(expr: Expr) -> tuple[Expr, ...]:
    """The arguments that its value needs. A definition's others are there for its derivative."""
    return expr.args[:1] if expr.op == "define" else expr.args


def walk(roots: Iterable[Expr], children: Callable[[Expr], Iterable[Expr]] = computed_args) -> list[Expr]:
    """Every expression under the roots, each after its arguments. Fused chains are too deep for recursion."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, finished = stack.pop()
        if finished:
            order.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack += [(arg, False) for arg in reversed(tuple(children(expr)))]
    return order


def substitute(roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    roots, done = list(roots), dict(replacements)
    for expr in walk(roots, lambda expr: () if expr in replacements else expr.args):
        if expr not in done:
            args = tuple(done[arg] for arg in expr.args)
            done[expr] = expr if args == expr.args else node(expr.op, expr.dtype, *args, value=expr.value)
    return [done[root] for root in roots]


def variables(roots: Iterable[Expr]) -> list[Expr]:
    """The inputs that the roots depend on, in order of first use."""
    return [expr for expr in walk(roots, lambda expr: expr.args) if expr.op == "input"]
