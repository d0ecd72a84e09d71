"""`Variable`, which old programs wrap their tensors in."""

import warnings

from numbagrad.core.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_AnyTensor):
    """`Variable(x, requires_grad)` is `x.detach().requires_grad_(requires_grad)`. Every tensor is an instance."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False) -> Tensor:  # type: ignore[misc]
        if volatile:
            warnings.warn("volatile has no effect: use `with no_grad():` instead", stacklevel=2)
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Variable wraps a Tensor, not {type(data).__name__}")
        return (Tensor() if data is None else data).detach().requires_grad_(requires_grad)
