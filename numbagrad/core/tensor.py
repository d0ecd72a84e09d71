"""The tensor: a storage, an offset and a layout, and its place in the graph."""

from __future__ import annotations

import inspect
import struct
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes, observer
from numbagrad.core.graph import RETAIN, Edge, Node
from numbagrad.core.layout import Layout, Size, layout_of, wrap_dim
from numbagrad.runtime import abi, builtins, storage
from numbagrad.runtime.storage import Storage

if TYPE_CHECKING:
    from numbagrad.core.methods import TensorMethods
else:
    TensorMethods = abi.TensorSlots

AnyTensor = TypeVar("AnyTensor", bound="Tensor")
_data = builtins.builtin("aliases.data", builtins.METH_O)
_UNPACK = {dtype: struct.Struct(dtype.numpy.char).unpack_from for dtype in dtypes.BY_NAME.values()}


class Tensor(TensorMethods):
    """An n-dimensional array that records the operations on it for automatic differentiation."""

    _storage: Storage
    _offset: int  # in bytes
    _layout: Layout
    _node: Node | None
    _requires_grad: bool
    _grad: Tensor | None
    _base: Tensor | None  # the tensor that this is a view of
    _base_node: Node | bool | None  # the base's node when the view's own was made; False for a view from `no_grad`
    _hooks: dict[Any, Callable[[Any], Any]] | None = None  # a leaf's; any other tensor's are on its node
    _accumulated: OrderedDict[Any, Callable[[], object]] | None = None  # a leaf's hooks for once it has a `.grad`
    _relaid = (-1, 0)  # its version and `last_write` when `.data` last gave it another layout

    __array_priority__ = 1000  # so that `array * tensor` comes to us
    __hash__ = object.__hash__

    @property
    def shape(self) -> Size:
        return self._layout.size

    @property
    def dtype(self) -> dtypes.dtype:
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        return self._layout.ndim

    def dim(self) -> int:
        return self._layout.ndim

    def numel(self) -> int:
        return self._layout.numel

    def size(self, dim: int | None = None) -> Any:
        return self._layout.size if dim is None else self._layout.shape[self._axis(dim)]

    def stride(self, dim: int | None = None) -> Any:
        return self._layout.strides if dim is None else self._layout.strides[self._axis(dim)]

    def _axis(self, dim: int) -> int:
        if not self._layout.ndim:
            raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
        return wrap_dim(dim, self._layout.ndim)

    def storage_offset(self) -> int:
        return self._offset // self._layout.dtype.itemsize

    def data_ptr(self) -> int:
        return self._storage.address + self._offset

    def __len__(self) -> int:
        if not self._layout.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self._layout.shape[0]

    @property
    def requires_grad(self) -> bool:
        if self._base is not None:
            refresh_view(self)
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if self.grad_fn is not None and not value:
            raise RuntimeError("you can only change requires_grad flags of leaf variables: use detach() instead")
        if value and not self._layout.dtype.is_floating_point:
            raise RuntimeError(f"only Tensors of floating point dtype can require gradients, not {self.dtype}")
        self._requires_grad = bool(value)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        refresh_view(self)
        return self._node

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            if not isinstance(value, Tensor):
                raise TypeError(f"assigned grad expected to be a Tensor or None but got {type(value).__name__}")
            if value._layout.shape != self._layout.shape or value.dtype is not self.dtype:
                raise RuntimeError(f"cannot assign a gradient of {value._layout} to a tensor of {self._layout}")
        self._grad = value

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def _version(self) -> int:
        return self._storage.version

    def detach(self) -> Tensor:
        """The same memory, outside the graph."""
        cls = Tensor if isinstance(self, Parameter) else type(self)
        return wrap(self._storage, self._offset, self._layout, cls)

    @property
    def data(self) -> Tensor:
        """Like `detach()`, but autograd does not notice writes through it."""
        return _data(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(value).__name__}")
        if self._requires_grad and not value.dtype.is_floating_point:
            raise RuntimeError(
                f"data set to a tensor that requires gradients must be floating point, not {value.dtype}"
            )
        earlier, moved = self._storage, root_of(value._storage) is not root_of(self._storage)
        if moved:
            self._base = self._base_node = None
        if moved or value._layout is not self._layout:
            memory = value.data._storage
            memory.version, memory.written = earlier.version, earlier.written
            if value._layout is not self._layout:
                # A derivative must never meet a saved tensor in a layout that it did not expect: see `saved_values`.
                self._relaid, memory.written = (earlier.version, last_write(self)), abi.state.clock + 1
            self._storage = memory
        self._offset, self._layout = value._offset, value._layout

    def item(self) -> Any:
        """The value of a one-element tensor, as a Python number."""
        if self._layout.numel != 1:
            raise RuntimeError(f"a Tensor with {self._layout.numel} elements cannot be converted to Scalar")
        value, watching = only_element(self), observer.current()
        return watching.read_item(self, value) if watching else value

    def tolist(self) -> Any:
        return array_of(self.detach().float() if self.dtype is dtypes.bfloat16 else self).tolist()

    def numpy(self, *, force: bool = False) -> NDArray[Any]:
        """An array on the same memory."""
        if (self._requires_grad if self._base is None else self.requires_grad) and abi.grad_mode.get() and not force:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead.")
        if self._layout.dtype is dtypes.bfloat16:
            raise TypeError("NumPy has no bfloat16: convert with float() first")
        return array_of(self)


class Parameter(Tensor):
    """A tensor that a Module registers as trainable when it is assigned as an attribute."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        data = Tensor() if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter expects a Tensor, but got {type(data).__name__}")
        return wrap(data._storage, data._offset, data._layout, usable(cls)).requires_grad_(requires_grad)


abi.state.tensor, abi.state.parameter = abi.immortal(Tensor), abi.immortal(Parameter)


def usable(cls: type[AnyTensor]) -> type[AnyTensor]:
    """A subclass that is about to get an instance. One that overrides ops is refused, as they would not notice."""
    for name in ("__torch_function__", "__torch_dispatch__"):
        if inspect.isroutine(getattr(cls, name, None)):
            raise NotImplementedError(f"numbagrad does not support {name}, which {cls.__name__} defines")
    return cls


def wrap(memory: Storage, offset: int, layout: Layout, cls: type[AnyTensor]) -> AnyTensor:
    """A tensor with no history. The layout must lie within the storage."""
    tensor = object.__new__(cls)
    tensor._storage, tensor._offset, tensor._layout, tensor._requires_grad = memory, offset, layout, False
    tensor._node = tensor._grad = tensor._base = tensor._base_node = None
    return tensor


def recast(fresh: Tensor, cls: type[AnyTensor]) -> AnyTensor:
    """To replace a tensor that nothing else holds yet. Assigning `__class__` would fail if `cls` has slots."""
    twin = wrap(fresh._storage, fresh._offset, fresh._layout, usable(cls))
    twin._node, twin._requires_grad = fresh._node, fresh._requires_grad
    twin._base, twin._base_node = fresh._base, fresh._base_node
    return twin


def only_element(tensor: Tensor) -> Any:
    """`item()`, for a caller that tells the observer itself."""
    if tensor._layout.dtype is dtypes.bfloat16:
        tensor = tensor.detach().float()
    return _UNPACK[tensor._layout.dtype](tensor._storage, tensor._offset)[0]


def alias_of(tensor: Tensor) -> Tensor:
    """A view with no history. Unlike `detach()`, it keeps the tensor's tangent in forward mode."""
    alias = tensor.detach()
    alias._base, alias._base_node = tensor if tensor._base is None else tensor._base, False
    return alias


def replace_node(tensor: Tensor, node: Node | None) -> None:
    if (earlier := tensor._node) and earlier.hooks and earlier.retains and node:
        node.hooks = OrderedDict({RETAIN: earlier.hooks.pop(RETAIN)})
    tensor._node, tensor._requires_grad = node, True


def root_of(memory: Storage) -> Storage:
    """`.data` gives a tensor a storage of its own, on the memory of this one."""
    return memory.owner if isinstance(memory.owner, Storage) else memory


def last_write(tensor: Tensor) -> int:
    """Its storage's `written`, but not counting the changes of layout that setting `.data` has made since."""
    version, written = tensor._relaid
    return written if version == tensor._storage.version else tensor._storage.written


def edge_to(tensor: Tensor) -> Edge:
    return (tensor._node or tensor) if tensor.requires_grad else None


def refresh_view(view: Tensor) -> None:
    """After a write has given a view's base a new history, derive the view from that."""
    base = view._base
    if base is not None and view._base_node is not False and view._base_node is not base._node:
        derive_from_base(view)


def derive_from_base(view: Tensor) -> None:
    base = view._base
    assert base is not None
    view._base_node = base._node
    if base._node is not None and view.dtype is base.dtype and root_of(view._storage) is root_of(base._storage):
        token = abi.grad_mode.set(True)
        try:
            replace_node(view, base.as_strided(view.shape, view.stride(), view.storage_offset())._node)
        finally:
            abi.grad_mode.reset(token)


abi.state.refresh_view = abi.immortal(refresh_view)


def array_of(tensor: Tensor) -> NDArray[Any]:
    """A NumPy view of a tensor's memory, whatever its history. It shows a bfloat16 as its bits."""
    if watching := observer.current():
        watching.exposed(tensor)
    layout = tensor._layout
    if not layout.numel:
        return np.empty(layout.shape, layout.dtype.numpy)
    strides = None if layout.contiguous else [stride * layout.dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, layout.dtype.numpy, tensor._storage, tensor._offset, strides)


def from_array(array: NDArray[Any], dtype: dtypes.dtype | None = None) -> Tensor:
    """A contiguous copy of an array, converted by NumPy. For bfloat16, the array holds the bits."""
    layout = layout_of(array.shape, dtype or dtypes.from_numpy(array.dtype))
    tensor = wrap(storage.allocate(layout.span), 0, layout, Tensor)
    np.copyto(np.ndarray(layout.shape, layout.dtype.numpy, tensor._storage), array, casting="unsafe")
    if watching := observer.current():
        watching.created(tensor)
    return tensor
