"""Symbols: ints and floats that compute on a tape.

Comparing one adds a guard. Any use that needs a real number, such as `range(n)` or a hash, pins the symbol: it adds a
guard of equality. So a use that this file does not know costs speed, and never a result.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from numbagrad.runtime.instructions import LIMIT, Op
from numbagrad.symbols import polynomials
from numbagrad.symbols.polynomials import Polynomial, add, constant, multiply
from numbagrad.symbols.tape import Atom, Guarding, Tape, current

T = TypeVar("T")
FLOAT_OPS = {
    operator.add: Op.FLOAT_ADD,
    operator.sub: Op.FLOAT_SUBTRACT,
    operator.mul: Op.FLOAT_MULTIPLY,
    operator.truediv: Op.FLOAT_DIVIDE,
}


class Symbol:
    """`value` is what it stands for in this run. `isinstance` takes it for a number of that type."""

    __slots__ = ("_known", "_term", "tape", "value")

    def __init__(self, tape: Tape, term: Polynomial, value: Any) -> None:
        self.tape, self._term, self.value, self._known = tape, term, value, len(tape.known)

    @property
    def term(self) -> Polynomial:
        if self._known != len(self.tape.known):
            self._term, self._known = self.tape.normal(self._term), len(self.tape.known)
        return self._term

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def pin(self) -> Any:
        """Its value, which the tape from now on holds it to."""
        tape = self.tape
        if tape is current() and tape.guarding is not Guarding.ALL_BUT_VALUES:
            if type(self) is IntSymbol:
                tape.is_zero(add(self.term, constant(self.value), -1), True)
            else:  # by its bits, as 0.0 is not -0.0
                tape.guard(Op.EQUAL, self.term, _float_term(tape, self.value), True)
        return self.value

    def __hash__(self) -> int:
        return hash(self.value if self.tape.guarding is Guarding.ALL_BUT_DIFFERENCES else self.pin())

    def __bool__(self) -> bool:
        return not _is_equal(self, 0)

    def __neg__(self) -> Any:
        return _arithmetic(operator.mul, self, -1)

    def __pos__(self) -> Symbol:
        return self

    def __abs__(self) -> Any:
        return -self if _is_less(self, 0) else _arithmetic(operator.add, self, 0)  # which makes 0.0 of -0.0

    def __floor__(self) -> Any:
        value, tape = math.floor(self.value), self.tape
        if type(self) is IntSymbol or tape is not current() or abs(value) >= LIMIT:
            return self if type(self) is IntSymbol else math.floor(self.pin())
        term = tape.atom(Atom(Op.FLOOR, self.term))
        tape.guard(Op.EQUAL, term, term, True)  # so that it is computed, and its range checked, even if it is not used
        return _integer(tape, term, value)

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __trunc__(self) -> Any:
        return math.ceil(self) if _is_less(self, 0) else math.floor(self)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)
        return getattr(self.pin(), name)

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[object]]:
        return type(self.value), (self.pin(),)

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(self.pin(), dtype)

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: object, **options: object) -> Any:
        return getattr(function, method)(*map(pinned, inputs), **options)


class IntSymbol(Symbol):
    __slots__ = ()

    def __index__(self) -> int:
        return self.pin()

    def bit_length(self) -> int:
        """Its guard holds up to the next power of two."""
        length = self.value.bit_length()
        pinned(abs(self) // max((1 << length) // 2, 1))
        return length

    def __invert__(self) -> Any:
        return _arithmetic(operator.sub, -1, self)


class FloatSymbol(Symbol):
    __slots__ = ()


def hint(x: T) -> T:
    """What a symbol stands for in this run, with no guard. Anything else is returned as it is."""
    return x.value if type(x) in _SYMBOLS else x  # type: ignore[attr-defined]


def pinned(x: T) -> T:
    """The same, with a guard."""
    return x.pin() if type(x) in _SYMBOLS else x  # type: ignore[attr-defined]


def as_index(x: Any) -> int:
    """`operator.index`, which leaves a symbol symbolic."""
    return x if type(x) is IntSymbol and x.tape is current() else operator.index(x)  # type: ignore[return-value]


def symbol_for(tape: Tape, value: int, least: int = -LIMIT) -> Any:
    """The tape's next input."""
    tape.inputs[-1] = IntSymbol(tape, tape.atom(Atom(Op.INPUT, tape.next_input()), (least, LIMIT)), value)
    return tape.inputs[-1]


def float_from_bits(word: Any) -> float:
    """The float64 in a word, which may be an input of the tape. A float is returned as it is."""
    if isinstance(word, float):
        return word
    (value,) = struct.unpack("d", struct.pack("q", hint(word)))
    if type(word) is not IntSymbol or word.tape is not current():
        return value
    tape, number = word.tape, word.tape.atoms[word.term[0][0][0]].a
    tape.inputs[number] = FloatSymbol(tape, tape.atom(Atom(Op.RAW_INPUT, number)), value)
    return tape.inputs[number]


def _integer(tape: Tape, term: Polynomial, value: int) -> Any:
    return IntSymbol(tape, term, value) if term and term[-1][0] else value


def term_of(x: Any) -> Polynomial:
    """The term of an int, or of a symbol on its own tape."""
    return x.term if type(x) in _SYMBOLS else constant(x)


def _int_term(x: Any) -> Polynomial:
    return x.term if type(x) is IntSymbol and x.tape is current() else constant(hint(x))


def _float_term(tape: Tape, x: Any) -> Polynomial:
    if type(x) in _SYMBOLS and x.tape is tape:
        return x.term if type(x) is FloatSymbol else tape.atom(Atom(Op.TO_FLOAT, x.term))
    return tape.atom(Atom(Op.CONSTANT, struct.unpack("q", struct.pack("d", hint(x)))[0]))


def _tape_of(*operands: Any) -> Tape | None:
    """This thread's, if one of them is on it, and the others are numbers that it can hold."""
    tape, is_on_it = current(), False
    for x in operands:
        if type(x) in _SYMBOLS:
            is_on_it |= x.tape is tape
        elif type(x) is not float and (type(x) not in (int, bool) or not -(2**63) <= x < 2**63):
            return None
    return tape if is_on_it else None


def _by_value(function: Callable[..., Any], *operands: Any) -> Any:
    """Other objects, such as tensors, get their turn at the operator."""
    if all(isinstance(x, numbers.Number | np.ndarray | np.generic) for x in operands):
        return function(*map(pinned, operands))
    return NotImplemented


def _arithmetic(function: Callable[..., Any], a: Any, b: Any) -> Any:
    if not (tape := _tape_of(a, b)):
        return _by_value(function, a, b)
    value = function(hint(a), hint(b))
    if type(value) is not int:
        return apply(function, a, b)
    x, y = _int_term(a), _int_term(b)
    if function is operator.add or function is operator.sub:
        return _integer(tape, add(x, y, 1 if function is operator.add else -1), value)
    if function is operator.mul:
        return _integer(tape, multiply(x, y), value)
    if function is operator.floordiv or function is operator.mod:
        return _integer(tape, _divided(tape, x, y, function is operator.mod), value)
    return _with_constant(function, *((b, a) if function is operator.and_ and type(b) is IntSymbol else (a, b)))


def _with_constant(function: Callable[..., Any], a: Any, b: Any) -> Any:
    b = pinned(b)
    if function is operator.pow and b <= 8:
        return math.prod([a] * b)
    if function in (operator.lshift, operator.rshift) and b < 32:
        return a * (1 << b) if function is operator.lshift else a // (1 << b)
    if function is operator.and_ and b < 0 and not -b & (-b - 1):
        return a // -b * -b
    if function is operator.and_ and b >= 0 and not b & (b + 1):
        return a % (b + 1)
    return a // 2 * 2 + 1 if function is operator.or_ and b == 1 else function(pinned(a), b)


def _divided(tape: Tape, a: Polynomial, b: Polynomial, wants_remainder: bool) -> Polynomial:
    tape.is_zero(b, False)
    if tape.bounds(a)[0] >= 0 and tape.bounds(add(a, b, -1))[1] < 0:
        return a if wants_remainder else ()
    quotient, rest = polynomials.divide(a, b)
    if not rest or (tape.bounds(rest)[0] >= 0 and tape.bounds(add(rest, b, -1))[1] < 0):
        return rest if wants_remainder else quotient
    (low, high), (least, most) = tape.bounds(rest), tape.bounds(b)
    if wants_remainder:
        return tape.atom(Atom(Op.REMAINDER, rest, b), (0, most - 1) if least > 0 else (-LIMIT, LIMIT))
    corners = [x // y for x in (low, high) for y in (least, most)] if least > 0 else [-LIMIT, LIMIT]
    return add(quotient, tape.atom(Atom(Op.QUOTIENT, rest, b), (min(corners), max(corners))))


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """A function from one or two floats to a float."""
    tape = _tape_of(*operands)
    if not tape or not _fit_floats(*operands):
        return function(*map(pinned, operands))
    values = list(map(hint, operands))
    value, terms = function(*values), [_float_term(tape, x) for x in operands]
    # A power of two ints is a float for one exponent, and an int for another.
    if type(value) is not float or math.isnan(value) or (function is operator.pow and float not in map(type, values)):
        return function(*map(pinned, operands))
    if function is operator.truediv:
        _is_equal(operands[1], 0)
    if function in FLOAT_OPS:
        return FloatSymbol(tape, tape.atom(Atom(FLOAT_OPS[function], terms[0], terms[1])), value)
    term = tape.atom(Atom(Op.APPLY_TWO if terms[1:] else Op.APPLY_ONE, terms[0], terms[-1], function))
    tape.guard(Op.EQUAL, term, term, True)  # it may raise, even if it is not used
    return FloatSymbol(tape, term, value)


def _fit_floats(*operands: Any) -> bool:
    return all(type(x) is float or abs(x) < LIMIT for x in map(hint, operands))


def _comparison(function: Callable[..., bool], op: Op, a: Any, b: Any) -> Any:
    """`function` is `<`, `<=` or `==`, and `op` is the same for floats."""
    if not (tape := _tape_of(a, b)):
        return _by_value(function, a, b)
    truth = function(hint(a), hint(b))
    if type(hint(a)) is float or type(hint(b)) is float:
        if not _fit_floats(a, b):
            return function(pinned(a), pinned(b))
        return tape.guard(op, _float_term(tape, a), _float_term(tape, b), truth)
    if function is operator.le:
        return not tape.is_negative(add(_int_term(b), _int_term(a), -1), not truth)
    if function is operator.lt:
        return tape.is_negative(add(_int_term(a), _int_term(b), -1), truth)
    # Extents of 0 and 1 change what a loop means, so those differences are guarded in any case.
    if not truth and tape.guarding is Guarding.ALL_BUT_DIFFERENCES and not (type(b) is int and b in (0, 1)):
        return False
    return tape.is_zero(add(_int_term(a), _int_term(b), -1), truth)


_is_less = functools.partial(_comparison, operator.lt, Op.FLOAT_LESS)
_is_at_most = functools.partial(_comparison, operator.le, Op.FLOAT_AT_MOST)
_is_equal = functools.partial(_comparison, operator.eq, Op.FLOAT_EQUAL)


def _is_unequal(a: Any, b: Any) -> Any:
    return not _is_equal(a, b) if _tape_of(a, b) else _by_value(operator.ne, a, b)


def _extreme(function: Callable[..., Any], op: Op, a: Any, b: Any) -> Any:
    tape, value = _tape_of(a, b), function(hint(a), hint(b))
    if not tape or type(hint(a)) is not int or type(hint(b)) is not int:
        return function(a, b)
    x, y = _int_term(a), _int_term(b)
    least, most = tape.bounds(add(x, y, -1))
    if least >= 0 or most <= 0:
        return a if (least >= 0) == (function is max) else b
    low, high = map(function, tape.bounds(x), tape.bounds(y))
    return _integer(tape, tape.atom(Atom(op, x, y), (low, high)), value)


def lesser(a: int, b: int) -> int:
    """`min` with no branch, so that one template serves on both sides."""
    return min(a, b) if type(a) is type(b) is int else _extreme(min, Op.LESSER, a, b)


def greater(a: int, b: int) -> int:
    """`max` with no branch."""
    return max(a, b) if type(a) is type(b) is int else _extreme(max, Op.GREATER, a, b)


_SYMBOLS = IntSymbol, FloatSymbol


def _add_operator(name: str, function: Callable[[Any, Any], Any], reflected: str) -> None:
    setattr(Symbol, f"__{name}__", lambda self, other: function(self, other))
    setattr(Symbol, f"__{reflected}__", lambda self, other: function(other, self))


def _add_conversion(function: Callable[..., Any]) -> None:
    setattr(Symbol, f"__{function.__name__}__", lambda self, *more: function(self.pin(), *map(pinned, more)))


def _divmod(a: Any, b: Any) -> Any:
    return (a // b, a % b) if _tape_of(a, b) else _by_value(divmod, a, b)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    _add_operator(_name, functools.partial(_arithmetic, getattr(operator, f"__{_name}__")), f"r{_name}")
_add_operator("divmod", _divmod, "rdivmod")
_add_operator("lt", _is_less, "gt")
_add_operator("le", _is_at_most, "ge")
Symbol.__eq__ = lambda self, other: _is_equal(self, other)  # type: ignore[method-assign]
Symbol.__ne__ = lambda self, other: _is_unequal(self, other)  # type: ignore[method-assign]
for _function in (int, float, complex, round, str, repr, format):
    _add_conversion(_function)
