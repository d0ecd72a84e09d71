"""Every Python object that a recorded call could have read, and the facts that hold each one still.

Containers are followed whole, and an attribute when code that names it is about to run. So each value is seen before
the call can change it, and what the call never names stays free. Nothing here runs any code of the user's.
"""

import collections
import contextlib
import ctypes
import gc
import sys
import types
import typing
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from numbagrad.compiler.guards import contents, purity
from numbagrad.compiler.guards.contents import Kind
from numbagrad.compiler.guards.facts import ANY, Fact, Facts, Source
from numbagrad.compiler.guards.names import Names, is_special
from numbagrad.compiler.guards.places import ABSENT, Attribute, Data, Entry, Place, is_number
from numbagrad.compiler.guards.purity import attribute_of_class
from numbagrad.core.tensor import Tensor, refresh_view
from numbagrad.runtime import abi
from numbagrad.runtime.checks import CELL_CONTENTS, TYPE, Check

MAX_VALUES = 100_000
_DATA = (Tensor, dict, list, tuple, set, collections.deque)
_TENSOR_OFFSETS = {"_" + name: field[1] for name, field in (abi.TENSOR.fields or {}).items()}
_dict_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def attributes_of(value: object) -> dict[str, Any]:
    """`vars(value)`, whatever its class says."""
    return _dict_at(id(value), None)


def _offsets(example: object, *names: str) -> dict[str, int]:
    """Where objects of its type keep these attributes, found by looking for the example's own."""
    words = list((ctypes.c_int64 * (type(example).__basicsize__ // abi.WORD)).from_address(id(example)))
    return {name: abi.WORD * words.index(id(getattr(example, name))) for name in names}


_CLASS_OFFSETS = _offsets(type("Name", (), {"__qualname__": "Qualified"}), "__name__", "__qualname__", "__bases__")
_FUNCTION_OFFSETS = _offsets(lambda a=0, *, b=0: None, "__code__", "__defaults__", "__kwdefaults__")


class Reached(NamedTuple):
    tensor: Tensor
    source: Source
    grad: Tensor | None  # as it was


class Table(NamedTuple):
    """A dict of names. Its keys are all guarded, and each value is free to change until it is pinned."""

    fact: Fact
    was: list[Any]  # its keys and values in turn, as they were first seen
    positions: dict[str, int]  # of the values in `was`, but for those that are carried
    scopes: Collection[str]  # the library's subpackages that its owner's classes come from

    def pin(self, name: str) -> object:
        position = self.positions[name]
        self.fact.expected[position] = self.was[position]
        return self.was[position]

    def changed_unseen(self) -> list[str]:
        """The free entries that are not as they were. Only a write by a computed name in the library does that."""
        free = [(name, i) for name, i in self.positions.items() if self.fact.expected[i] is ANY]
        return [name for name, i in free if dict.get(self.fact.subject, name) is not self.was[i]]


class Reach:
    """`carry(place, value)` says whether what a place holds is passed as an argument, and so needs no guard."""

    def __init__(
        self,
        refuse: Callable[[str, str | None], None],
        carry: Callable[[Place, object], bool],
        on_function: Callable[[types.FunctionType, Source], None],
    ) -> None:
        self.refuse, self.carry, self.on_function = refuse, carry, on_function
        self.facts, self.names = Facts(), Names(refuse)
        self.tensors: dict[int, Reached] = {}
        self.tables: list[Table] = []
        self.data_names: set[str] = set()  # those under which it has found a number, a tensor or a container
        self.read_early: set[int] = set()  # the dicts that Python reads before they are reached: keywords' defaults
        self.has_managers = False  # whether a `with` can run an `__exit__` of the user's
        self._waiting: collections.deque[tuple[Any, Source]] = collections.deque()
        self._kinds: dict[int, Kind] = {}

    def has_seen(self, value: object) -> bool:
        return id(value) in self.facts.reached

    def visit(self, value: object, source: Source) -> None:
        """Guard a value and all that can be read through it. The fact that it is there must have been added."""
        if type(value) is str and not source.path.endswith(("__name__", "__qualname__")):
            self.names.add_string(value)
        is_atom = purity.is_atom(value)
        if is_atom or issubclass(type(value), _DATA):
            self.data_names.add(source.path.rpartition(".")[2])
        if value is ABSENT or is_atom or self.has_seen(value):
            return
        self.facts.reached[id(value)] = value, source
        self._waiting.append((value, source))
        if len(self.facts.reached) > MAX_VALUES:
            self.refuse(f"reaches more than {MAX_VALUES} Python values through `{source.path}`", source.line)
            self._waiting.pop()
        elif len(self._waiting) == 1:  # otherwise an outer call gets to it, so that no chain is too long to follow
            while self._waiting:
                self._examine(*self._waiting[0])
                self._waiting.popleft()

    def item(self, namespace: dict[str, Any], name: str, source: Source) -> Any:
        """Guard a global, and return it to be visited. ABSENT if there is none."""
        place = Entry(namespace, name)
        return None if self.carry(place, place.get()) else self.facts.item(source, namespace, name)

    def cell(self, cell: types.CellType, source: Source) -> object:
        """The same for a variable of a closure."""
        place = Attribute(cell, "cell_contents")
        self.facts.borrowed.add(id(cell))  # it lives as long as its function, which is watched
        if self.carry(place, value := place.get()):
            return None
        self.facts.add(source, Check.FIELD, cell, CELL_CONTENTS, value, place)
        return value

    def slot(self, owner: object, name: str, source: Source) -> None:
        """Guard and visit an attribute that is not in a dict."""
        place = Attribute(owner, name)
        if not self.carry(place, value := place.get()):
            offset = _FUNCTION_OFFSETS.get(name) if type(owner) is types.FunctionType else None
            if offset:  # the same, and quicker
                self.facts.add(source, Check.FIELD, owner, offset, ABSENT if value is None else value, place)
            else:
                self.facts.add(source, Check.ATTRIBUTE, owner, name, value, place)
            self.visit(value, source)

    def slots(self, owner: object, names: Collection[str], scopes: Collection[str], source: Source) -> None:
        """The same for each of these, once it is named."""
        self.names.watch(
            names, scopes, lambda name, line: self.slot(owner, name, Source(f"{source.path}.{name}", line))
        )

    def module_attribute(self, module: types.ModuleType, name: str, source: Source) -> object:
        value = self.item(vars(module), name, source)
        if value is ABSENT:
            self.visit(self.item(vars(module), "__getattr__", source), source)
        return value

    def namespace_attribute(self, namespace: types.SimpleNamespace, name: str, source: Source) -> object:
        """One attribute alone, for a namespace of which the call gets nothing else."""
        attributes = attributes_of(namespace)
        self.facts.borrowed.update((id(namespace), id(attributes)))
        self.facts.add(source, Check.FIELD, namespace, TYPE, types.SimpleNamespace)
        self.facts.add(source, Check.DICT, namespace, 0, attributes)
        return self.item(attributes, name, source)

    def table(self, mapping: dict[str, object], source: Source, scopes: Collection[str] = ()) -> Table:
        was: list[Any] = [part for pair in dict.items(mapping) for part in pair]
        if not all(type(key) is str for key in was[::2]):
            self.refuse(f"reads `{source.path}`, which has names that are not strings", source.line)
        self.facts.borrowed.add(id(mapping))
        expected = [ANY if i % 2 else part for i, part in enumerate(was)]
        fact = self.facts.add(source, Check.ENTRIES, mapping, 0, expected)
        self.tables.append(Table(fact, was, {was[i - 1]: i for i in range(1, len(was), 2)}, scopes))
        return self.tables[-1]

    def kind_of(self, cls: type) -> Kind:
        if id(cls) not in self._kinds:
            self._kinds[id(cls)] = Kind(cls)
        return self._kinds[id(cls)]

    def _examine(self, value: Any, source: Source) -> None:
        cls = type(value)
        if any(value is function for function in purity.REFLECTIVE):
            self.names.add_all(source.line or source.path)
        elif purity.is_pure(value):
            if purity.module_of(value) == "numpy":  # `np.sum(x)` calls `x.sum()`
                self.names.add(value.__name__, source.line or source.path)
        elif purity.is_annotation(value):
            self.visit(typing.get_origin(value), source)
        elif issubclass(cls, type):
            self._class(value, source)
        elif effects := purity.effects_of_function(value):
            self._library_function(value, effects, Source(source.path, None))
        elif (kind := self.kind_of(cls)).is_guardable:
            self._instance(value, kind, source)
        else:
            self.refuse_value(value, source)

    def refuse_value(self, value: object, source: Source) -> None:
        verb, noun = "calls" if callable(value) else "reads", purity.name_of(type(value))
        self.refuse(f"{verb} `{source.path}`, a {noun}, which cannot be guarded", source.line)

    def _library_function(self, function: object, effects: str, source: Source) -> None:
        """It may be a wrapper around a function of the user's, as `no_grad` makes."""
        for cell in getattr(function, "__closure__", None) or ():
            if effects == "guarded":
                self.visit(self.cell(cell, source), source)
            elif callable(value := Attribute(cell, "cell_contents").get()) and not purity.is_machinery(value):
                self.visit(value, source)

    def _class(self, cls: type, source: Source) -> None:
        kind = self.kind_of(cls)
        if cls is kind.native:
            if not kind.is_guardable:
                self.refuse(f"uses `{source.path}`, the class {purity.name_of(cls)}, which is not pure", source.line)
            return
        source = Source(purity.name_of(cls), source.line)
        (namespace,) = gc.get_referents(attribute_of_class(cls, "__dict__"))
        if not purity.is_ours(kind.module):
            self._class_fields(cls, source)
        self.facts.add(source, Check.CLASS, cls, 1, 0)
        self._follow_names(self.table(namespace, source), kind, source)
        for related in (*attribute_of_class(cls, "__bases__"), type(cls)):
            self.visit(related, source)
        self.has_managers |= "__exit__" in namespace and not kind.effects and cls is not contextlib.nullcontext
        if kind.effects:
            self._declared_reads(kind, namespace.get("__reads__", ()))

    def _class_fields(self, cls: type, source: Source) -> None:
        """What its tag does not cover."""
        self.facts.add(source, Check.FIELD, cls, TYPE, type(cls))
        for name, offset in _CLASS_OFFSETS.items():
            self.facts.add(source, Check.FIELD, cls, offset, attribute_of_class(cls, name))

    def _declared_reads(self, kind: Kind, names: Collection[str]) -> None:
        """The attributes, and the globals of its file, that native code reads for a class of the library."""
        namespace = vars(sys.modules[kind.module])
        for name in names:
            self.names.add_in(purity.scope_of(kind.module), name)
            if name in namespace:
                self.visit(self.item(namespace, name, Source(name, None)), Source(name, None))

    def _instance(self, value: Any, kind: Kind, source: Source) -> None:
        cls = type(value)
        if kind.is_borrowed and not purity.is_constant(value):
            self.facts.borrowed.add(id(value))
        if kind.is_borrowed or cls is not kind.native:
            self.facts.add(source, Check.FIELD, value, TYPE, cls)
            self.visit(cls, source)
        if issubclass(cls, Tensor):
            self._tensor(value, source)
        elif kind.effects and purity.member_of(cls, "guard_with"):  # it knows best what it depends on
            self.visit(value.guard_with(self.facts, source), source)
        contents.RULES[kind.native](self, value, source)
        self.slots(value, kind.slots, kind.scopes, source)
        if kind.dict_offset > 0 and not ctypes.c_void_p.from_address(id(value) + kind.dict_offset).value:
            self.facts.add(source, Check.ZERO, value, kind.dict_offset, 0)  # as for most functions: no dict is made
        elif kind.dict_offset and kind.native is not types.ModuleType:
            self._own_attributes(value, kind, source)

    def _own_attributes(self, value: object, kind: Kind, source: Source) -> None:
        self.facts.add(source, Check.DICT, value, 0, attributes := attributes_of(value))
        table = self.table(attributes, source, kind.scopes)
        for name, position in list(table.positions.items()):
            if not is_number(table.was[position]) and self.carry(Entry(attributes, name), table.was[position]):
                del table.positions[name]
        self._follow_names(table, kind, source, not kind.effects)

    def _carries_number(self, table: Table, name: str) -> bool:
        """Asked only once the name is used, as a number that the call never reads is free to change."""
        position = table.positions[name]
        if table.fact.expected[position] is not ANY or not is_number(table.was[position]):
            return False
        if is_carried := self.carry(Entry(table.fact.subject, name), table.was[position]):
            del table.positions[name]
        return is_carried

    def _follow_names(self, table: Table, kind: Kind, source: Source, has_numbers: bool = False) -> None:
        """`has_numbers` is whether those in the table may become symbols: not a class's, nor the library's settings."""

        def follow(name: str, line: str | None) -> None:
            here = Source(f"{source.path}.{name}", line)
            if name not in table.positions or (line and has_numbers and self._carries_number(table, name)):
                return
            if line:
                table.fact.sources.setdefault(table.positions[name], here)
            self.visit(value := table.pin(name), here)
            if name == "__match_args__" and line and type(value) is tuple:  # what a pattern reads by position
                for attribute in value:
                    self.names.add(attribute, line)

        watched = [name for name in table.positions if not (is_special(name) and purity.is_ours(kind.module))]
        for name, position in list(table.positions.items()):
            value = table.was[position]
            if is_special(name):
                table.pin(name)
                if callable(value) or self.kind_of(type(value)).is_descriptor:
                    follow(name, source.line)
            elif kind.effects and (purity.is_constant(value) or issubclass(type(value), Tensor)):
                follow(name, None)  # the library may read a setting of its own classes by a computed name
            if kind.is_read_whole:
                follow(name, source.line)
        self.names.watch(watched, kind.scopes, follow)

    def _tensor(self, tensor: Tensor, source: Source) -> None:
        if self.carry(Data(tensor), tensor):
            return
        refresh_view(tensor)
        self.tensors[id(tensor)] = Reached(tensor, source, tensor._grad)
        fields: list[tuple[Tensor, str, Place | None]]
        fields = [(tensor, name, Data(tensor)) for name in ("_storage", "_layout", "_offset")]
        fields += [(tensor, name, None) for name in ("_requires_grad", "_node")]
        if tensor._base is not None:  # a write to which would give the view another history
            fields += [(tensor, "_base", None), (tensor._base, "_node", None)]
        for owner, name, place in fields:
            self.facts.add(source, Check.FIELD, owner, _TENSOR_OFFSETS[name], getattr(owner, name), place)
