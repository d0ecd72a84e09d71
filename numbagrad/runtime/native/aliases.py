"""Tensors on borrowed memory: an array's, or a tensor's `.data`. Reinforcement learning makes both at every step."""

import numpy as np

from numbagrad.runtime.abi import WORD
from numbagrad.runtime.jit.dialect import foreign, njit, record, word, words
from numbagrad.runtime.native import heap, python
from numbagrad.runtime.native.python import as_object, as_storage, as_tensor, items, retain, state, swap

# The start of an array object, which NumPy's ABI fixes.
_FIELDS = [("data", "i8"), ("ndim", "i4"), ("shape", "i8"), ("strides", "i8"), ("base", "i8"), ("dtype", "i8")]
as_array = record(np.dtype([("header", "i8", object.__basicsize__ // WORD), *_FIELDS, ("flags", "i4")], align=True))
WRITEABLE = 0x400
no_memory = foreign("PyErr_NoMemory", 0)


@njit
def key_of(value: int) -> int:
    """The tuple of an array's dtype, then its extents, then its strides."""
    array = as_array(value)
    key: int = python.new_tuple(1 + 2 * array.ndim)
    if not key:
        return 0
    items(key)[0] = retain(array.dtype)
    for axis in range(array.ndim):
        items(key)[1 + axis] = python.new_int(words(array.shape)[axis])
        items(key)[1 + array.ndim + axis] = python.new_int(words(array.strides)[axis])
    return key


@njit
def borrower(owner: int, address: int, nbytes: int, writable: int, offset: int, layout: int) -> int:
    """A tensor with no history, which takes over the references to `offset` and `layout`."""
    block = heap.allocate(0)
    if not block:
        return swap(offset, swap(layout, no_memory()))
    storage = as_storage(block)
    storage.address, storage.nbytes, storage.owner, storage.writable = address, nbytes, retain(owner), writable
    if as_object(owner).type == state().storage:
        heap.link_alias(block, owner)
    result: int = python.new_instance(state().tensor, 0)
    if not result:
        return swap(block, swap(offset, swap(layout, 0)))
    tensor = as_tensor(result)
    tensor.storage, tensor.offset, tensor.layout = block, offset, layout
    tensor.requires_grad = retain(state().false)
    tensor.node, tensor.grad = retain(state().none), retain(state().none)
    tensor.base, tensor.base_node = retain(state().none), retain(state().none)
    return result


def adopt(bound: int, value: int) -> int:
    """A builtin function. `bound` is the type of arrays, and a dict from keys to (layout, span).

    It gives None for anything but an array whose key is there.
    """
    if not python.is_subtype(as_object(value).type, items(bound)[0]):
        return retain(state().none)
    key = key_of(value)
    if python.error_occurred():
        return swap(key, 0)
    found = swap(key, python.dict_item(items(bound)[1], key))
    if not found:
        return retain(state().none)
    array, layout, span = as_array(value), items(found)[0], python.int_value(items(found)[1])
    return borrower(value, array.data, span, word(array.flags & WRITEABLE != 0), python.new_int(0), retain(layout))


def data(_: int, value: int) -> int:
    """A builtin function: a tensor on the same memory, with a version counter of its own. None if it is no tensor."""
    if not python.is_tensor(value):
        return retain(state().none)
    tensor = as_tensor(value)
    storage = as_storage(tensor.storage)
    root = storage.owner if storage.owner and as_object(storage.owner).type == state().storage else tensor.storage
    offset, layout = retain(tensor.offset), retain(tensor.layout)
    result: int = borrower(root, storage.address, storage.nbytes, storage.writable, offset, layout)
    if result and storage.batch:
        as_storage(as_tensor(result).storage).batch = retain(storage.batch)
    return result
