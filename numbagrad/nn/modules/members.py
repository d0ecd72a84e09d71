"""A module's parameters, buffers and children: how they are assigned, found and walked."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn.parameter import Buffer

if TYPE_CHECKING:
    from numbagrad.nn.modules.module import Module

TABLES = ("_parameters", "_buffers", "_modules")


class Table(dict[str, Any]):
    """A dict whose entries are also in its module's `__dict__`, so that `self.weight` is a plain attribute.

    It holds the module weakly: a model is freed as soon as it is dropped. Shallow copies of a module share its tables.
    """

    __slots__ = ("_owners",)

    def __init__(self, owner: object, entries: Mapping[str, Any]) -> None:
        self._owners = [weakref.ref(owner)]
        self.update(entries)

    def _living(self) -> list[object]:
        return [owner for reference in self._owners if (owner := reference()) is not None]

    def share_with(self, module: object) -> None:
        if not any(owner is module for owner in self._living()):
            self._owners = [*map(weakref.ref, self._living()), weakref.ref(module)]
            self.update(self)

    def withdraw_from(self, module: object) -> None:
        self._owners = [weakref.ref(owner) for owner in self._living() if owner is not module]
        for name in self:
            vars(module).pop(name, None)

    def _hide(self, name: str) -> None:
        for owner in self._living():
            vars(owner).pop(name, None)

    def __setitem__(self, name: str, value: Any) -> None:
        dict.__setitem__(self, name, value)
        for reference in self._owners:
            if (owner := reference()) is not None and not hasattr(type(owner), name):  # the class's own come first
                owner.__dict__[name] = value

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._hide(name)

    def pop(self, name: str, /, *default: Any) -> Any:
        if name in self:
            self._hide(name)
        return super().pop(name, *default)

    def popitem(self) -> tuple[str, Any]:
        name, value = super().popitem()
        self._hide(name)
        return name, value

    def clear(self) -> None:
        while self:
            self.popitem()

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        self[name] = self.get(name, default)
        return self[name]

    def __reduce__(self) -> Any:
        return dict, (), None, None, iter(self.items())


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members:
    """The part of Module that keeps its tree."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        vars(self).update({name: Table(self, {}) for name in TABLES}, _non_persistent_buffers_set=set())

    def _table(self, name: str) -> Table:
        """For writing. It may have come with another module's `__dict__`."""
        table: Table = self.__dict__[name]
        if not table._owners or table._owners[0]() is not self:
            table.share_with(self)
        return table

    def _check_new(self, kind: str, name: str, value: object, table: str, expected: type) -> None:
        if table not in vars(self):
            raise AttributeError(f"cannot assign {kind} before Module.__init__() call")
        if not isinstance(name, str):
            raise TypeError(f"{kind} name should be a string. Got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"{kind} name can't be empty or contain '.', got {name!r}")
        if name not in vars(self)[table] and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        if value is not None and not isinstance(value, expected):
            wanted = "Module" if expected is Members else expected.__name__
            raise TypeError(f"cannot assign '{type(value).__name__}' as {kind} '{name}' ({wanted} or None expected)")

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._check_new("parameter", name, param, "_parameters", Parameter)
        if param is not None and param.grad_fn is not None:
            raise ValueError(f"Cannot assign non-leaf Tensor to parameter '{name}': compute it in forward() instead")
        self._table("_parameters")[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. Only a persistent buffer goes into `state_dict()`."""
        self._check_new("buffer", name, tensor, "_buffers", Tensor)
        self._table("_buffers")[name] = tensor
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._check_new("child module", name, module, "_modules", Members)
        self._table("_modules")[name] = module

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            self._make_room(name, value, "_parameters", Parameter)
            self.register_parameter(name, value)
        elif isinstance(value, Members) or name in attributes.get("_modules", ()):
            self._make_room(name, value, "_modules", Members)
            if value is not None and not isinstance(value, Members):
                raise TypeError(
                    f"cannot assign '{type(value).__name__}' as child module '{name}' (Module or None expected)"
                )
            self._table("_modules")[name] = value
        elif isinstance(value, Tensor) and isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif name in attributes.get("_buffers", ()):
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        elif name in TABLES:
            if isinstance(old := attributes.get(name), Table):
                old.withdraw_from(self)
            attributes[name] = Table(self, value)
        else:
            super().__setattr__(name, value)
            for table in TABLES if name == "__dict__" else ():
                if table in value:
                    self._table(table)

    def _make_room(self, name: str, value: object, table: str, expected: type) -> None:
        """A new parameter or child takes the place of any other kind of attribute."""
        if table not in vars(self):
            raise AttributeError(f"cannot assign '{name}' before Module.__init__() call")
        if isinstance(value, expected) and name in vars(self) and name not in vars(self)[table]:
            delattr(self, name)

    def __getattr__(self, name: str) -> Any:
        for table in TABLES:
            if name in self.__dict__.get(table, ()):
                return self.__dict__[table][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __delattr__(self, name: str) -> None:
        self._non_persistent_buffers_set.discard(name)
        for table in map(self._table, TABLES):
            if name in table:
                del table[name]
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if not name[0].isdigit()]

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        tables = {table: dict(vars(self)[table]) for table in TABLES}
        mirrored = set().union(*tables.values())
        return {name: value for name, value in vars(self).items() if name not in mirrored} | tables

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).update({name: Table(self, state[name]) for name in TABLES})

    def get_submodule(self, target: str) -> Module:
        """The descendant at a dotted path."""
        module: Any = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Members):
                raise AttributeError(f"`{name}` is not an nn.Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        if not target or not isinstance(module, Members):
            raise ValueError(f"set_submodule needs a path and an nn.Module, but got {target!r} and {type(module)}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def _get_member(self, target: str, table: str, kind: str) -> Any:
        path, _, name = target.rpartition(".")
        members = vars(self.get_submodule(path))[table]
        if name not in members:
            raise AttributeError(f"`{target}` is not {kind} of {type(self).__name__}")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        return self._get_member(target, "_parameters", "an nn.Parameter")

    def get_buffer(self, target: str) -> Tensor:
        return self._get_member(target, "_buffers", "a buffer")

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = set()
        for name, module in self._modules.items():
            if module is not None and id(module) not in seen:
                seen.add(id(module))
                yield name, module

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and its descendants, each before its children."""
        memo = set() if memo is None else memo
        stack: list[tuple[str, Any]] = [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if module is not None and module not in memo:
                if remove_duplicate:
                    memo.add(module)
                yield path, module
                stack += [(joined(path, name), child) for name, child in reversed(module._modules.items())]

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Any],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[Any]:
        seen = set()
        for path, module in self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name, tensor in get_members_fn(module):
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield joined(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(lambda module: module._parameters.items(), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        if not recurse or type(self).named_parameters is not Members.named_parameters:
            return (parameter for _, parameter in self.named_parameters(recurse=recurse))
        found: dict[int, Any] = {}
        _collect_parameters(self, found, set())
        return (parameter for parameter in found.values())

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Any) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self


def _collect_parameters(module: Members, found: dict[int, Any], visited: set[int]) -> None:
    """Training loops ask for the parameters at every step, so this walk builds no names."""
    visited.add(id(module))
    for parameter in module._parameters.values():
        if parameter is not None:
            found[id(parameter)] = parameter
    for child in module._modules.values():
        if child is not None and id(child) not in visited:
            _collect_parameters(child, found, visited)
