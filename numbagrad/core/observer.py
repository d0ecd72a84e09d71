"""Watching every plan that a thread runs: how `compile`, forward mode and the tools see a program."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from numbagrad.runtime import abi, builtins

if TYPE_CHECKING:
    from numbagrad.core.graph import Node
    from numbagrad.core.plan import Plan
    from numbagrad.core.tensor import Tensor

abi.state.run = builtins.native_address("execute.execute")
run_unobserved = builtins.builtin("dispatch.run")
current = abi.observer.get


class Observer:
    """Active inside its `with` block. Observers nest, and these methods pass each event to the enclosing one."""

    outer: Observer | None = None
    accepts_programs = False  # whether a compiled function may reach it as one plan, rather than run uncompiled

    def __enter__(self) -> Self:
        self.outer = current()
        abi.observer.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        inner = next((watching for watching in active() if watching.outer is self), None)
        if inner:
            inner.outer = self.outer  # one that was switched on by a call can outlast the block that it began in
        elif current() is self:
            abi.observer.set(self.outer)

    @contextlib.contextmanager
    def outside(self) -> Iterator[None]:
        """Hide this observer's own work from it, and from those inside it."""
        token = abi.observer.set(self.outer)
        try:
            yield
        finally:
            abi.observer.reset(token)

    @property
    def carries_tangents(self) -> bool:
        """Whether forward mode is on."""
        return self.outer is not None and self.outer.carries_tangents

    def __call__(self, plan: Plan, operands: tuple[Any, ...]) -> Any:
        """Run a plan, and return its results."""
        return (self.outer or run_unobserved)(plan, operands)

    def exposed(self, tensor: Tensor) -> None:
        """Python is about to read or write a tensor's memory directly."""
        if self.outer:
            self.outer.exposed(tensor)

    def read_item(self, tensor: Tensor, value: Any) -> Any:
        """`item()` has read a number. Returns what its caller gets."""
        self.exposed(tensor)
        return value

    def differentiating(self) -> None:
        """A backward pass is about to start."""
        if self.outer:
            self.outer.differentiating()

    def created(self, tensor: Tensor) -> None:
        """A new tensor has been filled with data from Python."""
        if self.outer:
            self.outer.created(tensor)

    def recorded(self, node: Node) -> None:
        """An `autograd.Function` has added a node to the graph."""
        if self.outer:
            self.outer.recorded(node)

    def read_live(self, group: dict[str, Any], key: str, index: int | None, value: Any) -> Any:
        """`live` has read a number. Returns what its caller gets."""
        return self.outer.read_live(group, key, index, value) if self.outer else value


def active() -> Iterator[Observer]:
    """This thread's observers, innermost first."""
    watching = current()
    while watching:
        yield watching
        watching = watching.outer


def live(group: dict[str, Any], key: str, index: int | None = None) -> Any:
    """`group[key]`, or item `index` of it: a hyperparameter, which a compiled step reads afresh at each call.

    Pass it to a primitive as an operand, or test whether it is zero. Any other use would be frozen by `compile`.
    """
    value = group[key] if index is None else group[key][index]
    watching = current()
    return watching.read_live(group, key, index, value) if watching else value


def run(plan: Plan, operands: tuple[Any, ...]) -> Any:
    """Run a plan on operands that have the layouts and types that it was made for."""
    return (current() or run_unobserved)(plan, operands)
