"""Copies, fills and changes of dtype."""

from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.device import (
    CHANNELS_LAST,
    CPU,
    check_device,
    contiguous_format,
    device,
    is_in_format,
    layout_like,
    memory_format,
    preserve_format,
)
from numbagrad.core.layout import Layout, broadcast_shapes
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.factories import as_dtype, check_fits
from numbagrad.ops.elementwise.pointwise import TensorLike
from numbagrad.ops.nn.images import is_channels_last
from numbagrad.ops.registry import method, op, publish_as

_DEVICE_TYPES = (str, int, device)


@primitive(settings=2)
def converted(plan: Plan, x: Ref, dtype: dtypes.dtype | None, order: memory_format | None) -> Ref:
    plan.derive(lambda needs, grad: (grad,))
    return plan.assign(plan.allocate(layout_like(x.layout, dtype or x.dtype, order)), x)


@primitive(settings=1)
def _copy(plan: Plan, target: Ref, source: Ref | Scalar, whole: bool) -> Ref:
    """What is overwritten gets a gradient of zeros. Unless it is `whole`, the rule of its base sees to that."""
    if source is None:
        raise TypeError("expected a Tensor or a number to copy, but got None")
    if isinstance(source, Ref) and broadcast_shapes(target.shape, source.shape) != target.shape:
        raise RuntimeError(f"output with shape {list(target.shape)} doesn't match the source's {list(source.shape)}")
    plan.elementwise = True
    plan.derive(lambda needs, grad: (grad.new_zeros(()).expand(grad.shape) if needs[0] and whole else None, grad))
    return plan.assign(target, source)


@op()
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    return converted(input, None, memory_format)


@method()
def is_contiguous(self: Tensor, memory_format: Any = contiguous_format) -> bool:
    return self._layout.contiguous if memory_format is contiguous_format else is_in_format(self._layout, memory_format)


@method()
def contiguous(self: Tensor, memory_format: Any = contiguous_format) -> Tensor:
    fits = self._layout.contiguous if memory_format is contiguous_format else is_in_format(self._layout, memory_format)
    return self if fits else converted(self, None, memory_format)


@method()
def to(
    self: Tensor,
    *args: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Convert to a dtype, or to that of another tensor. A device, which must be the CPU, may come first."""
    if len(args) == 1 and args[0] is CPU and dtype is None and device is None and memory_format is None and not copy:
        return self
    flags = 0
    for argument in args:
        if type(argument) is dtypes.dtype:
            dtype = argument
        elif type(argument) is bool:
            copy, flags = argument if flags else copy, 1  # the first flag is non_blocking
        elif isinstance(argument, _DEVICE_TYPES):
            device = argument
        elif argument is not None:
            dtype = argument.dtype if isinstance(argument, Tensor) else argument
    if device is not None:
        check_device(device)
    layout = self._layout
    if type(dtype) is not dtypes.dtype:
        dtype = layout.dtype if dtype is None else as_dtype(dtype)
    in_order = memory_format in (None, preserve_format) or memory_format is _order_of(layout)
    if dtype is layout.dtype and in_order and not copy:
        return self
    return converted(self, dtype, memory_format)


def _order_of(layout: Layout) -> memory_format:
    """For `to`, which unlike `contiguous` lets gaps stay, and sets the strides of axes of size 1."""
    return CHANNELS_LAST[layout.ndim] if is_channels_last(layout) else contiguous_format


def _publish_cast(name: str, dtype: dtypes.dtype) -> None:
    def convert(self: Tensor, *, memory_format: Any = None) -> Tensor:
        if memory_format is not None:
            return to(self, dtype, memory_format=memory_format)
        return self if self._layout.dtype is dtype else converted(self, dtype, None)

    convert.__name__ = convert.__qualname__ = name
    publish_as(name, convert, function=False)


# Each dtype's method, which is also its name in `FloatTensor` and the like.
CASTS = {
    "Bool": dtypes.bool,
    "Byte": dtypes.uint8,
    "Char": dtypes.int8,
    "Short": dtypes.int16,
    "Int": dtypes.int32,
    "Long": dtypes.int64,
    "Half": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Float": dtypes.float32,
    "Double": dtypes.float64,
}
for _name, _dtype in CASTS.items():
    _publish_cast(_name.lower(), _dtype)


@method()
def type_as(self: Tensor, other: Tensor) -> Tensor:
    dtype = other._layout.dtype
    return self if self._layout.dtype is dtype else converted(self, dtype, None)


@method()
def cpu(self: Tensor, memory_format: Any = None) -> Tensor:
    return self if memory_format is None else to(self, memory_format=memory_format)


@method()
def cuda(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return to(self, "cuda")


@method()
def copy_(self: Tensor, src: TensorLike, non_blocking: bool = False) -> Tensor:
    return _copy(self, src, self._base is None)


def _filled(target: Tensor, value: TensorLike) -> Tensor:
    if not target._layout.contiguous and target._layout.expanded:
        # Writing one value to an element twice is harmless.
        shape = [n if stride else 1 for n, stride in zip(target.shape, target.stride(), strict=True)]
        _copy(target.as_strided(shape, target.stride()), value, False)
        return target
    return _copy(target, value, target._base is None)


@op()
def fill_(self: Tensor, value: TensorLike) -> Tensor:
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill_ only supports 0-dimension value tensor but got tensor with {value.ndim} dimensions.")
    check_fits(value, self._layout.dtype)
    return _filled(self, value)


@op(method=False)
def fill(input: Tensor, value: TensorLike) -> Tensor:
    return fill_(clone(input), value)


def zero_(self: Tensor) -> Tensor:
    return _copy(self, 0, self._base is None) if self._layout.contiguous else _filled(self, 0)


publish_as("zero_", zero_)
