"""Noticing that the Python state which an op was built from has changed."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

ABSENT = object()
ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
CONTAINERS = {tuple, list, dict, set, frozenset}


def fingerprint(value: Any, by_place: bool = False) -> tuple[object, ...]:
    """Equal only for values that no function can tell apart. With `by_place`, an array's contents do not count."""
    kind = type(value)
    if kind in ATOMS:
        return kind, repr(value) if kind is float or kind is complex or kind is range else value
    if kind in CONTAINERS or isinstance(value, tuple):
        return kind, *[fingerprint(part, by_place) for part in (value.items() if kind is dict else value)]
    if isinstance(value, np.ndarray) and by_place:
        return kind, value.dtype, value.shape, value.strides, id(value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if kind is types.MethodType:  # a new one is made at each read
        return kind, fingerprint(value.__func__), id(value.__self__), value.__self__
    return kind, id(value), value  # this keeps it alive, so that nothing else gets its id


def is_mutable(value: object) -> bool:
    """Whether its fingerprint can change."""
    if isinstance(value, tuple):
        return any(map(is_mutable, value))
    return type(value) in (list, dict, set) or isinstance(value, np.ndarray | np.void)


def _attempt(read: Callable[[], object]) -> object:
    try:
        return read()
    except Exception:  # the function would raise it too, if it came to that read
        return ABSENT


class Watch:
    """Conditions on places, each of which is a Python expression. They are checked at every call, as one function."""

    def __init__(self) -> None:
        self.scope: dict[str, Any] = {"fingerprint": fingerprint, "attempt": _attempt, "ABSENT": ABSENT}
        self.conditions: dict[str, None] = {}

    def place_of(self, value: object) -> str:
        """An expression for this very object."""
        self.scope[name := f"_{id(value)}"] = value
        return name

    def read(self, place: str) -> object:
        """What is there now. If nothing is, that is a condition."""
        value = _attempt(eval(f"lambda: {place}", self.scope))
        if value is ABSENT:
            self.require(f"attempt(lambda: {place}) is ABSENT")
        return value

    def require(self, condition: str) -> None:
        self.conditions[condition] = None

    def hold(self, place: str, value: object, by_place: bool = False) -> None:
        """Require that the place keeps this value, or gets an equal one."""
        if type(value) is dict and all(type(key) is str for key in value):  # such as defaults: quicker one by one
            same_keys = f"type({place}) is dict and [*{place}] == {self.place_of(list(value))}"
            self.require(same_keys if value else f"{place} == {{}}")
            for key, item in value.items():
                self.hold(f"{place}[{key!r}]", item, by_place)
            return
        alike = f"fingerprint({place}, {by_place}) == {self.place_of(fingerprint(value, by_place))}"
        self.require(alike if is_mutable(value) else f"({place} is {self.place_of(value)} or {alike})")

    def checker(self) -> Callable[[], bool]:
        """The function that says whether all the conditions hold. A place may be gone, and raise."""
        conditions = " and ".join(["True", *self.conditions])
        exec(f"def holds():\n try: return {conditions}\n except Exception: return False", self.scope)
        return self.scope["holds"]
