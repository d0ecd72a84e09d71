"""What programs tell PyTorch's compiler, tracer and profiler, or ask of them. None is running, so nothing changes."""

import contextlib
import importlib
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from numbagrad.compat.unsupported import Absent


def no(*args: object, **kwargs: object) -> bool:
    """Always False: numbagrad has no such feature."""
    return False


def ignored(*args: object, **kwargs: object) -> None:
    """A request that there is nothing to apply to."""


def unchanged(function: object = None, *args: object, **options: object) -> Any:
    """A decorator, with or without options, that hands back what it is given."""
    return unchanged if function is None else function


class record_function(contextlib.nullcontext[None], contextlib.ContextDecorator):  # noqa: N801
    """A label for PyTorch's profiler."""

    def __init__(self, name: str, args: str | None = None) -> None:
        super().__init__()


def _furnish(name: str, classes: str = "", **members: object) -> None:
    """Give a module that is left out these members, and stand-ins for the classes that annotations name."""
    module = importlib.import_module(f"numbagrad.{name}")
    vars(module).update({kind: Absent(f"{module.__name__}.{kind}", module._feature) for kind in classes.split()})
    vars(module).update(members)


def _config(package: str, **groups: object) -> ModuleType:
    module = sys.modules[f"numbagrad.{package}.config"] = ModuleType(f"numbagrad.{package}.config")
    vars(module).update(groups)
    return module


_furnish("profiler", "profile ProfilerActivity", record_function=record_function)
_furnish("autograd.profiler", record_function=record_function)
_furnish("fx", "Graph GraphModule Node Proxy", wrap=unchanged)
_furnish("onnx", is_in_onnx_export=no)
_furnish("ao", quantization=importlib.import_module("numbagrad.quantization"))
_furnish("_inductor", config=_config("_inductor", triton=SimpleNamespace()))
_furnish("_dynamo", config=_config("_dynamo"), disable=unchanged, allow_in_graph=unchanged, is_compiling=no)
_furnish("_dynamo", reset=ignored, graph_break=ignored, mark_dynamic=ignored, mark_static_address=ignored)
_furnish("_C", _log_api_usage_once=ignored, _get_tracing_state=ignored)
_furnish("_C", _functorch=SimpleNamespace(is_functorch_wrapped_tensor=no))
_furnish("overrides", "TorchFunctionMode", has_torch_function=no, has_torch_function_unary=no)
_furnish("distributed.device_mesh", "DeviceMesh")
