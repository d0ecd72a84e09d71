"""Reading a function's statements and expressions, but for the calls among them."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import numbers
import operator
import types
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numba
import numpy as np
from numba.core import ir

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value, constant
from numbagrad.custom.programs.code import Place, Unsupported
from numbagrad.custom.reading import (
    arrays,
    creation,
    elementwise,
    indexing,
    iteration,
    lists,
    scalars,
)
from numbagrad.custom.reading.control import Control, NeverReturns, Variables
from numbagrad.custom.reading.flow import flow_of
from numbagrad.custom.reading.table import READ, TABLE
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
)
from numbagrad.custom.uses import reads_of


@dataclasses.dataclass(frozen=True, eq=False)
class Closure:
    """An inner function. It reads the variables of the frame that made it as they are when it is called."""

    function: types.FunctionType
    maker: Statements


class Statements(Control):
    """`place` is the user's line that is being read, or that led here."""

    def __init__(self, function: types.FunctionType, place: Place | None, global_arrays: Mapping[int, Array]) -> None:
        self.function, self.place, self.global_arrays = function, place, global_arrays
        self.flow = flow_of(function)
        self.maker: Statements | None = None  # of an inner function
        self.declared: Mapping[str, numba.types.Type] = {}  # the types that its variables were given
        self.arguments: list[Any] = []
        self.variables: Variables = {}

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @property
    def is_users(self) -> bool:
        return self.function not in READ

    def statements(self, block: ir.Block, variables: Variables) -> Any:
        self.variables = variables
        for statement in block.body:
            if self.is_users:
                self.place = Place(self.function.__code__.co_filename, statement.loc.line)
            with self.refusing():
                value = self.statement(statement)
        return value

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        """A refusal in this block names the line. So does the error from using a value in a way that its kind lacks."""
        try:
            yield
        except Unsupported as error:
            error.place = error.place or self.place
            raise
        except (TypeError, AttributeError, LookupError, numba.core.errors.NumbaError) as error:
            raise Unsupported(str(error), self.place) from error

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
            raise Unsupported("try, with, del and assigning to an attribute are not supported")
        return None

    def peek(self, variable: ir.Var) -> Any:
        """A variable's value, which may be passed on though it is unusable. A lazy array is used just once."""
        value = self.variables.get(variable.name, ABSENT)
        return (
            self.variables.pop(variable.name)
            if isinstance(value.owner if isinstance(value, Method) else value, Lazy)
            else value
        )

    def read(self, variable: ir.Var) -> Any:
        value = self.peek(variable)
        if value is ABSENT:
            raise Unsupported(f"{variable.unversioned_name} has no value")
        if isinstance(value, Unusable):
            raise Unsupported(value.reason)
        return value

    def settle(self) -> None:
        """Compute the lazy arrays, before anything that they read is written."""
        for name, x in self.variables.items():
            is_bound = isinstance(x, Method) and isinstance(x.owner, Lazy)
            self.variables[name] = Method(arrays.forced(x.owner), x.name) if is_bound else arrays.forced(x)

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
        if isinstance(x, enum.Enum):
            return constant(x.value) if isinstance(x, int) else x
        if isinstance(x, numbers.Number | np.bool_):
            return constant(cast(float, x), dtype_of(numba.typeof(x)))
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

    def closure(self, e: ir.Expr) -> Closure:
        if reads_of(e.code).assigns:
            raise Unsupported("an inner function may not assign to the outer one's variables")
        cells = tuple([types.CellType(None) for _ in e.code.co_freevars])
        defaults = (
            tuple(map(self.read, e.defaults)) if isinstance(e.defaults, tuple) else e.defaults and self.read(e.defaults)
        )
        return Closure(types.FunctionType(e.code, self.function.__globals__, None, defaults, cells), self)

    def in_place(self, function: Any, target: Any, other: Any) -> Any:
        if isinstance(target, List | Listed):
            raise Unsupported("a list can be changed only by append, and by assigning to an item")
        if not isinstance(target, Array):
            return self.call(function, [target, other], {})
        self.settle()
        return arrays.update(target, elementwise.on_numbers(function, target, other)[0], other)

    def attribute(self, x: Any, name: str) -> Any:
        if isinstance(x, Array | Lazy):
            return _of_array(x, name)
        if isinstance(x, List | Listed) and not (isinstance(x, List) and name == "append"):
            raise Unsupported(f"{name} is not supported for this list")
        if isinstance(x, Value | List):
            return x if name == "real" else Method(x, name)
        return getattr(x, name) if isinstance(x, tuple | Range | slice) else self.imported(getattr(x, name))


def _of_array(x: Array | Lazy, name: str) -> Any:
    match name:
        case "shape":
            return x.shape
        case "ndim" | "size":
            return size_of(x.shape) if name == "size" else constant(len(x.shape))
        case "dtype":
            return np.dtype(x.dtype)
        case "T":
            return indexing.transposed(x)
        case "real":
            return x
        case "flat" if isinstance(x, Lazy) or x.layout == "C" or x.readonly:  # a copy must not be written
            return creation.ravel(x)
    return Method(x if name in TABLE else arrays.forced(x), name)
