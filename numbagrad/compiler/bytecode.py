"""Reading the user's bytecode: which names each line uses, and whether a value is only returned."""

import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_PUSHES = ("LOAD_FAST", "LOAD_CONST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_SMALL_INT", "PUSH_NULL")
_BUILDS = ("BUILD_TUPLE", "BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP")
_INERT = ("NOP", "KW_NAMES", "EXTENDED_ARG")


class Use(NamedTuple):
    kind: str  # global, cell, attribute or import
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
            line.append(Use("attribute", spelled))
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


def is_only_returned(code: CodeType, offset: int) -> bool:
    """Whether the result of the call at `offset` has no use but to be returned, alone or in a container."""
    instructions = list(dis.get_instructions(code))
    at = max(i for i, instruction in enumerate(instructions) if instruction.offset <= offset)
    at += instructions[at].opname == "PRECALL"  # which, once specialised, makes the call itself
    return instructions[at].opname == "CALL" and _reaches_return(instructions, at + 1, ())


def _reaches_return(instructions: list[dis.Instruction], start: int, followed: tuple[str, ...]) -> bool:
    """Follow the value on top of the stack through straight-line code."""
    above = 0
    for instruction in instructions[start:]:
        op = instruction.opname
        if instruction.opcode in dis.hasjrel or op in ("SWAP", "COPY"):
            return False
        effect = dis.stack_effect(instruction.opcode, instruction.arg)
        if op in _BUILDS:
            above = max(above + effect, 0)
        elif op.startswith(_PUSHES) or op in _INERT or (above and above + effect > 0):
            above += effect
        elif above == 0 and op == "STORE_FAST":
            return _variable_reaches_return(instructions, instruction.argval, followed)
        else:
            return above == 0 and op == "RETURN_VALUE"
    return False


def _variable_reaches_return(instructions: list[dis.Instruction], name: str, followed: tuple[str, ...]) -> bool:
    for i, instruction in enumerate(instructions):
        names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        loaded = "LOAD_FAST" in instruction.opname and name in names
        if loaded and (
            name in followed or names != (name,) or not _reaches_return(instructions, i + 1, (*followed, name))
        ):
            return False
    return True
