"""The tensors that a Module registers when they are assigned as attributes."""

from typing import Any, Self

import numbagrad
from numbagrad.core.tensor import Parameter, Tensor

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class _Marked(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and hasattr(instance, "_is_buffer")


class Buffer(metaclass=_Marked):
    """State that is not trained. Only a persistent buffer goes into `state_dict()`.

    It is a plain tensor with a mark: a subclass would pass itself on to everything that is computed from it.
    """

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = Tensor() if data is None else data
        buffer = data.detach().requires_grad_(data.requires_grad)
        vars(buffer).update(persistent=persistent, _is_buffer=True)
        return buffer


class UninitializedParameter(Parameter):
    """A parameter that is empty until `materialize` gives it a shape."""

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return super().__new__(cls, numbagrad.empty(0, device=device, dtype=dtype), requires_grad)

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        self.data = self.new_empty(shape, device=device, dtype=dtype)
        self.__class__ = Parameter  # type: ignore[assignment]


class UninitializedBuffer(Tensor):
    """A buffer that is empty until `materialize` gives it a shape."""

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Self:
        buffer: Any = Buffer(numbagrad.empty(0, device=device, dtype=dtype), persistent=persistent)
        buffer.__class__ = cls
        return buffer.requires_grad_(requires_grad)

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        self.__class__ = Tensor  # type: ignore[assignment]
        self.data = self.new_empty(shape, device=device, dtype=dtype)


def is_lazy(param: object) -> bool:
    return isinstance(param, UninitializedParameter | UninitializedBuffer)
