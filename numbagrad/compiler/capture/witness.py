"""The observer of a recorded call. Beside its plans, it takes down each effect that the library declares."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from numbagrad.compiler.capture import flow
from numbagrad.compiler.capture.items import USED_IN_PYTHON, Item
from numbagrad.compiler.capture.recorder import STRAY, Argument, Gradient, Guarded, Live, LiveNumber, Outside, Recorder
from numbagrad.compiler.guards import bytecode, purity
from numbagrad.compiler.guards.facts import ANY, Source
from numbagrad.compiler.guards.reach import Table, attributes_of
from numbagrad.compiler.guards.tracer import Tracer
from numbagrad.compiler.passes.draft import can_raise, slots_of
from numbagrad.core import observer
from numbagrad.core.backward import in_backward
from numbagrad.core.graph import Node
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import number_type
from numbagrad.core.tensor import Tensor, root_of
from numbagrad.runtime.checks import TYPE, Check
from numbagrad.runtime.tracing import untraced

T = TypeVar("T")


class Holder(NamedTuple):
    """A tensor that the call was given or has reached."""

    tensor: Tensor
    origin: Argument | Guarded
    grad: Tensor | None  # as it was


def _has_user_code(value: object) -> bool:
    """Whether a scheduler, or one of its settings, does."""
    if type(value) is list or type(value) is tuple:
        return any(map(_has_user_code, value))
    if purity.member_of(type(value), "get_last_lr"):
        return not purity.is_ours(purity.module_of(value)) or _has_user_code(list(attributes_of(value).values()))
    return callable(value) and not purity.is_ours(purity.module_of(getattr(value, "__func__", value)))


class Witness(Recorder):
    def __init__(self, tracer: Tracer, refuse: Callable[..., None]) -> None:
        super().__init__(refuse)
        self.tracer, self.reach = tracer, tracer.reach
        self.holders: dict[int, Holder] = {}  # by id
        self.floats: dict[int, Item] = {}  # by id: what `float()` gave, for which nothing can stand in
        self.has_items = False
        self.conditions: dict[Guarded, bool] = {}  # the truth of each flag that the call has branched on
        self.groups: dict[int, tuple[Table, int]] = {}  # by id: an optimizer's, and where the guard hands it over
        self.stepped: set[int] = set()  # the ids of the groups that a step has read
        self.live: dict[Live, float] = {}
        self.deferred: list[tuple[Callable[[Any], object], Any]] = []  # the methods that a replay calls, and on what
        self.deferred_writes: set[str] = set()
        self.handlers: dict[str, bool] = {}  # around ops that can raise; and whether a message was sent before one
        self.dropped: set[frozenset[int]] = set()  # at each op that can raise: the holders whose gradients were gone
        self.raises_late = False  # whether such an op follows an effect that a replay has only at its end
        self.differentiated = self.is_deferring = self.is_given_up = False
        self._watched: list[Node] = []  # the nodes of tensors from outside
        self._first_message, self._absorbed = observer.messages_sent(), 0

    def add_holder(self, tensor: Tensor, origin: Argument | Guarded, grad: Tensor | None) -> None:
        if id(tensor) in self.holders:  # it is in a place, and was also reached by name
            self.slot_of(Outside(tensor.detach(), origin))
            return
        if self.known_as(tensor) or (grad is not None and self.known_as(grad)):
            self.refuse("reaches one tensor both as a gradient and by another way")
        self.holders[id(tensor)] = Holder(tensor, origin, grad)
        self.add_outside(tensor, origin)
        if grad is not None:
            self.add_outside(grad, Gradient(origin))

    def absorb(self) -> None:
        """Take in the tensors that the user's code has come within reach of."""
        if self._absorbed < len(self.reach.tensors):
            for tensor, _, grad in list(self.reach.tensors.values())[self._absorbed :]:
                if id(tensor) not in self.holders:
                    self.add_holder(tensor, Guarded(self.reach.facts.hand_over(tensor)), grad)
            self._absorbed = len(self.reach.tensors)

    def owner_of(self, tensor: Tensor) -> Outside:
        self.absorb()
        return super().owner_of(tensor)

    def stray(self, tensor: Tensor) -> None:
        root = root_of(tensor._storage)
        is_set_up = root.serial > self._first_serial and root.owner is None  # as a generator's state is, once
        self.refuse(STRAY, lasting=not is_set_up)

    def __call__(self, plan: Plan, operands: tuple[object, ...]) -> Any:
        if self.is_deferring:
            self.refuse("steps a scheduler that works on tensors")
        if self.is_given_up:
            return observer.Observer.__call__(self, plan, operands)
        try:
            if (result := self.run_quickly(plan, operands)) is not None:
                return result
            return self.tracer.quietly(super().__call__, plan, operands)  # a step may call back into Python
        except Exception:
            self.refuse("catches an error that a later call might not raise")
            raise

    def places_of(self, plan: Plan, operands: tuple[object, ...]) -> list[Any]:
        if any(map(can_raise, plan.steps)):
            self.handlers |= dict.fromkeys(self._handlers(), observer.messages_sent() != self._first_message)
            if not in_backward():  # which only checks again what the forward pass has
                self._note_what_an_error_leaves()
        return super().places_of(plan, operands)

    def _note_what_an_error_leaves(self) -> None:
        self.absorb()
        changed = {key: one.tensor._grad for key, one in self.holders.items() if one.tensor._grad is not one.grad}
        self.dropped.add(frozenset(changed))
        self.raises_late |= bool(self.deferred) or any(grad is not None for grad in changed.values())

    def _handlers(self) -> set[str]:
        """The kinds of the user's handlers that an exception would meet if it were raised now."""
        return {kind for frame in self.tracer.frames for kind in bytecode.handlers_at(frame.f_code, frame.f_lasti)}

    def unwatched(self) -> contextlib.AbstractContextManager[None]:
        return untraced()

    def read_item(self, tensor: Tensor, value: object) -> object:
        frames = [] if self.tracer.muted else list(self.tracer.stack())
        reading = frames and self.tracer.safely(flow.how_returned, frames)
        if not reading:
            self.refuse(USED_IN_PYTHON)
            return value
        item = Item(tensor.detach().clone(), value, self.refuse)
        if reading == "float":
            self.floats[id(value)] = item
            return value
        self.has_items = True
        return item

    def read_truth(self, tensor: Tensor, truth: bool) -> bool:
        """A replay can test a flag first, if it is the same tensor at every call and nothing has written it yet."""
        self.absorb()
        holder = self.holders.get(id(tensor))
        if holder and isinstance(holder.origin, Guarded) and not self.shares_memory(tensor):
            written = slots_of(ref for step in self.runs.steps(0, len(self.runs)) for ref in step.writes)
            if self.ref(tensor).slot not in written:
                self.conditions[holder.origin] = truth
                return truth
        self.refuse(USED_IN_PYTHON)
        return truth

    def read_groups(self, optimizer: object) -> None:
        if not self.tracer.muted:
            self.tracer.safely(self._guard_groups, optimizer)

    def _guard_groups(self, optimizer: object) -> None:
        """Guard an optimizer's groups, but for their numbers, which `Capture` guards if they are not live."""
        reach, source = self.reach, Source("param_groups", None)
        groups = attributes_of(optimizer).get("param_groups")
        if not reach.has_seen(optimizer) or type(groups) is not list or any(type(g) is not dict for g in groups):
            reach.names.add_in("numbagrad.optim", "param_groups")
        elif any(id(group) not in self.groups for group in groups):
            reach.facts.item(source, attributes_of(optimizer), "param_groups")
            reach.facts.borrowed.add(id(groups))
            reach.facts.add(source, Check.FIELD, groups, TYPE, list)
            reach.facts.add(source, Check.LIST, groups, 0, list(groups))
            for group in groups:
                reach.facts.add(source, Check.FIELD, group, TYPE, dict)
                table = reach.table(group, source)
                self.groups.setdefault(id(group), (table, reach.facts.hand_over(group)))
                for key in [key for key, value in group.items() if not purity.is_constant(value)]:
                    reach.visit(table.pin(key), source.then(f"[{key!r}]"))

    def read_live(self, group: dict[str, object], key: str, index: int | None, value: Any) -> object:
        if self.deferred and not self.is_deferring:
            self.refuse("steps an optimizer after its scheduler")
        self.stepped.add(id(group))
        if id(group) not in self.groups or not number_type(value):
            return value
        table, position = self.groups[id(group)]
        if table.fact.expected[table.positions[key]] is not ANY or table.was[table.positions[key]] is not group[key]:
            return value
        number = LiveNumber(value)
        number.origin = Live(position, key, index)
        self.live[number.origin] = float(value)
        return number

    def defer(self, method: Callable[[T], object], owner: T, writes: tuple[str, ...]) -> None:
        if self.tracer.muted:
            method(owner)
            return
        self.deferred.append((method, owner))
        self.deferred_writes.update(writes)
        if "try" in self._handlers():
            self.refuse("steps a scheduler inside `try`")
        if _has_user_code(owner):
            self.tracer.safely(self._isolate_user_code)
        self.is_deferring = True
        try:
            with self.unwatched():
                method(owner)
        finally:
            self.is_deferring = False

    def _isolate_user_code(self) -> None:
        """A replay calls the method last and unwatched, so it must be independent of the rest of the call."""
        for fact in self.reach.facts.broken() if len(self.deferred) == 1 else ():
            for source, change in fact.changes():
                if not (change and change.can_be_carried):
                    self.refuse(f"changes `{source.path}` before a scheduler runs code of yours", lasting=False)
        self.tracer.list_names()

    def differentiating(self) -> None:
        """A replay could not go on into the history of a tensor from outside, so a hook reports any pass that does."""
        self.differentiated = True
        for name in ("_grad", "_hooks", "_accumulated"):
            self.tracer.safely(self.reach.names.add_in, "numbagrad.core", name)
        self.absorb()
        for tensor, _, _ in self.holders.values():
            if (node := tensor._node) and self not in (node.hooks or ()):
                node.hooks = OrderedDict() if node.hooks is None else node.hooks
                node.hooks[self] = self._left_the_call
                self._watched.append(node)

    def _left_the_call(self, _: object) -> None:
        self.refuse("runs a backward pass into the history of a tensor that it was given")

    def __exit__(self, *details: object) -> None:
        while self._watched:
            hooks: Any = self._watched.pop().hooks
            del hooks[self]
        super().__exit__(*details)
