"""Tensors in memory that several processes share."""

import mmap
import os
import weakref
from typing import Any

import numpy as np

from numbagrad.core.tensor import Parameter, Tensor, root_of
from numbagrad.ops.construction import from_numpy
from numbagrad.ops.interchange import bytes_of, reduced
from numbagrad.ops.registry import method


class _SharedBytes(np.ndarray[Any, Any]):
    """A mapping of a file with no name. A forked process inherits it, and any other is sent its descriptor."""

    descriptor: int


def _mapped(descriptor: int, nbytes: int) -> Tensor:
    from multiprocessing.reduction import ForkingPickler

    for cls in (Tensor, Parameter):
        ForkingPickler.register(cls, _for_process)
    array = _SharedBytes((nbytes,), np.uint8, mmap.mmap(descriptor, max(nbytes, 1)))
    array.descriptor = descriptor
    weakref.finalize(array, os.close, descriptor)
    return from_numpy(array)


def _received(handle: Any, nbytes: int) -> Tensor:
    return _mapped(handle.detach(), nbytes)


class _Sent:
    def __init__(self, array: Any) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return _received, (DupFd(self.array.descriptor), self.array.nbytes)


def _for_process(tensor: Tensor) -> Any:
    if not is_shared(tensor):
        return tensor.__reduce_ex__(4)
    return reduced(tensor, _Sent(root_of(tensor._storage).owner), tensor.storage_offset())


@method()
def is_shared(self: Tensor) -> bool:
    return isinstance(root_of(self._storage).owner, _SharedBytes)


@method()
def share_memory_(self: Tensor) -> Tensor:
    """Move to a shared copy of the storage. Views made earlier stay with the original."""
    import tempfile

    if not is_shared(self):
        old = bytes_of(self._storage)
        with tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as file:
            # Writing, unlike mapping, reports a full disk as an error.
            file.write(old.numpy().data if len(old) else b"\0")
            file.flush()
            shared = _mapped(os.dup(file.fileno()), len(old))
        self._storage, self._base, self._base_node = shared._storage, None, None
    return self
