"""Undoing a program that has raised, so that the call can run uncompiled and meet the error where it is written."""

from collections.abc import Sequence
from typing import Any

from numbagrad.compiler.passes.draft import can_raise, slots_of
from numbagrad.compiler.program import Program
from numbagrad.core import dtypes, observer
from numbagrad.core.layout import layout_of
from numbagrad.core.tensor import Tensor, wrap
from numbagrad.runtime.storage import Storage

# The count of messages sent, each written storage with its version and time of writing, and the copies of early writes.
Snapshot = tuple[int, list[tuple[Storage, int, int]], list[Tensor]]


class Rollback:
    """Only what is written before the last step that can raise needs a copy. Those are made only if `always`."""

    def __init__(self, program: Program, always: bool) -> None:
        last = max((i for i, step in enumerate(program.steps) if can_raise(step)), default=-1)
        early = slots_of(ref for step in program.steps[: last + 1] for ref in step.writes)
        self.written, self.early = sorted(program.written), sorted(early & program.written)
        self.saves = always and last >= 0

    def save(self, operands: Sequence[Any]) -> Snapshot:
        versions = [(memory, memory.version, memory.written) for memory in (operands[i]._storage for i in self.written)]
        with observer.suspended():
            return observer.messages_sent(), versions, [_bytes_of(operands[i]).clone() for i in self.early]

    def restore(self, operands: Sequence[Any], saved: Snapshot) -> bool:
        """Whether all is now as it was. What another process has received cannot be taken back."""
        if saved[0] != observer.messages_sent():
            return False
        _, versions, copies = saved
        with observer.suspended():
            for position, copy in zip(self.early, copies, strict=True):
                _bytes_of(operands[position]).copy_(copy)
        for memory, version, written in versions:
            memory.version, memory.written = version, written
        return True


def _bytes_of(tensor: Tensor) -> Tensor:
    return wrap(tensor._storage, tensor._offset, layout_of((tensor._layout.span,), dtypes.uint8), Tensor)
