"""Bessel functions. As in PyTorch, only `i0`, `i1`, `i0e` and `i1e` are differentiable."""

import functools
from collections.abc import Callable

from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr, where
from numbagrad.ir.math import bessel, trigonometry
from numbagrad.ops.elementwise.pointwise import Pointwise, elementwise
from numbagrad.ops.elementwise.transcendental import special_only
from numbagrad.ops.registry import with_common_keywords


@elementwise(to_float=True, accepts="f")
def i0(input: Expr) -> Expr:
    """The modified Bessel function of the first kind, of order 0.

    >>> numbagrad.i0(numbagrad.tensor([0.0, 2.0]))
    tensor([1.0000, 2.2796])
    """
    return bessel.i0(input)


@special_only()
def i1(input: Expr) -> Expr:
    """The modified Bessel function of the first kind, of order 1."""
    return bessel.i1(input)


@special_only()
def i0e(input: Expr) -> Expr:
    """`exp(-abs(input)) * i0(input)`, which does not overflow."""
    return bessel.i0e(input)


@special_only()
def i1e(input: Expr) -> Expr:
    """`exp(-abs(input)) * i1(input)`, which does not overflow."""
    return bessel.i1e(input)


def _constant(name: str, formula: Callable[[Expr], Expr], meaning: str) -> Callable[..., Tensor]:
    call = Pointwise(formula, to_float=True, accepts="f", name=name).call

    def function(input: Tensor) -> Tensor:
        return call(input.detach())

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}. It has no gradient."
    return with_common_keywords(function)


def _spherical(x: Expr) -> Expr:
    return where(x.eq(0), 1, where(abs(x).eq(float("inf")), 0, trigonometry.sin(x) / x))


bessel_j0, bessel_j1, bessel_y0, bessel_y1 = (
    _constant(f"bessel_{name}", functools.partial(bessel.oscillating, name), f"The Bessel function {name.title()}")
    for name in ("j0", "j1", "y0", "y1")
)
modified_bessel_i0, modified_bessel_i1, modified_bessel_k0, modified_bessel_k1 = (
    _constant(f"modified_bessel_{name}", getattr(bessel, name), f"The modified Bessel function {name.title()}")
    for name in ("i0", "i1", "k0", "k1")
)
scaled_modified_bessel_k0, scaled_modified_bessel_k1 = (
    _constant(
        f"scaled_modified_bessel_{name}",
        functools.partial(getattr(bessel, name), is_scaled=True),
        f"`exp(input) * modified_bessel_{name}(input)`",
    )
    for name in ("k0", "k1")
)
spherical_bessel_j0 = _constant("spherical_bessel_j0", _spherical, "`sin(input) / input`, and 1 at 0")
