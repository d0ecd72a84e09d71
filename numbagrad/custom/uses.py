"""What a function's bytecode does with each global and closure variable."""

from __future__ import annotations

import collections
import dis
import functools
import types
from collections.abc import Iterator, Sequence


class Uses:
    """A value is used through some attributes and constant subscripts, and perhaps as a `whole`: in any other way."""

    def __init__(self, whole: bool = False) -> None:
        self.whole = whole
        self.attributes: dict[str, Uses] = collections.defaultdict(Uses)
        self.items: dict[object, Uses] = collections.defaultdict(Uses)

    def follow(self, rest: Sequence[dis.Instruction]) -> None:
        """Note what the instructions after a load do with it. One that is not understood uses it whole."""
        if rest[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
            self.attributes[rest[0].argval].follow(rest[1:])
        elif rest[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT") and _subscripts(rest[1], rest[0].argval):
            self.items[rest[0].argval].follow(rest[2:])
        else:
            self.whole = True


def _subscripts(instruction: dis.Instruction, key: object) -> bool:
    subscript = instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == (
        "BINARY_OP",
        "[]",
    )
    return subscript and type(key) in (str, int)


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


class Reads:
    """The uses of a function's `globals` and `cells`, by name, including those by functions defined inside it."""

    def __init__(self, code: types.CodeType) -> None:
        self.globals: dict[str, Uses] = collections.defaultdict(Uses)
        self.cells: dict[str, Uses] = collections.defaultdict(Uses)
        self.imports: set[str] = set()
        self.names: set[str] = set()  # every name and string, as any may be that of an attribute
        self.assigns = False  # to a global or a closure variable
        for part in _with_nested(code):
            self.names |= {*part.co_names, *[x for x in part.co_consts if isinstance(x, str)]}
            instructions = [x for x in dis.get_instructions(part) if x.opname != "EXTENDED_ARG"]
            for position, (opname, name) in enumerate((x.opname, x.argval) for x in instructions):
                outer = opname.endswith("DEREF") and name in code.co_freevars
                if opname.startswith("LOAD") and (outer or opname.endswith(("GLOBAL", "GLOBALS", "NAME"))):
                    (self.cells if outer else self.globals)[name].follow(instructions[position + 1 :])
                elif opname.startswith(("STORE", "DELETE")) and (outer or opname.endswith("GLOBAL")):
                    self.assigns = True
                elif opname == "IMPORT_NAME":
                    self.imports.add(name)


reads_of = functools.lru_cache(maxsize=256)(Reads)
