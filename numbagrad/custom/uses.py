"""What a function's bytecode does with each global and closure variable."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Iterator, Sequence

from numbagrad.compiler.guards import bytecode
from numbagrad.compiler.guards.bytecode import Instruction


class Uses:
    """A value is used through some attributes and constant subscripts, and perhaps as a `whole`: in any other way."""

    def __init__(self, whole: bool = False) -> None:
        self.whole = whole
        self.attributes: dict[str, Uses] = collections.defaultdict(Uses)
        self.items: dict[object, Uses] = collections.defaultdict(Uses)

    def follow(self, rest: Sequence[Instruction]) -> None:
        """Note what the instructions after a load do with it. One that is not understood uses it whole."""
        if rest[0].op == "LOAD_ATTR":
            self.attributes[rest[0].value].follow(rest[1:])
        elif rest[0].op == "LOAD_CONST" and rest[1].op == "BINARY_SUBSCR" and type(rest[0].value) in (str, int):
            self.items[rest[0].value].follow(rest[2:])
        else:
            self.whole = True


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in bytecode.nested_code(code):
        yield from _with_nested(inner)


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
            instructions = bytecode.instructions(part)
            for position, (opname, name) in enumerate((x.op, x.value) for x in instructions):
                outer = opname.endswith("DEREF") and name in code.co_freevars
                if opname.startswith("LOAD") and (outer or opname.endswith(("GLOBAL", "GLOBALS", "NAME"))):
                    (self.cells if outer else self.globals)[name].follow(instructions[position + 1 :])
                elif opname.startswith(("STORE", "DELETE")) and (outer or opname.endswith("GLOBAL")):
                    self.assigns = True
                elif opname == "IMPORT_NAME":
                    self.imports.add(name)


reads_of = functools.lru_cache(maxsize=256)(Reads)
