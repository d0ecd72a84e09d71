"""A module's parameters, buffers and children: how they are found and walked, and the checks on a new one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from numbagrad.core.tensor import Parameter, Tensor

if TYPE_CHECKING:
    from numbagrad.nn.modules.module import Module

TABLES = ("_parameters", "_buffers", "_modules")


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members:
    """The part of Module that keeps its tree."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for table in TABLES:
            if name in attributes.get(table, ()):
                return attributes[table][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __delattr__(self, name: str) -> None:
        for table in (self._parameters, self._buffers, self._modules):
            if name in table:
                del table[name]
                return self._non_persistent_buffers_set.discard(name)
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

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

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        if not isinstance(found := getattr(self.get_submodule(path), name), Parameter):
            raise AttributeError(f"`{target}` is not an nn.Parameter of {type(self).__name__}")
        return found

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        if name not in (owner := self.get_submodule(path))._buffers:
            raise AttributeError(f"`{target}` is not a buffer of {type(self).__name__}")
        return getattr(owner, name)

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
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self  # type: ignore[misc]
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, joined(prefix, name), remove_duplicate)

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
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, module in owners:
            for name, tensor in get_members_fn(module):
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield joined(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(
            lambda module: module._parameters.items(), prefix=prefix, recurse=recurse, remove_duplicate=remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(
            lambda module: module._buffers.items(), prefix=prefix, recurse=recurse, remove_duplicate=remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        found: dict[int, Any] = {}
        usual = is_usual(self, "named_parameters") and is_usual(self, "_named_members")
        if recurse and usual and _collect_parameters(self, found, set()):
            yield from found.values()
        else:
            yield from (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Any) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self


def _check_type(module: Members, kind: str, name: str, value: object, table: str, expected: type) -> None:
    if table not in vars(module):
        raise AttributeError(f"cannot assign {kind} '{name}' before Module.__init__() call")
    if value is not None and not isinstance(value, expected):
        raise TypeError(f"the {kind} '{name}' must be a {expected.__name__} or None, but got {type(value).__name__}")


def check_new(module: Members, kind: str, name: str, value: object, table: str, expected: type) -> None:
    _check_type(module, kind, name, value, table, expected)
    if not isinstance(name, str):
        raise TypeError(f"{kind} name should be a string. Got {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"{kind} name can't be empty or contain '.', got {name!r}")
    if name not in vars(module)[table] and hasattr(module, name):
        raise KeyError(f"attribute '{name}' already exists")


def make_room(module: Members, kind: str, name: str, value: object, table: str, expected: type) -> None:
    """A new parameter or child takes the place of any other kind of attribute."""
    _check_type(module, kind, name, value, table, expected)
    attributes = vars(module)
    for place in (attributes, *[attributes[other] for other in TABLES if other != table]):
        if name in place:
            del place[name]
    module._non_persistent_buffers_set.discard(name)


def is_usual(module: Members, method: str, base: type = Members) -> bool:
    """Whether neither its class nor the module itself overrides the base's method."""
    return getattr(type(module), method) is getattr(base, method) and method not in module.__dict__


def _collect_parameters(module: Members, found: dict[int, Any], visited: set[int]) -> bool:
    """Training loops ask for the parameters at every step, so this walk builds no names. It gives up at an override."""
    attributes = module.__dict__
    if type(module).named_modules is not Members.named_modules or "named_modules" in attributes:
        return False
    visited.add(id(module))
    for parameter in attributes["_parameters"].values():
        if parameter is not None:
            found[id(parameter)] = parameter
    for child in attributes["_modules"].values():
        if child is not None and id(child) not in visited and not _collect_parameters(child, found, visited):
            return False
    return True
