"""Reading bytecode: one form of it for every version of Python, the names that each line uses, and its handlers."""

import dis
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from numbagrad.compiler.guards import opcodes

_SILENT = ("EXTENDED_ARG", "KW_NAMES", "NOP", "NOT_TAKEN", "PRECALL", "RESUME")
_SPELLINGS = {
    **dict.fromkeys(("LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT"), "LOAD_CONST"),
    **dict.fromkeys(("LOAD_FAST_AND_CLEAR", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK"), "LOAD_FAST"),
    "LOAD_METHOD": "LOAD_ATTR",
}
_PAIRS = {
    **dict.fromkeys(("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"), ("LOAD_FAST", "LOAD_FAST")),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_NAMING = {
    **dict.fromkeys(("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"), "global"),
    **dict.fromkeys(("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF"), "cell"),
    **dict.fromkeys(("LOAD_ATTR", "STORE_ATTR", "DELETE_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"), "attribute"),
}
# The methods that an instruction looks up by itself, other than the special ones.
_IMPLIED = {"MATCH_KEYS": ("get",), "SEND": ("send", "throw", "close")}


class Instruction(NamedTuple):
    op: str
    arg: int
    value: Any
    effect: int  # on the depth of the stack
    offset: int
    line: int | None
    jumps: bool
    is_target: bool


class Use(NamedTuple):
    """One way in which a line reaches outside its own frame."""

    kind: str  # global, cell, attribute, a test of one for None, import, the registries of ABCs, or unknown
    name: str = ""
    attributes: tuple[str, ...] = ()  # those loaded straight from the value, as in `np.random.rand`
    spelled: str | None = None  # the second argument, where the value is called as `getattr(x, "name")` is


def _name_of(instruction: dis.Instruction) -> str:
    return instruction.argrepr if instruction.opname.startswith("CALL_INTRINSIC") else instruction.opname


@functools.lru_cache(maxsize=1024)
def instructions(code: CodeType) -> list[Instruction]:
    """Without the differences between versions: a pair is split, and a prefix is part of what follows it."""
    found, waiting = [], []
    for raw in dis.get_instructions(code):
        waiting.append(raw)
        op = _name_of(raw)
        if op in _SILENT:
            continue
        effect = sum(dis.stack_effect(part.opcode, part.arg) for part in waiting)
        offset, is_target = waiting[0].offset, any(part.is_jump_target for part in waiting)
        line, jumps = raw.positions and raw.positions.lineno, raw.opcode in dis.hasjrel
        op = "BINARY_SUBSCR" if (op, raw.argrepr) == ("BINARY_OP", "[]") else op
        whole = Instruction(_SPELLINGS.get(op, op), raw.arg or 0, raw.argval, effect, offset, line, jumps, is_target)
        for i, half in enumerate(_PAIRS.get(op, ())):
            effect = 1 if half == "LOAD_FAST" else -1
            found.append(whole._replace(op=half, value=raw.argval[i], effect=effect, is_target=is_target and not i))
        if op not in _PAIRS:
            found.append(whole)
        waiting.clear()
    return found


def index_at(code: CodeType, offset: int) -> int:
    """The index of the instruction that a frame with this `f_lasti` is running."""
    return sum(instruction.offset <= offset for instruction in instructions(code)) - 1


def operands_of_call(body: Sequence[Instruction], end: int, count: int) -> list[range] | None:
    """Which instructions before `end` give a callee, and then each argument. None if there is a branch among them."""
    parts, depth = list[range](), 0
    sizes = [1] * count + [2]  # the callee comes with a place for `self`
    for i in range(end - 1, -1, -1):
        if body[i].jumps or body[i + 1].is_target:
            return None
        depth += body[i].effect
        if depth == sizes[len(parts)]:
            parts.append(range(i, end))
            end, depth = i, 0
            if len(parts) == len(sizes):
                return parts[::-1]
    return None


@functools.lru_cache(maxsize=1024)
def uses_by_line(code: CodeType) -> dict[int | None, list[Use]]:
    """What each line of a function reaches outside its own frame."""
    uses: dict[int | None, list[Use]] = defaultdict(list)
    for raw in dis.get_instructions(code):
        if _name_of(raw) not in opcodes.UNDERSTOOD:
            uses[raw.positions and raw.positions.lineno].append(Use("unknown", _name_of(raw)))
    body = instructions(code)
    spelled, chained = dict(_spelled_names(body)), set[int]()
    for i, instruction in enumerate(body):
        if instruction.op in ("LOAD_GLOBAL", "LOAD_DEREF"):
            chain = _chain(body, i)
            chained.update(range(i + 1, i + 1 + len(chain)))
            name = spelled.get(range(i, i + 1 + len(chain)))
            uses[instruction.line].append(Use(_NAMING[instruction.op], instruction.value, chain, name))
        elif i not in chained:
            uses[instruction.line] += _uses_of(body, i)
    return dict(uses)


def _chain(body: Sequence[Instruction], start: int) -> tuple[str, ...]:
    def continues(i: int) -> bool:
        return body[i].op == "LOAD_ATTR" and not body[i].is_target and not _asks_for_history(body, i)

    return tuple([body[i].value for i in itertools.takewhile(continues, range(start + 1, len(body)))])


def _asks_for_history(body: Sequence[Instruction], i: int) -> bool:
    """Whether it is `x.grad_fn is None`, which tells no more than `x.is_leaf`."""
    if (body[i].op, body[i].value) != ("LOAD_ATTR", "grad_fn"):
        return False
    after = body[i + 1]
    return after.op.endswith("_NONE") or ((after.op, after.value, body[i + 2].op) == ("LOAD_CONST", None, "IS_OP"))


def format_reads_attributes(template: str) -> bool:
    """Only a field such as "{0.name}" or "{0[1].name}" can."""
    return re.search(r"\{[^{}:]*[.[]", template) is not None


def names_ahead(code: CodeType, offset: int) -> list[str]:
    """The names in the rest of the line that a frame with this `f_lasti` is running."""
    now, *later = instructions(code)[index_at(code, offset) :]
    return [instruction.value for instruction in later if instruction.line == now.line and instruction.op in _NAMING]


def _spelled_names(body: Sequence[Instruction]) -> Iterator[tuple[range, str]]:
    """Each call whose second argument is a literal string: the instructions of its callee, and that string."""
    for i, instruction in enumerate(body):
        if (
            instruction.op == "CALL"
            and instruction.arg >= 2
            and (operands := operands_of_call(body, i, instruction.arg))
        ):
            callee, second = operands[0], body[operands[2].start]
            if len(operands[2]) == 1 and second.op == "LOAD_CONST" and type(second.value) is str:
                yield callee, second.value


def _uses_of(body: Sequence[Instruction], i: int) -> list[Use]:
    op, value = body[i].op, body[i].value
    if op == "LOAD_ATTR" and value == "format" and body[i - 1].op == "LOAD_CONST" and not body[i].is_target:
        return [Use("attribute", value)] if format_reads_attributes(str(body[i - 1].value)) else []
    if _asks_for_history(body, i):
        return [Use("test", value)]
    if (op, value) == ("STORE_ATTR", "data"):
        return [Use("attribute", value), Use("attribute", "set_")]  # to a tensor, they are much the same
    if op in _NAMING:
        return [Use(_NAMING[op], value)]
    if op == "IMPORT_NAME":
        level, names = body[i - 2].value, body[i - 1].value
        return [Use("import", "." * level + value, names if type(names) is tuple else ())]
    if op == "MATCH_CLASS":
        return [Use("attribute", name) for name in (*body[i - 1].value, *["__match_args__"] * bool(body[i].arg))]
    if op in ("MATCH_MAPPING", "MATCH_SEQUENCE"):
        return [Use("registries")]
    return [Use("attribute", name) for name in _IMPLIED.get(op, ())]


def strings_of(code: CodeType) -> Iterator[str]:
    """Its literal strings, also those in a literal tuple or set."""
    for constant in code.co_consts:
        parts = constant if type(constant) in (tuple, frozenset) else (constant,)
        yield from (part for part in parts if type(part) is str)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Its own lambdas, comprehensions and inner functions."""
    return (constant for constant in code.co_consts if type(constant) is CodeType)


@functools.lru_cache(maxsize=4096)
def handlers_at(code: CodeType, offset: int) -> frozenset[str]:
    """What an exception that is raised there passes in this function: "with", and "try" for `except` or `finally`."""
    entries, body, found = dis.Bytecode(code).exception_entries, instructions(code), set()  # type: ignore[attr-defined]
    while entry := next((entry for entry in entries if entry.start <= offset < entry.end), None):
        entries, offset = [other for other in entries if other is not entry], entry.target
        handler = index_at(code, offset)
        if body[handler].op == "PUSH_EXC_INFO":  # any other is the compiler's own tidying
            found.add("with" if body[handler + 1].op == "WITH_EXCEPT_START" else "try")
    return frozenset(found)
