"""Taking apart the values that hold sizes, so that they can be made again with others."""

from __future__ import annotations

import dataclasses
import functools
import gc
import operator
import struct
import types
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from numbagrad import symbols
from numbagrad.core import dtypes
from numbagrad.core.layout import Layout, SymbolicLayout, layout_of
from numbagrad.ir.expr import Expr
from numbagrad.symbols import FloatSymbol, IntSymbol, Symbol

T = TypeVar("T")
AnyFunction = TypeVar("AnyFunction", bound=Callable[..., object])
Opened: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]
MOST_HIDDEN = 5000  # objects that are searched for a symbol, before one is assumed


class Record:
    """An object that is nothing but its slots, which do not change once it is made."""

    __slots__ = ()


class Sizeless:
    """An object that never holds a symbol, so that there is no need to search it."""

    __slots__ = ()


class Address:
    """As an integer, the address of an object."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __index__(self) -> int:
        return id(self.value)


class Later(NamedTuple):
    """In a template's value, this stands for `function(*args)`."""

    function: Callable[..., object]
    args: tuple[object, ...]


class Varies(int):
    """An int that `packed` takes out of a form, as it does a symbol."""

    __slots__ = ()


class Words(tuple[Any, ...]):
    """What stands for the bytes of 64-bit words, while some are symbols."""

    __slots__ = ()


def words(values: Iterable[Any]) -> bytes:
    """The bytes of a float64 for each float, and of an int64 for anything else."""
    values = list(values)
    if (tape := symbols.current()) and any(_is_live(x, tape) or type(x) is Address for x in values):
        return Words(values)  # type: ignore[return-value]
    try:
        return array("q", values).tobytes()
    except TypeError:
        return b"".join([struct.pack("d" if isinstance(x, float) else "q", x) for x in values])


def _is_live(value: object, tape: symbols.Tape) -> bool:
    return isinstance(value, Symbol) and value.tape is tape


def with_facts(rule: AnyFunction, facts: dict[str, object]) -> AnyFunction:
    """As `functools.partial(rule, **facts)`, which would build a dict at each call. Spare facts are left out."""
    if not facts:
        return rule
    bound = types.FunctionType(rule.__code__, rule.__globals__, None, rule.__defaults__, rule.__closure__)
    bound.__kwdefaults__ = (rule.__kwdefaults__ or {}) | facts
    return bound  # type: ignore[return-value]


def _tuple(*parts: object) -> tuple[object, ...]:
    return parts


def _partial(function: Callable[..., object], args: tuple[object, ...], keywords: dict[str, object]) -> object:
    return functools.partial(function, *args, **keywords)


def record_of(cls: Any, *values: object) -> Any:
    """A `Record`, from the values of its slots."""
    made = object.__new__(cls)
    for name, value in zip(slots_of(cls), values, strict=True):
        setattr(made, name, value)
    return made


@functools.cache
def slots_of(cls: Any) -> tuple[str, ...]:
    return tuple([name for base in cls.__mro__ for name in vars(base).get("__slots__", ()) if name != "__weakref__"])


def opened(value: Any) -> Opened | None:
    """A function, and the parts from which it makes the value again. None for a value that is not taken apart."""
    cls: Any = type(value)
    if cls is tuple:
        return _tuple, value
    if cls is SymbolicLayout:
        return layout_of, (value.shape, value.dtype, value.strides)
    if cls is Words:
        return words, (tuple(value),)
    if issubclass(cls, tuple) and not hasattr(value, "__dict__"):
        return tuple.__new__, (cls, tuple(value))
    if cls is list or cls is dict:
        return cls, (tuple(value.items() if cls is dict else value),)
    if cls is slice:
        return slice, (value.start, value.stop, value.step)
    if cls is types.MethodType:
        return cls, (value.__func__, value.__self__)
    if cls is functools.partial:
        return _partial, (value.func, value.args, value.keywords)
    if cls is types.FunctionType and value.__kwdefaults__:
        bare = types.FunctionType(value.__code__, value.__globals__, None, value.__defaults__, value.__closure__)
        return with_facts, (bare, value.__kwdefaults__)
    if issubclass(cls, Record) and not hasattr(value, "__dict__"):
        return record_of, (cls, *[getattr(value, name) for name in slots_of(cls)])
    if (options := getattr(cls, "__dataclass_params__", None)) and options.frozen and options.eq:
        return cls, tuple([getattr(value, field.name) for field in dataclasses.fields(value)])
    return None


_VARYING = frozenset((Varies, IntSymbol, FloatSymbol))
_PLAIN = frozenset((int, float, bool, str, bytes, type(None), Layout, dtypes.dtype, Expr, types.BuiltinFunctionType))


def mapped(value: T, change: Callable[[Symbol], object], done: dict[int, Any] | None = None) -> T:
    """The value with each symbol changed. Parts that have none stay the same objects, and shared ones shared."""
    cls, done = type(value), {} if done is None else done
    if cls in _PLAIN:
        return value
    if cls is IntSymbol or cls is FloatSymbol:
        return change(value)  # type: ignore[arg-type,return-value]
    if id(value) not in done:
        done[id(value)] = value, value  # which also ends a cycle
        if found := opened(value):
            parts = [mapped(part, change, done) for part in found[1]]
            if cls is SymbolicLayout or any(map(operator.is_not, parts, found[1])):
                done[id(value)] = found[0](*parts), value
    return done[id(value)][0]


def concrete(value: T, done: dict[int, Any] | None = None) -> T:
    """The value with what its symbols stand for in this run."""
    with symbols.paused():
        return mapped(value, symbols.hint, done)


def holds_symbols(value: object) -> bool:
    """Whether a symbol can be reached from it, even through what is not taken apart."""
    found, seen = [value], {id(value)}
    for part in found:
        cls = type(part)
        if cls in (IntSymbol, FloatSymbol, SymbolicLayout) or len(found) > MOST_HIDDEN:
            return True
        if cls not in _PLAIN and not issubclass(cls, (type, types.ModuleType, Sizeless)):
            inner = gc.get_referents(part)
            if isinstance(part, types.FunctionType):  # but not its globals
                inner = [part.__closure__, part.__defaults__, part.__kwdefaults__]
            found += [x for x in inner if id(x) not in seen]
            seen.update(map(id, inner))
    return False


class Hidden(TypeError):
    """A symbol is in a value that cannot be taken apart, such as a closure."""


class Form(Sizeless):
    """A value without its numbers. Equal ones are one object."""

    __slots__ = ("__weakref__", "_program")

    def __init__(self, program: list[tuple[Any, int | None]]) -> None:
        """In postfix order: (function, number of parts), (leaf, None), or (type of a number, -1)."""
        self._program = program

    def filled(self, numbers: bytes) -> Any:
        """The value, with the words that `packed` gave or with others."""
        stack: list[Any] = []
        given: Iterator[Any] = iter(numbers if isinstance(numbers, Words) else array("q", numbers))
        for item, count in self._program:
            if count is None:
                stack.append(item)
            elif count < 0:
                stack.append(next(given) if item is int else symbols.float_from_bits(next(given)))
            else:
                start = len(stack) - count
                stack[start:] = [item(*stack[start:])]
        return stack[0]


_forms: weakref.WeakValueDictionary[object, Form] = weakref.WeakValueDictionary()


def packed(value: object, only_symbols: bool = False) -> tuple[Form, bytes]:
    """A value's form, and its ints and floats. As part of a key, these two are far quicker to hash than the value."""
    program: list[tuple[Any, int | None]] = []
    numbers: list[object] = []
    key: list[object] = []

    def visit(part: Any) -> None:
        cls = type(part)
        if cls in _VARYING or (cls in (int, float) and not only_symbols):
            numbers.append(int(part) if cls is Varies else part)
            program.append((float if isinstance(part, float) else int, -1))
            key.append(program[-1])
        elif cls not in _PLAIN and (found := opened(part)):
            for inner in found[1]:
                visit(inner)
            program.append((found[0], len(found[1])))
            key.append(program[-1])
        elif cls not in _PLAIN and only_symbols and holds_symbols(part):
            raise Hidden(f"a {cls.__name__} holds a size")
        else:
            program.append((part, None))
            key.append(repr(part) if cls in (int, float, str, bytes) else id(part))

    visit(value)
    return _forms.get(tuple(key)) or _forms.setdefault(tuple(key), Form(program)), words(numbers)
