"""What is known of a call once it has been recorded: a `Recording`, or a `Refusal`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagrad.compiler import trees
from numbagrad.compiler.guard import Guard
from numbagrad.compiler.recorder import Argument, Fixed, Live, Origin
from numbagrad.core.layout import Layout
from numbagrad.core.steps import Ref, Step
from numbagrad.core.tensor import Tensor

Used = tuple[bool, ...]  # which of a function's differentiable results have a gradient


class Refusal(NamedTuple):
    cause: str
    line: str | None
    lasting: bool  # False where the library was only setting itself up, as an optimizer does at its first step

    def __str__(self) -> str:
        return f"it {self.cause}" + (f" (at {self.line})" if self.line else "")


class Leaf(NamedTuple):
    """Part of the function's result: a "tensor" or "item" among the outputs, an "argument", or a "constant"."""

    kind: str
    value: Any

    def of(self, outputs: Sequence[Tensor], arguments: Sequence[Tensor]) -> Any:
        if self.kind == "constant":
            return self.value
        tensor = (arguments if self.kind == "argument" else outputs)[self.value]
        return tensor.item() if self.kind == "item" else tensor


class Backward(NamedTuple):
    steps: tuple[Step, ...]
    seeds: tuple[Ref, ...]
    grads: tuple[Ref | None, ...]  # for each of `Recording.tracked`


@dataclasses.dataclass
class Recording:
    steps: tuple[Step, ...]
    origins: list[Origin]
    layouts: dict[int, Layout]  # of the slots that are tensors from outside
    outputs: list[Ref]
    structure: trees.Structure
    leaves: list[Leaf]
    grads: list[tuple[Argument | Fixed, int | None]]  # which output each changed `.grad` becomes
    pinned: list[tuple[int, Tensor]]  # arguments that the function also reaches by another way
    reached: dict[int, Tensor]
    live: list[Live]
    guard: Guard
    varying: list[int] = dataclasses.field(default_factory=list)  # the outputs that are in the graph
    tracked: list[int] = dataclasses.field(default_factory=list)  # the slots that they are differentiated by
    backward: dict[Used, Backward] = dataclasses.field(default_factory=dict)
