"""Storage: a run of bytes, whoever owns it, and the version counter that its views share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numbagrad.runtime import abi, classes
from numbagrad.runtime.jit import builtins

_INTEGERS = ("address", "nbytes", "version", "written", "writable", "serial")


def _native_type() -> Any:
    """A type whose instances the buffer pool allocates and takes back without running any Python."""
    members = {name: (name, classes.OBJECT) for name in ("owner", "next_alias", "batch")}
    members |= {name: (name, classes.INTEGER) for name in _INTEGERS}
    slots = {
        classes.GET_BUFFER: builtins.native_address("heap.export_buffer"),
        classes.DEALLOCATE: builtins.native_address("heap.deallocate"),
    }
    return classes.native_class("numbagrad.Storage", abi.STORAGE, members, slots, classes.NO_CONSTRUCTOR)


if TYPE_CHECKING:

    class Storage(bytearray):  # not really a bytearray: the base tells mypy that this is a buffer
        address: int
        nbytes: int
        owner: object  # keeps borrowed memory alive; None for the pool's own
        version: int  # how many writes there have been
        written: int  # the first node sequence number that comes after the last write
        writable: int
        serial: int  # unique to this storage, unlike its address, which is reused
        batch: Any  # how `vmap` has laid out its samples, or None
        next_alias: Storage | None  # a list, from a storage, of those that `.data` has made on its memory

else:
    Storage = _native_type()

abi.state.storage = abi.immortal(Storage)
_allocate = builtins.builtin("heap.new_storage", builtins.METH_O)


def out_of_memory(nbytes: int) -> RuntimeError:
    return RuntimeError(f"DefaultCPUAllocator: can't allocate memory: not enough memory for {nbytes} bytes")


def allocate(nbytes: int) -> Storage:
    """Uninitialised, aligned memory from the pool."""
    storage: Storage | None = _allocate(nbytes) if nbytes < 2**63 else None
    if storage is None:
        raise out_of_memory(nbytes)
    return storage


def borrow(address: int, nbytes: int, owner: object, writable: bool) -> Storage:
    """Memory that `owner` keeps alive, with a version counter of its own."""
    storage = allocate(0)
    storage.address, storage.nbytes, storage.owner, storage.writable = address, nbytes, owner, writable
    return storage
