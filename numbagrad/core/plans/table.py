"""Encodes a plan as the table of words that the native runtime runs. `runtime.abi` gives the format."""

from __future__ import annotations

import math
from array import array
from typing import TYPE_CHECKING

from numbagrad.core import forms
from numbagrad.core.forms import Address
from numbagrad.core.plans.steps import Launch, Ref, Scalar, Word, aligned
from numbagrad.runtime import abi, threads  # noqa: F401  (the pool must exist before a plan runs)
from numbagrad.symbols import greater, hint, lesser

if TYPE_CHECKING:
    from numbagrad.core.plans.plan import Operand, Plan

# In nanoseconds of work. Handing a part to another core and hearing back costs about half a microsecond.
MIN_PART = 1500
MIN_WITHOUT_GIL = 20_000
_HEADER_WORDS, _STEP_WORDS = abi.HEADER.itemsize // abi.WORD, abi.STEP.itemsize // abi.WORD
_ABSENT, _FLOAT, _INTEGER, _READ, _WRITTEN = map(int, abi.OperandKind)
_CONSTANT, _DIFFERENTIABLE = map(int, abi.Role)


def parts_of(launch: Launch) -> int:
    """The most parts that a launch's work is worth cutting into."""
    return greater(lesser(launch.items, math.floor(launch.work) // MIN_PART), 1)


def _operand_words(operand: Operand, written: set[int], need: bool) -> tuple[int, int, int]:
    if operand is None:
        return _ABSENT, 0, 0
    if isinstance(operand, Scalar):
        return _FLOAT if operand.type is float else _INTEGER, 0, 0
    return _WRITTEN if operand.slot in written else _READ, need, operand.layout.span


def _roles(plan: Plan, results: list[Ref], varying: list[Ref]) -> list[int]:
    """Each result's role or port. Ports are dealt out in order, as equal Refs can be different results."""
    if not plan.derivative:
        return [_CONSTANT] * len(results)
    roles = map(id, plan.derivative.ports or ())
    return [next(roles, _DIFFERENTIABLE) if result in varying else _CONSTANT for result in results]


def _saved_sources(plan: Plan, results: list[Ref], written: set[int]) -> list[int]:
    """An unpinned operand is saved as it is. Anything else becomes one more result, which only the node receives."""
    sources = []
    for ref in plan.saved if plan.derivative else ():
        if ref is None:
            sources.append(-1)
        elif isinstance(ref, Scalar) or (ref in plan.operands and ref.slot not in written and ref not in plan.pinned):
            sources.append(ref.slot)
        else:
            sources.append(len(plan.operands) + len(results))
            results.append(ref)
    return sources


def encode(plan: Plan, single: bool, varying: list[Ref]) -> bytes:
    """Here each Code is loaded, or compiled. The plan keeps alive every object whose address is in its table."""
    written, results, launches = plan.written, list(plan.results), plan.launches
    saved = _saved_sources(plan, results, written)
    words: list[Word] = [0] * _HEADER_WORDS
    for operand, need in zip(plan.operands, plan.needs, strict=True):
        words += _operand_words(operand, written, need)
    words += [layout.span for layout in plan.buffers]
    for result, role in zip(results, _roles(plan, results, varying), strict=True):
        words += (result.slot, result.offset, Address(result.layout), role)
    words += saved
    racy = is_racy(plan)
    position = len(words) + _STEP_WORDS * len(launches)
    arguments: list[Word] = []
    most_scratch, most_parts, work = 0, 1, 0.0
    for launch in launches:
        parts, scratch = 1 if racy else parts_of(launch), aligned(launch.scratch)
        words += (
            launch.code,
            (position + len(arguments)) * abi.WORD,
            launch.items,
            parts,
            launch.parts_per_thread,
            scratch,
        )
        arguments += launch.words
        most_scratch, most_parts, work = greater(most_scratch, scratch), greater(most_parts, parts), work + launch.work
    words[:_HEADER_WORDS] = (
        len(plan.operands),
        len(plan.buffers),
        len(results),
        -1 if single else len(plan.results),
        len(saved),
        len(launches),
        most_scratch,
        lesser(most_parts - 1, 1),
        lesser(math.floor(work) // MIN_WITHOUT_GIL, 1),
        Address(plan.derivative) if plan.derivative else 0,
        plan.elementwise and not plan.derivative,
    )
    return forms.words(words + arguments)


def is_racy(plan: Plan) -> bool:
    """Whether threads would race on the elements that an overlapping view, which is written, holds twice."""
    return any(_repeats_elements(plan.operands[slot]) for slot in plan.written)


def _repeats_elements(operand: Operand) -> bool:
    return isinstance(operand, Ref) and not operand.layout.contiguous and operand.layout.may_overlap


def is_like(symbolic: bytes, table: bytes) -> bool:
    """Whether a table on symbols has the words of another, but for the addresses of objects."""
    if not isinstance(symbolic, forms.Words):
        return symbolic == table
    pairs = zip(symbolic, array("q", table), strict=False)
    plain = [word if type(x) is Address else hint(x) for x, word in pairs]
    return len(symbolic) * abi.WORD == len(table) and forms.words(plain) == table
