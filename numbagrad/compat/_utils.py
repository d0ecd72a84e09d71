"""The private helpers of `torch._utils` that libraries call."""

from collections.abc import Sequence

from numbagrad.compat import hints
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ops.shape.concatenate import cat

is_compiling = hints.no
_get_available_device_type = hints.ignored


def _element_size(dtype: dtypes.dtype) -> int:
    return dtype.itemsize


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x.reshape(-1) for x in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(map(Tensor.view_as, flat.split([x.numel() for x in tensors]), tensors))
