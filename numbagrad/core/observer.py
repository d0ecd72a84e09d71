"""Watching every plan that a thread runs: how `compile`, forward mode and the tools see a program.

`compile` follows the user's Python line by line. A module of the library, or its package, declares in `__effects__`
why it need not be followed so closely. One that declares nothing is treated as the user's.

- "observed": all that it does is a plan, or is told to the observer through the methods below.
- "guarded": it is written in ops, and keeps its state in globals and in attributes that its code names. A class lists
  in `__reads__` those that native code reads for it, and sets `__reads_all__` if it computes their names.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeVar

from numbagrad.runtime import abi
from numbagrad.runtime.jit import builtins

T = TypeVar("T")

if TYPE_CHECKING:
    from numbagrad.core.graph import Needs, Node
    from numbagrad.core.plans.plan import Operand, Plan
    from numbagrad.core.plans.primitive import Primitive, Results
    from numbagrad.core.tensor import Tensor

abi.state.run = builtins.native_address("execute.execute")
run_unobserved = builtins.builtin("dispatch.run")
current = abi.observer.get
uncompiled = ContextVar("uncompiled", default=False)  # while set, a compiled function runs uncompiled
_own: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
_messages = 0
_NOTHING = contextlib.nullcontext()


class Observer:
    """Active inside its `with` block. Observers nest, and these methods pass each event to the enclosing one."""

    outer: Observer | None = None
    accepts_programs = False  # whether a compiled function may reach it as one plan, rather than run uncompiled
    computes = False  # whether it uses the tensors that it sees, which under `vmap` must then stand for every sample
    maps = False  # whether it is that of `vmap`
    reads_offsets = False  # whether it finds where a view starts from the tensor, so that its plan need not say

    def __enter__(self) -> Self:
        self.outer = current()
        abi.observer.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        inner = next((watching for watching in active() if watching.outer is self), None)
        if inner:
            inner.outer = self.outer  # an inner observer that is still on now reports to the next one out
        elif current() is self:
            abi.observer.set(self.outer)

    def outside(self) -> contextlib.AbstractContextManager[None]:
        """Hide this observer's own work from it, and from those inside it."""
        return _ReportingTo(self.outer)

    @property
    def carries_tangents(self) -> bool:
        """Whether forward mode is on."""
        return self.outer is not None and self.outer.carries_tangents

    def __call__(self, plan: Plan, operands: tuple[object, ...]) -> Results:
        """Run a plan, and return its results."""
        return (self.outer or run_unobserved)(plan, operands)

    def plan_on_tape(
        self, primitive: Primitive, operands: list[Operand], needs: Needs, settings: tuple[object, ...]
    ) -> Plan:
        """The plan for a call whose sizes may be symbols. The observer that has started the tape answers."""
        assert self.outer
        return self.outer.plan_on_tape(primitive, operands, needs, settings)

    def exposed(self, tensor: Tensor) -> None:
        """Python is about to read or write a tensor's memory directly."""
        if self.outer:
            self.outer.exposed(tensor)

    def aliased(self, alias: Tensor, tensor: Tensor) -> None:
        """`alias` has been made from `tensor`, with no plan."""
        if self.outer:
            self.outer.aliased(alias, tensor)

    def read_item(self, tensor: Tensor, value: object) -> Any:
        """`item()` has read a number. Returns what its caller gets."""
        self.exposed(tensor)
        return value

    def read_truth(self, tensor: Tensor, truth: bool) -> bool:
        """`bool()` has read a tensor. Returns what its caller gets."""
        self.exposed(tensor)
        return truth

    def unreplayable(self, cause: str) -> None:
        """The library is about to do something that is not a plan. `cause` follows "it", as in "seeds from a clock"."""
        if self.outer:
            self.outer.unreplayable(cause)

    def unwatched(self) -> contextlib.AbstractContextManager[None]:
        """A block whose Python is no part of the program, such as a planner. `compile` makes no guards for it."""
        return self.outer.unwatched() if self.outer else contextlib.nullcontext()

    def defer(self, method: Callable[[T], object], owner: T, writes: tuple[str, ...]) -> None:
        """Call `method(owner)`. See `deferrable`."""
        self.outer.defer(method, owner, writes) if self.outer else method(owner)

    def region(self, name: str) -> contextlib.AbstractContextManager[None]:
        """A block that has a name, such as an `autograd.Function`'s forward."""
        return self.outer.region(name) if self.outer else _NOTHING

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

    def read_groups(self, optimizer: object) -> None:
        """`live_groups` is about to hand out an optimizer's parameter groups."""
        if self.outer:
            self.outer.read_groups(optimizer)

    def read_live(self, group: dict[str, object], key: str, index: int | None, value: object) -> object:
        """`live` has read a number. Returns what its caller gets."""
        return self.outer.read_live(group, key, index, value) if self.outer else value


class _ReportingTo:
    """A block with another innermost observer, or with none. Forward mode enters one for each op."""

    __slots__ = ("_observer", "_token")

    def __init__(self, observer: Observer | None) -> None:
        self._observer = observer

    def __enter__(self) -> None:
        self._token = abi.observer.set(self._observer)

    def __exit__(self, *_: object) -> None:
        abi.observer.reset(self._token)


def active() -> Iterator[Observer]:
    """This thread's observers, innermost first."""
    watching = current()
    while watching:
        yield watching
        watching = watching.outer


def accepts_programs() -> bool:
    """Whether every observer of this thread can take a compiled function as one plan."""
    return current() is None or all(watching.accepts_programs for watching in active())


def is_mapping() -> bool:
    """Whether this thread is inside `vmap`."""
    return current() is not None and any(watching.maps for watching in active())


def suspended() -> contextlib.AbstractContextManager[None]:
    """Hide a block's plans from every observer."""
    return _ReportingTo(None)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """See `Observer.unwatched`."""
    watching = current()
    with watching.unwatched() if watching else contextlib.nullcontext():
        yield


def own(make: Callable[[], Tensor]) -> Tensor:
    """Make a tensor that the library keeps for itself, such as a table. A program may hold on to it, unguarded."""
    with suspended():
        tensor = make()
    _own[id(tensor)] = tensor
    return tensor


def is_own(tensor: Tensor) -> bool:
    """Whether `own` made this tensor."""
    return id(tensor) in _own


def unreplayable(cause: str) -> None:
    """See `Observer.unreplayable`."""
    if watching := current():
        watching.unreplayable(cause)


def region(name: str) -> contextlib.AbstractContextManager[None]:
    """See `Observer.region`."""
    watching = current()
    return watching.region(name) if watching else _NOTHING


def note_message() -> None:
    """Something has gone to another process. It cannot be taken back, and must not be sent twice."""
    global _messages
    _messages += 1


def messages_sent() -> int:
    """How many times `note_message` has been called."""
    return _messages


def deferrable(*writes: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """For a method that changes only attributes of these names: a replay may call it once its program has run."""

    def decorate(method: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(method)
        def deferred(self: object, *args: object, **kwargs: object) -> None:
            if (watching := current()) and not args and not kwargs:
                return watching.defer(method, self, writes)
            return method(self, *args, **kwargs)

        return deferred

    return decorate


def live_groups(optimizer: Any) -> list[dict[str, Any]]:
    """An optimizer's `param_groups`, for code that reads their numbers through `live` wherever they may change."""
    if watching := current():
        watching.read_groups(optimizer)
    return optimizer.param_groups


def live(group: dict[str, Any], key: str, index: int | None = None) -> Any:
    """`group[key]`, or item `index` of it: a hyperparameter, which a compiled step reads afresh at each call.

    Pass it to a primitive as an operand, or test whether it is zero. Any other use would be frozen by `compile`.
    """
    value = group[key] if index is None else group[key][index]
    watching = current()
    return watching.read_live(group, key, index, value) if watching else value


def run(plan: Plan, operands: tuple[object, ...]) -> Results:
    """Run a plan on operands that have the layouts and types that it was made for."""
    return (current() or run_unobserved)(plan, operands)
