"""What the two kinds of users' op have in common."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from numbagrad.custom.rebinding import Rebinder

if TYPE_CHECKING:
    from numbagrad.compiler.guard import Guard, Source


class _Version(Protocol):
    rebinder: Rebinder


Version = TypeVar("Version", bound=_Version)


class UserOp(Generic[Version]):
    """It looks like its function. A version of it lasts for as long as the names that it reads keep their values."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], build: Callable[[], Version]) -> None:
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self.signature, self._build = inspect.signature(function), build
        self._version: Version | None = None

    def current(self) -> Version:
        if self._version is None or self._version.rebinder.is_stale():
            self._version = self._build()
        return self._version

    def guard_with(self, guard: Guard, source: Source) -> None:
        """Have `compile` record again when the op would be built again."""
        rebinder = self.current().rebinder
        for namespace, name, _ in rebinder.globals:
            guard.item(source, namespace, name)
        for cell, _ in rebinder.cells:
            guard.attribute(source, cell, "cell_contents", cell.cell_contents)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def __reduce__(self) -> str:
        return self.__qualname__  # by name, like a function

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.__name__}>"
