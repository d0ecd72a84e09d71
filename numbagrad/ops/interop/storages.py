"""The memory behind a tensor, and what can be asked about how the tensor lies in it."""

import operator
from typing import Any, NoReturn, Self

from numbagrad.core import dtypes, moving, observer
from numbagrad.core.device import CPU
from numbagrad.core.layout import layout_of
from numbagrad.core.tensor import Tensor, wrap
from numbagrad.ops.registry import method, op, publish_as
from numbagrad.runtime.storage import Storage


class TypedStorage:
    """All the memory behind a tensor, as a sequence of numbers of its dtype."""

    device = CPU

    def __init__(self, memory: Storage, dtype: dtypes.dtype) -> None:
        observer.unreplayable("reads the storage of a tensor")
        self._memory, self.dtype = memory, dtype

    @property
    def elements(self) -> Tensor:
        """A vector of them all. Autograd does not notice writes through it."""
        return wrap(self._memory, 0, layout_of((len(self),), self.dtype), Tensor).data

    def __len__(self) -> int:
        return self._memory.nbytes // self.dtype.itemsize

    size = __len__

    def nbytes(self) -> int:
        return self._memory.nbytes

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        return self._memory.address

    def tolist(self) -> Any:
        return self.elements.tolist()

    def __getitem__(self, index: int) -> Any:
        return self.elements[index].item()

    def __setitem__(self, index: Any, value: Any) -> None:
        self.elements[index] = value

    def cpu(self) -> Self:
        return self

    def cuda(self, device: Any = None, non_blocking: bool = False) -> NoReturn:
        raise NotImplementedError("numbagrad runs only on the CPU, and does not support the device 'cuda'")

    def untyped(self) -> "UntypedStorage":
        return UntypedStorage(self._memory)

    def resize_(self, size: int) -> Self:
        """Every tensor on this storage follows. Using one that no longer fits in it raises."""
        moving.resize(self.elements, operator.index(size) * self.dtype.itemsize)
        return self

    def share_memory_(self) -> Self:
        self.elements.share_memory_()
        return self

    def is_shared(self) -> bool:
        return self.elements.is_shared()


class UntypedStorage(TypedStorage):
    """The same as bytes."""

    def __init__(self, memory: Storage) -> None:
        super().__init__(memory, dtypes.uint8)


@method()
def storage(self: Tensor) -> Any:
    return TypedStorage(self._storage, self.dtype)


@method()
def untyped_storage(self: Tensor) -> Any:
    return UntypedStorage(self._storage)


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
