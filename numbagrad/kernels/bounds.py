"""Which of Winograd's results can be trusted.

A direct sum errs in proportion to its own terms' magnitudes. Winograd's method errs in proportion to its noise: the
root of the sum, over channels or tiles, of one operand's energy times the other's. An energy is the sum of squares of a
whole tile or filter. So a result stands only where its own terms provably add up to a fair part of the noise.

Squares overflow before the transforms do. Huge values, infinities and NaNs therefore never pass.
"""

import functools
import math
import operator

from numbagrad.kernels import expr
from numbagrad.kernels.expr import Expr
from numbagrad.kernels.simd import any_lane, formula, load, splat
from numbagrad.runtime.jit import Value, inline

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
    """Sums of integers and of simple binary fractions are expected to be exact."""
    return expr.rint(x * 256).eq(x * 256)


squares, energy, lesser, is_coarse, magnitude = map(formula, (_squares, _energy, _lesser, _is_coarse, abs))


@formula
def filter_energy(*taps: Expr) -> Expr:
    """Infinite, whatever the data, for a filter that is masked or coarse."""
    masked = functools.reduce(_lesser, map(abs, taps)).eq(0)
    return expr.where(
        masked | functools.reduce(operator.and_, map(_is_coarse, taps)), math.inf, _energy(_squares(*taps))
    )


@formula
def weakest_tap(*taps: Expr) -> Expr:
    """In the units of `outweighs`. An even filter's is understated, to leave the margin that a random one's does."""
    sizes = list(map(abs, taps))
    return functools.reduce(_lesser, sizes, functools.reduce(operator.add, sizes) * (1 / 40)) * (OUTPUT_NOISE * SCALE)


@inline
def tile_energy(square: Value, side: int) -> Value:
    """`square` is (pointer, row step, column step, first column, width), with zeros outside that width."""
    corner, row, column, left, width = square
    total = splat(corner, 0)
    for j in range(side):
        if 0 <= left + j < width:
            at = j * column
            part = squares(
                load(corner, at), load(corner, at + row), load(corner, at + 2 * row), load(corner, at + 3 * row)
            )
            if side == 6:
                part += squares(load(corner, at + 4 * row), load(corner, at + 5 * row))
            total += part
    return energy(total)


@inline
def column_sums(square: Value, j: int) -> Value:
    """The magnitudes in each of the four runs of three, down a column of six."""
    corner, row, column, left, width = square
    if not 0 <= left + j < width:
        zero = splat(corner, 0)
        return zero, zero, zero, zero
    at = j * column
    upper = magnitude(load(corner, at + row)), magnitude(load(corner, at + 2 * row))
    lower = magnitude(load(corner, at + 3 * row)), magnitude(load(corner, at + 4 * row))
    first, last = magnitude(load(corner, at)), magnitude(load(corner, at + 5 * row))
    above, below = upper[0] + upper[1], lower[0] + lower[1]
    return first + above, above + lower[0], upper[1] + below, below + last


@inline
def weakest_window(square: Value, rows: int, columns: int) -> Value:
    """The least sum of magnitudes in the windows of a tile, which has so many rows and columns of outputs."""
    a, b, least = column_sums(square, 0), column_sums(square, 1), splat(square[0], math.inf)
    for j in range(4):
        if j < columns:
            c = column_sums(square, j + 2)
            for i in range(4):
                if i < rows:
                    least = lesser(a[i] + b[i] + c[i], least)
            a, b = b, c
    return least


@inline
def outweighs(terms: Value, noise: Value) -> bool:
    """In every lane. `terms` sums weakest windows times weakest taps, and `noise` products of energies."""
    return not any_lane(~(noise < terms * terms))
