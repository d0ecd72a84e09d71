"""What can be asked about how a tensor lies in memory."""

from typing import Any

from numbagrad.core.layout import layout_of
from numbagrad.core.tensor import Tensor, wrap
from numbagrad.ops.registry import method, op, publish_as


class TypedStorage:
    """All the memory behind a tensor, as a sequence of numbers of its dtype."""

    def __init__(self, elements: Tensor) -> None:
        self._elements, self.dtype, self.device = elements, elements.dtype, elements.device
        self.data_ptr, self.element_size, self.tolist = elements.data_ptr, elements.element_size, elements.tolist

    def __len__(self) -> int:
        return len(self._elements)

    size = __len__

    def nbytes(self) -> int:
        return len(self) * self.dtype.itemsize

    def __getitem__(self, index: int) -> Any:
        return self._elements[index].item()

    def __setitem__(self, index: Any, value: Any) -> None:
        self._elements[index] = value


@method()
def storage(self: Tensor) -> Any:
    layout = layout_of((self._storage.nbytes // self.dtype.itemsize,), self.dtype)
    return TypedStorage(wrap(self._storage, 0, layout, Tensor))


@method()
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    return self.data_ptr() == tensor.data_ptr() and self._layout is tensor._layout


@method()
def to_dense(self: Tensor) -> Tensor:
    return self


@op("is_neg")
def is_conj(input: Tensor) -> bool:
    """No view is lazily conjugated or negated."""
    return False


publish_as("volatile", False, function=False)
