"""Functions of two numbers that take a loop for each element: incomplete gamma, zeta, recurrences and `gcd`."""

import functools
from collections.abc import Callable

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import broadcast_shapes
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ops.elementwise.pointwise import TensorLike, result_dtype
from numbagrad.ops.registry import op, with_common_keywords
from numbagrad.runtime.jit.kernel import Kernel

_kernel = functools.cache(lambda name: Kernel("special.each", name=name))


@primitive(settings=1)
def _each(plan: Plan, a: Ref | Scalar, b: Ref | Scalar, name: str) -> Ref:
    tensors = sum([isinstance(x, Ref) for x in (a, b)])
    if tensors < (1 if name == "zeta" or "polynomial" in name else 2):
        raise TypeError(f"{name}() takes tensors, but got {'a number' if tensors else 'only numbers'}")
    plan.name, dtype = name, result_dtype((a, b))
    if dtype.is_complex or (name == "gcd" and dtype.category != dtypes.int64.category):
        raise NotImplementedError(f"{name}() is not implemented for {dtype}")
    if name != "gcd" and not dtype.is_floating_point:
        dtype = dtypes.get_default_dtype()
    shape = broadcast_shapes(*[x.shape for x in (a, b) if isinstance(x, Ref)])
    wide = dtypes.float64 if dtype.is_floating_point else dtypes.int64
    first, second, out = (plan.empty(shape, wide) for _ in range(3))
    arguments = plan.assign(first, a), plan.assign(second, b), out
    plan.launch(_kernel(name), *arguments, writes=(out,), items=out.numel, work=40 * out.numel)
    plan.save(a, b, name=name)
    result = plan.contiguous(out, dtype)
    if "polynomial" in name:
        plan.constant(result)
    return result


@reverse_of(_each)
def _each_backward(needs: Needs, grad: Tensor, a: Tensor, x: Tensor, *, name: str) -> Gradients:
    if needs[0]:
        raise NotImplementedError(f"the derivative of {name} for its first argument is not implemented")
    if name == "zeta":
        return None, grad * -a * _each(a + 1, x, name)
    density = ((a - 1) * x.log() - x - a.lgamma()).exp()
    return None, grad * (density if name == "igamma" else -density)


@op(inplace=True)
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function: the mass below `other` of a gamma variable of shape `input`.

    Only `other` has a gradient.

    >>> numbagrad.igamma(numbagrad.tensor([1.0, 3.0]), numbagrad.tensor(2.0))
    tensor([0.8647, 0.3233])
    """
    return _each(input, other, "igamma")


@op(inplace=True)
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, accurate in the upper tail."""
    return _each(input, other, "igammac")


@with_common_keywords
def zeta(input: TensorLike, other: TensorLike) -> Tensor:
    """Hurwitz's zeta function: the sum of `(k + other) ** -input` for k from 0. Only `other` has a gradient."""
    return _each(input, other, "zeta")


@op(inplace=True)
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of integers, which is never negative."""
    return _each(input, other, "gcd")


@op(inplace=True)
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of integers. It is 0 if either is."""
    divisor = gcd(input, other)
    return (input.div(divisor + (divisor == 0), rounding_mode="trunc") * other).abs()


def _polynomial(name: str, meaning: str) -> Callable[..., Tensor]:
    def function(input: TensorLike, n: TensorLike) -> Tensor:
        return _each(input, n, name)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning} of degree `n`, at `input`. It has no gradient."
    return with_common_keywords(function)


chebyshev_polynomial_t = _polynomial("chebyshev_polynomial_t", "Chebyshev's polynomial of the first kind")
chebyshev_polynomial_u = _polynomial("chebyshev_polynomial_u", "Chebyshev's polynomial of the second kind")
hermite_polynomial_h = _polynomial("hermite_polynomial_h", "The physicists' Hermite polynomial")
hermite_polynomial_he = _polynomial("hermite_polynomial_he", "The probabilists' Hermite polynomial")
laguerre_polynomial_l = _polynomial("laguerre_polynomial_l", "Laguerre's polynomial")
legendre_polynomial_p = _polynomial("legendre_polynomial_p", "Legendre's polynomial")
