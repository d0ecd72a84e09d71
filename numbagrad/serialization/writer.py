"""Pickling an object under PyTorch's names, with its tensors' bytes set aside."""

import io
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

from numbagrad.core import observer
from numbagrad.core.dtypes import uint8
from numbagrad.core.layout import Size
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.serialization import names
from numbagrad.serialization.names import Stored


class Pickled(NamedTuple):
    structure: bytes
    storages: dict[str, Stored]


class Writer(pickle._Pickler):
    """The Python pickler, because the C one insists on importing each name that it writes."""

    memo: dict[int, Any]
    write: Any

    def __init__(self, protocol: int, legacy: bool = False) -> None:
        self.output, self.legacy = io.BytesIO(), legacy
        self.storages: dict[object, tuple[str, Stored]] = {}
        super().__init__(self.output, protocol)

    def dumps(self, value: Any) -> Pickled:
        self.dump(value)
        return Pickled(self.output.getvalue(), dict(self.storages.values()))

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        pickler: Any = super()
        if id(value) not in self.memo and (name := names.name_in_pytorch(value)):
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*name).encode())
            pickler.memoize(value)
        else:
            pickler.save(value, save_persistent_id)

    def persistent_id(self, value: Any) -> Any:
        if type(value) is not Stored:
            return None
        place = (value.memory.address, value.memory.nbytes) if value.numel else value.dtype
        key, first = self.storages.setdefault(place, (str(len(self.storages)), value))
        if first.dtype is not value.dtype:
            raise RuntimeError(f"Cannot save tensors that view the same data as {first.dtype} and as {value.dtype}")
        return ("storage", names.STORAGE_TYPES[value.dtype], key, "cpu", value.numel) + (None,) * self.legacy

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Size):
            return Size, (tuple(value),)
        if not isinstance(value, Tensor):
            return NotImplemented
        if watching := observer.current():
            watching.exposed(value)
        attributes = {name: item for name, item in vars(value).items() if not hasattr(Tensor, name)}
        flags: tuple[Any, ...] = (value.requires_grad, OrderedDict())
        if type(value) is Parameter:
            if attributes:
                return names.rebuild_parameter_with_state, (value.detach(), *flags, attributes)
            return names.rebuild_parameter, (value.detach(), *flags)
        place = (value.storage_offset(), tuple(value.shape), value.stride(), *flags)
        rebuild: Any = names.rebuild_tensor
        arguments = (Stored(value._storage, value.dtype), *place)
        if value.dtype not in names.STORAGE_TYPES:
            rebuild, arguments = names.rebuild_from_bytes, (Stored(value._storage, uint8), *place, value.dtype)
        cls = type(value)
        if cls is Tensor and not attributes:
            return rebuild, arguments
        return names.rebuild_subclass, (rebuild, cls, arguments, attributes)
