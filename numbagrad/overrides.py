"""`__torch_function__`, by which a class or a mode takes over the public functions and the methods of tensors."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from numbagrad.compat import module_paths
from numbagrad.core import overrides
from numbagrad.core.overrides import TorchFunctionMode
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi

__effects__ = "observed"
__all__ = [
    "TorchFunctionMode",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "is_tensor_method_or_property",
    "wrap_torch_function",
]


def has_torch_function(relevant_args: Iterable[object]) -> bool:
    """Whether a mode is on, or one of these arguments overrides functions."""
    level = overrides.disabled.get()
    return bool((abi.modes.get() and level != overrides.ALL) or (not level and overrides.overriding(relevant_args)))


def has_torch_function_variadic(*args: object) -> bool:
    """`has_torch_function` of the arguments."""
    return has_torch_function(args)


def has_torch_function_unary(arg: object) -> bool:
    """`has_torch_function` of one argument."""
    return has_torch_function((arg,))


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[object], *args: object, **kwargs: object
) -> Any:
    """Hand a call of your own function to whatever `has_torch_function` has found."""
    return overrides.handle(public_api, overrides.overriding(relevant_args), args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[object]]) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that lets a function be overridden by the arguments that `dispatcher` picks out."""

    def decorate(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def public(*args: object, **kwargs: object) -> Any:
            if has_torch_function(relevant := tuple(dispatcher(*args, **kwargs))):
                return handle_torch_function(public, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return public

    return decorate


def is_tensor_like(inp: object) -> bool:
    """Whether it is a tensor, or anything else that has a `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    """Whether the `func` that an override has been given is a method of `Tensor`, or reads a property."""
    return func.__name__ == "__get__" or getattr(Tensor, func.__name__, None) is func


module_paths.publish(__name__)
