"""Handing tensors to other code: NumPy, DLPack, pickle and copy."""

import copy
import pickle
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numbagrad.core import dtypes, observer
from numbagrad.core.device import DeviceLike, check_device
from numbagrad.core.layout import Shape, layout_of, on_meta
from numbagrad.core.moving import bytes_of
from numbagrad.core.tensor import Parameter, Tensor, array_of, from_array, root_of, wrap
from numbagrad.ops.creation.factories import factory
from numbagrad.ops.creation.from_data import as_tensor, from_numpy
from numbagrad.ops.registry import method
from numbagrad.ops.shape.strided import check_window
from numbagrad.runtime import storage
from numbagrad.runtime.storage import Storage

_DLPACK_CPU = (1, 0)


@method()
def __array__(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    """What `numpy.asarray` calls. The array shares the tensor's memory, unless it is converted or copied."""
    return np.array(self.numpy(), dtype, copy=copy)


@method()
def __array_wrap__(self: Tensor, array: object, context: object = None, return_scalar: bool = False) -> Tensor:
    """NumPy's functions of a tensor give a tensor."""
    return as_tensor(np.asarray(array))


@method()
def __dlpack__(self: Tensor, **options: Any) -> object:
    """A DLPack capsule on the tensor's memory. The options are those of `numpy.ndarray.__dlpack__`."""
    if self.requires_grad:
        raise BufferError("DLPack cannot carry a tensor that requires grad: detach() it first")
    if self.dtype is dtypes.bfloat16:
        raise BufferError("numbagrad does not support bfloat16 in DLPack: convert with float() first")
    return array_of(self).__dlpack__(**options)


@method()
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    """DLPack's code for the CPU, and the device number 0."""
    return _DLPACK_CPU


class _Capsule:
    """A bare capsule, as the exporter that NumPy expects."""

    def __init__(self, capsule: object) -> None:
        self.capsule, self.__dlpack_device__ = capsule, lambda: _DLPACK_CPU

    def __dlpack__(self, **_: object) -> object:
        return self.capsule


@factory
def from_dlpack(ext_tensor: object, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's CPU array, or of a DLPack capsule. `copy` gives it its own."""
    check_device(device)
    bare = not hasattr(ext_tensor, "__dlpack__")
    exporter: Any = _Capsule(ext_tensor) if bare else ext_tensor
    result = from_numpy(np.from_dlpack(exporter))
    if bare and "versioned" not in repr(ext_tensor):
        result._storage.writable = True  # old capsules have no read-only flag, and NumPy assumes it is set
    return result.clone() if copy else result


@factory
def to_dlpack(tensor: Tensor) -> object:
    """A DLPack capsule on the tensor's memory, for another library to consume once. It carries no history."""
    return tensor.detach().__dlpack__()


def state_of(tensor: Tensor) -> dict[str, object]:
    """The attributes that a user has set. Hooks stay behind."""
    return {name: value for name, value in vars(tensor).items() if not hasattr(Tensor, name)}


_PLAIN = {"Tensor": Tensor, "Parameter": Parameter}  # pickled by name, as the runner changes their `__module__`


def rebuild(
    kind: type[Tensor] | str,
    memory: Any,
    dtype: dtypes.dtype,
    shape: Shape,
    strides: Shape,
    offset: int,
    requires_grad: bool,
) -> Tensor:
    """What a pickle calls. `memory` is bytes to copy, a tensor whose storage to share, or None for the meta device."""
    cls = _PLAIN[kind] if isinstance(kind, str) else kind
    if memory is None:
        layout = on_meta(layout_of(shape, dtype, strides))
        return wrap(storage.allocate(0), 0, layout, cls).requires_grad_(requires_grad)
    holder = memory if isinstance(memory, Tensor) else from_array(np.frombuffer(memory, np.uint8))
    layout = layout_of(shape, dtype, strides)
    check_window(holder, layout, offset)
    return wrap(holder._storage, offset * dtype.itemsize, layout, cls).requires_grad_(requires_grad)


def covered_bytes(tensor: Tensor) -> NDArray[np.uint8]:
    return array_of(bytes_of(tensor._storage))[tensor._offset :][: tensor._layout.span]


@method()
def __reduce_ex__(self: Tensor, protocol: SupportsIndex) -> tuple[object, ...]:
    """Only the stretch of storage that the tensor covers is pickled."""
    covered, layout = covered_bytes(self), self._layout
    memory = pickle.PickleBuffer(covered.data) if int(protocol) >= 5 else covered.tobytes()
    arguments = (
        type(self).__name__ if type(self) in _PLAIN.values() else type(self),
        None if self.is_meta else memory,
        layout.dtype,
        layout.shape,
        layout.strides,
        0,
        self.requires_grad,
    )
    return rebuild, arguments, state_of(self) or None


@method()
def __copy__(self: Tensor) -> Tensor:
    """A new leaf on the same memory, with the same `requires_grad` and attributes."""
    twin = wrap(self._storage, self._offset, self._layout, type(self)).requires_grad_(self.requires_grad)
    vars(twin).update(state_of(self))
    return twin


@method()
def __deepcopy__(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Tensors that share a storage share its copy. A parameter gets memory of its own, and no gradient."""
    if not self.is_leaf:
        raise RuntimeError("deepcopy works only on graph leaves, and this tensor has a history: detach() it first")
    twin: Tensor
    if isinstance(self, Parameter):
        source = self.detach().clone()
        twin = memo[id(self)] = wrap(source._storage, 0, source._layout, type(self))
    else:
        root = root_of(self._storage)
        if (key := (Storage, id(root))) not in memo:
            if watching := observer.current():
                watching.exposed(self)
            memo[key] = bytes_of(root).clone()._storage, root  # holding the original keeps its id from being reused
        twin = memo[id(self)] = wrap(memo[key][0], self._offset, self._layout, type(self))
        twin._grad = copy.deepcopy(self._grad, memo)
    vars(twin).update(copy.deepcopy(state_of(self), memo))
    return twin.requires_grad_(self.requires_grad)
