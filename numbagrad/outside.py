"""The parts of PyTorch that numbagrad leaves out. Using one says so by name, and `hasattr` answers False."""

import importlib.machinery
import sys
from types import ModuleType
from typing import Any, NoReturn

from numbagrad.core.tensor import Tensor

# For each feature: its modules, its top-level names and its attributes of Tensor.
FEATURES = {
    "GPUs": ("", "", "record_stream xpu"),
    "complex numbers": (
        "fft",
        "complex complex32 complex64 complex128 cfloat cdouble polar imag view_as_complex view_as_real stft istft",
        "cfloat cdouble chalf imag stft istft",
    ),
    "sparse tensors": (
        "sparse",
        "sparse_coo_tensor sparse_csr_tensor sparse_csc_tensor spmm smm hspmm",
        "to_sparse to_sparse_coo to_sparse_csr to_sparse_csc coalesce sparse_mask",
    ),
    "nested tensors": ("nested", "jagged", ""),
    "quantisation": (
        "ao ao.quantization quantization",
        "qint8 quint8 qint32 quantize_per_tensor quantize_per_channel dequantize",
        "dequantize int_repr q_scale q_zero_point",
    ),
    "8-bit floats or wide unsigned integers": ("", "float8_e4m3fn float8_e5m2 uint16 uint32 uint64", ""),
    "vmap": ("", "vmap", ""),
    "ONNX": ("onnx", "", ""),
    "graph export": ("export fx _dynamo _inductor", "", ""),
    "C++ extensions": ("library", "", ""),
    "downloading models": ("hub", "", ""),
    "Kineto: use numbagrad.profile()": ("profiler", "", ""),
}
NAMES = {name: feature for feature, (_, names, _) in FEATURES.items() for name in names.split()}


class Unsupported(NotImplementedError, AttributeError):
    def __init__(self, name: str, feature: str) -> None:
        super().__init__(f"{name} is not available: numbagrad does not support {feature}")

    def __reduce__(self) -> tuple[Any, ...]:
        return NotImplementedError, self.args


class _Module(ModuleType):
    """It can be imported, as many programs do without using it."""

    def __init__(self, name: str, feature: str) -> None:
        super().__init__(name, f"numbagrad does not support {feature}.")
        self.__spec__, self.__path__, self._feature = importlib.machinery.ModuleSpec(name, None), [], feature

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"{self.__name__}.{name}", self._feature)


class _Attribute:
    def __init__(self, name: str, feature: str) -> None:
        self.name, self.feature = name, feature

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise Unsupported(f"Tensor.{self.name}", self.feature)


for _feature, (_modules, _, _attributes) in FEATURES.items():
    for _name in _modules.split():
        _parent, _, _child = f"numbagrad.{_name}".rpartition(".")
        sys.modules[f"numbagrad.{_name}"] = _module = _Module(f"numbagrad.{_name}", _feature)
        setattr(sys.modules[_parent], _child, _module)
    for _name in _attributes.split():
        setattr(Tensor, _name, _Attribute(_name, _feature))

# Scripts tune PyTorch's compiler through these. The settings change no result.
for _name in ("_dynamo", "_inductor"):
    sys.modules[f"numbagrad.{_name}.config"] = _config = ModuleType(f"numbagrad.{_name}.config")
    vars(sys.modules[f"numbagrad.{_name}"])["config"] = _config
