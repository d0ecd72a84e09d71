"""What a checkpoint's pickle calls things: PyTorch's names, and the objects of ours that they stand for."""

import contextlib
import dataclasses
import importlib
import pickle
import types
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.device import device
from numbagrad.core.layout import Shape, Size, layout_of
from numbagrad.core.tensor import Parameter, Tensor, wrap
from numbagrad.runtime.storage import Storage


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """A file is damaged, is not a checkpoint, or holds something that is not safe to load."""


@dataclasses.dataclass(frozen=True)
class StorageType:
    """Stands for a class such as `torch.FloatStorage`."""

    dtype: dtypes.dtype


@dataclasses.dataclass(frozen=True)
class Stored:
    """The bytes behind one or more tensors, which are kept outside the pickle."""

    memory: Storage
    dtype: dtypes.dtype

    @property
    def numel(self) -> int:
        return self.memory.nbytes // self.dtype.itemsize

    def data(self) -> memoryview:
        return memoryview(self.memory)[: self.numel * self.dtype.itemsize]


def are_counts(*values: object) -> bool:
    return all(type(value) is int and 0 <= value < 2**60 for value in values)


def _fits(offset: int, size: Shape, stride: Shape, numel: int) -> bool:
    if len(size) != len(stride) or not are_counts(offset, *size, *stride):
        return False
    return 0 in size or offset + sum((n - 1) * step for n, step in zip(size, stride, strict=True)) < numel


def rebuild_tensor(
    stored: Stored,
    offset: int,
    size: Any,
    stride: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    flags: Any = None,
) -> Tensor:
    if type(stored) is not Stored or flags:
        raise CheckpointError("a tensor has no storage, or is a lazily negated view")
    size, stride = tuple(size), tuple(stride)
    if not _fits(offset, size, stride, stored.numel):
        raise CheckpointError(f"size {size}, stride {stride}, offset {offset} exceed {stored.numel} stored elements")
    start = 0 if 0 in size else offset * stored.dtype.itemsize
    return wrap(stored.memory, start, layout_of(size, stored.dtype, stride), Tensor).requires_grad_(requires_grad)


def rebuild_from_bytes(
    stored: Stored, offset: int, size: Any, stride: Any, requires_grad: bool, hooks: Any, dtype: Any, flags: Any = None
) -> Tensor:
    """PyTorch's newer dtypes have no class of storage."""
    if type(stored) is not Stored or type(dtype) is not dtypes.dtype:
        raise CheckpointError("a tensor has no storage or no dtype")
    return rebuild_tensor(Stored(stored.memory, dtype), offset, size, stride, requires_grad, hooks, flags)


def _with_attributes(tensor: Tensor, attributes: Any) -> Tensor:
    for name, value in (attributes or {}).items():
        if hasattr(Tensor, name):
            raise CheckpointError(f"a tensor's saved attribute '{name}' would hide one of Tensor's own")
        vars(tensor)[name] = value
    return tensor


def rebuild_parameter(data: Tensor, requires_grad: bool, hooks: Any) -> Tensor:
    return Parameter(data, requires_grad)


def rebuild_parameter_with_state(data: Tensor, requires_grad: bool, hooks: Any, attributes: Any) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), attributes)


def rebuild_subclass(rebuild: Any, cls: type[Tensor], arguments: tuple[Any, ...], attributes: Any) -> Tensor:
    plain = rebuild(*arguments)
    if not (isinstance(plain, Tensor) and issubclass(cls, Tensor)):
        raise CheckpointError(f"cannot make a {cls} from a {type(plain)}")
    tensor = wrap(plain._storage, plain._offset, plain._layout, cls).requires_grad_(plain.requires_grad)
    return _with_attributes(tensor, attributes)


_KINDS = {"bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long"}
_KINDS |= {"float16": "Half", "bfloat16": "BFloat16", "float32": "Float", "float64": "Double"}
STORAGE_TYPES = {dtype: StorageType(dtype) for name, dtype in dtypes.BY_NAME.items() if name in _KINDS}

OBJECTS: dict[tuple[str, str], Any] = {
    ("torch._utils", "_rebuild_tensor"): rebuild_tensor,
    ("torch._utils", "_rebuild_tensor_v2"): rebuild_tensor,
    ("torch._utils", "_rebuild_tensor_v3"): rebuild_from_bytes,
    ("torch.storage", "UntypedStorage"): StorageType(dtypes.uint8),
    ("torch._utils", "_rebuild_parameter"): rebuild_parameter,
    ("torch._utils", "_rebuild_parameter_with_state"): rebuild_parameter_with_state,
    ("torch._tensor", "_rebuild_from_type_v2"): rebuild_subclass,
    ("torch.nn.parameter", "Parameter"): Parameter,
    ("torch", "Tensor"): Tensor,
    ("torch", "Size"): Size,
    ("torch", "device"): device,
    **{("torch", name): dtype for name, dtype in dtypes.BY_NAME.items()},
    **{("torch", f"{_KINDS[dtype.name]}Storage"): kind for dtype, kind in STORAGE_TYPES.items()},
}
_NAMES = {id(value): name for name, value in OBJECTS.items()}


def name_in_pytorch(value: Any) -> tuple[str, str] | None:
    """Layers go by `torch.nn.Linear`, which both libraries have wherever they define it."""
    if id(value) in _NAMES:
        return _NAMES[id(value)]
    if isinstance(value, type | types.FunctionType) and str(value.__module__).startswith("numbagrad."):
        name = value.__name__
        for package in ("nn", "nn.functional", "optim", "optim.lr_scheduler", "utils.data"):
            if getattr(importlib.import_module(f"numbagrad.{package}"), name, None) is value:
                return f"torch.{package}", name
    return None


def find_counterpart(module: str, name: str) -> Any:
    """Our version of something of PyTorch's or torchvision's, from the nearest package that has it."""
    root, *path = module.split(".")
    for depth in range(len(path), -1, -1):
        package = ".".join(["numbagrad" if root == "torch" else "numbagrad.vision", *path[:depth]])
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(package), name)
    raise CheckpointError(f"it holds a {module}.{name}, which numbagrad does not have")
