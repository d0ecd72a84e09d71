"""Tensors in memory that several processes share. Sending a tensor to another process puts it there."""

import contextlib
import mmap
import os
import weakref
from multiprocessing import ProcessError, context, reduction
from typing import Any

import numpy as np

from numbagrad.core.moving import bytes_of, home_of, move
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.ops.creation.from_data import from_numpy
from numbagrad.ops.interop.interchange import covered_bytes, rebuild, state_of
from numbagrad.ops.registry import method


class _SharedBytes(np.ndarray[Any, Any]):
    """A mapping of a file with no name. A forked process inherits it, and any other is sent its descriptor."""

    descriptor: int
    requested: bool  # by `share_memory_`, and not just by being sent


def _mapped(descriptor: int, nbytes: int, requested: bool) -> Tensor:
    """The bytes of a file. This takes over the descriptor."""
    try:
        # Sharing that nobody asked for must not use up the descriptors.
        if not requested and descriptor > os.sysconf("SC_OPEN_MAX") * 3 // 4 > 0:
            raise OSError("too few file descriptors are left to share a tensor")
        array = _SharedBytes((nbytes,), np.uint8, mmap.mmap(descriptor, max(nbytes, 1)))
    except BaseException:
        os.close(descriptor)
        raise
    array.descriptor, array.requested = descriptor, requested
    weakref.finalize(array, os.close, descriptor)
    return from_numpy(array)


def _shared_bytes(tensor: Tensor) -> _SharedBytes | None:
    owner = home_of(tensor._storage).owner
    return owner if isinstance(owner, _SharedBytes) else None


def _share(tensor: Tensor, requested: bool) -> _SharedBytes:
    import tempfile

    if _shared_bytes(tensor) is None:
        nbytes = tensor._storage.nbytes
        with tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as file:
            # Writing, unlike mapping, reports a full disk as an error.
            file.write(bytes_of(tensor._storage).numpy().data if nbytes else b"\0")
            file.flush()
            move(tensor, _mapped(os.dup(file.fileno()), nbytes, requested)._storage, nbytes)
    array = _shared_bytes(tensor)
    assert array is not None
    array.requested |= requested
    return array


def _received(handle: Any, nbytes: int, offset: int, copy: bytes | None, *description: Any) -> Tensor:
    """The sender's own memory, or else the copy that came with it."""
    cls, dtype, shape, strides, requires_grad = description
    try:
        memory: Any = _mapped(handle.detach(), nbytes, copy is None)
    except (OSError, EOFError, ProcessError):
        if copy is None:
            raise
        memory, offset = copy, 0
    return rebuild(cls, memory, dtype, shape, strides, offset, requires_grad)


def _for_process(tensor: Tensor) -> Any:
    """Only a running sender can hand over a descriptor, so unless sharing was requested, a copy travels too."""
    if not hasattr(reduction, "DupFd"):  # as on Windows, where the other process gets only the copy
        return tensor.__reduce_ex__(4)
    with contextlib.suppress(OSError):
        _share(tensor, requested=False)
    if (array := _shared_bytes(tensor)) is None:
        return tensor.__reduce_ex__(4)
    inherited = context.get_spawning_popen() is not None
    copy = None if array.requested or inherited else covered_bytes(tensor).tobytes()
    source = reduction.DupFd(array.descriptor), array.nbytes, tensor.storage_offset(), copy
    description = type(tensor), tensor.dtype, tensor._layout.shape, tensor.stride(), tensor.requires_grad
    return _received, (*source, *description), state_of(tensor) or None


for _cls in (Tensor, Parameter):
    reduction.ForkingPickler.register(_cls, _for_process)


@method()
def is_shared(self: Tensor) -> bool:
    """Whether the storage is in shared memory, from `share_memory_` or from being sent to another process."""
    return _shared_bytes(self) is not None


@method()
def share_memory_(self: Tensor) -> Tensor:
    """Move the storage, with every tensor on it, to memory that other processes can be given."""
    _share(self, requested=True)
    return self
