"""Publishing an op: one definition becomes a function, a method, an in-place form and an `out=` form."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from numbagrad.core import dtypes
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # the top-level namespace
METHODS: dict[str, Any] = {}

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}


def op(
    aliases: str = "", *, inplace: bool = False, method: bool = True, function: bool = True
) -> Callable[[Function], Function]:
    """Publish a function of tensors under its name and its aliases. `inplace` adds `name_`, which copies the result."""

    def publish(definition: Function) -> Function:
        public = with_common_keywords(definition)
        publish_as(f"{definition.__name__} {aliases}", public, method=method, function=function)
        if inplace:
            names = " ".join(name + "_" for name in f"{definition.__name__} {aliases}".split())
            publish_as(names, with_common_keywords(_copying_back(definition)), function=False)
        return public

    return publish


def method(aliases: str = "") -> Callable[[Function], Function]:
    """Attach a function to Tensor as it is, with no top-level name and no cost for keywords."""

    def publish(definition: Function) -> Function:
        publish_as(f"{definition.__name__} {aliases}", definition, function=False)
        return definition

    return publish


def publish_as(names: str, value: Any, *, method: bool = True, function: bool = True) -> None:
    for name in names.split():
        if function:
            FUNCTIONS[name] = value
        if method:
            METHODS[name] = value
            setattr(Tensor, name, value)


def with_common_keywords(
    definition: Function, call: Callable[..., Any] | None = None, into: Callable[..., Any] | None = None
) -> Function:
    """Add `out=` and NumPy's names for arguments. `call` stands in for the definition when there are no keywords.

    `into(out, *args)` writes the result straight into `out` and returns that, or declines by returning ().
    """
    direct = call or definition

    @functools.wraps(definition)
    def public(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return direct(*args)
        if call is None and _SPECIAL.isdisjoint(kwargs):
            return definition(*args, **kwargs)
        if into and len(kwargs) == 1 and type(out := kwargs.get("out")) is Tensor and into(out, *args) is out:
            return out
        return _call_with_keywords(definition, call, args, kwargs)

    return public  # type: ignore[return-value]


_SPECIAL = frozenset(("out", *_NUMPY_NAMES))
_signature = functools.cache(inspect.signature)


def _call_with_keywords(
    definition: Callable[..., Any], call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    signature = _signature(definition)
    out = None if "out" in signature.parameters else kwargs.pop("out", None)
    kwargs = {
        name if name in signature.parameters else _NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()
    }
    if call and kwargs:
        args, kwargs = signature.bind(*args, **kwargs).args, {}
    result = (call or definition)(*args, **kwargs)
    return result if out is None else write_out(result, out)


def write_out(result: Any, out: Any) -> Any:
    """Copy a result, or a tuple of them, into `out`, which is resized to fit."""
    if isinstance(result, tuple):
        written = [write_out(part, target) for part, target in zip(result, out, strict=True)]
        return tuple.__new__(type(result), written)
    if is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise RuntimeError("functions with out=... arguments don't support automatic differentiation")
    check_castable(result.dtype, out.dtype)
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def check_castable(source: dtypes.dtype, target: dtypes.dtype) -> None:
    if not dtypes.can_cast(source, target):
        raise RuntimeError(f"result type {source} can't be cast to the desired output type {target}")


def _copying_back(definition: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(definition)
    def inplace(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        # The derivative may keep the operand, which is about to be overwritten.
        result = definition(self.clone() if is_grad_enabled() else self, *args, **kwargs)
        check_castable(result.dtype, self.dtype)
        if result.shape != self.shape:
            raise RuntimeError(f"output with shape {list(self.shape)} doesn't match the result's {list(result.shape)}")
        return self.copy_(result)

    return inplace
