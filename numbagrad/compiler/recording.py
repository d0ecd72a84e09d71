"""What is known of a call once it has been recorded: a `Recording`, or a `Refusal`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagrad.compiler import trees
from numbagrad.compiler.guard import Guard
from numbagrad.compiler.leaves import Leaf
from numbagrad.compiler.places import Place
from numbagrad.compiler.recorder import Argument, Fixed, Live, Origin, Run, steps_of
from numbagrad.core.layout import Layout
from numbagrad.core.steps import Ref, Step
from numbagrad.core.tensor import Tensor

HOOKS = frozenset({"_hooks", "_accumulated"})  # the attributes that the library itself sets on a tensor
Used = tuple[bool, ...]  # which of a function's differentiable results have a gradient


class Refusal(NamedTuple):
    cause: str
    line: str | None
    lasting: bool  # False where the call may only have set something up, as an optimizer does at its first step

    def __str__(self) -> str:
        return f"it {self.cause}" + (f" (at {self.line})" if self.line else "")


def offsets_of(tensors: Sequence[Tensor]) -> list[tuple[int, bool]]:
    """Where each lies in its storage, and whether it is a view."""
    return [(tensor._offset, tensor._base is not None) for tensor in tensors]


class Backward(NamedTuple):
    steps: tuple[Step, ...]
    seeds: tuple[Ref, ...]
    grads: tuple[Ref | None, ...]  # for each of `Recording.tracked`


@dataclasses.dataclass
class Recording:
    runs: tuple[Run, ...]
    origins: list[Origin]
    outputs: list[Ref]
    structure: trees.Structure  # of the result; with `stores`, of a pair of that and the values to store
    leaves: list[Leaf]
    stores: list[Place]
    grads: list[tuple[Argument | Fixed, int | None]]  # which output each changed `.grad` becomes
    marked: list[int]  # arguments that the function makes require grad
    pinned: list[tuple[int, Tensor]]  # arguments that the function also reaches by another way
    offsets: list[tuple[int, bool]] | None  # `offsets_of` the arguments, if the function may have read them
    probes: bool  # whether it may have found that an argument lacks some attribute
    reached: set[Tensor]
    conditions: dict[Tensor, bool]
    live: list[Live]
    schedulers: list[Any]  # to step, once the program has run
    guard: Guard
    layouts: dict[int, Layout] = dataclasses.field(default_factory=dict)  # of the slots that are tensors from outside
    varying: list[int] = dataclasses.field(default_factory=list)  # the outputs that are in the graph
    inner: list[int] = dataclasses.field(default_factory=list)  # those of them that others are computed from
    tracked: list[int] = dataclasses.field(default_factory=list)  # the slots that they are differentiated by
    backward: dict[Used, Backward] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:
        return steps_of(self.runs)
