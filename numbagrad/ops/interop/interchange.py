"""Handing tensors to other code: NumPy, DLPack, pickle and copy."""

import copy
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes, observer
from numbagrad.core.device import check_device
from numbagrad.core.layout import Shape, layout_of
from numbagrad.core.moving import bytes_of
from numbagrad.core.tensor import Parameter, Tensor, array_of, from_array, root_of, wrap
from numbagrad.ops.creation.factories import factory
from numbagrad.ops.creation.from_data import as_tensor, from_numpy
from numbagrad.ops.registry import method
from numbagrad.ops.shape.strided import check_window
from numbagrad.runtime.storage import Storage

_DLPACK_CPU = (1, 0)


@method()
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(self.numpy(), dtype, copy=copy)


@method()
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    """NumPy's functions of a tensor give a tensor."""
    return as_tensor(np.asarray(array))


@method()
def __dlpack__(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    if self.dtype is dtypes.bfloat16:
        raise BufferError("numbagrad does not support bfloat16 in DLPack: convert with float() first")
    return array_of(self).__dlpack__(**options)


@method()
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return _DLPACK_CPU


class _Capsule:
    """A bare capsule, as the exporter that NumPy expects."""

    def __init__(self, capsule: object) -> None:
        self.capsule, self.__dlpack_device__ = capsule, lambda: _DLPACK_CPU

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule


@factory
def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, or of a DLPack capsule."""
    check_device(device)
    bare = not hasattr(ext_tensor, "__dlpack__")
    exporter: Any = _Capsule(ext_tensor) if bare else ext_tensor
    result = from_numpy(np.from_dlpack(exporter))
    if bare and "versioned" not in repr(ext_tensor):
        result._storage.writable = True  # the old protocol cannot say, so NumPy assumes read-only
    return result.clone() if copy else result


@factory
def to_dlpack(tensor: Tensor) -> Any:
    return tensor.detach().__dlpack__()


def state_of(tensor: Tensor) -> dict[str, Any]:
    """The attributes that a user has set. Hooks stay behind."""
    return {name: value for name, value in vars(tensor).items() if not hasattr(Tensor, name)}


def rebuild(
    cls: type[Tensor], memory: Any, dtype: dtypes.dtype, shape: Shape, strides: Shape, offset: int, requires_grad: bool
) -> Tensor:
    """What a pickle calls. `memory` is bytes to copy, or a tensor whose storage to share."""
    holder = memory if isinstance(memory, Tensor) else from_array(np.frombuffer(memory, np.uint8))
    layout = layout_of(shape, dtype, strides)
    check_window(holder, layout, offset)
    return wrap(holder._storage, offset * dtype.itemsize, layout, cls).requires_grad_(requires_grad)


def covered_bytes(tensor: Tensor) -> NDArray[Any]:
    return array_of(bytes_of(tensor._storage))[tensor._offset :][: tensor._layout.span]


@method()
def __reduce_ex__(self: Tensor, protocol: Any) -> Any:
    """Only the stretch of storage that the tensor covers is pickled."""
    covered, layout = covered_bytes(self), self._layout
    memory = pickle.PickleBuffer(covered.data) if protocol >= 5 else covered.tobytes()
    arguments = type(self), memory, layout.dtype, layout.shape, layout.strides, 0, self.requires_grad
    return rebuild, arguments, state_of(self) or None


@method()
def __copy__(self: Tensor) -> Tensor:
    twin = wrap(self._storage, self._offset, self._layout, type(self)).requires_grad_(self.requires_grad)
    vars(twin).update(state_of(self))
    return twin


@method()
def __deepcopy__(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Tensors that share a storage share its copy. A parameter gets memory of its own, and no gradient."""
    if not self.is_leaf:
        raise RuntimeError("Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol")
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
