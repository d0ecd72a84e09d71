"""Reading one call of a function, and following the calls that it makes in turn."""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numba
from numba.core import registry
from numba.np.ufunc.dufunc import DUFunc

from numbagrad.custom import jitting, signatures
from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Unsupported
from numbagrad.custom.reading import (
    algorithms,
    arrays,
    builtin_calls,
    creation,
    elementwise,
    indexing,
    iteration,
    lists,
    outside,
    reductions,
    scalars,
)
from numbagrad.custom.reading.matrices import MatrixFunction
from numbagrad.custom.reading.statements import Closure, Statements
from numbagrad.custom.reading.table import READ, TABLE, Deferred
from numbagrad.custom.reading.values import (
    ABSENT,
    Array,
    List,
    Listed,
    Method,
    dtype_of,
    like,
    type_of,
)
from numbagrad.custom.rebinding import python_function

_IMPLEMENTATIONS = algorithms, creation, elementwise, iteration, reductions  # which fill in the table


class Frame(Statements):
    """`options` are Numba's, which a function inherits from its caller."""

    def __init__(self, function: types.FunctionType, caller: Frame | None, global_arrays: Mapping[int, Array]) -> None:
        super().__init__(function, caller.place if caller else None, global_arrays)
        self.caller = caller
        self.options: Mapping[str, Any] = caller.options if caller else {}

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Follow a call. If that cannot be done, take back what was written of it and leave it to Numba."""
        block, variables = build.writer().blocks[-1], dict(self.variables)
        ops, known = len(block.ops), len(block.known)
        try:
            with self.refusing():
                return self.followed(function, args, kwargs)
        except Unsupported as reason:
            if isinstance(function, Closure):
                raise
            block.ops, block.known = block.ops[:ops], dict(list(block.known.items())[:known])
            self.variables |= variables
            self.settle()
            return outside.call(function, args, kwargs, reason)

    def followed(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if (found := builtin_calls.call(function, args, kwargs)) is not ABSENT:
            return self.imported(found)
        if self.options.get("formula") and (found := elementwise.on_symbols(function, args, kwargs)):
            return found
        if isinstance(function, Method) and isinstance(function.owner, List):
            return self.append(function.owner, *args)
        if function is operator.mul and isinstance(args[0], Listed):
            return lists.repeated(args[0], scalars.integer(args[1]), self)
        if scalars.name_of(function) and not kwargs:
            if len(args) > getattr(function, "nin", len(args)):  # the last is written
                self.settle()
            return elementwise.apply(function, *args)
        key, args = (function.name, [function.owner, *args]) if isinstance(function, Method) else (function, args)
        implementation = TABLE.get(key) if isinstance(key, str) or callable(key) else None
        if implementation and implementation not in READ:
            _bound(implementation, args, kwargs, _name(function))
            result = implementation(*args, **kwargs)
            return self.followed(result.function, result.args, {}) if isinstance(result, Deferred) else result
        if isinstance(function, MatrixFunction):
            return self.with_rules(function, args)
        self.settle()
        if isinstance(function, DUFunc) and not kwargs:
            return self.vectorised(function, args)
        args, kwargs = list(map(arrays.forced, args)), {name: arrays.forced(x) for name, x in kwargs.items()}
        return self.inlined(implementation or function, args, kwargs)

    def with_rules(self, function: MatrixFunction, args: list[Any]) -> Any:
        later = Frame([*self.stack()][-1].function, None, {})  # where its rules are read
        later.place = self.place
        reason = Unsupported("Numba cannot compute this of these operands", self.place)
        return outside.call_with_rules(function, args, later.enter, reason)

    def append(self, old: List, x: object) -> None:
        if self.caller and old.identity.frame in list(self.caller.stack()):
            raise Unsupported("only the function that made a list can append to it")
        new = lists.appended(lists.latest(old, list(self.variables.values())), x)
        self.variables.update({name: lists.replaced(held, new) for name, held in self.variables.items()})

    def vectorised(self, function: DUFunc, args: list[Any]) -> Array:
        kinds = [type_of(Value(arrays.elements(x).dtype)) for x in args]
        if len(args) != function.nin:
            raise Unsupported(f"{_name(function)} is not supported with an output")
        declared = signatures.declared(function)
        signature = signatures.chosen(function.__name__, declared, kinds) if declared else None

        def element(numbers: list[Value]) -> Value:
            return scalars.number(self.enter(python_function(function), numbers, {}, signature))

        with build.writing() as trial:
            dtype = element([build.parameter(trial, dtype_of(kind)) for kind in kinds]).dtype
        return arrays.forced(arrays.mapped(element, dtype, args))

    def inlined(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, Closure):
            return self.enter(function.function, args, kwargs, maker=function.maker)
        if isinstance(function, types.FunctionType) and function in READ:
            return self.enter(function, args, kwargs)
        source = python_function(function)
        if source and isinstance(function, registry.CPUDispatcher):
            declared, given = signatures.limits(function), _bound(source, args, kwargs)
            signature = signatures.chosen(source.__name__, declared, list(map(type_of, given))) if declared else None
            return self.enter(source, args, kwargs, signature, dispatcher=function)
        for template in jitting.overloads_of(function) if source is function else ():
            choose = getattr(template, "_overload_func", None)
            chosen = choose and choose(*map(type_of, args), **{name: type_of(x) for name, x in kwargs.items()})
            if isinstance(chosen, types.FunctionType):
                return self.enter(chosen, args, kwargs)
        raise Unsupported(f"{_name(function)} has no derivative")

    def enter(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        signature: Any = None,
        maker: Statements | None = None,
        dispatcher: registry.CPUDispatcher | None = None,
    ) -> Any:
        """Read a call of a function, in a frame of its own."""
        if any(frame.function.__code__ is function.__code__ for frame in self.stack()):
            raise Unsupported(f"{function.__name__} is recursive")
        frame = Frame(function, self, self.global_arrays)
        frame.maker, frame.arguments = maker, list(map(self.imported, _bound(function, args, kwargs)))
        if dispatcher:
            frame.options, frame.declared = {**self.options, **dispatcher.targetoptions}, dispatcher.locals
        if signature:
            frame.arguments = list(map(_declared, frame.arguments, signature.args))
        checks = indexing.checks_bounds.set(bool(frame.options.get("boundscheck")))
        try:
            with build.loosely(bool(frame.options.get("fastmath")) and frame.is_users):
                result = frame.result({})
        finally:
            indexing.checks_bounds.reset(checks)
        return _declared(result, signature.return_type) if signature else result

    def stack(self) -> Iterator[Frame]:
        yield self
        yield from self.caller.stack() if self.caller else ()


def _name(function: Any) -> str:
    return function.name if isinstance(function, Method) else getattr(function, "__name__", type(function).__name__)


def _bound(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], name: str | None = None) -> list[Any]:
    try:
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError as error:
        raise Unsupported(f"{name or function.__name__.lstrip('_')} cannot take these arguments: {error}") from None
    bound.apply_defaults()
    return list(bound.arguments.values())


def _declared(x: Any, kind: numba.types.Type) -> Any:
    """A value as a signature converts it."""
    if isinstance(x, tuple) and isinstance(kind, numba.types.BaseTuple):
        return like(x, list(map(_declared, x, kind)))
    return build.cast(x, dtype_of(kind)) if isinstance(x, Value) else x
