"""Tensors as Python numbers and sequences."""

from collections.abc import Iterator
from typing import Any

from numbagrad.core import observer
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor, only_element
from numbagrad.ops.indexing.slices import row
from numbagrad.ops.registry import method, op


@method()
def __bool__(self: Tensor) -> bool:
    """Whether the only element is not zero. Any other number of elements raises."""
    if self._layout.numel != 1:
        raise RuntimeError(f"Boolean value of Tensor of shape {list(self.shape)} is ambiguous: use any() or all()")
    truth, watching = bool(only_element(self)), observer.current()
    return watching.read_truth(self, truth) if watching else truth


@op()
def is_nonzero(input: Tensor) -> bool:
    """Whether a tensor's only element is not zero: `bool(input)`. Any other number of elements raises."""
    return bool(input)


def _only_item(tensor: Tensor) -> float:
    if tensor._layout.numel != 1:
        raise ValueError(f"a tensor needs exactly one element to become a Python number, but is {tensor._layout}")
    return tensor.item()


def _only_real(tensor: Tensor) -> float:
    if (value := _only_item(tensor)).imag:
        raise RuntimeError(f"the complex number {value} cannot become a real one: take its `real` or its `abs`")
    return value.real


@method()
def __float__(self: Tensor) -> float:
    """The only element, as a Python float."""
    return float(_only_real(self))


@method()
def __complex__(self: Tensor) -> complex:
    """The only element, as a Python complex."""
    return complex(_only_item(self))


@method()
def __int__(self: Tensor) -> int:
    """The only element, as a Python int. A float is rounded towards zero."""
    return int(_only_real(self))


@method()
def __index__(self: Tensor) -> int:
    """The only element of an integer or boolean tensor, for use as an index."""
    if self._layout.numel != 1 or self._layout.dtype.is_inexact:
        raise TypeError(f"a tensor needs exactly one integer element to serve as an index, but is {self._layout}")
    return int(self.item())


@method()
def __format__(self: Tensor, format_spec: str) -> str:
    """A 0-d tensor is formatted as its number. Any other takes no format, and prints as usual."""
    return object.__format__(self, format_spec) if self._layout.ndim else format(self.item(), format_spec)


@method()
def __iter__(self: Tensor) -> Iterator[Tensor]:
    """Views of the slices along the first axis."""
    if not self._layout.ndim:
        raise TypeError("iteration over a 0-d tensor")
    if type(self) is not Tensor or (self.requires_grad and is_grad_enabled()):
        return iter(self.unbind())  # which an override sees, and whose one node joins the rows' gradients
    return (row(self, index) for index in range(len(self)))


@method()
def __reversed__(self: Tensor) -> Tensor:
    """A copy with the first axis reversed."""
    return self.flip(0) if self.ndim else self


@method()
def __contains__(self: Tensor, element: object) -> bool:
    """Whether `self == element` holds anywhere."""
    found: Any = self == element
    if not isinstance(found, Tensor):
        raise RuntimeError(f"`in` looks for a number or a tensor in a tensor, but got {type(element).__name__}")
    return bool(found.any())
