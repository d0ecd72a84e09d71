"""Making a tensor on a NumPy array's memory, which reinforcement learning does at every step."""

import numpy as np

from numbagrad.runtime.abi import WORD
from numbagrad.runtime.jit import njit, record, words
from numbagrad.runtime.native import heap, python
from numbagrad.runtime.native.python import as_object, as_storage, as_tensor, items, retain, state

# The start of an array object, which NumPy's ABI fixes.
_FIELDS = [("data", "i8"), ("ndim", "i4"), ("shape", "i8"), ("strides", "i8"), ("base", "i8"), ("dtype", "i8")]
as_array = record(np.dtype([("header", "i8", object.__basicsize__ // WORD), *_FIELDS, ("flags", "i4")], align=True))
WRITEABLE = 0x400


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


def adopt(bound: int, value: int) -> int:
    """A builtin function. `bound` is the type of arrays, and a dict from keys to (layout, span).

    It gives None for anything but an array whose key is there.
    """
    if not python.is_subtype(as_object(value).type, items(bound)[0]):
        return retain(state().none)
    key = key_of(value)
    if python.error_occurred():
        return python.swap(key, 0)
    found = python.swap(key, python.dict_item(items(bound)[1], key))
    block = heap.allocate(0) if found else 0
    if not block:
        return retain(state().none)
    storage, layout = as_storage(block), retain(items(found)[0])
    storage.address, storage.nbytes = as_array(value).data, python.int_value(items(found)[1])
    storage.owner, storage.writable = retain(value), as_array(value).flags & WRITEABLE != 0
    result: int = python.new_instance(state().tensor, 0)
    if not result:
        return python.swap(block, python.swap(layout, 0))
    tensor = as_tensor(result)
    tensor.storage, tensor.offset, tensor.layout = block, python.new_int(0), layout
    tensor.requires_grad = retain(state().false)
    tensor.node, tensor.grad = retain(state().none), retain(state().none)
    tensor.base, tensor.base_node = retain(state().none), retain(state().none)
    return result
