"""Storage: a run of bytes, whoever owns it, and the version counter that its views share."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from numbagrad.runtime import abi
from numbagrad.runtime.jit import builtins

_T_OBJECT, _T_LONGLONG = 6, 17
_BF_GETBUFFER, _TP_DEALLOC, _TP_MEMBERS = 1, 52, 72
_DISALLOW_INSTANTIATION = 1 << 7


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Slot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_void_p))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


def _native_type() -> Any:
    """A type whose instances the buffer pool allocates and takes back without running any Python."""
    names = ("address", "nbytes", "owner", "version", "written", "writable", "serial", "next_alias")
    objects = ("owner", "next_alias")
    offsets = {name: field[1] for name, field in (abi.STORAGE.fields or {}).items()}
    members = (_Member * (len(names) + 1))(
        *(_Member(name.encode(), _T_OBJECT if name in objects else _T_LONGLONG, offsets[name]) for name in names)
    )
    slots = (_Slot * 4)(
        _Slot(_BF_GETBUFFER, builtins.native_address("heap.export_buffer")),
        _Slot(_TP_DEALLOC, builtins.native_address("heap.deallocate")),
        _Slot(_TP_MEMBERS, ctypes.addressof(members)),
    )
    spec = _Spec(b"numbagrad.Storage", abi.STORAGE.itemsize, 0, _DISALLOW_INSTANTIATION, slots)
    abi.immortal((spec, members))
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(("PyType_FromSpec", ctypes.pythonapi))(
        ctypes.byref(spec)
    )


if TYPE_CHECKING:

    class Storage(bytearray):  # not really a bytearray: the base tells mypy that this is a buffer
        address: int
        nbytes: int
        owner: object  # keeps borrowed memory alive; None for the pool's own
        version: int  # how many writes there have been
        written: int  # the first node sequence number that comes after the last write
        writable: int
        serial: int  # unique to this storage, unlike its address, which is reused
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
