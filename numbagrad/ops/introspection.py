"""What `help`, `inspect.signature` and `pickle` see of the forms that are made from one definition."""

import functools
import inspect
import types
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, Self

from numbagrad.core import dtypes
from numbagrad.core.layout import Size
from numbagrad.core.tensor import Tensor
from numbagrad.runtime.overridable import unwrapped

AnyFunction = Callable[..., Any]
_NOT_TENSORS = (bool, int, float, str, dtypes.dtype, Size, None)

signature_of = functools.cache(inspect.signature)


class LazySignature(Signature):
    """A signature that is worked out when it is first read. Working out every op's would slow the import."""

    _build: Callable[[], Signature]

    @classmethod
    def of(cls, build: Callable[[AnyFunction], Signature], function: AnyFunction) -> Self:
        lazy = cls.__new__(cls)
        lazy._build = functools.partial(build, function)
        return lazy

    def __getattr__(self, name: str) -> Any:
        """Python comes here for a slot of `Signature` that is still empty."""
        if name in Signature.__slots__:
            built = self._build()
            super().__init__(list(built.parameters.values()), return_annotation=built.return_annotation)
        return object.__getattribute__(self, name)


def is_in_place(name: str) -> bool:
    """Whether it is a name like `add_`."""
    return name.endswith("_") and not name.endswith("__")


@functools.cache
def gains_out(definition: AnyFunction) -> bool:
    """Whether it returns new tensors, and has no `out` of its own to put them in."""
    signature = signature_of(definition)
    returns_tensors = signature.return_annotation not in _NOT_TENSORS
    return returns_tensors and "out" not in signature.parameters and not is_in_place(definition.__name__)


def signature_with_out(definition: AnyFunction) -> Signature:
    """The definition's signature, with `out=` if it gains that."""
    signature = signature_of(definition)
    if not gains_out(definition):
        return signature
    kind = Tensor | None if signature.return_annotation is Tensor else Tensor | tuple[Tensor, ...] | None
    out = Parameter("out", Parameter.KEYWORD_ONLY, default=None, annotation=kind)
    return signature.replace(parameters=sorted([*signature.parameters.values(), out], key=lambda each: each.kind))


def _signature_in_place(function: AnyFunction) -> Signature:
    signature = signature_of(function)
    target, *rest = [each for each in signature.parameters.values() if each.name != "out"]
    return signature.replace(parameters=[target.replace(annotation=Tensor), *rest])


def _signature_with_self(function: AnyFunction) -> Signature:
    signature = signature_of(function)
    first, *rest = signature.parameters.values()
    if first.kind is Parameter.VAR_POSITIONAL:
        rest.insert(0, first)
    receiver = Parameter("cls" if first.name == "cls" else "self", Parameter.POSITIONAL_ONLY)
    return signature.replace(parameters=[receiver, *rest])


def summary(function: object) -> str:
    """The first paragraph of its docstring, on one line."""
    return " ".join((function.__doc__ or "").partition("\n\n")[0].split())


def renamed(function: AnyFunction, path: str, preface: str = "", module: str = "numbagrad") -> AnyFunction:
    """A copy that goes by `<module>.<path>`. It shares the code, so a call costs no more.

    With a `preface`, its docstring is that and the summary of the function's.
    """
    function = unwrapped(function)
    copy = types.FunctionType(
        function.__code__, function.__globals__, path.rpartition(".")[2], function.__defaults__, function.__closure__
    )
    copy.__module__, copy.__qualname__, copy.__kwdefaults__ = module, path, function.__kwdefaults__
    copy.__doc__ = f"{preface} {summary(function)}" if preface and function.__doc__ else function.__doc__
    copy.__annotations__ = function.__annotations__
    vars(copy).update(vars(function), __wrapped__=function)
    return copy


def in_place_form(function: AnyFunction, name: str) -> AnyFunction:
    """A copy called `name`, for a function that overwrites its first argument but describes the op that does not."""
    copy = renamed(function, name, f"In-place `{name[:-1]}`.")
    vars(copy)["__signature__"] = LazySignature.of(_signature_in_place, function)
    return copy


def method_form(function: AnyFunction) -> AnyFunction:
    """A copy that goes by `Tensor.<name>`, and whose first parameter is `self`."""
    copy = renamed(function, f"Tensor.{function.__name__}")
    vars(copy)["__signature__"] = LazySignature.of(_signature_with_self, function)
    return copy
