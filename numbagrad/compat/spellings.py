"""Top-level names that are another spelling of something else, made when they are first asked for."""

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike, contiguous_format
from numbagrad.core.device import device as Device
from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional
from numbagrad.ops.creation.copying import CASTS
from numbagrad.ops.interop.storages import TypedStorage
from numbagrad.ops.introspection import renamed
from numbagrad.ops.registry import FUNCTIONS, METHODS

# These take the same leading arguments at the top level as in `nn.functional`.
_LAYERS = "adaptive_avg_pool1d avg_pool1d channel_shuffle max_pool1d max_pool2d max_pool3d rrelu"
# The `_foreach_` forms of these take numbers, as the methods that they stand for do.
_BOUNDS = {"maximum": "clamp_min", "maximum_": "clamp_min_", "minimum": "clamp_max", "minimum_": "clamp_max_"}


def _for_each(method: Callable[..., object], inplace: bool) -> Callable[..., object]:
    """`_foreach_add` and the like. An argument is one value for all the tensors, or a list with one for each."""

    def apply(*args: object, **kwargs: object) -> object:
        lengths = [len(arg) for arg in args if isinstance(arg, (list, tuple))]
        if len(set(lengths)) != 1:
            raise RuntimeError(f"the lists of tensors differ in length: {lengths}")
        columns = [arg if isinstance(arg, (list, tuple)) else [arg] * lengths[0] for arg in args]
        results = tuple(map(functools.partial(method, **kwargs) if kwargs else method, *columns))
        return args[0] if inplace else results

    return apply


def _for_each_scaled(method: Callable[..., object], inplace: bool) -> Callable[..., object]:
    """`_foreach_addcmul` and `_foreach_addcdiv`, whose scales may also come as one tensor."""
    apply = _for_each(lambda x, a, b, value: method(x, a, b, value=value), inplace)

    def scaled(
        self: Sequence[Tensor],
        tensor1: Sequence[Tensor],
        tensor2: Sequence[Tensor],
        value: float | Sequence[float] | Tensor = 1,
    ) -> object:
        return apply(self, tensor1, tensor2, value.unbind() if isinstance(value, Tensor) and value.ndim else value)

    return scaled


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check(cond: bool, message: Callable[[], str] | None = None) -> None:
    _check_with(RuntimeError, cond, message)


def _embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False) -> Tensor:
    """`nn.functional.embedding` with the table first. A negative `padding_idx` means none."""
    padding = None if padding_idx < 0 else padding_idx
    return functional.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq)


def _batch_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None, running_var: Tensor | None,
    training: bool, momentum: float, eps: float, cudnn_enabled: bool,
) -> Tensor:  # fmt: skip
    """`nn.functional.batch_norm` with the weight and the bias before the running statistics, and no defaults."""
    return functional.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def _foreach_norm(self: Sequence[Tensor], ord: float = 2, dtype: dtypes.dtype | None = None) -> tuple[Tensor, ...]:
    return tuple([x.norm(ord, dtype=dtype) for x in self])


def _check_with(error_type: type[Exception], cond: Tensor | bool, message: Callable[[], str] | None = None) -> None:
    if not (cond.all() if isinstance(cond, Tensor) else cond):
        raise error_type(message() if message else "the checked condition is false")


def _get_device_module(device: DeviceLike = None) -> ModuleType:
    """The namespace that answers for a kind of device, such as `cuda`. By default it is `cpu`."""
    return importlib.import_module(f"numbagrad.{Device(device or 'cpu').type}")


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


_BUILTINS = {
    "sym_float": float,
    "sym_int": int,
    "sym_max": max,
    "sym_min": min,
    "sym_not": operator.not_,
    "sym_sum": sum,
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "_assert_async": lambda condition, message="": _check(condition, lambda: message),
    "_check_tensor_all": lambda cond, message=None: _check_with(RuntimeError, cond, message),
    "_check_tensor_all_with": _check_with,
    "_check_with": _check_with,
    "_shape_as_tensor": lambda input: FUNCTIONS["tensor"](input.shape, dtype=dtypes.int64),
    "_softmax_backward_data": _softmax_backward_data,
    "expand_copy": lambda input, size: input.expand(size).clone(memory_format=contiguous_format),
    "get_device_module": _get_device_module,
    "get_device": lambda input: input.get_device(),
    "sym_ite": lambda condition, if_true, if_false: if_true if condition else if_false,
    "_foreach_norm": _foreach_norm,
    "_assert": _assert,
    "_check": _check,
    "batch_norm": _batch_norm,
    "embedding": _embedding,
}


def _storage_class(name: str) -> type:
    """`FloatStorage` and its like, which are `TypedStorage` of one dtype."""
    members = {"__init__": functools.partialmethod(TypedStorage.__init__, dtype=CASTS[name.removesuffix("Storage")])}
    return type(name, (TypedStorage,), members | {"__module__": "numbagrad"})


def find(name: str) -> Callable[..., object] | None:
    if name in _OTHERS:
        return renamed(_OTHERS[name], name)
    if name in _BUILTINS:
        return _BUILTINS[name]  # type: ignore[return-value]
    if name.endswith("Storage") and name.removesuffix("Storage") in CASTS:
        return _storage_class(name)
    if name in _LAYERS.split():
        return getattr(functional, name)
    if name.startswith("_foreach_"):
        name = name.removeprefix("_foreach_")
        lift = _for_each_scaled if name.startswith("addc") else _for_each
        return (method := METHODS.get(_BOUNDS.get(name, name))) and lift(method, name.endswith("_"))
    return METHODS.get(name) if name.endswith("_") and name[:-1] in FUNCTIONS else None
