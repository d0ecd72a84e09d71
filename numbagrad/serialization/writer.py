"""Pickling an object under PyTorch's names, with its tensors' bytes set aside."""

import functools
import io
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

from numbagrad.core import dtypes, observer
from numbagrad.core.device import layout
from numbagrad.core.layout import Size
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn.parameter import is_lazy
from numbagrad.ops.interop.storages import TypedStorage
from numbagrad.ops.random.generator import Generator
from numbagrad.serialization import names, rebuilding


class Stored(NamedTuple):
    """The bytes behind one or more tensors, which are kept outside the pickle."""

    data: memoryview
    dtype: dtypes.dtype


class Pickled(NamedTuple):
    structure: bytes
    storages: dict[str, Stored]


def dumps(value: object, module: Any, protocol: int, legacy: bool) -> Pickled:
    """Pickle with a module such as `pickle`, `dill` or `cloudpickle`."""
    output = io.BytesIO()
    writer = _writer_for(module.Pickler)(output, protocol)
    writer.legacy, writer.storages = legacy, {}
    if not isinstance(writer, module.Pickler):  # it is written in C, so only its ways of reducing can be used
        writer.other = module.Pickler(io.BytesIO(), protocol)
        if hasattr(writer.other, "dispatch_table"):
            writer.dispatch_table = writer.other.dispatch_table
    writer.dump(value)
    return Pickled(output.getvalue(), dict(writer.storages.values()))


@functools.cache
def _writer_for(pickler: type) -> "type[_Writer]":
    return type("Writer", (_Writer, pickler), {}) if pickle._Pickler in pickler.__mro__[1:] else _Writer


class _Writer(pickle._Pickler):
    """The Python pickler, because the C one insists on importing each name that it writes."""

    memo: dict[int, Any]
    write: Any
    legacy: bool
    storages: dict[object, tuple[str, Stored]]
    other: Any = None

    def save(self, value: object, save_persistent_id: bool = True) -> None:
        pickler: Any = super()
        # In the legacy format a generator's state is ours, which would crash PyTorch's class.
        ours = self.legacy and value is Generator
        if not ours and id(value) not in self.memo and (name := names.name_in_pytorch(value)):
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*name).encode())
            pickler.memoize(value)
        else:
            pickler.save(value, save_persistent_id)

    def persistent_id(self, value: Any) -> object:
        if not issubclass(type(value), TypedStorage):
            return None
        if value.dtype not in names.STORAGE_TYPES:
            value = value.untyped()
        stored = Stored(memoryview(value._memory)[: len(value) * value.dtype.itemsize], value.dtype)
        place = (value.data_ptr(), value.nbytes()) if len(value) else value.dtype
        key, first = self.storages.setdefault(place, (str(len(self.storages)), stored))
        if first.dtype is not value.dtype:
            raise RuntimeError(f"one storage cannot be saved both as {first.dtype} and as {value.dtype}")
        return ("storage", names.STORAGE_TYPES[value.dtype], key, "cpu", len(value)) + (None,) * self.legacy

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Tensor) and type(value).__reduce_ex__ is Tensor.__reduce_ex__:
            return _reduce_tensor(value)
        if isinstance(value, Size):
            return Size, (tuple(value),)
        if type(value) is layout:
            return rebuilding.layout_named, (str(value),)
        if type(value) is Generator and not self.legacy:  # where the state's bytes would come too late
            return Generator, (value.device,), (value.initial_seed(), None, value.get_state())
        reduce = getattr(self.other or super(), "reducer_override", None)
        return reduce(value) if reduce else NotImplemented


def _state_of(tensor: Tensor) -> object:
    """What its class says to keep, or else the attributes and slots that a user has set."""
    if type(tensor).__getstate__ is not object.__getstate__:
        return tensor.__getstate__()
    both: Any = tensor.__getstate__()
    attributes, slots = (
        {name: value for name, value in (part or {}).items() if not rebuilding.is_internal(name)} for part in both
    )
    return (attributes, slots) if slots else attributes


def _reduce_tensor(tensor: Tensor) -> tuple[object, ...]:
    if watching := observer.current():
        watching.exposed(tensor)
    state = _state_of(tensor)
    flags: tuple[Any, ...] = tensor.requires_grad, OrderedDict()  # the hooks, which stay behind
    if isinstance(tensor, Parameter) and not is_lazy(tensor):  # as in PyTorch, a subclass comes back as a Parameter
        if state:
            return rebuilding.parameter_with_state, (Tensor.detach(tensor), *flags, state)
        return rebuilding.parameter, (Tensor.detach(tensor), *flags)
    rebuild: Any = rebuilding.tensor
    place = Tensor.storage_offset(tensor), tensor._layout.shape, tensor._layout.strides
    arguments: tuple[Any, ...] = (TypedStorage(tensor._storage, tensor.dtype), *place, *flags)
    if tensor.dtype not in names.STORAGE_TYPES:
        rebuild, arguments = rebuilding.tensor_of_dtype, (*arguments, tensor.dtype)
    if tensor.is_meta:
        rebuild, arguments = rebuilding.meta_tensor, (tensor.dtype, *place[1:], tensor.requires_grad)
    if type(tensor) is Tensor and not state:
        return rebuild, arguments
    return rebuilding.subclass, (rebuild, type(tensor), arguments, state)
