"""Records the steps of every plan that a call runs, with all their memory numbered in one series of slots."""

import itertools
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

from numbagrad.compiler import bytecode
from numbagrad.compiler.items import USED_IN_PYTHON, Item
from numbagrad.compiler.reach import Reach
from numbagrad.compiler.tracer import Tracer
from numbagrad.core.graph import Derivative, Node
from numbagrad.core.layout import Layout
from numbagrad.core.loop import copy_loop
from numbagrad.core.observer import Observer
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import number_type
from numbagrad.core.steps import Ref, Scalar, Step
from numbagrad.core.tensor import Tensor, root_of
from numbagrad.runtime import abi


class Argument(NamedTuple):
    position: int  # among the call's tensors


class Gradient(NamedTuple):
    """The `.grad` that an argument or a fixed tensor has when the call begins."""

    holder: "Argument | Fixed"


class Fixed:
    """A tensor or a number that is the same object at every call."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Live(float):
    """A hyperparameter that is read again at every call."""

    group: dict[str, Any]
    key: str
    index: int | None


Origin = Argument | Gradient | Fixed | Live | Layout  # of a slot: a Layout is a buffer of the program's own


class Run(NamedTuple):
    """The steps of one plan, in its own slots. They are renumbered only if the recording is ever replayed."""

    steps: Sequence[Step]
    operands: list[Any]  # as Refs and Scalars of the recording
    shift: int  # from the plan's slot for a buffer to the recording's

    def moved(self, ref: Any) -> Any:
        if ref.slot >= len(self.operands):
            return Ref(ref.slot + self.shift, ref.offset, ref.layout)
        place = self.operands[ref.slot]
        return Ref(place.slot, place.offset + ref.offset, ref.layout) if type(ref) is Ref else place


def steps_of(runs: Sequence[Run]) -> tuple[Step, ...]:
    return tuple([step.rebind(run.moved) for run in runs for step in run.steps])


class _Outside(NamedTuple):
    tensor: Tensor
    origin: Origin

    @property
    def steady(self) -> bool:
        """Whether it lies at the same place among the other steady ones at every call."""
        return isinstance(self.origin, Fixed)


class Recorder(Observer):
    def __init__(self, arguments: Sequence[Tensor], reach: Reach, tracer: Tracer, refuse: Callable[..., None]) -> None:
        self.reach, self.tracer, self.refuse = reach, tracer, refuse
        self.runs: list[Run] = []
        self.origins: list[Origin] = []
        self.tensors: dict[int, Tensor] = {}  # by slot: those from outside, as they are in this call
        self.live: list[Live] = []
        self.holders: dict[int, tuple[Tensor, Argument | Fixed, Tensor | None]] = {}  # by id, with their first grad
        self.floats: dict[int, Item] = {}  # by id: what `float()` gave, for which nothing can stand in
        self.conditions: dict[Tensor, bool] = {}  # the truth of each flag that the call has branched on
        self.views: set[Derivative] = set()  # of the plans that only make views
        self.differentiated = False
        self._arguments = arguments
        self._watched: dict[Node, Any] = {}  # the nodes of tensors from outside, and the hooks that they had
        self._first_serial, self._plans_run = abi.state.allocations, 0
        self._buffers: dict[int, tuple[int, int]] = {}  # by storage serial: its slot and its address
        self._outside: dict[int, list[_Outside]] = defaultdict(list)  # by storage serial
        self._owners: dict[int, tuple[Tensor, _Outside]] = {}  # by id: a tensor from outside, or a view of it
        self._slots: dict[object, int] = {}
        self._absorbed = 0
        for position, tensor in enumerate(arguments):
            self._add_holder(tensor, Argument(position), tensor._grad)
            self.slot_of(self._owners[id(tensor)][1])

    def _add_holder(self, tensor: Tensor, origin: Argument | Fixed, grad: Tensor | None) -> None:
        self.holders[id(tensor)] = tensor, origin, grad
        self._add_outside(tensor, origin)
        if grad is not None:
            self._add_outside(grad, Gradient(origin))

    def _add_outside(self, tensor: Tensor, origin: Origin) -> _Outside:
        # An alias, as the tensor itself could be reshaped or given other data before the recording ends.
        outside = _Outside(tensor.detach(), origin)
        self._outside[root_of(tensor._storage).serial].append(outside)
        if self._owners.setdefault(id(tensor), (tensor, outside))[1] is not outside:
            self.refuse("reaches one tensor both as a gradient and by another way")
        return outside

    def absorb(self) -> None:
        """Take in the tensors that the user's code has come within reach of."""
        if self._absorbed < len(self.reach.tensors):
            for reached in list(self.reach.tensors.values())[self._absorbed :]:
                if id(reached.tensor) not in self.holders:
                    self._add_holder(reached.tensor, Fixed(reached.tensor), reached.grad)
            self._absorbed = len(self.reach.tensors)

    def holder_of(self, origin: Argument | Fixed) -> Tensor:
        return self._arguments[origin.position] if isinstance(origin, Argument) else origin.value

    def is_unmoved(self, tensor: Tensor) -> bool:
        """Whether a tensor from outside still has the memory that it came with."""
        known = self._owners.get(id(tensor))
        return known is None or known[1].tensor.data_ptr() == tensor.data_ptr()

    def shares_memory(self, tensor: Tensor) -> bool:
        self.absorb()
        return len(self._outside[root_of(tensor._storage).serial]) > 1

    def _new_slot(self, origin: Origin) -> int:
        self.origins.append(origin)
        return len(self.origins) - 1

    def _slot(self, key: object, origin: Origin) -> int:
        if key not in self._slots:
            self._slots[key] = self._new_slot(origin)
        return self._slots[key]

    def slot_of(self, outside: _Outside) -> int:
        slot = self._slot(id(outside), outside.origin)
        self.tensors[slot] = outside.tensor
        return slot

    def ref(self, tensor: Tensor) -> Ref:
        """Where a tensor lies in the recording's memory."""
        root = root_of(tensor._storage)
        if root.serial in self._buffers:
            slot, address = self._buffers[root.serial]
            return Ref(slot, tensor.data_ptr() - address, tensor._layout)
        outside = self._owner(tensor)
        return Ref(self.slot_of(outside), tensor.data_ptr() - outside.tensor.data_ptr(), tensor._layout)

    def _owner(self, tensor: Tensor) -> _Outside:
        self.absorb()
        start, span, root = tensor.data_ptr(), tensor._layout.span, root_of(tensor._storage)
        known = self._owners.get(id(tensor))
        found = [
            outside
            for outside in ([known[1]] if known else self._outside[root.serial])
            if not span or 0 <= start - outside.tensor.data_ptr() <= outside.tensor._layout.span - span
        ]
        if len(found) == 1 or (found and all(outside.steady for outside in found)):
            return found[0]
        if found or known:
            self.refuse("uses memory that several of its inputs share, and cannot tell through which")
        elif root.serial > self._first_serial:
            self.refuse(
                "uses a tensor that was made outside the recording, as by `from_numpy`", lasting=root.owner is not None
            )
        return self._add_outside(tensor, Fixed(tensor)) if not known else known[1]  # the library's own state

    def _scalar(self, value: Any, kind: type) -> Scalar:
        if isinstance(value, Live):
            return Scalar(self._slot((id(value.group), value.key, value.index), value), kind)
        return Scalar(self._slot((kind, repr(value)), Fixed(value)), kind)

    def __call__(self, plan: Plan, operands: tuple[Any, ...]) -> Any:
        places = [
            self.ref(value) if isinstance(operand, Ref) else operand and self._scalar(value, operand.type)
            for operand, value in zip(plan.operands, operands, strict=True)
        ]
        if self.tracer.stepping:
            self.refuse("steps a scheduler that works on tensors")
        self._plans_run = count = self._plans_run + bool(plan.steps)
        try:
            result = super().__call__(plan, operands)
        except Exception:
            self.refuse("catches an error that a later call might not raise")
            raise
        if self._plans_run == count:  # otherwise it made way for plans that copy its overlapping operands
            self._record(plan, operands, places, result)
        return result

    def _record(self, plan: Plan, operands: tuple[Any, ...], places: list[Any], result: Any) -> None:
        shift = len(self.origins) - len(places)
        self.origins += plan.buffers
        self.runs.append(Run(plan.steps, places, shift))
        if plan.derivative and not plan.steps:
            self.views.update((plan.derivative, *(plan.derivative.ports or ())))
        results = result if isinstance(result, tuple) else (result,)
        for ref, tensor in [
            *zip(plan.results, results, strict=True),
            *zip(plan.saved, _saved_by(plan, results), strict=False),
        ]:
            if isinstance(ref, Ref) and ref.slot >= len(places):
                self._buffers[tensor._storage.serial] = ref.slot + shift, tensor._storage.address
            elif isinstance(ref, Ref) and (known := self._owners.get(id(operands[ref.slot]))):
                self._owners.setdefault(id(tensor), (tensor, known[1]))

    def adopt(self, tensor: Tensor) -> Ref:
        """Give a slot to a new tensor that the recorded steps did not fill."""
        self._buffers[tensor._storage.serial] = self._new_slot(tensor._layout), tensor._storage.address
        return self.ref(tensor)

    def created(self, tensor: Tensor) -> None:
        """The program keeps the data, and copies it at each call, as the function may write or return the tensor."""
        with self.outside():
            kept = tensor.clone()
        source = Ref(self.slot_of(self._add_outside(kept, Fixed(kept))), 0, kept._layout)
        self.runs.append(Run([copy_loop(self.adopt(tensor), source)], [], 0))

    def exposed(self, tensor: Tensor) -> None:
        self.refuse("reads a tensor's values in Python")

    def read_item(self, tensor: Tensor, value: Any) -> Any:
        caller = sys._getframe(2)
        if caller.f_code is Tensor.__bool__.__code__ and self._is_as_it_came(tensor):
            self.conditions[tensor] = bool(value)
            return value
        converted = caller.f_back is not None and caller.f_back.f_code is Tensor.__float__.__code__
        if not self._is_only_returned(sys._getframe(4) if converted else caller, computes=not converted):
            self.refuse(USED_IN_PYTHON)
            return value
        item = Item(tensor.detach().clone(), value, self.refuse)
        if converted:
            self.floats[id(value)] = item
        return value if converted else item

    def _is_as_it_came(self, tensor: Tensor) -> bool:
        """Whether it is the same tensor at every call, and nothing has written it yet."""
        self.absorb()
        if id(tensor) not in self.holders or not isinstance(self.holders[id(tensor)][1], Fixed):
            return False
        written = {run.moved(ref).slot for run in self.runs for step in run.steps for ref in step.writes}
        return not self.shares_memory(tensor) and self.ref(tensor).slot not in written

    def _is_only_returned(self, caller: FrameType, computes: bool) -> bool:
        """Whether each of the user's functions that is running hands the number on to the one that called it."""
        frames = self.tracer.frames[::-1]
        nested = frames[:1] == [caller] and all(inner.f_back is outer for inner, outer in itertools.pairwise(frames))
        return nested and bytecode.is_only_returned([(frame.f_code, frame.f_lasti) for frame in frames], computes)

    def read_live(self, group: dict[str, Any], key: str, index: int | None, value: Any) -> Any:
        if not number_type(value):
            return value
        if any(group is other for scheduler in self.reach.stepped for other in scheduler.optimizer.param_groups):
            self.refuse("steps an optimizer after its scheduler")
        live = Live(value)
        live.group, live.key, live.index = group, key, index
        self.live.append(live)
        return live

    def differentiating(self) -> None:
        """A replay could not go on into the history of a tensor from outside, so a hook reports any pass that does."""
        self.differentiated = True
        self.absorb()
        for tensor, _, _ in self.holders.values():
            if (node := tensor.grad_fn) and node not in self._watched:
                self._watched[node] = node.hooks
                node.hooks = OrderedDict({**(node.hooks or {}), self: self._left_the_call})

    def _left_the_call(self, _: object) -> None:
        self.refuse("runs a backward pass into the history of a tensor that it was given")

    def __exit__(self, *details: object) -> None:
        while self._watched:
            node, hooks = self._watched.popitem()
            node.hooks = hooks
        super().__exit__(*details)


def _saved_by(plan: Plan, results: tuple[Tensor, ...]) -> tuple[Any, ...]:
    """What the plan's node was given. Some of it is in no tensor that the caller sees."""
    if not plan.derivative or not plan.saved:
        return ()
    node: Any = next(
        x._node for x, ref in zip(results, plan.results, strict=True) if x._node and ref not in plan.constants
    )
    return (node.edges[0] if plan.derivative.ports else node).saved
