"""Copies of a user's function in which the names that it reads mean something else."""

import builtins
import types
from collections.abc import Callable, Iterator
from typing import Any

_LIBRARIES = ("numbagrad", "numpy", "numba")


def python_function(value: object) -> types.FunctionType | None:
    """The user's code behind a plain function or a Numba one. A library's function has none."""
    function = value.py_func if type(value).__name__ == "CPUDispatcher" else value  # type: ignore[attr-defined]
    if not isinstance(function, types.FunctionType):
        return None
    return None if str(function.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES else function


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class Rebinder:
    """Copies functions and the helpers that they name, and remembers what each name meant.

    `finish(copy, original)` makes what stands for a function, and `translate(value)` what stands for anything else.
    """

    def __init__(
        self, finish: Callable[[Any, Any], Any], translate: Callable[[Any], Any] = lambda value: value
    ) -> None:
        self.finish, self.translate = finish, translate
        self.copies: dict[object, Any] = {}
        self.globals: list[tuple[dict[str, Any], str, object]] = []
        self.cells: list[tuple[types.CellType, object]] = []

    def __call__(self, value: Any) -> Any:
        function = python_function(value)
        if function is None:
            return self.translate(value)
        if value not in self.copies:
            self.copy(value, function)
        return self.copies[value]

    def copy(self, original: object, function: types.FunctionType) -> None:
        source, cells = function.__globals__, tuple([types.CellType() for _ in function.__closure__ or ()])
        namespace = {"__name__": source.get("__name__"), "__builtins__": self.translate(vars(builtins))}
        copy = types.FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        self.copies[original] = self.finish(copy, original)  # before its names are looked up, as one may be its own
        for name in source.keys() & _names(function.__code__):
            self.globals.append((source, name, source[name]))
            namespace[name] = self(source[name])
        for cell, old in zip(cells, function.__closure__ or (), strict=True):
            self.cells.append((old, old.cell_contents))
            cell.cell_contents = self(old.cell_contents)

    def is_stale(self) -> bool:
        """Whether any name has been given another value since it was copied."""
        for namespace, name, value in self.globals:
            if namespace.get(name) is not value:
                return True
        return bool(self.cells) and any(cell.cell_contents is not value for cell, value in self.cells)
