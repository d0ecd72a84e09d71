"""Writing programs. Constants are folded, nothing is computed twice, and what a loop does not change leaves it."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from numbagrad.custom.programs.code import Block, Op, Trips
from numbagrad.ir import expr
from numbagrad.ir.expr import Expr

Term: TypeAlias = "Value | float"
Results = TypeVar("Results")
ENDLESS = 2**63 - 1


def _operator(name: str, swap: bool = False) -> Callable[[Value, Term], Value]:
    return lambda self, other: apply(name, *((other, self) if swap else (self, other)))


class Value:
    """`==` compares identity. Operators promote nothing, as in a formula. `low` is a bound on an integer."""

    __slots__ = ("block", "constant", "dtype", "low", "op")

    def __init__(self, dtype: str, block: Block | None = None, low: float = -math.inf) -> None:
        self.dtype, self.block, self.low = dtype, block, low
        self.op: Op | None = None
        self.constant: Any = None

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)  # on integers it truncates
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    eq, ne, rem = _operator("eq"), _operator("ne"), _operator("rem")

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __invert__(self) -> Value:
        return apply("not", self)

    @property
    def is_handle(self) -> bool:
        return self.dtype[0] == "*"

    @property
    def element(self) -> str:
        return self.dtype.removeprefix("*")

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def made_by(self, name: str) -> list[Value] | None:
        """The operands, if it is the result of this operator."""
        return self.op.args if self.op and self.op.name == "formula" and self.op.info.op == name else None


@functools.lru_cache(maxsize=4096)
def _constant(text: str, number: float, dtype: str) -> Value:
    value = Value(dtype, low=number if "int" in dtype else -math.inf)
    value.constant = number
    return value


def constant(number: Term, dtype: str = "int64") -> Value:
    """A handle's only constant is 0, which is an empty block."""
    if isinstance(number, Value):
        return number
    with np.errstate(all="ignore"):
        number = 0 if dtype[0] == "*" else np.array(number).astype(dtype).item()
    return _constant(repr(number), number, dtype)


TRUE, FALSE, ZERO, ONE = constant(True, "bool"), constant(False, "bool"), constant(0), constant(1)


@dataclasses.dataclass(slots=True)
class Writer:
    blocks: list[Block]  # those that are open, outermost first
    loose: bool = False
    epoch: int = 0  # changes whenever memory may have


_writer: contextvars.ContextVar[Writer] = contextvars.ContextVar("writer")
writer = _writer.get


@contextlib.contextmanager
def writing() -> Iterator[Block]:
    """Write a new outermost block."""
    token = _writer.set(Writer([Block()]))
    try:
        yield writer().blocks[0]
    finally:
        _writer.reset(token)


@contextlib.contextmanager
def inside(block: Block) -> Iterator[Block]:
    state = writer()
    state.blocks.append(block)
    state.epoch += block.is_loop
    try:
        yield block
    finally:
        state.blocks.pop()


@contextlib.contextmanager
def loosely(loose: bool = True) -> Iterator[None]:
    state = writer()
    before, state.loose = state.loose, loose
    try:
        yield
    finally:
        state.loose = before


def parameter(block: Block, dtype: str, low: float = -math.inf) -> Value:
    block.params.append(Value(dtype, block, low))
    return block.params[-1]


def is_visible(x: Value) -> bool:
    return x.constant is not None or x.block in writer().blocks


def _append(block: Block, op: Op, dtypes: Sequence[str]) -> list[Value]:
    op.results = [Value(dtype, block) for dtype in dtypes]
    for result in op.results:
        result.op = op
    block.ops.append(op)
    return op.results


def effect(name: str, args: Sequence[Term] = (), dtypes: Sequence[str] = (), info: object = None) -> list[Value]:
    """An op that stays where it is written, and may change memory."""
    state = writer()
    state.epoch += 1
    return _append(state.blocks[-1], Op(name, list(map(constant, args)), [], info, loose=state.loose), dtypes)


def _recalled(key: tuple[object, ...]) -> Value | None:
    return next((block.known[key] for block in reversed(writer().blocks) if key in block.known), None)


def pure(name: str, args: Sequence[Value], dtype: str, info: object = None, loose: bool = False) -> Value:
    """An op whose result depends on its arguments alone."""
    found = _recalled((name, info, False, *args)) or _recalled((name, info, loose, *args))
    if found:
        return found
    blocks = writer().blocks
    depth, homes = len(blocks) - 1, [x.block for x in args if x.constant is None]
    while blocks[depth].is_loop and all(home in blocks[:depth] for home in homes):
        depth -= 1
    (result,) = _append(blocks[depth], Op(name, list(args), [], info, loose=loose), [dtype])
    blocks[depth].known[name, info, loose, *args] = result
    return result


def formula(expression: Expr, args: Sequence[Value]) -> Value:
    """The value of an expression whose variables are the arguments."""
    if (folded := _folded(expression.op, expression.dtype, *args)) is not None:
        return folded
    loose = writer().loose and expression.is_float and expression.op in ("add", "sub", "mul", "div", "neg")
    result = pure("formula", args, expression.dtype, expression, loose)
    if expression.dtype == "int64":
        result.low = max(result.low, _bound(expression.op, *args))
    return result


@functools.cache
def _template(name: str, dtype: str, *operands: str) -> Expr:
    return expr.node(name, dtype, *[expr.variable(i, kind) for i, kind in enumerate(operands)])


def _alike(operands: Sequence[Term]) -> list[Value]:
    dtype = next((x.dtype for x in operands if isinstance(x, Value)), "int64")
    values = [constant(x, dtype) for x in operands]
    assert all(x.dtype == dtype for x in values), [x.dtype for x in values]
    return values


def apply(name: str, *operands: Term) -> Value:
    """One of a formula's operators."""
    args = _alike(operands)
    dtype = "bool" if name in ("lt", "le", "eq", "ne") else args[0].dtype
    return formula(_template(name, dtype, *[x.dtype for x in args]), args)


def cast(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    return x.ne(0) if dtype == "bool" else formula(_template("cast", dtype, x.dtype), [x])


def where(condition: Value, a: Term, b: Term) -> Value:
    a, b = _alike([a, b])
    return formula(_template("where", a.dtype, "bool", a.dtype, a.dtype), [condition, a, b])


def larger(a: Value, b: Term) -> Value:
    """As Python's `max`, which keeps the first of two that are equal."""
    result = where(a < b, b, a)
    result.low = max(result.low, a.low, constant(b, a.dtype).low)
    return result


def smaller(a: Value, b: Term) -> Value:
    return where(a > b, b, a)


_EXACT = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "eq", "ne", "xor")}
_EXACT |= {"and": operator.and_, "or": operator.or_}


def _folded(name: str, dtype: str, *args: Value) -> Value | None:
    """Something simpler that has the same value."""
    if name == "where":
        return _folded_choice(*args)
    if args and all(x.constant is not None for x in args):
        numbers = [np.array(x.constant, x.dtype) for x in args]
        with np.errstate(all="ignore"):
            if name in _EXACT or name in ("cast", "not"):
                return constant(_EXACT.get(name, np.invert if name == "not" else np.asarray)(*numbers).item(), dtype)
    if len(args) != 2:
        return None
    a, b = args
    if name in ("add", "mul", "and", "or") and a.constant is not None:
        return apply(name, b, a)
    if name in ("mul", "div") and b.constant == 1:
        return a
    if dtype == "bool" and name in ("and", "or") and b.constant is not None:
        return a if b.constant == (name == "and") else b
    return _folded_integers(name, a, b) if a.dtype == "int64" else None


def _folded_choice(condition: Value, a: Value, b: Value) -> Value | None:
    if condition.constant is not None or a is b:
        return a if condition.constant else b
    if a.dtype == "bool" and a.constant is not None and b.constant is not None:
        return condition if a.constant else ~condition
    return None


def _folded_integers(name: str, a: Value, b: Value) -> Value | None:
    """Constants move to the end of a sum, so that equal extents, and neighbouring indices, are seen to be so."""
    if a is b and name in ("sub", "lt", "le", "eq", "ne"):
        return ZERO if name == "sub" else constant(name in ("le", "eq"), "bool")
    if name in ("add", "sub"):
        (x, m), (y, n) = split(a), split(b)
        if b.constant == 0:
            return a
        if y is ZERO:
            return x + _EXACT[name](m, n) if m or name == "sub" else None
        return apply(name, x, y) + _EXACT[name](m, n) if (m and x is not ZERO) or n else None
    if b.constant is None:
        return (
            TRUE if a.constant is not None and name in ("lt", "le") and a.constant + (name == "lt") <= b.low else None
        )
    if name == "mul" and b.constant == 0:
        return b
    if name in ("lt", "le", "eq", "ne") and a.low >= b.constant + (name != "lt"):
        return constant(name == "ne", "bool")
    if name == "eq" and (choice := a.made_by("where")) and any(x.constant is not None for x in choice[1:]):
        return where(choice[0], choice[1].eq(b), choice[2].eq(b))
    return None


def split(x: Value) -> tuple[Value, int]:
    """An integer as another one and the constant that is added to it."""
    if x.constant is not None:
        return ZERO, x.constant
    terms = x.made_by("add")
    return (terms[0], terms[1].constant) if terms and terms[1].constant is not None else (x, 0)


def _bound(name: str, *args: Value) -> float:
    """Overflow does not count, but for the large constants with which hashes mean to cause it."""
    if any(abs(x.constant or 0) >= 2**31 for x in args):
        return -math.inf
    if name == "add":
        return args[0].low + args[1].low
    if name == "where":
        return min(args[1].low, args[2].low)
    if name == "cast" and args[0].dtype in ("bool", "uint8", "uint16", "uint32"):
        return 0
    if name in ("mul", "div", "rem") and all(x.low >= 0 for x in args):
        return args[0].low * args[1].low if name == "mul" else 0
    return -math.inf


def load(handle: Value, index: Value, region: object = None) -> Value:
    state = writer()
    key = "load", state.epoch, handle, index
    if not (found := _recalled(key)):
        (found,) = _append(state.blocks[-1], Op("load", [handle, index], [], region), [handle.element])
        state.blocks[-1].known[key] = found
    return found


def store(handle: Value, index: Value, value: Value, region: object = None) -> None:
    """A store of what is there plus something is noted as such: its derivative need not touch that element."""
    old = _recalled(("load", writer().epoch, handle, index)) if value.is_float else None
    terms, difference = value.made_by("add"), value.made_by("sub")
    if old and terms and old in terms:
        effect("add_to", [handle, index, terms[terms[0] is old]], info=region)
    elif old and difference and difference[0] is old:
        effect("add_to", [handle, index, -difference[1]], info=region)
    else:
        effect("store", [handle, index, value], info=region)


def allocate(count: Value, dtype: str, zeroed: bool = False) -> Value:
    op = Op("allocate", [count], [], zeroed)
    return _append(writer().blocks[-1], op, ["*" + dtype])[0]


def fail_if(condition: Value, error: type[BaseException], *args: object) -> None:
    branch(condition, lambda: effect("raise", info=(error, args)), list)


def branch(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    if condition.constant is not None:
        return list((then if condition.constant else otherwise)())
    arms = Block(), Block()
    for arm, write in zip(arms, (then, otherwise), strict=True):
        with inside(arm):
            arm.yields = list(write())
    choice = Choice(condition, *arms)
    return choice.close([choice.between(a, b) for a, b in choice.offered])


class Choice:
    """A branch whose arms are written, and whose results are being picked."""

    def __init__(self, condition: Value, then: Block, otherwise: Block) -> None:
        self.offered = list(zip(then.yields, otherwise.yields, strict=True))
        self.op = Op("if", [condition], [], blocks=(then, otherwise))
        self.results: dict[tuple[Value, Value], Value] = {}
        then.yields, otherwise.yields = [], []

    def between(self, a: Value, b: Value) -> Value:
        if is_visible(a) and is_visible(b) and (a is b or not a.is_handle):
            return a if a is b else where(self.op.args[0], a, b)
        if (a, b) not in self.results:
            result = self.results[a, b] = Value(a.dtype, writer().blocks[-1], min(a.low, b.low))
            result.op = self.op
            self.op.results.append(result)
            for arm, value in zip(self.op.blocks, (a, b), strict=True):
                arm.yields.append(value)
        return self.results[a, b]

    def close(self, results: Results) -> Results:
        if self.op.results or any(arm.ops for arm in self.op.blocks):
            writer().blocks[-1].ops.append(self.op)
        return results


def loop_body(dtypes: Sequence[str] = ()) -> Block:
    body = Block(is_loop=True)
    parameter(body, "int64", 0)
    for dtype in dtypes:
        parameter(body, dtype)
    return body


def close_loop(count: Value, first: Sequence[Value], body: Block, kind: Trips = Trips.LIBRARY) -> list[Value]:
    """Add a loop whose body is written. Gives its trips and last values. Those that never change are not carried."""
    triples = list(zip(first, body.params[1:], body.yields[1:], strict=True))
    carried = [(start, param, after) for start, param, after in triples if after is not param and after is not start]
    moving = {param for _, param, _ in carried}
    body.ops[:0] = [Op("copy", [start], [param]) for start, param, _ in triples if param not in moving]
    body.params[1:], body.yields[1:] = [x[1] for x in carried], [x[2] for x in carried]
    op = Op("loop", [count, *[x[0] for x in carried]], [], kind, (body,))
    trips, *last = _append(writer().blocks[-1], op, [x.dtype for x in body.params])
    trips.low, ends = 0, iter(last)
    writer().epoch += 1
    ended = [next(ends) if param in moving else start for start, param, _ in triples]
    return [count if body.yields[0] is TRUE else trips, *ended]


def loop_while(
    count: Value, first: Sequence[Value], step: Callable[..., Sequence[Value]], kind: Trips = Trips.LIBRARY
) -> list[Value]:
    """`step(index, *carried)` gives whether to go on and the next values. `count` is not negative."""
    with inside(loop_body([x.dtype for x in first])) as body:
        body.yields = list(step(*body.params))
    return close_loop(count, first, body, kind)


def loop(count: Value, first: Sequence[Value], step: Callable[..., Sequence[Value] | None]) -> list[Value]:
    """The last values of a loop that runs `count` times."""
    return loop_while(count, first, lambda *params: [TRUE, *(step(*params) or ())])[1:]
