"""The memory behind a tensor, and what can be asked about how the tensor lies in it."""

import operator
from typing import NoReturn, Self

from numbagrad.core import dtypes, moving, observer
from numbagrad.core.device import CPU, DeviceLike
from numbagrad.core.layout import layout_of
from numbagrad.core.tensor import Tensor, wrap
from numbagrad.ops.elementwise.pointwise import Number, TensorLike
from numbagrad.ops.registry import method, op, publish_as
from numbagrad.runtime.storage import Storage


class TypedStorage:
    """All the memory behind a tensor, as a sequence of numbers of its dtype. `Tensor.storage` makes one."""

    device = CPU

    def __init__(self, memory: Storage, dtype: dtypes.dtype) -> None:
        observer.unreplayable("reads the storage of a tensor")
        self._memory, self.dtype = memory, dtype

    @property
    def elements(self) -> Tensor:
        """The whole storage as a vector. Autograd does not notice writes through it."""
        return wrap(self._memory, 0, layout_of((len(self),), self.dtype), Tensor).data

    def __len__(self) -> int:
        """The number of elements."""
        return self._memory.nbytes // self.dtype.itemsize

    size = __len__

    def nbytes(self) -> int:
        """The size in bytes."""
        return self._memory.nbytes

    def element_size(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._memory.address

    def tolist(self) -> list[Number]:
        """The elements as Python numbers."""
        return self.elements.tolist()

    def __getitem__(self, index: int) -> Number:
        return self.elements[index].item()

    def __setitem__(self, index: int | slice, value: TensorLike) -> None:
        self.elements[index] = value

    def cpu(self) -> Self:
        """This storage, which is always on the CPU."""
        return self

    def cuda(self, device: DeviceLike = None, non_blocking: bool = False) -> NoReturn:
        """Raises NotImplementedError, as numbagrad runs only on the CPU."""
        raise NotImplementedError("numbagrad runs only on the CPU, and does not support the device 'cuda'")

    def untyped(self) -> "UntypedStorage":
        """The same memory as bytes."""
        return UntypedStorage(self._memory)

    def resize_(self, size: int) -> Self:
        """Grow or shrink to `size` elements, for every tensor on this storage. Using one that no longer fits raises."""
        moving.resize(self.elements, operator.index(size) * self.dtype.itemsize)
        return self

    def share_memory_(self) -> Self:
        """Move to memory that other processes can be given, along with every tensor on this storage."""
        self.elements.share_memory_()
        return self

    def is_shared(self) -> bool:
        """Whether this is in memory that other processes can be given."""
        return self.elements.is_shared()


class UntypedStorage(TypedStorage):
    """All the memory behind a tensor, as a sequence of bytes. `Tensor.untyped_storage` makes one."""

    def __init__(self, memory: Storage) -> None:
        super().__init__(memory, dtypes.uint8)


@method()
def storage(self: Tensor) -> TypedStorage:
    """All the memory that this tensor is a view of, as elements of its dtype.

    >>> numbagrad.arange(4)[2:].storage().tolist()
    [0, 1, 2, 3]
    """
    return TypedStorage(self._storage, self.dtype)


@method()
def untyped_storage(self: Tensor) -> UntypedStorage:
    """All the memory that this tensor is a view of, as bytes."""
    return UntypedStorage(self._storage)


@method()
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Whether the two start at the same address, and have the same shape, strides and dtype."""
    return self.data_ptr() == tensor.data_ptr() and self._layout is tensor._layout


@method()
def to_dense(self: Tensor) -> Tensor:
    """This tensor, as every tensor is dense."""
    return self


@op("is_neg")
def is_conj(input: Tensor) -> bool:
    """Always False: no view is lazily conjugated or negated."""
    return False


publish_as("volatile", False, function=False)
