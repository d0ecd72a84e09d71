"""Everything in Python that a recorded call could have read, and the guard that holds it still.

The search goes only as far as the code has: an attribute is followed when a line that names it is about to run. So
each value is seen before anything can change it, and what the call never names stays free.
"""

import dataclasses
import functools
import gc
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from numbagrad.compiler import bytecode, purity
from numbagrad.compiler.guard import Guard, Source
from numbagrad.compiler.members import class_dict, functions_in, library_names, wrapped_by
from numbagrad.compiler.places import ABSENT, Attribute, Place
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor

MAX_VALUES = 100_000


@dataclasses.dataclass
class _Namespace:
    """A dict as it was first seen. The values of `free` keys have not been reached, so they may change."""

    mapping: dict[Any, Any]
    was: dict[Any, Any]
    free: set[Any]
    source: Source
    of_scheduler: bool = False


@dataclasses.dataclass
class Reached:
    tensor: Tensor
    source: Source
    grad: Tensor | None  # as it was


class Reach:
    def __init__(self, refuse: Callable[[str, str | None], None], places: Iterable[Place]) -> None:
        self.refuse, self.guard = refuse, Guard()
        self.carried = {place.identity for place in places}  # what these hold is an argument, so it needs no guard
        self.tensors: dict[int, Reached] = {}
        self.seen: dict[tuple[int, bool], object] = {}
        self.names: dict[str, str] = {}  # the attributes that running code has named, and where
        self.reflection: str | None = None  # where code that can read any attribute was named
        self.minds_grads = False  # whether any code that has run mentions a `.grad`
        self.minds_offsets = False  # or can tell where in its storage a tensor lies
        self.probes = False  # or asks for an attribute that may not be there
        self.reads_groups = False  # or copies an optimizer's numbers, or asks a scheduler for them
        self.stepped: list[Any] = []  # the schedulers that the call has stepped, in order
        self._namespaces: list[_Namespace] = []
        self._waiting: dict[str, list[Callable[[str], None]]] = defaultdict(list)  # for an attribute to be named
        self._modules: list[tuple[types.ModuleType, Source]] = []
        self._functions: dict[types.CodeType, list[types.FunctionType]] = defaultdict(list)
        self._cell_names: dict[types.CodeType, dict[str, str]] = defaultdict(dict)
        self._parents: dict[types.CodeType, types.CodeType] = {}
        self._entered: set[types.CodeType] = set()
        self._on_entry: dict[types.CodeType, list[Callable[[], None]]] = defaultdict(list)
        self.guard.item(Source("the default dtype", None), vars(dtypes), "_default")

    def knows(self, code: types.CodeType) -> bool:
        return code in self._functions or code in self._parents

    def may_read(self, name: str) -> bool:
        return name in self.names or self.probes

    def has_seen(self, value: object) -> bool:
        return (id(value), False) in self.seen or (id(value), True) in self.seen

    def enter(self, code: types.CodeType) -> None:
        """A function is about to run for the first time."""
        self._entered.add(code)
        for inner in bytecode.nested_code(code):
            self._parents.setdefault(inner, code)
        for action in self._on_entry.pop(code, ()):
            action()

    def use(self, frame: types.FrameType, use: bytecode.Use, line: str) -> None:
        """A line that uses a name is about to run."""
        source = Source(use.name, line)
        self.minds_offsets |= not {"as_strided", "storage_offset", "_base"}.isdisjoint((use.name, *use.attributes))
        self.probes |= use.kind == "probe"
        if use.kind in ("attribute", "probe"):
            self._name(use.name, line)
        elif use.kind == "cell":
            self._name_cell(frame.f_code, use.name, line)
        elif use.kind == "import":
            self.visit(sys.modules.get(use.name.partition(".")[0], ABSENT), source)
        else:
            value = self._hold_item(frame.f_globals, use.name, source, frame.f_builtins.get(use.name))
            attributes = list(use.attributes)
            while attributes and isinstance(value, types.ModuleType):
                source = source.then("." + attributes[0])
                getattr(value, attributes[0], None)  # NumPy, for one, imports a submodule when it is first named
                value = self._module_attribute(value, attributes.pop(0), source)
            self.visit(value, source)
            for name in attributes:
                self._name(name, line)

    def _hold_item(self, namespace: dict[str, Any], name: str, source: Source, default: Any = None) -> Any:
        """Guard an item, and return it to be visited."""
        if (id(namespace), name) in self.carried:
            return ABSENT
        self.guard.item(source, namespace, name)
        return namespace.get(name, default)

    def _follow_attribute(self, owner: object, name: str, source: Source) -> None:
        if (id(owner), name) not in self.carried:
            value = Attribute(owner, name).get()
            self.guard.attribute(source, owner, name, value)
            self.visit(value, source)

    def _name(self, name: str, line: str) -> None:
        if name in ("data_ptr", "_version"):
            self.refuse(f"reads `{name}`, which differs from call to call", line)
        if name in ("__dict__", "__getattribute__"):
            self._reflect(line)
        if name not in self.names:
            self.names[name] = line
            for follow in self._waiting.pop(name, ()):
                follow(line)
            for module, source in list(self._modules):
                self._follow_module(module, name, source)

    def _reflect(self, line: str) -> None:
        self.reflection, self.probes = line, True
        while self._waiting:
            for follow in self._waiting.popitem()[1]:
                follow(line)
        for module, source in self._modules:
            self.refuse(f"may read any attribute of the module {module.__name__}", source.line)

    def _when_named(self, name: str, follow: Callable[[str], None]) -> None:
        if line := self.names.get(name) or self.reflection:
            follow(line)
        else:
            self._waiting[name].append(follow)

    def _name_cell(self, code: types.CodeType, name: str, line: str) -> None:
        if name in code.co_freevars and name not in self._cell_names[code]:
            self._cell_names[code][name] = line
            for function in list(self._functions.get(code, ())):
                self._follow_cell(function, name, line)
            if code in self._parents:
                self._name_cell(self._parents[code], name, line)

    def _follow_cell(self, function: types.FunctionType, name: str, line: str) -> None:
        assert function.__closure__
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        self._follow_attribute(cell, "cell_contents", Source(name, line))

    def _module_attribute(self, module: types.ModuleType, name: str, source: Source) -> Any:
        if purity.package_of(module.__name__) in ("numbagrad", "math") and name not in vars(module):
            return getattr(module, name, None)
        return self._hold_item(vars(module), name, source)

    def _follow_module(self, module: types.ModuleType, name: str, source: Source) -> None:
        source = Source(f"{source.path}.{name}", self.names[name])
        self.visit(self._module_attribute(module, name, source), source)

    def visit(self, value: Any, source: Source) -> None:
        key = (id(value), source.line is None)
        if value is ABSENT or isinstance(value, purity.ATOMS) or key in self.seen:
            return
        self.seen[key] = value
        if len(self.seen) > MAX_VALUES:
            self.refuse(f"reaches more than {MAX_VALUES} Python values through `{source.path}`", source.line)
        elif any(value is function for function in purity.REFLECTIVE):
            self._reflect(source.line or "")
        elif purity.is_pure(value):
            return
        elif isinstance(value, types.ModuleType):
            self._visit_module(value, source)
        elif isinstance(value, type):
            self._visit_class(value, source)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, source)
        elif (parts := wrapped_by(value)) is not None:
            for part in parts:
                self.visit(part, source)
        else:
            self._visit_instance(value, source)

    def _visit_module(self, module: types.ModuleType, source: Source) -> None:
        self._modules.append((module, source))
        for name in list(self.names):
            self._follow_module(module, name, source)
        if self.reflection:
            self._reflect(self.reflection)

    def _visit_function(self, function: types.FunctionType, source: Source) -> None:
        if purity.is_ours(function):
            if not purity.is_trusted(function):
                self.refuse(f"calls `{source.path}`, which has effects that cannot be replayed", source.line)
            for cell in function.__closure__ or ():
                for value in gc.get_referents(cell):
                    self.visit(value, Source(source.path, None))
        elif purity.package_of(function.__module__) == "numpy":
            self.refuse(f"calls NumPy through `{source.path}`", source.line)
        elif function not in self._functions[function.__code__]:
            self._add_function(function, source)

    def _add_function(self, function: types.FunctionType, source: Source) -> None:
        code = function.__code__
        self._functions[code].append(function)
        source = Source(source.path, source.line or f"{code.co_filename}:{code.co_firstlineno}")

        def hold() -> None:
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                self.guard.attribute(source, function, name, getattr(function, name))
            self.visit((function.__defaults__, function.__kwdefaults__), source)

        if code in self._entered:
            hold()
        else:
            self._on_entry[code].append(hold)
        for name, line in list(self._cell_names.get(code, {}).items()):
            self._follow_cell(function, name, line)
        self._visit_attributes(vars(function), source, everything=False)

    def _visit_class(self, cls: type, source: Source) -> None:
        for base in cls.__mro__[1:]:
            self.visit(base, source)
        if purity.is_ours(cls) and purity.is_python_class(cls):
            if not purity.is_trusted(cls):
                self.refuse(f"uses `{source.path}`, which has effects that cannot be replayed", source.line)
            for name, value in vars(cls).items():
                # What all its instances share, such as global hooks; and the method that programs patch.
                if name == "forward" or (name.startswith("_") and isinstance(value, bool | list | cls)):
                    here = Source(f"{cls.__name__}.{name}", None)
                    self.visit(self._hold_item(class_dict(cls), name, here), here)
            shared = vars(sys.modules[cls.__module__]) if cls.__module__ in sys.modules else {}
            for name in [name for name in shared if name.startswith("_global_")]:  # the hooks of all modules
                self.visit(self._hold_item(shared, name, Source(name, None)), Source(name, None))
        elif purity.is_python_class(cls):
            namespace = self._visit_attributes(class_dict(cls), Source(cls.__name__, source.line), everything=False)
            for name, member in namespace.was.items():
                for function in functions_in(member):
                    namespace.free.discard(name)
                    self.visit(function, Source(f"{cls.__name__}.{name}", source.line))
        else:
            self.refuse(f"uses `{source.path}`, a {cls.__name__}, which cannot be guarded", source.line)

    def _visit_instance(self, value: Any, source: Source) -> None:
        cls: Any = type(value)
        if isinstance(value, Tensor):
            self._visit_tensor(value, source)
        elif purity.is_ours(cls) and hasattr(cls, "guard_with"):
            value.guard_with(self.guard, source)  # a user's op, which knows the names that it has compiled in
            return
        elif purity.is_ours(cls) and cls.__module__.startswith(("numbagrad.core", "numbagrad.ops")):
            return  # machinery, such as a generator or a formula, whose only state is in tensors and caches
        elif not (purity.is_python_class(cls) or purity.is_pure(cls)):
            if source.line or (callable(value) and not purity.is_ours(value)):
                verb = "calls" if callable(value) else "reads"
                self.refuse(f"{verb} `{source.path}`, a {cls.__name__}, which cannot be guarded", source.line)
            return
        self.visit(cls, source)
        self._visit_contents(value, source)
        if purity.is_python_class(cls) and not isinstance(value, Tensor):
            self.guard.class_of(source, value)
            self._visit_slots(value, source)
        if cls.__dictoffset__ and (purity.is_python_class(cls) or cls is types.SimpleNamespace):
            namespace = self._visit_attributes(vars(value), source, purity.is_ours(cls), library_names(cls))
            namespace.of_scheduler = purity.is_scheduler(value)

    def _visit_tensor(self, tensor: Tensor, source: Source) -> None:
        if (id(tensor), None) in self.carried:
            return
        if id(tensor) not in self.tensors:
            self.tensors[id(tensor)] = Reached(tensor, source, tensor._grad)
            self.guard.tensor(source, tensor)
            if tensor._base is not None:  # a write to which would change it
                self.guard.attribute(source, tensor, "grad_fn", tensor.grad_fn)
        elif source.line:
            self.guard.tensor(source, tensor)

    def _visit_contents(self, value: Any, source: Source) -> None:
        if isinstance(value, dict):
            was = dict(dict.items(value))
            free = {key for owner, key in self.carried if owner == id(value)}
            self._namespaces.append(_Namespace(value, was, free, source))
            for key, item in was.items():
                self.visit(key, source)
                if key not in free:
                    self.visit(item, source.then(f"[{key!r}]" if isinstance(key, str | int) else "[...]"))
            self.visit(getattr(value, "default_factory", None), source)
        elif isinstance(value, list | tuple | set | frozenset) and (id(value), None) not in self.carried:
            if isinstance(value, list):
                self.guard.elements(source, value)
            elif isinstance(value, set):
                self.guard.members(source, value)
            for i, item in enumerate(value):
                self.visit(item, source.then(f"[{i}]"))

    def _visit_slots(self, value: object, source: Source) -> None:
        def follow(name: str, line: str | None) -> None:
            self._follow_attribute(value, name, Source(f"{source.path}.{name}", line))

        for base in type(value).__mro__:
            for name, member in vars(base).items() if purity.is_python_class(base) else ():
                if isinstance(member, types.MemberDescriptorType):
                    self._when_named(name, functools.partial(follow, name))

    def _visit_attributes(
        self, mapping: dict[str, Any], source: Source, everything: bool, read: frozenset[str] = frozenset()
    ) -> _Namespace:
        """Follow those that the library may read, and each other once it is named."""
        namespace = _Namespace(mapping, dict(mapping), set(mapping), source)
        self._namespaces.append(namespace)

        def follow(name: str, line: str | None) -> None:
            here = Source(f"{source.path}.{name}", line)
            if line and namespace.was[name] is mapping.get(name):
                self.guard.item(here, mapping, name)  # of its own, so that a change can be put down to this line
            if not line or namespace.was[name] is not mapping.get(name):
                namespace.free.discard(name)
            self.visit(namespace.was[name], here)

        for name in [name for name in mapping if (id(mapping), name) not in self.carried]:
            if everything or name in read:
                follow(name, None)
            self._when_named(name, functools.partial(follow, name))
        return namespace

    def sealed(self, live: set[tuple[int, str]]) -> Guard:
        """The guard. `live` hyperparameters and stepped schedulers are left free, unless the call can read them."""
        read = {id(namespace.mapping) for namespace in self._namespaces if namespace.source.line}
        live = {(owner, key) for owner, key in live if not self.reads_groups and owner not in read}
        for namespace in self._namespaces:
            loose = {key for owner, key in live if owner == id(namespace.mapping)}
            if namespace.of_scheduler and self.stepped and not self.reads_groups and not self.reflection:
                loose = namespace.was.keys() - self.names.keys()
            # A defaultdict that grows is most likely an optimizer's state being set up, which is no lasting fault.
            source = (
                namespace.source._replace(line=None) if type(namespace.mapping) is defaultdict else namespace.source
            )
            self.guard.entries(source, namespace.mapping, namespace.was, namespace.free | loose)
        self.guard.seal()
        return self.guard
