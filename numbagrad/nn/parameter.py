"""The tensors that a Module registers when they are assigned as attributes."""

from collections.abc import Sequence
from typing import Any, Self

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Parameter, Tensor

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class _Marked(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and hasattr(instance, "_is_buffer")


class Buffer(metaclass=_Marked):
    """A tensor that becomes a buffer when it is assigned to a Module. Only a persistent one goes into `state_dict()`.

    It shares the memory of `data`. It is a plain tensor with a mark, since the results of ops on a subclass would be
    buffers too.
    """

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = Tensor() if data is None else data
        buffer = data.detach().requires_grad_(data.requires_grad)
        vars(buffer).update(persistent=persistent, _is_buffer=True)
        return buffer


class UninitializedParameter(Parameter):
    """A parameter that is empty until `materialize` gives it a shape."""

    def __new__(cls, requires_grad: bool = True, device: DeviceLike = None, dtype: dtypes.dtype | None = None) -> Self:
        return super().__new__(cls, numbagrad.empty(0, device=device, dtype=dtype), requires_grad)

    def materialize(self, shape: Sequence[int], device: DeviceLike = None, dtype: dtypes.dtype | None = None) -> None:
        """Turn into a Parameter of this shape, in place. Its values are not initialised."""
        self.data = self.new_empty(shape, device=device, dtype=dtype)
        self.__class__ = Parameter  # type: ignore[assignment]


class UninitializedBuffer(Tensor):
    """A buffer that is empty until `materialize` gives it a shape."""

    def __new__(
        cls,
        requires_grad: bool = False,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        persistent: bool = True,
    ) -> Self:
        buffer: Any = Buffer(numbagrad.empty(0, device=device, dtype=dtype), persistent=persistent)
        buffer.__class__ = cls
        return buffer.requires_grad_(requires_grad)

    def materialize(self, shape: Sequence[int], device: DeviceLike = None, dtype: dtypes.dtype | None = None) -> None:
        """Turn into a plain tensor of this shape, in place. Its values are not initialised."""
        self.__class__ = Tensor  # type: ignore[assignment]
        self.data = self.new_empty(shape, device=device, dtype=dtype)


def is_lazy(param: object) -> bool:
    """Whether this is a parameter or a buffer that has no shape yet."""
    return isinstance(param, UninitializedParameter | UninitializedBuffer)
