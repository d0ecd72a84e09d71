"""What a checkpoint's pickle calls things: PyTorch's names, and the objects of ours that they stand for."""

import dataclasses
import importlib
import operator
import re
import types
from typing import Any

import numbagrad
from numbagrad import return_types
from numbagrad.compat import unsupported
from numbagrad.compat.module_paths import defined_in
from numbagrad.core import dtypes
from numbagrad.core.device import device, memory_format
from numbagrad.core.layout import Size
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.ops.creation.copying import CASTS, COMPLEX_NAMES
from numbagrad.ops.random.generator import Generator
from numbagrad.ops.registry import FUNCTIONS, METHODS
from numbagrad.ops.sparse import building
from numbagrad.runtime.overridable import Function, unwrapped
from numbagrad.serialization import rebuilding
from numbagrad.serialization.errors import CheckpointError
from numbagrad.version import Version

Name = tuple[str, str]  # a module, and a name in it


@dataclasses.dataclass(frozen=True)
class StorageType:
    """Stands for a class such as `torch.FloatStorage`."""

    dtype: dtypes.dtype


STORAGE_TYPES = {dtype: StorageType(dtype) for dtype in (CASTS | COMPLEX_NAMES).values()}
_TYPES = {f"{kind}Storage": STORAGE_TYPES[dtype] for kind, dtype in (CASTS | COMPLEX_NAMES).items()}
_TYPES |= {f"{kind}Tensor": getattr(numbagrad, f"{kind}Tensor") for kind in CASTS}

_WRITTEN: dict[Name, Any] = {
    ("torch._utils", "_rebuild_tensor_v2"): rebuilding.tensor,
    ("torch._utils", "_rebuild_tensor_v3"): rebuilding.tensor_of_dtype,
    ("torch._utils", "_rebuild_meta_tensor_no_storage"): rebuilding.meta_tensor,
    ("torch._utils", "_rebuild_sparse_tensor"): building.rebuild,
    ("torch._utils", "_rebuild_parameter"): rebuilding.parameter,
    ("torch._utils", "_rebuild_parameter_with_state"): rebuilding.parameter_with_state,
    ("torch._tensor", "_rebuild_from_type_v2"): rebuilding.subclass,
    ("torch.serialization", "_get_layout"): rebuilding.layout_named,
    ("torch.storage", "UntypedStorage"): StorageType(dtypes.uint8),
    ("torch.torch_version", "TorchVersion"): Version,
    ("torch.nn.parameter", "Parameter"): Parameter,
    ("torch", "Tensor"): Tensor,
    ("torch", "Size"): Size,
    ("torch", "device"): device,
    **{("torch", order.name): order for order in memory_format},
    **{("torch", name): dtype for name, dtype in dtypes.BY_NAME.items()},
    **{("torch", name): kind for name, kind in _TYPES.items()},
}
# Everything of PyTorch's that a file may use without being trusted.
OBJECTS: dict[Name, Any] = _WRITTEN | {
    ("torch._utils", "_rebuild_tensor"): rebuilding.tensor,
    ("torch._utils", "_rebuild_device_tensor_from_cpu_tensor"): rebuilding.tensor_from_device,
    ("torch._utils", "_rebuild_device_tensor_from_numpy"): rebuilding.tensor_from_device,
    ("torch.autograd.variable", "Variable"): Tensor,
    ("torch.nn.backends.thnn", "_get_thnn_function_backend"): lambda: None,  # each layer had one before 1.3
    **{("torch._utils", str(order)): order for order in memory_format},
    **{("torch.cuda", name): kind for name, kind in _TYPES.items()},
}
_LEFT_OUT = {
    "complex32": "complex32",
    "_rebuild_qtensor": "quantised",
    "_rebuild_nested": "nested",
    "float[48]_": "narrow float",
}
_NAMES = {id(value): name for name, value in _WRITTEN.items()} | {id(Generator): ("torch._C", "Generator")}
_FUNCTION_NAMES = {id(function): ("torch", name) for name, function in FUNCTIONS.items()}
_FUNCTION_NAMES |= {  # a method that is a top-level function under another signature
    id(METHODS[name]): ("torch", name)
    for name, function in FUNCTIONS.items()
    if getattr(unwrapped(METHODS.get(name)), "__wrapped__", None) is unwrapped(function)
}
_PARTS_OF_LAYERS = {
    "NonDynamicallyQuantizableLinear": "nn.modules.linear",
    "RemovableHandle": "utils.hooks",
    "SpectralNorm": "nn.utils.spectral_norm",
    "WeightNorm": "nn.utils.weight_norm",
    "_WrappedHook": "nn.modules.module",
}


def name_in_pytorch(value: object) -> Name | None:
    """Layers go by `torch.nn.Linear`, which both libraries have wherever they define it."""
    if id(value) in _NAMES:
        return _NAMES[id(value)]
    if isinstance(value, (type, types.FunctionType, Function)) and str(defined_in(value)).startswith("numbagrad."):
        name = value.__name__
        for package in ("nn", "nn.functional", "optim", "optim.lr_scheduler", "utils.data"):
            if getattr(importlib.import_module(f"numbagrad.{package}"), name, None) is value:
                return f"torch.{package}", name
        if name in _PARTS_OF_LAYERS:
            return f"torch.{_PARTS_OF_LAYERS[name]}", name
    return _FUNCTION_NAMES.get(id(value)) if callable(value) else None


class _IdleHook:
    """Stands for the hooks with which PyTorch's `spectral_norm` tells its state dicts from those before 1.0."""

    def __call__(self, *args: object) -> None:
        pass


def check_supported(module: str, name: str) -> None:
    """Refuse a kind of tensor by its name. Trusting the file would not help, so it must not be called unsafe."""
    for pattern, kind in _LEFT_OUT.items() if module in ("torch", "torch._utils") else ():
        if re.match(pattern, name):
            raise CheckpointError(f"it holds {kind} tensors ({module}.{name}), which numbagrad does not support")


def _public(module: str, name: str) -> Name:
    """PyTorch pickles what it defines in C++ under private names."""
    match module.split(".")[1:], name.split("."):
        case ["_C", "_nn"], _:
            return "torch.nn.functional", name.replace("log_sigmoid", "logsigmoid")
        case ["_C", "_linalg" | "_special" | "_fft" as package], _:
            return f"torch.{package[1:]}", name.partition("_")[2]
        case ["_C"], ["TensorBase" | "_TensorBase", *members]:
            return "torch", ".".join(["Tensor", *members])
        case ["_C"], _:
            return "torch", name
    return module, name


def find_counterpart(module: str, name: str) -> object:
    """Our version of something of PyTorch's or torchvision's, from the nearest package that has it."""
    if name == "_VariableFunctionsClass":  # whose attributes are the top-level functions
        return numbagrad
    if name in ("SpectralNormStateDictHook", "SpectralNormLoadStateDictPreHook"):
        return _IdleHook
    if module == "torch.return_types" and hasattr(return_types, name):
        return lambda items, unnamed=None: getattr(return_types, name)(items)
    public, member = _public(module, name)
    root, *path = public.split(".")
    for depth in range(len(path), -1, -1):
        package = ".".join(["numbagrad" if root == "torch" else "numbagrad.vision", *path[:depth]])
        try:
            found = operator.attrgetter(member)(importlib.import_module(package))
        except unsupported.Unsupported:  # so `nn.quantized.Linear` must not be taken for `nn.Linear`
            break
        except (ImportError, AttributeError):
            continue
        if isinstance(found, unsupported.Absent):
            break
        return found
    raise CheckpointError(f"it holds a {module}.{name}, which numbagrad does not have")
