"""Polynomials with integer coefficients, in one normal form, so that `(n * 4) * m == n * (m * 4)` needs no guard."""

from collections.abc import Sequence
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # the numbers of its variables, in order
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]  # each with its coefficient, in order, and none with 0
Bounds: TypeAlias = tuple[int, int]


def constant(value: int) -> Polynomial:
    return (((), int(value)),) if value else ()


def variable(number: int) -> Polynomial:
    return (((number,), 1),)


def value_of(a: Polynomial) -> int | None:
    """None unless it is a constant."""
    return 0 if not a else None if a[-1][0] else a[0][1]


def _normal(terms: dict[Monomial, int]) -> Polynomial:
    return tuple(sorted([term for term in terms.items() if term[1]]))


def add(a: Polynomial, b: Polynomial, times: int = 1) -> Polynomial:
    """a + times * b"""
    terms = dict(a)
    for monomial, coefficient in b:
        terms[monomial] = terms.get(monomial, 0) + times * coefficient
    return _normal(terms)


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    terms: dict[Monomial, int] = {}
    for left, x in a:
        for right, y in b:
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + x * y
    return _normal(terms)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def divide(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Some q and r with a = q * b + r. Where b divides a, r is usually 0."""
    (factors, scale), terms = max(b, key=lambda term: (len(term[0]), term[0])), {}
    for monomial, coefficient in a:
        if not coefficient % scale and (rest := _without(monomial, factors)) is not None:
            terms[rest] = coefficient // scale
    quotient = _normal(terms)
    return quotient, add(a, multiply(quotient, b), -1)


def bounds(a: Polynomial, ranges: Sequence[Bounds]) -> Bounds:
    """The least and the most that it can be, given that of each variable."""
    least = most = 0
    for monomial, coefficient in a:
        low = high = coefficient
        for number in monomial:
            x, y = ranges[number]
            corners = low * x, low * y, high * x, high * y
            low, high = min(corners), max(corners)
        least, most = least + low, most + high
    return least, most
