"""Describing a compiled function's programs for a reader."""

from collections.abc import Iterator, Sequence

from numbagrad.compiler.call import Refusal
from numbagrad.compiler.capture.recorder import Argument
from numbagrad.compiler.program import Program
from numbagrad.compiler.replay.run import Replay
from numbagrad.core.plans.steps import Ref


def explain(replays: Sequence[Replay], refusals: Sequence[Refusal]) -> str:
    """The text that `Compiled.explain` prints."""
    lines = [line for replay in replays for line in _replay_lines(replay)]
    lines += [f"Ran uncompiled: {refusal}" for refusal in refusals]
    return "\n".join(lines) or "Nothing has been recorded yet."


def _replay_lines(replay: Replay) -> Iterator[str]:
    recording, trace = replay.recording, replay.recording.trace
    arguments = [str(ref.layout) for ref in trace.operands[: len(trace.origins_of(Argument))] if isinstance(ref, Ref)]
    kind = "any sizes, recorded for " if replay.general else ""
    steps = sum(len(recipe.steps) for recipe in trace.runs.recipes)
    yield f"Program for {kind}({', '.join(arguments)}), from {steps} recorded steps"
    yield from _program_lines(replay.build())
    for program in replay.backward_programs:
        yield "Backward"
        yield from _program_lines(program)
    yield f"  guards: {len(replay.guard.sources)} checks"
    yield from (f"    {path}" for path in dict.fromkeys(path for path, line in replay.guard.sources if line))
    if replay.stores:
        yield f"  stores: {len(replay.stores)} attributes, items or variables"
    if recording.live:
        yield f"  read at each call: {', '.join(dict.fromkeys(live.key for live in recording.live))}"


def _program_lines(program: Program) -> Iterator[str]:
    yield f"  kernels: {len(program.steps)}"
    for number, step in enumerate(program.steps, 1):
        written = ", ".join(dict.fromkeys(_brief(ref) for ref in step.writes))
        yield f"  {number:4}  {step.name} -> {written}"
    results = sum(layout.span for layout in program.buffers) - program.arena_bytes
    yield f"  memory: {program.arena_bytes:,} bytes of temporaries, {results:,} of results"


def _brief(ref: Ref) -> str:
    return f"{ref.dtype.name}{list(ref.shape)}"
