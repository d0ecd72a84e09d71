"""A module's parameters, buffers and children: how they are found and walked, and the checks on a new one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from numbagrad.core.tensor import Parameter, Tensor

if TYPE_CHECKING:
    from numbagrad.nn.modules.module import Module

TABLES = ("_parameters", "_buffers", "_modules")


def joined(prefix: str, name: str) -> str:
    """The dotted path of `name` under `prefix`, which may be empty."""
    return f"{prefix}.{name}" if prefix else name


class Members:
    """The part of Module that finds and walks its parameters, buffers and descendants."""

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
        """The descendant at a dotted path, such as "encoder.layers.0". The empty path is the module itself."""
        module: Any = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Members):
                raise AttributeError(f"'{name}' in the path '{target}' is a {type(module).__name__}, not a Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path, whose parent must exist. With `strict`, it must replace one."""
        if not target or not isinstance(module, Members):
            raise ValueError(f"set_submodule needs a path and an nn.Module, but got {target!r} and {type(module)}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path, such as "encoder.norm.weight"."""
        path, _, name = target.rpartition(".")
        if not isinstance(found := getattr(self.get_submodule(path), name), Parameter):
            raise AttributeError(f"'{target}' of {type(self).__name__} is a {type(found).__name__}, not a Parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path, such as "norm.running_mean"."""
        path, _, name = target.rpartition(".")
        if name not in (owner := self.get_submodule(path))._buffers:
            raise AttributeError(f"{type(self).__name__} has no buffer '{target}'")
        return getattr(owner, name)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """(name, child) for each direct child. One that has several names comes once."""
        seen = set()
        for name, module in self._modules.items():
            if module is not None and id(module) not in seen:
                seen.add(id(module))
                yield name, module

    def children(self) -> Iterator[Module]:
        """The direct children, each once."""
        return (module for _, module in self.named_children())

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """(path, module) for this module and its descendants, each before its children.

        Paths start with `prefix`, and modules in `memo` are skipped. With `remove_duplicate`, a module that has several
        paths comes only under the first.

        >>> [path for path, _ in nn.Sequential(nn.Sequential(nn.ReLU()), nn.Tanh()).named_modules()]
        ['', '0', '0.0', '1']
        """
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self  # type: ignore[misc]
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, joined(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and its descendants, in the order of `named_modules`."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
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
        """(path, parameter) for the module's own parameters and, with `recurse`, its descendants'.

        Paths start with `prefix`. With `remove_duplicate`, a tied parameter comes only under its first path.

        >>> [path for path, _ in nn.Sequential(nn.Linear(2, 3)).named_parameters()]
        ['0.weight', '0.bias']
        """
        return self._named_members(
            lambda module: module._parameters.items(), prefix=prefix, recurse=recurse, remove_duplicate=remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """(path, buffer) for each buffer, persistent or not. The options are those of `named_parameters`."""
        return self._named_members(
            lambda module: module._buffers.items(), prefix=prefix, recurse=recurse, remove_duplicate=remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The module's parameters and, with `recurse`, its descendants'. A tied one comes once."""
        found: dict[int, Parameter] = {}
        usual = is_usual(self, "named_parameters") and is_usual(self, "_named_members")
        if recurse and usual and _collect_parameters(self, found, set()):
            yield from found.values()
        else:
            yield from (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The module's buffers and, with `recurse`, its descendants'. A shared one comes once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on this module and every descendant, children first. Returns the module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self


def _check_type(module: Members, kind: str, name: str, value: object, table: str, expected: type) -> None:
    if table not in vars(module):
        raise AttributeError(f"the {kind} '{name}' was set before Module.__init__() call: run super().__init__() first")
    if value is not None and not isinstance(value, expected):
        raise TypeError(f"the {kind} '{name}' must be a {expected.__name__} or None, but got {type(value).__name__}")


def check_new(module: Members, kind: str, name: str, value: object, table: str, expected: type) -> None:
    """Raise unless `value` can be registered under `name` in the dict that `table` names."""
    _check_type(module, kind, name, value, table, expected)
    if not isinstance(name, str):
        raise TypeError(f"a {kind} is named by a string, but got {name!r}")
    if not name or "." in name:
        raise KeyError(f"a {kind} needs a name that is not empty and has no dot, but got {name!r}")
    if name not in vars(module)[table] and hasattr(module, name):
        raise KeyError(f"cannot add the {kind} '{name}': an attribute with that name already exists")


def make_room(module: Members, kind: str, name: str, value: object, table: str, expected: type) -> None:
    """Remove any other kind of attribute with this name, which a new parameter or child replaces."""
    _check_type(module, kind, name, value, table, expected)
    attributes = vars(module)
    for place in (attributes, *[attributes[other] for other in TABLES if other != table]):
        if name in place:
            del place[name]
    module._non_persistent_buffers_set.discard(name)


def is_usual(module: Members, method: str, base: type = Members) -> bool:
    """Whether neither its class nor the module itself overrides the base's method."""
    return getattr(type(module), method) is getattr(base, method) and method not in module.__dict__


def _collect_parameters(module: Members, found: dict[int, Parameter], visited: set[int]) -> bool:
    """Add the parameters to `found` without building their names, since training loops ask at every step.

    Returns False if a module overrides `named_modules`, so that the caller must take the slow way.
    """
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
