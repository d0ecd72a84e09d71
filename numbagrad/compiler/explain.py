"""Describing a compiled function's programs for a reader."""

from collections.abc import Iterator, Sequence

from numbagrad.compiler.program import Program
from numbagrad.compiler.recording import Refusal
from numbagrad.compiler.replay import Replay
from numbagrad.core.steps import Ref


def explain(replays: Sequence[Replay], refusals: Sequence[Refusal]) -> str:
    lines = [line for replay in replays for line in _replay_lines(replay)]
    lines += [f"Ran uncompiled: {refusal}" for refusal in refusals]
    return "\n".join(lines) or "Nothing has been recorded yet."


def _replay_lines(replay: Replay) -> Iterator[str]:
    recording, programs = replay.recording, replay.programs
    arguments = [recording.layouts[slot] for slot in programs.operands[: programs.changing - len(replay.gradients)]]
    yield f"Program for ({', '.join(map(str, arguments))}), from {len(recording.steps)} recorded steps"
    yield from _program_lines(programs.forward)
    for used, (program, _, _) in programs.backward.items():
        yield f"Backward from results {[i for i, wanted in enumerate(used) if wanted]}"
        yield from _program_lines(program)
    sources = [fact.source for fact in recording.guard.facts]
    yield f"  guards: {len(sources)} checks"
    yield from (f"    {path}" for path in dict.fromkeys(source.path for source in sources if source.line))
    if recording.stores:
        yield f"  stores: {len(recording.stores)} attributes, items or variables"
    if replay.live:
        yield f"  read at each call: {', '.join(dict.fromkeys(live.key for live in replay.live))}"


def _program_lines(program: Program) -> Iterator[str]:
    yield f"  kernels: {len(program.steps)}"
    for number, step in enumerate(program.steps, 1):
        written = ", ".join(dict.fromkeys(_brief(ref) for ref in step.writes))
        yield f"  {number:4}  {step.name} -> {written}"
    results = sum(layout.span for layout in program.buffers) - program.arena_bytes
    yield f"  memory: {program.arena_bytes:,} bytes of temporaries, {results:,} of results"


def _brief(ref: Ref) -> str:
    return f"{ref.dtype.name}{list(ref.shape)}"
