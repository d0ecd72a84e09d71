"""The explicit signatures of a user's Numba functions, which convert their arguments and results."""

import inspect
from collections.abc import Callable, Sequence

import numba
from numba import types
from numba.core import registry, sigutils
from numba.core.typing import Signature
from numba.np.ufunc.dufunc import DUFunc

from numbagrad.core import dtypes
from numbagrad.custom.tracing import Symbol
from numbagrad.runtime.jit.dialect import numba_type


def declared(function: registry.CPUDispatcher | DUFunc) -> list[Signature]:
    """The signatures that a jitted or vectorised function is limited to. There are none if it takes any types."""
    if isinstance(function, registry.CPUDispatcher):
        return [] if function._can_compile else function.nopython_signatures
    return [result.signature for result in function._dispatcher.overloads.values()] if function._frozen else []


def chosen(name: str, signatures: list[Signature], given: Sequence[types.Type]) -> Signature:
    """The one that Numba would choose, were the arrays writable: an op's arguments never are."""
    writable = tuple([x.copy(readonly=False) if isinstance(x, types.Array) else x for x in given])
    signature = registry.cpu_target.typing_context.resolve_overload(name, signatures, writable, {})
    if signature is None:
        raise numba.TypingError(f"{name} cannot take {writable}: its signatures are {signatures}")
    return signature


def limit(dispatcher: registry.CPUDispatcher, signatures: list[Signature]) -> None:
    """Have a dispatcher compile only these signatures, each with its arrays as they come."""
    compile_exactly = dispatcher.compile

    def compile(wanted: Signature | tuple[types.Type, ...]) -> Callable[..., object]:
        given, _ = sigutils.normalize_signature(wanted)
        signature = chosen(dispatcher.__name__, signatures, given)
        arguments = [x if isinstance(x, types.Array) else kind for x, kind in zip(given, signature.args, strict=True)]
        returned = signature.return_type
        return compile_exactly(tuple(arguments) if isinstance(returned, types.Array) else returned(*arguments))

    dispatcher.compile, dispatcher.limits = compile, signatures


def limits(dispatcher: registry.CPUDispatcher) -> list[Signature]:
    """The signatures that `limit` gave it."""
    return getattr(dispatcher, "limits", [])


def _converted(value: object, kind: types.Type) -> object:
    if str(kind) not in dtypes.BY_NAME:
        raise NotImplementedError(f"an elementwise formula cannot call a function whose signature has {kind}")
    dtype = dtypes.BY_NAME[str(kind)]
    if not isinstance(value, Symbol):
        return dtype.numpy.type(value).item()
    return value.as_float() if dtype is dtypes.float64 else value.to(dtype)  # f8 keeps the formula's own precision


def for_symbols(function: Callable[..., object], original: object) -> Callable[..., object]:
    """The Python code of a Numba function, with the conversions that its signatures would make."""
    signatures = declared(original)

    def converting(*args: object, **kwargs: object) -> object:
        given = inspect.signature(function).bind(*args, **kwargs).args
        kinds = [numba_type(x.dtype.name) if isinstance(x, Symbol) else numba.typeof(x) for x in given]
        signature = chosen(function.__name__, signatures, kinds)
        return _converted(function(*map(_converted, given, signature.args)), signature.return_type)

    return converting if signatures else function
