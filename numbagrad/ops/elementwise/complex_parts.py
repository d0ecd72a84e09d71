"""Making complex tensors, and taking them apart."""

import math
from collections.abc import Callable

import numbagrad.ir.math.complex_functions  # noqa: F401  # it extends the elementary functions
from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import layout_of
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir import expr
from numbagrad.ir.expr import Expr, isnan, pair, where
from numbagrad.ir.math.trigonometry import atan2, cos, sin
from numbagrad.ops.elementwise.pointwise import Pointwise, TensorLike, elementwise
from numbagrad.ops.elementwise.promotion import Parametric
from numbagrad.ops.registry import method, op, publish_as, write_out

_conjugate = Pointwise(expr.conj, name="conj")


@primitive()
def as_real(plan: Plan, z: Ref) -> Ref:
    if not z.dtype.is_complex:
        raise RuntimeError(f"view_as_real needs a complex tensor, but got one of {z.dtype}")
    plan.name, plan.reusable = "view_as_real", True
    return z.as_real()


@primitive()
def as_complex(plan: Plan, x: Ref) -> Ref:
    if x.dtype not in (dtypes.float32, dtypes.float64) or x.shape[-1:] != (2,):
        raise RuntimeError(f"view_as_complex needs float32 or float64, and a last dimension of size 2, not {x.layout}")
    is_odd = any(step % 2 and n != 1 for n, step in zip(x.shape[:-1], x.strides, strict=False))
    if x.numel and (x.strides[-1] != 1 or is_odd):
        raise RuntimeError(f"view_as_complex needs a last stride of 1 and even ones before it, not {list(x.strides)}")
    plan.name, plan.reusable = "view_as_complex", True
    return x._replace(layout=layout_of(x.shape[:-1], x.dtype.to_complex(), [step // 2 for step in x.strides[:-1]]))


@reverse_of(as_real)
def _as_real_reverse(needs: Needs, grad: Tensor) -> Gradients:
    is_aligned = grad._layout.contiguous and grad._layout.strides[-1] == 1 and not grad.storage_offset() % 2
    return (as_complex(grad) if is_aligned else _complex.call(grad.select(-1, 0), grad.select(-1, 1)),)


@reverse_of(as_complex)
def _as_complex_reverse(needs: Needs, grad: Tensor) -> Gradients:
    return (as_real(grad),)


@primitive(settings=1)
def _part(plan: Plan, z: Ref, index: int) -> Ref:
    plan.name, plan.reusable = ("real", "imag")[index], True
    plan.save(index=index)
    return z.part(index)


@reverse_of(_part)
def _part_reverse(needs: Needs, grad: Tensor, *, index: int) -> Gradients:
    return (_complex.call(0.0, grad) if index else grad,)


@op(method=False)
def view_as_real(input: Tensor) -> Tensor:
    """A view of complex numbers as floats, whose new last dim holds the real and the imaginary part.

    >>> numbagrad.view_as_real(numbagrad.tensor([1 + 2j]))
    tensor([[1., 2.]])
    """
    return as_real(input)


@op(method=False)
def view_as_complex(input: Tensor) -> Tensor:
    """The inverse of `view_as_real`. Each pair must lie side by side in memory."""
    if input.storage_offset() % 2:
        raise RuntimeError(f"view_as_complex needs an even storage offset, but it is {input.storage_offset()}")
    return as_complex(input)


@method()
def _as_real(self: Tensor) -> Tensor:
    """`view_as_real`, for the layers below this one."""
    return as_real(self)


@method()
def _as_complex(self: Tensor) -> Tensor:
    """`view_as_complex`, for the layers below this one."""
    return as_complex(self)


def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor is its own."""
    return _part(input, 0) if input._layout.dtype.is_complex else input


def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary parts."""
    if not input._layout.dtype.is_complex:
        raise RuntimeError(f"imag is not implemented for {input.dtype}, which is not complex")
    return _part(input, 1)


def _publish_part(part: Callable[[Tensor], Tensor]) -> None:
    def assign(self: Tensor, value: TensorLike) -> None:
        part(self).copy_(value)

    publish_as(part.__name__, part, method=False)
    publish_as(part.__name__, property(part, assign), function=False)


_publish_part(real)
_publish_part(imag)


@op("conj_physical")
def conj(input: Tensor) -> Tensor:
    """The complex conjugates, as a new tensor. A real tensor is returned itself."""
    return _conjugate.call(input) if input._layout.dtype.is_complex else input


@method()
def conj_physical_(self: Tensor) -> Tensor:
    """`conj`, in place."""
    return _conjugate.inplace(self) if self.dtype.is_complex else self


@op("resolve_neg")
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, as no conjugation or negation is ever left pending."""
    if not isinstance(input, Tensor):
        raise TypeError(f"expected a Tensor, but got {type(input).__name__}")
    return input


@elementwise(inplace=False)
def isreal(input: Expr) -> Expr:
    """A bool tensor of where the imaginary part is zero."""
    return expr.imag(input).eq(0)


@elementwise(to_float=True, inplace=False, contiguous=True)
def angle(input: Expr) -> Expr:
    """The phase of each element, in [-pi, pi]. That of a real number is 0 or pi."""
    if input.is_complex:
        return atan2(expr.imag(input), expr.real(input))
    return where(isnan(input), math.nan, expr.cast(input < 0, input.dtype) * math.pi)


def _check_parts(dtype: dtypes.dtype, *parts: object) -> None:
    given = [x.dtype for x in parts if isinstance(x, Ref)]
    if dtype not in (dtypes.float32, dtypes.float64) or given[0] is not given[-1]:
        raise RuntimeError(f"a complex tensor is made from two of float32, or two of float64, but got {given}")


_complex = Parametric(pair, 2, _check_parts, name="complex")
_polar = Parametric(
    lambda size, phase: pair(size * cos(phase), size * sin(phase)),
    2,
    _check_parts,
    tensors=(0, 1),
    copied=(0, 1),
    name="polar",
)


@op(method=False)
def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`real + 1j * imag`, of two float32 or two float64 tensors.

    >>> numbagrad.complex(numbagrad.ones(2), numbagrad.arange(2.0))
    tensor([1.+0.j, 1.+1.j])
    """
    if not (isinstance(real, Tensor) and isinstance(imag, Tensor)):
        raise TypeError("complex() takes two tensors")
    result = _complex.call(real, imag)
    if out is not None and out.dtype is not result.dtype:
        raise RuntimeError(f"complex(): `out` must be {result.dtype}, but is {out.dtype}")
    return result if out is None else write_out(result, out)


@op(method=False)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(1j * angle)`, of two float32 or two float64 tensors."""
    return _polar.call(abs, angle)


def by_parts(linear: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """A map that is linear with real coefficients, of a complex tensor."""
    return _complex.call(linear(real(z)), linear(imag(z)))


def bilinear_by_parts(
    call: Callable[..., Tensor], a: Tensor, b: Tensor, bias: Tensor | None, *settings: object
) -> Tensor:
    """`call(a, b, bias, *settings)`, which is a product of real tensors plus a bias, for complex ones."""
    if any(x is not None and x.dtype is not a.dtype for x in (b, bias)):
        raise RuntimeError(
            f"expected operands of one dtype, but got {[x.dtype for x in (a, b, bias) if x is not None]}"
        )
    added = (None, None) if bias is None else (real(bias), imag(bias))
    return _complex.call(
        call(real(a), real(b), added[0], *settings) - call(imag(a), imag(b), None, *settings),
        call(real(a), imag(b), added[1], *settings) + call(imag(a), real(b), None, *settings),
    )
