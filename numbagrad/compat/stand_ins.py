"""Names that libraries need only to exist: at import, in annotations, in `isinstance`, or to ask if a feature is on.

A class or a function that is left out gets a stand-in, which raises by name if it is used. A request to a feature that
is left out does nothing, and a question about one gets the answer for a program that is not using it.
"""

import datetime
import sys
from types import ModuleType, SimpleNamespace

from numbagrad.compat import hints
from numbagrad.compat.unsupported import MEMBERS, Absent
from numbagrad.core import overrides
from numbagrad.core.device import CPU
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.copying import target_of
from numbagrad.ops.random.generator import Generator

# In a module that is left out, any name that is written as a class's has a stand-in already.
_PRUNING = "global_unstructured l1_unstructured ln_structured random_structured random_unstructured"
# Of the modules that we have: for each feature, the names there that belong to it.
IN_OUR_MODULES = {
    "numbagrad": {
        "GPUs": "Event Stream",
        "graph export": "SymBool SymFloat SymInt",
        "saved TorchScript": """BoolType CompilationUnit DeviceObjType DictType FloatType Future Graph IntType
            ListType Node NoneType NumberType OptionalType PyTorchFileReader ScriptObject StringType Tag TensorType
            TupleType Value""",
    },
    "numbagrad.distributed": {
        "that part of torch.distributed": """DeviceMesh FileStore P2POp Store TCPStore all_to_all_single
            batch_isend_irecv get_global_rank get_process_group_ranks init_device_mesh irecv isend new_group""",
    },
    "numbagrad.utils.checkpoint": {
        "overriding primitives": "CheckpointPolicy SelectiveCheckpointContext create_selective_checkpoint_contexts"
    },
    "numbagrad.utils.data": {"data pipes": "IterDataPipe MapDataPipe"},
}
_HINTS = {
    hints.no: {
        "_C": "_are_functorch_transforms_active _len_torch_dispatch_stack",
        "_C._functorch": "is_batchedtensor is_functorch_wrapped_tensor is_legacy_batchedtensor",
        "_dynamo": "is_compiling",
        "fx._symbolic_trace": "is_fx_symbolic_tracing is_fx_tracing",
        "onnx": "is_in_onnx_export",
        "utils._python_dispatch": "is_traceable_wrapper_subclass",
    },
    hints.ignored: {
        "_C": "_get_tracing_state _log_api_usage_once",
        "_C._functorch": "get_interpreter_stack",
        "_dynamo": "graph_break mark_dynamic mark_static mark_static_address maybe_mark_dynamic reset",
        "_inductor": "cudagraph_mark_step_begin",
        "fx._pytree": "register_pytree_flatten_spec",
        "onnx": "register_custom_op_symbolic",
    },
    hints.unchanged: {
        "_dynamo": "allow_in_graph assume_constant_result disable",
        "_jit_internal": "_copy_to_script_wrapper",
        "fx": "wrap",
        "onnx.symbolic_helper": "parse_args",
    },
    hints.nothing_within: {"_C": "_DisableFuncTorch _ExcludeDispatchKeyGuard"},
}


def supply(module: str) -> None:
    """Give one of our modules its stand-ins."""
    for feature, names in IN_OUR_MODULES[module].items():
        vars(sys.modules[module]).update({name: Absent(f"{module}.{name}", feature) for name in names.split()})


def _description(name: str) -> type:
    """A class of settings for a feature that is left out, which libraries make in advance."""
    return type(name, (), {"__init__": lambda self, *args, **kwargs: self.__dict__.update(kwargs, args=args)})


def _settings(package: str, **groups: object) -> ModuleType:
    """Its `config`, which takes any setting."""
    module = sys.modules[f"numbagrad.{package}.config"] = ModuleType(f"numbagrad.{package}.config")
    vars(module).update(groups)
    return module


def _parse_to(*args: object, **kwargs: object) -> tuple[object, ...]:
    """What the arguments of `to` ask for: a device, a dtype, `non_blocking` and a memory format."""
    dtype, device = target_of(args, kwargs)
    return device, dtype, kwargs.get("non_blocking", any(x is True for x in args)), kwargs.get("memory_format")


_PLACEMENTS: dict[str, object] = {name: _description(name) for name in ("Partial", "Replicate", "Shard")}
_VALUES: dict[str, dict[str, object]] = {
    "_C": {
        "DisableTorchFunction": overrides.DisableTorchFunction,
        "DisableTorchFunctionSubclass": overrides.DisableTorchFunctionSubclass,
        "DispatchKeySet": lambda key: frozenset([key]),
        "Generator": Generator,
        "_TensorBase": Tensor,
        "_disabled_torch_function_impl": overrides.disabled_hook,
        "_get_accelerator": lambda: CPU,
        "_get_default_device": lambda: "cpu",
    },
    "_C._nn": {"_parse_to": _parse_to},
    "_dynamo": {"config": _settings("_dynamo")},
    "_inductor": {"config": _settings("_inductor", triton=SimpleNamespace())},
    "distributed.constants": {"default_pg_timeout": datetime.timedelta(minutes=30)},
    "distributed.tensor": _PLACEMENTS,
    "distributed.tensor.placement_types": _PLACEMENTS,
}
# Libraries reach these through their parents, with no import.
_SUBMODULES = """_dynamo.exc _dynamo.utils ao.quantization distributed.checkpoint.metadata distributed.fsdp.api
    distributed.fsdp.wrap distributed.tensor.parallel fx.experimental fx.graph fx.graph_module fx.node fx.proxy"""
_VALUES |= {path: {} for path in _SUBMODULES.split()}

for _path, _values in _VALUES.items():
    MEMBERS[f"numbagrad.{_path}"].update(_values)
for _hint, _places in _HINTS.items():
    for _path, _names in _places.items():
        MEMBERS[f"numbagrad.{_path}"].update(dict.fromkeys(_names.split(), _hint))
MEMBERS["numbagrad.nn.utils.prune"] = {
    name: Absent(f"numbagrad.nn.utils.prune.{name}", "pruning") for name in _PRUNING.split()
}
