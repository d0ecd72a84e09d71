"""From a recording to programs: one for the call, and one for each backward pass through its results."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from numbagrad.compiler.passes.draft import slots_of
from numbagrad.compiler.program import Program, optimised
from numbagrad.compiler.recorder import Argument, Gradient, Live
from numbagrad.compiler.recording import Backward, Recording, Used
from numbagrad.core import observer
from numbagrad.core.graph import Needs
from numbagrad.core.layout import Layout, layout_of
from numbagrad.core.loop import copy_loop
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.primitive import number_type
from numbagrad.core.steps import Ref, Scalar, Step
from numbagrad.core.tensor import Tensor


class Call(Protocol):
    """What a forward program is given in place of its first operand, and hands on to its backward pass."""

    hooks: Mapping[int, Any]  # of the results that others are computed from

    def recompute(self, grads: list[Tensor | None], earlier: dict[int, Tensor]) -> list[Tensor | None]:
        """The tracked operands' gradients from an uncompiled run, with what the call overwrote put back."""


def _touched(steps: Iterable[Step]) -> set[int]:
    return {ref.slot for step in steps for ref in (*step.reads, *step.writes)}


class Programs:
    """`forward` takes the values of the slots in `operands`: first the `changing` ones, which differ at each call."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.buffers = {slot: origin for slot, origin in enumerate(recording.origins) if isinstance(origin, Layout)}
        self.outside = [slot for slot in range(len(recording.origins)) if slot not in self.buffers]
        self.backward: dict[Used, tuple[Program, list[int], list[int | None]]] = {}
        steps, self.earlier = list(recording.steps), dict[int, Ref]()
        if recording.backward:
            steps[:0] = self._keep_earlier_contents()
        made = _touched(steps) | set(self.outside)
        for used, backward in recording.backward.items():
            self.backward[used] = self._build_backward(backward, made)
        self.saved = sorted({slot for _, slots, _ in self.backward.values() for slot in slots})
        self.forward = self._build_forward(steps)
        del self.recording  # programs are shared among recordings, and must not keep one's tensors alive

    def operand(self, slot: int) -> Ref | Scalar:
        origin: Any = self.recording.origins[slot]
        if layout := self.buffers.get(slot) or self.recording.layouts.get(slot):
            return Ref(slot, 0, layout)
        return Scalar(slot, float if isinstance(origin, Live) else number_type(origin.value) or float)

    def _copy(self, source: Ref, steps: list[Step]) -> Ref:
        target = Ref(len(self.recording.origins) + len(self.buffers), 0, layout_of(source.shape, source.dtype))
        self.buffers[target.slot] = target.layout
        steps.append(copy_loop(target, source))
        return target

    def _keep_earlier_contents(self) -> list[Step]:
        """Copies of what the call overwrites, such as a generator's state, so that it can be run again."""
        copies: list[Step] = []
        for slot in sorted(slots_of(ref for step in self.recording.steps for ref in step.writes) & set(self.outside)):
            self.earlier[slot] = self._copy(Ref(slot, 0, self.recording.layouts[slot]), copies)
        return copies

    def _build_backward(self, backward: Backward, made: set[int]) -> tuple[Program, list[int], list[int | None]]:
        steps, given = list(backward.steps), made | slots_of(backward.seeds)
        results = {grad: self._copy(grad, steps) if grad.slot in given else grad for grad in backward.grads if grad}
        outputs = {slot: self.buffers[slot] for slot in sorted(slots_of(results.values()))}
        draft = optimised(steps, self.buffers, given, set(outputs))
        saved = sorted(_touched(draft.steps) & made)
        program = Program("compiled_backward", draft, [*backward.seeds, *map(self.operand, saved)], outputs)
        program.finish(list(map(program.own, results.values())))
        return program, saved, [None if grad is None else list(results).index(grad) for grad in backward.grads]

    def _build_forward(self, steps: list[Step]) -> Program:
        recording, origins = self.recording, self.recording.origins
        outputs = (slots_of(recording.outputs) | set(self.saved) | slots_of(self.earlier.values())) - set(self.outside)
        draft = optimised(steps, self.buffers, set(self.outside), outputs)
        needed = _touched(draft.steps) | set(self.saved) | set(recording.tracked)
        self.operands = [slot for slot in self.outside if isinstance(origins[slot], Argument)]
        self.operands += [slot for slot in self.outside if isinstance(origins[slot], Gradient) and slot in needed]
        self.changing = len(self.operands)
        self.operands += [slot for slot in self.outside if slot in needed and slot not in self.operands]
        fresh = {slot: self.buffers[slot] for slot in sorted(outputs)}
        needs = tuple([slot in recording.tracked for slot in self.operands])
        program = Program("compiled", draft, list(map(self.operand, self.operands)), fresh, needs)
        results = list(map(program.own, recording.outputs))
        program.constant(*[ref for i, ref in enumerate(results) if i not in recording.varying])
        if recording.backward:
            kept = [*map(self.operand, self.saved), *self.earlier.values()]
            self.tracked = [self.operands.index(slot) + 1 for slot in recording.tracked]
            program.derive(self._rule, Scalar(0, object), *map(program.own, kept))
        program.finish(results)
        return program

    def _rule(self, needs: Needs, grad: Any, call: Call, *kept: Any) -> list[Tensor | None]:
        grads: list[Tensor | None] = grad if type(grad) is list else [grad]
        compiled = self.backward.get(tuple([part is not None for part in grads]))
        if compiled is None or is_grad_enabled() or any(call.hooks.values()):
            found = call.recompute(grads, dict(zip(self.earlier, kept[len(self.saved) :], strict=True)))
        else:
            program, slots, positions = compiled
            values = dict(zip(self.saved, kept, strict=False))
            seeds = [part.contiguous() for part in grads if part is not None]
            saved = [values[slot] for slot in slots]
            for value, operand in zip(saved, program.operands[1 + len(seeds) :], strict=True):
                if isinstance(operand, Ref) and value._layout is not operand.layout:
                    raise RuntimeError(
                        f"a tensor saved for backward was a {operand.layout}, and is now a {value._layout}"
                    )
            results = observer.run(program, (None, *seeds, *saved))
            found = [None if position is None else results[position] for position in positions]
        placed: list[Tensor | None] = [None] * len(needs)
        for position, part in zip(self.tracked, found, strict=True):
            placed[position] = part
        return placed
