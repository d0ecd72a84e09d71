"""Which objects are guardable, and how. Each class of one must be written in Python, or have a rule here.

A rule guards the part of an object that its native class keeps. It goes through that class's own methods, since a
subclass may override them.
"""

from __future__ import annotations

import abc
import collections
import functools
import gc
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from numbagrad.compiler.guards import purity
from numbagrad.compiler.guards.facts import ANY, Source
from numbagrad.compiler.guards.names import ANY_SCOPE
from numbagrad.compiler.guards.places import Elements, Entry
from numbagrad.compiler.guards.purity import attribute_of_class
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi
from numbagrad.runtime.checks import Check

if TYPE_CHECKING:
    from numbagrad.compiler.guards.reach import Reach

Rule = Callable[["Reach", Any, Source], None]
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()), types.MappingProxyType)
_FUNCTION_SLOTS = ("__code__", "__defaults__", "__kwdefaults__", "__doc__", "__module__", "__name__", "__qualname__")


def _nothing(reach: Reach, value: object, source: Source) -> None:
    """It has no state, or none that can change."""


def _dict(reach: Reach, value: dict[object, object], source: Source) -> None:
    pairs = [(key, ANY if reach.carry(Entry(value, key), item) else item) for key, item in dict.items(value)]
    reach.facts.add(source, Check.ENTRIES, value, 0, [part for pair in pairs for part in pair])
    for key, item in pairs:
        reach.visit(key, source)
        if item is not ANY:
            reach.visit(item, source.then(f"[{key!r}]" if type(key) is str or type(key) is int else "[...]"))


def _ordered_dict(reach: Reach, value: collections.OrderedDict[object, object], source: Source) -> None:
    _dict(reach, value, source)
    if dict.__len__(value) > 1:  # `move_to_end` does not change the order of the dict beneath
        _in_order(collections.OrderedDict)(reach, value, source)


def _default_dict(reach: Reach, value: dict[object, object], source: Source) -> None:
    _dict(reach, value, source)
    reach.slot(value, "default_factory", source)


def _elements(reach: Reach, items: Iterable[object], source: Source) -> None:
    for i, item in enumerate(items):
        reach.visit(item, source.then(f"[{i}]"))


def _list(reach: Reach, value: list[object], source: Source) -> None:
    place = Elements(value)
    if not reach.carry(place, items := place.get()):
        reach.facts.add(source, Check.LIST, value, 0, list(items), place)
        _elements(reach, items, source)


def _tuple(reach: Reach, value: tuple[object, ...], source: Source) -> None:
    items = list(tuple.__iter__(value))
    if id(value) in reach.facts.borrowed:  # another may come to have its address
        reach.facts.add(source, Check.TUPLE, value, 0, items)
    _elements(reach, items, source)


def _in_order(cls: type[Iterable[object]]) -> Rule:
    """Equal sets can still differ in their order, and in whether they hold 1 or 1.0."""

    def rule(reach: Reach, value: Iterable[object], source: Source) -> None:
        reach.facts.add(source, Check.ITERATION, value, cls.__iter__, items := list(cls.__iter__(value)))
        _elements(reach, items, source)

    return rule


def _deque(reach: Reach, value: collections.deque[object], source: Source) -> None:
    _in_order(collections.deque)(reach, value, source)
    reach.slot(value, "maxlen", source)


def _fixed_parts(cls: type, *names: str) -> Rule:
    def rule(reach: Reach, value: object, source: Source) -> None:
        for name in names:
            reach.visit(vars(cls)[name].__get__(value), source)

    return rule


def _referents(reach: Reach, value: object, source: Source) -> None:
    """For an immutable class that cannot be subclassed."""
    for part in gc.get_referents(value):
        reach.visit(part, source)


def _view(reach: Reach, view: object, source: Source) -> None:
    """A view of a mapping holds nothing else."""
    (mapping,) = gc.get_referents(view)
    reach.facts.add(source, Check.FIELD, view, object.__basicsize__, mapping)
    reach.visit(mapping, source)


def _attribute_getter(reach: Reach, getter: object, source: Source) -> None:
    for name in ".".join(getter.__reduce__()[1]).split("."):
        reach.names.add(name, source.line or source.path)


def _partial(reach: Reach, value: functools.partial[object], source: Source) -> None:
    for name in ("func", "args", "keywords"):
        reach.slot(value, name, source)


def _function(reach: Reach, function: types.FunctionType, source: Source) -> None:
    reach.slots(function, _FUNCTION_SLOTS, (), source)
    reach.on_function(function, source)


def _method(reach: Reach, method: Callable[..., object], source: Source) -> None:
    """An unbound native method acts only on what it is given, which the call has made or reached."""
    reach.names.add(method.__name__, source.line or source.path)


def _bound_method(reach: Reach, method: types.BuiltinMethodType | types.MethodWrapperType, source: Source) -> None:
    if method.__self__ is None or type(method.__self__) is types.ModuleType:  # a function, and not a pure one
        reach.refuse_value(method, source)
    else:
        _method(reach, method, source)
        reach.visit(method.__self__, source)


def _module(reach: Reach, module: types.ModuleType, source: Source) -> None:
    def follow(name: str, line: str | None) -> None:
        here = Source(f"{source.path}.{name}", line)
        reach.visit(reach.module_attribute(module, name, here), here)

    def refuse(_: str, line: str | None) -> None:
        reach.refuse(f"may read any attribute of the module `{source.path}`", line)

    reach.names.listen(follow)
    reach.names.watch(["any attribute"], (), refuse)  # only reflection names that


RULES: dict[type, Rule] = {
    **dict.fromkeys((object, int, float, complex, str, bytes, types.SimpleNamespace), _nothing),
    **dict.fromkeys((types.MemberDescriptorType, types.GetSetDescriptorType), _nothing),
    **dict.fromkeys((type(vars(Source)["path"]), type(vars(abc.ABC)["_abc_impl"])), _nothing),  # parts of classes
    dict: _dict,
    collections.OrderedDict: _ordered_dict,
    collections.defaultdict: _default_dict,
    list: _list,
    tuple: _tuple,
    set: _in_order(set),
    frozenset: _in_order(frozenset),
    collections.deque: _deque,
    **dict.fromkeys(_VIEWS, _view),
    **dict.fromkeys((slice, types.MethodType), _referents),
    **dict.fromkeys((operator.itemgetter, operator.methodcaller), _referents),  # the second's class is reflective
    operator.attrgetter: _attribute_getter,
    property: _fixed_parts(property, "fget", "fset", "fdel"),
    staticmethod: _fixed_parts(staticmethod, "__func__"),
    classmethod: _fixed_parts(classmethod, "__func__"),
    weakref.ref: lambda reach, value, source: reach.visit(weakref.ref.__call__(value), source),
    functools.partial: _partial,
    functools.cached_property: lambda reach, value, source: reach.slot(value, "func", source),
    types.FunctionType: _function,
    types.ModuleType: _module,
    **dict.fromkeys((types.MethodDescriptorType, types.ClassMethodDescriptorType), _method),
    types.WrapperDescriptorType: _method,
    **dict.fromkeys((types.BuiltinFunctionType, types.MethodWrapperType), _bound_method),
}
_frozendict: Any = vars(sys.modules["builtins"]).get("frozendict")  # from Python 3.15
if _frozendict:
    RULES[_frozendict] = lambda reach, value, source: _elements(
        reach, [part for pair in _frozendict.items(value) for part in pair], source
    )
_RULED = set(map(id, RULES))
# Another object of the same class and contents at the same address would serve as well as one of these.
_INTERCHANGEABLE = (object, dict, collections.defaultdict, list, tuple, types.SimpleNamespace, *_VIEWS)


class Kind:
    """What guarding needs to know of a class."""

    def __init__(self, cls: type) -> None:
        mro = [base for base in attribute_of_class(cls, "__mro__") if not purity.is_annotation(base) or base is cls]
        natives = [base for base in mro if id(base) in _RULED or not purity.is_python_class(base)]
        self.native = native = natives[0]
        self.module = purity.module_of(cls)
        self.effects = purity.declared_effects(self.module)
        modules = [purity.module_of(base) for base in mro]
        self.scopes = {purity.scope_of(module) for module in modules if purity.declared_effects(module)}
        if self.effects or issubclass(cls, Tensor):
            self.scopes.add(ANY_SCOPE)
        namespaces = [attribute_of_class(base, "__dict__") for base in mro]
        # A namespace's `==` and `repr` read everything.
        self.is_read_whole = native is types.SimpleNamespace or purity.member_of(cls, "__reads_all__") is True
        self.is_descriptor = any("__get__" in namespace for namespace in namespaces)
        self.slots, hidden = _slots(mro[: mro.index(native) if native is not cls else 0], namespaces)
        one_rule = id(native) in _RULED and all(issubclass(native, other) for other in natives)
        self.is_guardable = one_rule and not hidden and (native is not types.ModuleType or purity.is_module_class(cls))
        has_weakrefs = attribute_of_class(cls, "__weakrefoffset__")
        self.is_borrowed = native in _INTERCHANGEABLE and cls is not object and not has_weakrefs
        self.dict_offset: int = attribute_of_class(cls, "__dictoffset__")  # negative if CPython manages the dict


def _slots(classes: list[type], namespaces: list[Mapping[str, object]]) -> tuple[list[str], bool]:
    """Their slots, but for the library's machinery; and whether a subclass hides one."""
    slots = {
        name: member
        for cls, namespace in zip(classes, namespaces, strict=False)
        if "__slots__" in namespace and not purity.is_machinery(cls) and cls not in (abi.TensorSlots, abi.NodeSlots)
        for name, member in namespace.items()
        if type(member) is types.MemberDescriptorType
    }
    found = {name: next(namespace[name] for namespace in namespaces if name in namespace) for name in slots}
    return list(slots), any(found[name] is not member for name, member in slots.items())
