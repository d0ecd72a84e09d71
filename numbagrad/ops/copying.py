"""Copies, fills and changes of dtype."""

from numbagrad.core import dtypes
from numbagrad.core.layout import broadcast_shapes, layout_following, layout_of
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ops.pointwise import TensorLike
from numbagrad.ops.registry import method, op


@primitive(settings=2)
def _convert(plan: Plan, x: Ref, dtype: dtypes.dtype | None, contiguous: bool) -> Ref:
    dtype = dtype or x.dtype
    layout = layout_of(x.shape, dtype) if contiguous else layout_following(x.shape, dtype, [x.layout])
    plan.derive(lambda needs, grad: (grad,))
    return plan.assign(plan.allocate(layout), x)


@primitive()
def _copy(plan: Plan, target: Ref, source: Ref | Scalar) -> Ref:
    if isinstance(source, Ref) and broadcast_shapes(target.shape, source.shape) != target.shape:
        raise RuntimeError(f"output with shape {list(target.shape)} doesn't match the source's {list(source.shape)}")
    plan.elementwise = True
    plan.derive(lambda needs, grad: (grad.new_zeros(()).expand(grad.shape) if needs[0] else None, grad))
    return plan.assign(target, source)


@op()
def clone(input: Tensor) -> Tensor:
    return _convert(input, None, False)


@method()
def contiguous(self: Tensor) -> Tensor:
    return self if self._layout.contiguous else _convert(self, None, True)


@method()
def to(self: Tensor, dtype: dtypes.dtype) -> Tensor:
    return self if self._layout.dtype is dtype else _convert(self, dtype, False)


@method("float")
def _float(self: Tensor) -> Tensor:
    return to(self, dtypes.float32)


@method()
def copy_(self: Tensor, src: TensorLike, non_blocking: bool = False) -> Tensor:
    return _copy(self, src)


@method()
def fill_(self: Tensor, value: TensorLike) -> Tensor:
    return _copy(self, value)


@method()
def zero_(self: Tensor) -> Tensor:
    return _copy(self, 0)
