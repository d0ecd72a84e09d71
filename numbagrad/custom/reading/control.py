"""Turning jumps into nested branches and loops.

A piece of code is left for one of several targets: a `break`, a `continue` and a `return` are each a target that
something further out takes up. Which one it is, is a value like any other.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from numba.core import ir

from numbagrad.custom.programs import build
from numbagrad.custom.programs.build import Value, constant
from numbagrad.custom.programs.code import Block, Trips, Unsupported
from numbagrad.custom.reading import lists
from numbagrad.custom.reading.flow import Flow
from numbagrad.custom.reading.values import ABSENT, Array, List, Stream, chosen, common, merged

Variables = dict[str, Any]
RETURN = -1
MAX_READINGS = 32


class NeverReturns(Exception):
    """The code that was being read always raises."""


class Exits(NamedTuple):
    """The target that was taken, and the variables at each that may be."""

    taken: Value
    targets: dict[int, Variables]

    @staticmethod
    def among(taken: Value, targets: dict[int, Variables]) -> "Exits":
        return Exits(constant(next(iter(targets))) if len(targets) == 1 else taken, targets)


_NOWHERE = Exits(build.ZERO, {})


class Control:
    """A subclass reads the statements. It gets a `for` loop's next item, and whether there is one, in `$next`."""

    flow: Flow

    def statements(self, block: ir.Block, variables: Variables) -> Any:
        """Read a block. Gives the value that its last statement returns or branches on."""
        raise NotImplementedError

    def result(self, variables: Variables) -> Any:
        targets = self.region(self.flow.entry, variables).targets
        if RETURN not in targets:
            raise NeverReturns
        return targets[RETURN]["$result"]

    def region(self, label: int, variables: Variables) -> Exits:
        """Read a block, and all those that it dominates."""
        if label in self.flow.loops:
            return self.following(self.loop(label, variables), self.flow.exits[label])
        return self.once(label, variables)

    def once(self, label: int, variables: Variables) -> Exits:
        return self.following(self.block(label, dict(variables)), self.flow.joins[label])

    def following(self, exits: Exits, labels: list[int]) -> Exits:
        for label in labels:
            if label in exits.targets:
                exits = self.resume(exits, label, self.region)
        return exits

    def resume(self, exits: Exits, label: int, read: Callable[[int, Variables], Exits]) -> Exits:
        others = Exits.among(exits.taken, {key: x for key, x in exits.targets.items() if key != label})
        return _either(exits.taken.eq(label), lambda: read(label, exits.targets[label]), lambda: others)

    def block(self, label: int, variables: Variables) -> Exits:
        last = self.flow.blocks[label].terminator
        try:
            value = self.statements(self.flow.blocks[label], variables)
        except NeverReturns:
            return _NOWHERE
        if isinstance(last, ir.Return):
            return Exits.among(build.ZERO, {RETURN: {"$result": value}})
        if isinstance(last, ir.Jump):
            return self.jump(label, last.target, variables)
        then, otherwise = (functools.partial(self.jump, label, to, variables) for to in (last.truebr, last.falsebr))
        if value.constant is None and (self.flow.raises(last.truebr) or self.flow.raises(last.falsebr)):
            # What follows a check is not nested in it.
            fails, fail, go_on = (
                (value, then, otherwise) if self.flow.raises(last.truebr) else (~value, otherwise, then)
            )
            _either(fails, fail, lambda: _NOWHERE)
            return go_on()
        return _either(value, then, otherwise)

    def jump(self, source: int, target: int, variables: Variables) -> Exits:
        live = {name: x for name, x in variables.items() if name in self.flow.live[target]}
        if target in self.flow.deferred or source in self.flow.loops.get(target, ()):
            return Exits.among(build.ZERO, {target: live})
        return self.region(target, live)

    def loop(self, header: int, variables: Variables) -> Exits:
        name = self.flow.iterator(header)
        stream = name and variables.get(name)
        if name and not isinstance(stream, Stream):
            raise Unsupported("a loop cannot take its items from one of several iterators")
        growing = {key for key, x in variables.items() if any(lists.within(x))}
        carried = _Carried(variables, (self.flow.assigned[header] | growing) & self.flow.live[header])
        for _ in range(MAX_READINGS):
            with build.inside(build.loop_body()) as body:
                inner = carried.enter(body)
                if stream:
                    inner["$next"] = stream.item(body.params[0]), build.TRUE
                exits = self.once(header, inner)
                if carried.settles(inner, exits.targets.get(header, inner)):
                    break
        else:
            raise Unsupported("the types of this loop's variables never settle")
        exits = carried.close(
            stream.count if stream else constant(build.ENDLESS),
            body,
            header,
            exits,
            Trips.USERS if self.is_users else Trips.LIBRARY,
        )
        others = {label: x for label, x in exits.targets.items() if label != header}
        if not stream:
            return Exits.among(exits.taken, others)
        return self.resume(
            exits, header, lambda label, ended: self.block(label, ended | {"$next": (ABSENT, build.FALSE)})
        )

    @property
    def is_users(self) -> bool:
        raise NotImplementedError


def _either(condition: Value, then: Callable[[], Exits], otherwise: Callable[[], Exits]) -> Exits:
    labels: dict[int, None] = {}

    def flat(exits: Exits) -> dict[Any, Any]:
        labels.update(dict.fromkeys(exits.targets))
        variables = {(label, name): x for label, held in exits.targets.items() for name, x in held.items()}
        return variables | {"taken": exits.taken} if exits.targets else {}

    joined = chosen(condition, lambda: flat(then()), lambda: flat(otherwise()))
    taken, targets = joined.pop("taken", build.ZERO), {label: dict[str, Any]() for label in labels}
    for (label, name), x in joined.items():
        targets[label][name] = x
    return Exits.among(taken, targets)


def _outline(x: Any) -> object:
    """All of something but its values."""
    if isinstance(x, tuple):
        return tuple(map(_outline, x))
    if isinstance(x, List):
        return List, x.handle is ABSENT
    return (x.layout, x.readonly) if isinstance(x, Array) else type(x)


class _Carried:
    """The variables that a loop assigns. The parts of an array are taken to stay as they are, until one does not.

    Then, or when a number's type widens, the body is read again.
    """

    def __init__(self, variables: Variables, names: set[str]) -> None:
        self.variables = variables
        self.first = {name: variables.get(name, ABSENT) for name in sorted(names)}
        self.dtypes = {(name, 0): x.dtype for name, x in self.first.items() if isinstance(x, Value)}
        self.starts: dict[Value, Value] = {}  # of each parameter
        self.next: dict[Value, Value] = {}

    def enter(self, body: Block) -> Variables:
        self.starts = {}

        def entered(name: str, x: Any) -> Any:
            parts = itertools.count()

            def leaf(start: Value, _: Value) -> Value:
                dtype = self.dtypes.get((name, next(parts)))
                if dtype:
                    self.starts[param := build.parameter(body, dtype)] = start
                return param if dtype else start

            return merged(x, x, leaf)

        return self.variables | {name: entered(name, x) for name, x in self.first.items()}

    def settles(self, before: Variables, after: Variables) -> bool:
        """Whether a trip that starts from `before` ends with variables of the same kinds."""
        return all([self._has_settled(name, before[name], after.get(name, ABSENT)) for name in self.first])  # noqa: C419

    def _has_settled(self, name: str, before: Any, after: Any) -> bool:
        known, first, parts = dict(self.dtypes), self.first[name], itertools.count()
        self.first[name] = merged(first, after, lambda a, b: constant(0, b.dtype) if a is ABSENT else a)
        has_changed = _outline(first) != _outline(self.first[name])
        if has_changed:  # its parts are numbered anew
            self.dtypes = {key: dtype for key, dtype in known.items() if key[0] != name}

        def leaf(a: Any, b: Any) -> Value:
            key, b = (name, next(parts)), a if b is ABSENT else b
            if a is not b:
                self.dtypes[key] = b.dtype if a is ABSENT or b.is_handle else common(a.dtype, b.dtype)
            self.next[a] = b
            return b

        merged(before, after, leaf)
        return known == self.dtypes and not has_changed

    def close(self, count: Value, body: Block, header: int, exits: Exits, kind: Trips) -> Exits:
        """Add the loop. A value of its last trip that is used after it is carried too."""
        first = [build.cast(start, param.dtype) for param, start in self.starts.items()]
        with build.inside(body):
            goes_on = exits.taken.eq(header) if exits.targets else build.FALSE
            body.yields = [goes_on, *[build.cast(self.next[param], param.dtype) for param in self.starts]]
        slots: dict[Value, int] = {}

        def carry(x: Value, _: object, start: float = 0) -> Value:
            if not build.is_visible(x) and x not in slots:
                slots[x] = len(body.params)
                build.parameter(body, x.dtype)
                first.append(constant(start, x.dtype))
                body.yields.append(x)
            return x

        leaving = {label: held for label, held in exits.targets.items() if label != header}
        for x in (x for held in leaving.values() for x in held.values()):
            merged(x, x, carry)
        build.parameter(body, "int64")
        body.yields.append(exits.taken)
        positions = {param: i for i, param in enumerate(self.starts, 1)}
        *last, taken = build.close_loop(count, [*first, constant(header)], body, kind)
        params = iter(positions.values())

        def ended(name: str, x: Any) -> Any:
            parts = itertools.count()
            return merged(x, x, lambda start, _: last[next(params)] if (name, next(parts)) in self.dtypes else start)

        targets = {header: self.variables | {name: ended(name, x) for name, x in self.first.items()}}
        for label, held in leaving.items():
            targets[label] = {
                key: merged(x, x, lambda y, _: last[slots[y]] if y in slots else y) for key, x in held.items()
            }
        return Exits.among(taken, targets)
