"""Writes a template: the code that checks a tape's guards, and then makes a value for whatever sizes it is given."""

from __future__ import annotations

import ctypes
import functools
from array import array
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from numbagrad import symbols
from numbagrad.core import forms
from numbagrad.core.forms import Address, Later, Words
from numbagrad.core.layout import Layout, SymbolicLayout
from numbagrad.runtime import abi
from numbagrad.runtime.instructions import Op
from numbagrad.symbols import FloatSymbol, IntSymbol, Symbol, Tape, polynomials
from numbagrad.symbols.polynomials import Polynomial

Instruction = tuple[int, int, int, int]


class Template(NamedTuple):
    code: list[Instruction]
    registers: int
    kept: list[object]  # all whose address is in the code


def assemble(tape: Tape, value: object, given: Mapping[int, int]) -> Template:
    """`given` has, by the ids of the objects that are inputs, the number of each."""
    with symbols.paused():
        assembler = _Assembler(tape, given, value)
    return Template(assembler.code, len(assembler.code) + assembler.longest_list, assembler.kept)


def _clipped(constant: int) -> int:
    """One that fits a word, and acts the same beside any integer that is in range."""
    return max(min(constant, 2**62), -(2**62))


@functools.cache
def _offsets(cls: type) -> list[int]:
    """Where its instances keep each slot."""
    markers = [object() for _ in forms.slots_of(cls)]
    instance: object = forms.record_of(cls, *markers)
    memory = list((ctypes.c_int64 * (cls.__basicsize__ // abi.WORD)).from_address(id(instance)))
    return [abi.WORD * memory.index(id(marker)) for marker in markers]


class _Assembler:
    def __init__(self, tape: Tape, given: Mapping[int, int], value: object) -> None:
        self.tape, self.given, self.longest_list = tape, given, 0
        self.code: list[Instruction] = []
        self.kept: list[object] = []
        self.registers: dict[object, int] = {}  # by instruction, and by the terms of a layout
        self.objects: dict[int, tuple[int | None, object]] = {}  # by id
        self.inputs = {x.terms(): given[id(x)] for x in tape.memo.get("inputs", ()) if id(x) in given}
        for op, a, b in tape.guards:
            self.emit(op, self.number(a), self.number(b))
        self.emit(Op.RETURN, self.any_object(value))

    def emit(self, op: Op, a: int, b: int = 0, extra: int = 0) -> int:
        instruction = int(op), a, b, extra
        if instruction not in self.registers:
            self.registers[instruction] = len(self.code)
            self.code.append(instruction)
        return self.registers[instruction]

    def with_list(self, op: Op, a: int, listed: Iterable[int]) -> int:
        words = array("q", listed)
        key = op, a, words.tobytes()
        if key not in self.registers or op is not Op.TUPLE:
            self.kept.append(words)
            self.longest_list = max(self.longest_list, len(words))
            self.registers[key] = len(self.code)
            self.code.append((int(op), a, len(words), words.buffer_info()[0]))
        return self.registers[key]

    def number(self, term: Polynomial) -> int:
        total = None
        for monomial, coefficient in sorted(term, key=lambda part: (part[1] < 0, not part[0])):
            subtracts = coefficient < 0 and total is not None
            scale, factors = -coefficient if subtracts else coefficient, list(map(self.atom, monomial))
            factors += [self.emit(Op.CONSTANT, _clipped(scale))] if scale != 1 or not factors else []
            product = functools.reduce(functools.partial(self.emit, Op.MULTIPLY), factors)
            total = product if total is None else self.emit(Op.SUBTRACT if subtracts else Op.ADD, total, product)
        return self.emit(Op.CONSTANT, 0) if total is None else total

    def atom(self, number: int) -> int:
        if (key := ("atom", number)) not in self.registers:
            op, a, b, function = self.tape.atoms[number]
            self.kept += [function] * bool(function)
            first, second = (a, 0) if type(a) is int else (self.number(a), self.number(b))
            self.registers[key] = self.emit(op, first, second, id(function) if function else 0)
        return self.registers[key]

    def any_object(self, value: object) -> int:
        register = self.made(value)
        if register is None:
            self.kept.append(value)
        return self.emit(Op.CONSTANT, id(value)) if register is None else register

    def made(self, value: Any) -> int | None:
        """The register of an object that depends on the sizes, or None for one that does not."""
        if id(value) not in self.objects:
            self.objects[id(value)] = self._made(value), value
        return self.objects[id(value)][0]

    def _made(self, value: Any) -> int | None:
        cls = type(value)
        if cls is IntSymbol or cls is FloatSymbol:
            return self.emit(Op.NEW_INT if cls is IntSymbol else Op.NEW_FLOAT, self.number(value.term))
        if id(value) in self.given:
            return self.emit(Op.RAW_INPUT, self.given[id(value)])
        if cls is SymbolicLayout:
            return self.layout(value)
        if cls is Words:
            return self.words(value)
        found = (value.function, value.args) if cls is Later else forms.opened(value)
        if found is None:
            if forms.holds_symbols(value):
                raise forms.Hidden(f"a {cls.__name__} holds a size")
            return None
        function, parts = found
        if cls is dict:
            parts = tuple([part for pair in value.items() for part in pair])
        if [self.made(part) for part in parts].count(None) == len(parts) and cls is not Later:
            return None
        registers = list(map(self.any_object, parts))
        if cls is tuple or cls is dict:
            return self.with_list(Op.TUPLE if cls is tuple else Op.DICT, 0, registers)
        if function is forms.record_of:
            return self.record(cls, registers[1:])
        if function is forms.with_facts and not (value.__defaults__ or value.__closure__):
            return self.emit(Op.FUNCTION, *registers)
        return self.with_list(Op.CALL, self.any_object(function), registers)

    def record(self, cls: type, registers: list[int]) -> int:
        pairs = zip(_offsets(cls), registers, strict=True)
        return self.with_list(Op.RECORD, self.any_object(cls), [word for pair in pairs for word in pair])

    def words(self, values: Words) -> int:
        fixed = list(values)
        changes: list[int] = []
        for position, value in enumerate(values):
            if isinstance(value, Address):
                fixed[position], changes = 0, [*changes, position, self.any_object(value.value)]
            elif isinstance(value, Symbol) and polynomials.value_of(value.term) is None:
                fixed[position], changes = 0, [*changes, position, self.number(value.term)]
        return self.with_list(Op.WORDS, self.any_object(forms.words(map(symbols.hint, fixed))), changes)

    def layout(self, layout: SymbolicLayout) -> int:
        terms = layout.terms()
        if terms in self.inputs:
            return self.emit(Op.RAW_INPUT, self.inputs[terms])
        if terms not in self.registers:
            key = self.any_object((layout.shape, layout.strides, layout.dtype))
            start, registers, objects = len(self.code), dict(self.registers), dict(self.objects)
            self.code.append((0, 0, 0, 0))
            fields = {name: getattr(layout, name) for name in forms.slots_of(Layout)} | {"tracked": Later(object, ())}
            made = self.emit(Op.ADD_LAYOUT, key, self.record(Layout, list(map(self.any_object, fields.values()))))
            self.code[start] = int(Op.FIND_LAYOUT), key, made, 0
            self.registers, self.objects = registers | {terms: made}, objects  # the rest may have been skipped
        return self.registers[terms]
