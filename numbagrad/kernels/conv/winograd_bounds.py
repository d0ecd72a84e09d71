"""Which of Winograd's results can be trusted.

A direct sum errs in proportion to its own terms' magnitudes. Winograd's method errs in proportion to its noise: the
root of the sum, over channels or tiles, of one operand's energy times the other's. An energy is the sum of squares of a
whole tile or filter. So a result stands only where its own terms provably add up to a fair part of the noise.

Squares overflow before the transforms do. Huge values, infinities and NaNs therefore never pass.
"""

import functools
import math
import operator

from numbagrad.codegen.simd import any_lane, formula, load, splat
from numbagrad.ir import expr
from numbagrad.ir.expr import Expr
from numbagrad.runtime.jit.dialect import Value, advance, inline

# Energies are raised and scaled, so that the product of two cannot underflow. Values under 1e-14 then do not pass.
FLOOR, SCALE = 2.0**-90, 2.0**27
OUTPUT_NOISE = 128  # times a lower bound on an output's terms, which is usually a twentieth of their sum
GRADIENT_NOISE = 16  # times the terms of a weight's gradient


def _squares(*values: Expr) -> Expr:
    return functools.reduce(lambda total, x: expr.fma(x, x, total), values[1:], values[0] * values[0])


def _energy(squares: Expr) -> Expr:
    return expr.fma(squares, SCALE, FLOOR * SCALE)


def _lesser(a: Expr, b: Expr) -> Expr:
    return expr.where(a < b, a, b)


def _is_coarse(x: Expr) -> Expr:
    """Whether x is a multiple of 1/256. Sums of such numbers are expected to be exact."""
    return expr.rint(x * 256).eq(x * 256)


squares, energy, lesser = formula(_squares), formula(_energy), formula(_lesser)
is_coarse, magnitude = formula(_is_coarse), formula(Expr.__abs__)


@formula
def filter_energy(*taps: Expr) -> Expr:
    """The energy of a filter's taps, or infinity if any tap is 0 or all of them are multiples of 1/256."""
    masked = functools.reduce(_lesser, map(abs, taps)).eq(0)
    return expr.where(
        masked | functools.reduce(operator.and_, map(_is_coarse, taps)), math.inf, _energy(_squares(*taps))
    )


@formula
def weakest_tap(*taps: Expr) -> Expr:
    """The least magnitude among a filter's taps, scaled for `outweighs`.

    It is capped at a fortieth of their sum, so that taps of equal size leave the margin that random ones do.
    """
    sizes = list(map(abs, taps))
    return functools.reduce(_lesser, sizes, functools.reduce(operator.add, sizes) * (1 / 40)) * (OUTPUT_NOISE * SCALE)


@inline
def column_of(square: Value, j: int, side: int) -> Value:
    """The magnitudes in each of a column's four runs of three, and its sum of squares. It has four or six rows.

    `square` is (pointer, row step, column step, first column, width, zeros), with zeros outside that width.
    """
    corner, row, column, left, width, _ = square
    top, e = advance(corner, j * column), splat(corner, 0)
    if not 0 <= left + j < width:
        return e, e, e, e, e
    a, b, c, d, f = load(top, 0), load(top, row), load(top, 2 * row), load(top, 3 * row), e
    if side == 6:
        e, f = load(top, 4 * row), load(top, 5 * row)
    upper, lower = magnitude(b) + magnitude(c), magnitude(d) + magnitude(e)
    return (
        magnitude(a) + upper,
        upper + magnitude(d),
        magnitude(c) + lower,
        lower + magnitude(f),
        squares(a, b, c, d, e, f),
    )


@inline
def tile_energy(square: Value, side: int) -> Value:
    total = column_of(square, 0, side)[4]
    for j in range(1, side):
        total += column_of(square, j, side)[4]
    return energy(total)


@inline
def weakest_and_energy(square: Value, rows: int, columns: int) -> Value:
    """The least sum of magnitudes in the windows of a tile with so many rows and columns of outputs, and its energy."""
    a, b = column_of(square, 0, 6), column_of(square, 1, 6)
    total, least = a[4] + b[4], splat(square[0], math.inf)
    for j in range(4):
        c = column_of(square, j + 2, 6)
        sums = a[0] + b[0] + c[0], a[1] + b[1] + c[1], a[2] + b[2] + c[2], a[3] + b[3] + c[3]
        if j < columns and rows >= 4:
            least = lesser(lesser(lesser(sums[0], sums[1]), lesser(sums[2], sums[3])), least)
        elif j < columns:
            least = lesser(
                lesser(sums[0], sums[1] if rows > 1 else least), lesser(sums[2] if rows > 2 else least, least)
            )
        a, b, total = b, c, total + c[4]
    return least, energy(total)


@inline
def outweighs(terms: Value, noise: Value) -> bool:
    """Whether `terms` squared exceeds `noise` in every lane.

    `terms` sums weakest windows times weakest taps, and `noise` sums products of energies.
    """
    return not any_lane(~(noise < terms * terms))
