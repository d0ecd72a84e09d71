"""Reading the user's bytecode: which names each line uses, and whether a value is only returned."""

import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple

_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_PUSHES = ("LOAD_FAST", "LOAD_CONST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_SMALL_INT", "PUSH_NULL")
_BUILDS = ("BUILD_TUPLE", "BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP")
_APPENDS = ("LIST_APPEND", "MAP_ADD")
_ARITHMETIC = ("+", "-", "*", "/", "//", "**")
_INERT = ("NOP", "KW_NAMES", "EXTENDED_ARG")


class Use(NamedTuple):
    kind: str  # global, cell, attribute, import, or a probe by `getattr` or `hasattr`
    name: str
    attributes: tuple[str, ...] = ()  # those loaded straight from a global, as in `np.random.rand`


@functools.lru_cache(maxsize=1024)
def uses_by_line(code: CodeType) -> dict[int | None, list[Use]]:
    uses: dict[int | None, list[Use]] = defaultdict(list)
    chain = None  # the uses whose last one is the global that the stack's top came from
    instructions = list(dis.get_instructions(code))
    for i, instruction in enumerate(instructions):
        op, name, line = (
            instruction.opname,
            instruction.argval,
            uses[instruction.positions and instruction.positions.lineno],
        )
        if op == "LOAD_GLOBAL" and name in ("getattr", "hasattr") and (spelled := _spelled_name(instructions[i + 1 :])):
            line.append(Use("probe", spelled))
            chain = None
        elif op in _LOADS_ATTRIBUTE and chain is line and not instruction.is_jump_target:
            line[-1] = line[-1]._replace(attributes=(*line[-1].attributes, name))
        elif op != "EXTENDED_ARG":
            chain = line if op == "LOAD_GLOBAL" else None
            if instruction.opcode in dis.hasfree:
                line.append(Use("cell", name))
            elif instruction.opcode in dis.hasname:
                kind = "import" if op == "IMPORT_NAME" else "global" if op.endswith(("GLOBAL", "NAME")) else "attribute"
                line.append(Use(kind, name))
    return dict(uses)


def _spelled_name(arguments: list[dis.Instruction]) -> str | None:
    """The name in `getattr(some.thing, "name")`, which is no more reflective than `some.thing.name`."""
    if arguments[0].opname not in ("LOAD_FAST", "LOAD_DEREF"):
        return None
    name, *rest = itertools.dropwhile(lambda instruction: instruction.opname == "LOAD_ATTR", arguments[1:])
    ends = [instruction.opname for instruction in rest[:2]]
    plain = ends[:1] in (["PRECALL"], ["CALL"]) or ends in (["LOAD_CONST", "PRECALL"], ["LOAD_CONST", "CALL"])
    return name.argval if plain and name.opname == "LOAD_CONST" and isinstance(name.argval, str) else None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Its lambdas, comprehensions and inner functions, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def is_only_returned(calls: Sequence[tuple[CodeType, int]], computes: bool) -> bool:
    """Whether a number has no use but to be returned, alone or in a container; if `computes`, also after arithmetic.

    It is the result of the first of `calls`, each a code and an offset. The others led to it, and the last returns it.
    """
    for code, offset in calls:
        flow = _Flow(code)
        at = max(i for i, instruction in enumerate(flow.instructions) if instruction.offset <= offset)
        at += flow.instructions[at].opname == "PRECALL"  # which, once specialised, makes the call itself
        if flow.instructions[at].opname not in ("CALL", "CALL_KW") or not flow.reaches_return(at + 1, computes, ()):
            return False
        computes = flow.computes
    return True


class _Flow:
    """Follows a value through one function. `computes` is whether arithmetic would still be on the number itself."""

    def __init__(self, code: CodeType) -> None:
        self.instructions, self.computes = list(dis.get_instructions(code)), True

    def reaches_return(self, start: int, computes: bool, followed: tuple[str, ...]) -> bool:
        """For the value on top of the stack, through straight-line code."""
        above = 0
        for instruction in self.instructions[start:]:
            op, depth = instruction.opname, instruction.arg or 0
            if instruction.opcode in dis.hasjrel or op == "COPY":
                return False
            effect = dis.stack_effect(instruction.opcode, instruction.arg)
            if op in _BUILDS:
                above, computes = max(above + effect, 0), computes and above + effect > 0
            elif op == "SWAP":
                above = {0: depth - 1, depth - 1: 0}.get(above, above)
            elif op.startswith(_PUSHES) or op in _INERT or (above and above + effect > 0):
                above += effect
            elif op == "BINARY_OP" and computes and instruction.argrepr in _ARITHMETIC:
                above = 0
            elif above:
                if not (op == "STORE_FAST" and above == 1):
                    return False
                above = 0
            elif op in _APPENDS and depth == 2:
                return self.reaches_return(self._end_of_loop(instruction), False, followed)
            elif op == "STORE_FAST":
                return self._variable_reaches_return(instruction.argval, computes, followed)
            else:
                self.computes &= computes
                return op == "RETURN_VALUE"
        return False

    def _end_of_loop(self, inside: dis.Instruction) -> int:
        """Where the comprehension that this instruction adds to is finished, and on top of the stack."""
        end = min(i.argval for i in self.instructions if i.opname == "FOR_ITER" and i.offset < inside.offset < i.argval)
        cleanup = ("END_FOR", "POP_TOP", "POP_ITER")
        return next(n for n, i in enumerate(self.instructions) if i.offset >= end and i.opname not in cleanup)

    def _variable_reaches_return(self, name: str, computes: bool, followed: tuple[str, ...]) -> bool:
        for i, instruction in enumerate(self.instructions):
            names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            if "LOAD_FAST" in instruction.opname and name in names:
                alone = name not in followed and names == (name,)
                if not (alone and self.reaches_return(i + 1, computes, (*followed, name))):
                    return False
        return True
