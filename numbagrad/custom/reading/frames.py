"""Reading one call of a function: its statements, and the calls that it makes in turn."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import inspect
import operator
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numba
import numpy as np
from numba.core import ir, registry
from numba.np.ufunc.dufunc import DUFunc

from numbagrad.custom import jitting, signatures
from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value, constant
from numbagrad.custom.programs.code import Place, Unsupported
from numbagrad.custom.reading import (
    algorithms,
    arrays,
    creation,
    elementwise,
    indexing,
    iteration,
    lists,
    outside,
    reductions,
    scalars,
)
from numbagrad.custom.reading.control import Control, NeverReturns, Variables
from numbagrad.custom.reading.flow import flow_of
from numbagrad.custom.reading.matrices import MatrixFunction
from numbagrad.custom.reading.table import READ, TABLE, Deferred
from numbagrad.custom.reading.values import (
    ABSENT,
    Array,
    Lazy,
    List,
    Listed,
    Method,
    Raised,
    Range,
    Unusable,
    dtype_of,
    like,
    size_of,
    type_of,
)
from numbagrad.custom.rebinding import Parts, python_function
from numbagrad.custom.uses import reads_of

_IMPLEMENTATIONS = algorithms, creation, elementwise, iteration, reductions  # which fill in the table


class _Text(str):
    """Stands for a string that is made as the function runs, for a message."""

    def __add__(self, other: str) -> _Text:
        return _Text(str(self) + other)

    def __radd__(self, other: str) -> _Text:
        return _Text(other + str(self))


@dataclasses.dataclass(frozen=True, eq=False)
class _Closure:
    """An inner function. It reads the variables of the frame that made it as they are when it is called."""

    function: types.FunctionType
    maker: Frame


class Frame(Control):
    def __init__(self, function: types.FunctionType, caller: Frame | None, global_arrays: Mapping[int, Array]) -> None:
        self.function, self.caller, self.global_arrays = function, caller, global_arrays
        self.flow = flow_of(function)
        self.place: Place | None = caller and caller.place
        self.maker: Frame | None = None
        self.options: Mapping[str, Any] = caller.options if caller else {}
        self.declared: Mapping[str, numba.types.Type] = {}  # the types that its variables were given
        self.arguments: list[Any] = []
        self.variables: Variables = {}

    @property
    def is_users(self) -> bool:
        return self.function not in READ

    def statements(self, block: ir.Block, variables: Variables) -> Any:
        self.variables = variables
        for statement in block.body:
            if self.is_users:
                self.place = Place(self.function.__code__.co_filename, statement.loc.line)
            try:
                value = self.statement(statement)
            except Unsupported as error:
                error.place = error.place or self.place
                raise
        return value

    def statement(self, statement: ir.Stmt) -> Any:
        if isinstance(statement, ir.Assign):
            value, name = self.source(statement.value), statement.target.name
            declared = self.declared.get(statement.target.unversioned_name)
            value = elementwise.converted(value, declared) if declared and isinstance(value, Value) else value
            self.variables[name] = value if name in self.flow.passing else lists.stored(arrays.forced(value), self)
        elif isinstance(statement, ir.SetItem):
            target, key, value = map(self.read, (statement.target, statement.index, statement.value))
            self.settle()
            indexing.put(target, key, value)
        elif isinstance(statement, ir.Branch):
            return scalars.truth(self.read(statement.cond))
        elif isinstance(statement, ir.Return):
            return arrays.forced(self.read(statement.value))
        elif isinstance(statement, ir.Raise) and statement.exception:
            raised = self.read(statement.exception)
            build.effect("raise", info=tuple(raised) if isinstance(raised, Raised) else (raised, ()))
            raise NeverReturns
        elif not isinstance(statement, ir.Jump):
            raise Unsupported(f"a statement of the kind {type(statement).__name__} is not supported")
        return None

    def peek(self, variable: ir.Var) -> Any:
        """A variable's value, which may be passed on though it is unusable. A lazy array is used just once."""
        value = self.variables.get(variable.name, ABSENT)
        return self.variables.pop(variable.name) if isinstance(value, Lazy) else value

    def read(self, variable: ir.Var) -> Any:
        value = self.peek(variable)
        if value is ABSENT or isinstance(value, Unusable):
            raise Unsupported(f"{variable.unversioned_name} has no value" if value is ABSENT else value.reason)
        return value

    def settle(self) -> None:
        """Compute the lazy arrays, before anything that they read is written."""
        self.variables.update({name: arrays.forced(x) for name, x in self.variables.items() if isinstance(x, Lazy)})

    def source(self, source: Any) -> Any:
        if isinstance(source, ir.Var):
            return self.peek(source)
        if isinstance(source, ir.Arg):
            return self.arguments[source.index]
        if isinstance(source, ir.FreeVar):
            return self.free(source.name)
        if isinstance(source, ir.Const | ir.Global):
            return self.imported(source.value)
        if isinstance(source, ir.Expr):
            return self.expression(source)
        raise Unsupported("a generator is not supported")

    def free(self, name: str) -> Any:
        if self.maker:
            is_own = name in self.maker.function.__code__.co_cellvars
            return self.maker.variables.get(name, ABSENT) if is_own else self.maker.free(name)
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True))
        return self.imported(cells[name].cell_contents)

    def imported(self, x: Any) -> Any:
        """A Python object as a variable holds it."""
        if isinstance(x, enum.Enum) and not isinstance(x, int):
            return x
        if isinstance(x, bool | int | float | complex | np.number | np.bool_):
            return constant(x, dtype_of(numba.typeof(int(x) if isinstance(x, enum.Enum) else x)))
        if isinstance(x, np.ndarray):
            return self.global_arrays.get(id(x)) or Unusable("this array of the module's is not of plain numbers")
        if isinstance(x, slice):
            return slice(*self.imported((x.start, x.stop, x.step)))
        return like(x, list(map(self.imported, x))) if isinstance(x, tuple) else x

    def expression(self, e: ir.Expr) -> Any:
        read = self.read
        match e.op:
            case "call":
                args = [*map(read, e.args), *(read(e.vararg) if e.vararg else ())]
                return self.call(read(e.func), args, {name: read(x) for name, x in e.kws})
            case "binop":
                return self.call(e.fn, [read(e.lhs), read(e.rhs)], {})
            case "unary":
                return self.call(e.fn, [read(e.value)], {})
            case "inplace_binop":
                return self.in_place(e.immutable_fn, read(e.lhs), read(e.rhs))
            case "getattr":
                return self.attribute(read(e.value), e.attr)
            case "getitem" | "static_getitem":
                key = read(e.index) if e.op == "getitem" else self.imported(e.index)
                return self.call(operator.getitem, [read(e.value), key], {})
            case "build_tuple" | "build_list":
                return (tuple if e.op == "build_tuple" else Listed)([arrays.forced(self.peek(x)) for x in e.items])
            case "exhaust_iter":
                return iteration.unpacked(read(e.value), e.count)
            case "getiter":
                return iteration.stream(read(e.value))
            case "iternext":
                # A loop whose body always leaves it is a mere branch.
                return self.variables.pop("$next", None) or iteration.first_item(read(e.value))
            case "pair_first" | "pair_second":
                return read(e.value)[e.op == "pair_second"]
            case "cast":
                return read(e.value)
            case "null" | "undef":
                return ABSENT
            case "make_function":
                return self.closure(e)
        raise Unsupported(f"{e.op.replace('build_', 'a ').replace('a map', 'a dict')} is not supported")

    def closure(self, e: ir.Expr) -> _Closure:
        if reads_of(e.code).assigns:
            raise Unsupported("an inner function may not assign to the outer one's variables")
        cells = tuple([types.CellType(None) for _ in e.code.co_freevars])
        defaults = (
            tuple(map(self.read, e.defaults)) if isinstance(e.defaults, tuple) else e.defaults and self.read(e.defaults)
        )
        return _Closure(types.FunctionType(e.code, self.function.__globals__, None, defaults, cells), self)

    def in_place(self, function: Any, target: Any, other: Any) -> Any:
        if isinstance(target, List | Listed):
            raise Unsupported("a list can be changed only by append, and by assigning to an item")
        if not isinstance(target, Array):
            return self.call(function, [target, other], {})
        self.settle()
        return arrays.update(target, elementwise.on_numbers(function, target, other)[0], other)

    def attribute(self, x: Any, name: str) -> Any:
        if isinstance(x, Array | Lazy):
            facts = {"shape": x.shape, "ndim": len(x.shape), "dtype": np.dtype(x.dtype)}
            if name in facts:
                return self.imported(facts[name])
            viewers = {"size": lambda x: size_of(x.shape), "T": indexing.transposed, "real": lambda x: x}
            if name == "flat" and isinstance(x, Array) and (x.layout == "C" or x.readonly):
                return creation.ravel(x)
            return viewers[name](x) if name in viewers else Method(arrays.forced(x) if name not in TABLE else x, name)
        if isinstance(x, Value):
            return x if name == "real" else Method(x, name)
        if isinstance(x, List) and name == "append":
            return Method(x, name)
        if isinstance(x, List | Listed) or not hasattr(x, name):
            raise Unsupported(
                f"the attribute {name} of a {'list' if isinstance(x, Listed) else type(x).__name__} is not supported"
            )
        return getattr(x, name) if isinstance(x, tuple | Range | slice) else self.imported(getattr(x, name))

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Follow a call, or else leave it to Numba."""
        try:
            with _undone_if_raising():
                return self.followed(function, args, kwargs)
        except Unsupported as reason:
            reason.place = reason.place or self.place
            if isinstance(function, _Closure):
                raise
            self.settle()
            return outside.call(function, args, kwargs, reason)

    def followed(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if (found := self.on_constants(function, args, kwargs)) is not ABSENT:
            return found
        if self.options.get("formula") and (found := elementwise.on_symbols(function, args, kwargs)):
            return found
        if isinstance(function, Method) and isinstance(function.owner, List):
            return self.append(function.owner, *args)
        if function is operator.mul and isinstance(args[0], Listed):
            return lists.repeated(args[0], scalars.integer(args[1]), self)
        if scalars.name_of(function) and not kwargs:
            return elementwise.apply(function, *args)
        key, owner = (function.name, [function.owner]) if isinstance(function, Method) else (function, [])
        implementation = TABLE.get(key) if isinstance(key, str) or callable(key) else None
        if implementation and implementation not in READ:
            try:
                inspect.signature(implementation).bind(*owner, *args, **kwargs)
            except TypeError:
                raise Unsupported(f"{_name(function)} is not supported with these arguments") from None
            result = implementation(*owner, *args, **kwargs)
            return self.followed(result.function, result.args, {}) if isinstance(result, Deferred) else result
        if isinstance(function, MatrixFunction):
            later = Frame([*self.stack()][-1].function, None, {})  # where its rules are read
            later.place = self.place
            reason = Unsupported("Numba cannot compute this of these operands", self.place)
            return outside.call_with_rules(function, args, later.enter, reason)
        self.settle()
        if isinstance(function, DUFunc) and not kwargs:
            return self.vectorised(function, args)
        args, kwargs = list(map(arrays.forced, owner + args)), {name: arrays.forced(x) for name, x in kwargs.items()}
        return self.inlined(implementation or function, args, kwargs)

    def append(self, old: List, x: object) -> None:
        if self.caller and old.identity.frame in self.caller.stack():
            raise Unsupported("only the function that made a list can append to it")
        new = lists.appended(lists.latest(old, list(self.variables.values())), x)
        self.variables.update({name: lists.replaced(held, new) for name, held in self.variables.items()})

    def on_constants(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """The calls that only rearrange what variables hold, or ABSENT."""
        first, is_class = args[0] if args else None, isinstance(function, type)
        if function is operator.getitem:
            if isinstance(first, Parts):
                return self.imported(first[args[1].constant if isinstance(args[1], Value) else args[1]])
            return iteration.item_of(first, args[1]) if isinstance(first, tuple) else indexing.get(first, args[1])
        if function is bool or function is operator.not_:
            return scalars.truth(first) if function is bool else ~scalars.truth(first)
        if function in (operator.is_, operator.is_not) and not all(isinstance(x, Value | Array) for x in args):
            return constant(function(*args), "bool")
        is_known = function is operator.add or not any(isinstance(x, _Text) for x in args)
        if is_known and scalars.name_of(function) and all(isinstance(x, str | enum.Enum | np.dtype) for x in args):
            return self.imported(function(*args))
        if function is operator.add and all(isinstance(x, tuple) for x in args):
            return like(first, first + args[1]) if isinstance(first, Listed) else first + args[1]
        if function is print or function is str:
            return _Text("...") if function is str else None
        if is_class and issubclass(function, BaseException):
            return Raised(
                function, tuple([str(x) if isinstance(x, str) else getattr(x, "constant", None) for x in args])
            )
        if is_class and issubclass(function, tuple) and hasattr(function, "_fields"):
            return self.imported(
                function(*map(arrays.forced, args), **{k: arrays.forced(x) for k, x in kwargs.items()})
            )
        is_number = is_class and issubclass(function, int | float | np.number | np.bool_)
        if (is_number or isinstance(function, numba.types.Number | numba.types.Boolean)) and len(args) == 1:
            return elementwise.converted(first, function)
        return ABSENT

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
        if isinstance(function, _Closure):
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
        maker: Frame | None = None,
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


def _bound(function: types.FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    try:
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError as error:
        raise Unsupported(f"{function.__name__.lstrip('_')} cannot take these arguments: {error}") from None
    bound.apply_defaults()
    return list(bound.arguments.values())


def _declared(x: Any, kind: numba.types.Type) -> Any:
    """A value as a signature converts it."""
    if isinstance(x, tuple) and isinstance(kind, numba.types.BaseTuple):
        return like(x, list(map(_declared, x, kind)))
    return build.cast(x, dtype_of(kind)) if isinstance(x, Value) else x


@contextlib.contextmanager
def _undone_if_raising() -> Iterator[None]:
    """Take back what a call that could not be followed has written so far."""
    block = build.writer().blocks[-1]
    ops, known = len(block.ops), len(block.known)
    try:
        yield
    except Unsupported:
        del block.ops[ops:]
        block.known = dict(list(block.known.items())[:known])
        raise
