"""Top-level names that are another spelling of something else, made when they are first asked for."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional
from numbagrad.ops.introspection import renamed
from numbagrad.ops.registry import FUNCTIONS, METHODS

# These take the same leading arguments at the top level as in `nn.functional`.
_LAYERS = "adaptive_avg_pool1d avg_pool1d channel_shuffle max_pool1d max_pool2d max_pool3d"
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
    if not cond:
        raise RuntimeError(message() if message else "the checked condition is false")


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


_OTHERS: dict[str, Callable[..., Any]] = {
    "_foreach_norm": _foreach_norm,
    "_assert": _assert,
    "_check": _check,
    "batch_norm": _batch_norm,
    "embedding": _embedding,
}


def find(name: str) -> Callable[..., object] | None:
    if name in _OTHERS:
        return renamed(_OTHERS[name], name)
    if name in _LAYERS.split():
        return getattr(functional, name)
    if name.startswith("_foreach_"):
        name = name.removeprefix("_foreach_")
        lift = _for_each_scaled if name.startswith("addc") else _for_each
        return (method := METHODS.get(_BOUNDS.get(name, name))) and lift(method, name.endswith("_"))
    return METHODS.get(name) if name.endswith("_") and name[:-1] in FUNCTIONS else None
