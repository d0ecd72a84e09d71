"""Calls that are left to Numba. They are right wherever no derivative has to pass through them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numba import types
from numba.core import errors

from numbagrad.custom.programs import build, foreign
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Foreign, Unsupported
from numbagrad.custom.reading import arrays
from numbagrad.custom.reading.values import Array, Method, Range, dtype_of, type_of


class _Caller:
    """The text of a function that makes a call. Numbers and arrays are its parameters, and the rest its globals."""

    def __init__(self) -> None:
        self.operands: list[Value | Array] = []
        self.scope: dict[str, Any] = {"__name__": __name__}

    def text(self, x: Any) -> str:
        if isinstance(x, Array) or (isinstance(x, Value) and (x.constant is None or x.dtype not in ("int64", "bool"))):
            self.operands.append(x)
            return f"operand{len(self.operands) - 1}"
        if isinstance(x, Method):
            return f"{self.text(x.owner)}.{x.name}"
        if isinstance(x, slice | Range):
            parts = x.start, x.stop, x.step
            return self.call(range if isinstance(x, Range) else slice, parts[:2] if x.step is None else parts, {})
        if isinstance(x, tuple):
            listed = "".join(f"{self.text(part)}, " for part in x)
            return (
                f"{self.text(type(x))}({listed})"
                if hasattr(x, "_fields")
                else f"({listed})"
                if type(x) is tuple
                else f"[{listed}]"
            )
        self.scope[name := f"constant{len(self.scope)}"] = x.constant if isinstance(x, Value) else x
        return name

    def call(self, function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
        callee = self.text(function)
        return (
            f"{callee}({', '.join([*map(self.text, args), *[f'{key}={self.text(x)}' for key, x in kwargs.items()]])})"
        )


def _dtypes(kind: types.Type) -> list[str]:
    if isinstance(kind, types.BaseTuple):
        return [dtype for part in kind for dtype in _dtypes(part)]
    if isinstance(kind, types.Array):
        return ["*" + dtype_of(kind.dtype), *["int64"] * kind.ndim]
    return [] if kind == types.none else [dtype_of(kind)]


def _rebuilt(kind: types.Type, leaves: Iterator[Value]) -> Any:
    if isinstance(kind, types.BaseTuple):
        parts = [_rebuilt(part, leaves) for part in kind]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    if isinstance(kind, types.Array):
        handle, shape = next(leaves), [next(leaves) for _ in range(kind.ndim)]
        for extent in shape:
            extent.low = 0
        return Array.over(handle, shape)
    return None if kind == types.none else next(leaves)


def call(function: object, args: Sequence[object], kwargs: Mapping[str, object], reason: Unsupported) -> Any:
    """`reason` is raised if Numba cannot make the call either, or gives something that has no place in a program."""
    caller = _Caller()
    body = caller.call(function, list(map(arrays.forced, args)), {key: arrays.forced(x) for key, x in kwargs.items()})
    compiled = eval(f"lambda {', '.join(f'operand{i}' for i in range(len(caller.operands)))}: {body}", caller.scope)
    dispatcher = foreign.helper(compiled)
    # It writes to its arguments if Numba will not compile it for read-only ones.
    for writes in (False, True):
        kinds = [
            type_of(x.view(readonly=x.readonly or not writes) if isinstance(x, Array) else x) for x in caller.operands
        ]
        try:
            dispatcher.compile(tuple(kinds))
            (signature,) = dispatcher.nopython_signatures
            dtypes = _dtypes(signature.return_type)
            break
        except (errors.NumbaError, errors.UnsupportedBytecodeError, Unsupported) as error:
            if writes or isinstance(error, Unsupported):
                raise reason from error
    leaves = [[x.handle, x.offset, *x.shape, *x.strides] if isinstance(x, Array) else [x] for x in caller.operands]
    info = Foreign(dispatcher, signature, writes, reason)
    return _rebuilt(signature.return_type, iter(build.effect("foreign", [*itertools.chain(*leaves)], dtypes, info)))
