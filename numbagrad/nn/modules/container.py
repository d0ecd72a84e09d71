"""Modules that hold other modules, or parameters, as a list or a dict."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self, SupportsIndex, TypeAlias, TypeVar, overload

from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn.modules.module import Module, outline

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

Entries: TypeAlias = "Mapping[str, object] | Iterable[tuple[str, object]] | ParameterDict"
Item = TypeVar("Item")
AnySequence = TypeVar("AnySequence", bound="_ModuleSequence")


def _position(index: SupportsIndex, length: int) -> int:
    position: int = operator.index(index)
    if not -length <= position < length:
        raise IndexError(f"index {index} is out of range, as the length is {length}")
    return position % length


def _pairs(entries: Any) -> list[tuple[str, Any]]:
    return list(entries.items() if hasattr(entries, "items") else entries)


def _renumber(sequence: Module, modules: list[Module]) -> None:
    sequence._modules.clear()
    sequence._modules.update({str(index): module for index, module in enumerate(modules)})


class _ModuleSequence(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self._modules.values())
        del modules[index]
        _renumber(self, modules)

    def append(self, module: Module) -> Self:
        """Add a module at the end. Returns the container."""
        self.add_module(str(len(self)), module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before position `index`, and name all the children by position again."""
        if not isinstance(module, Module | None):
            raise TypeError(f"{type(self).__name__} holds modules, but got {type(module).__name__}")
        modules = list(self._modules.values())
        modules.insert(index, module)
        _renumber(self, modules)
        return self

    @overload
    def pop(self, key: int) -> Module: ...
    @overload
    def pop(self, key: slice) -> Self: ...
    def pop(self, key: int | slice) -> Module:
        """Remove and return the module at a position, or those in a slice. The rest are named by position again."""
        removed = self[key]  # type: ignore[index]
        del self[key]
        return removed


def _add_all(sequence: AnySequence, modules: Iterable[Module]) -> AnySequence:
    for index, module in enumerate(list(modules), len(sequence)):
        sequence.add_module(str(index), module)
    return sequence


class Sequential(_ModuleSequence):
    """Calls its modules in turn, each on the last one's output.

    They are given as arguments, and named "0", "1", ..., or by name in one OrderedDict. It can be indexed and sliced,
    and `+` and `*` join and repeat it without copying the modules.

    >>> model = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2))
    >>> model(numbagrad.ones(5, 4)).shape, model[1]
    (torch.Size([5, 2]), ReLU())
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            return type(self)(OrderedDict(list(self._modules.items())[index]))
        return self._get_item_by_idx(self._modules.values(), index)

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, self._get_item_by_idx(self._modules.keys(), index), module)

    def _get_item_by_idx(self, iterator: Iterable[Item], idx: int) -> Item:
        return list(iterator)[_position(idx, len(self))]

    def extend(self, sequential: Iterable[Module]) -> Self:
        """Append each of the modules. Returns the container."""
        for module in list(sequential):
            self.append(module)
        return self

    def __iadd__(self, other: Sequential) -> Self:
        return _add_all(self, other)

    def __imul__(self, count: int) -> Self:
        return _add_all(self, list(self * count)[len(self) :])

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added to a Sequential, but got {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if count <= 0:
            raise ValueError(f"a Sequential can be repeated only a positive number of times, but got {count}")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__


class ModuleList(_ModuleSequence):
    """A list whose modules are registered as children, as those in a plain list are not. It has no `forward`."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return self._modules[self._get_abs_string_index(index)]

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, self._get_abs_string_index(index), module)

    def _get_abs_string_index(self, idx: int) -> str:
        return str(_position(idx, len(self)))

    def extend(self, modules: Iterable[Module]) -> Self:
        """Append each of the modules. Returns the list."""
        return _add_all(self, modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def __repr__(self) -> str:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return outline(self, lines)


class ModuleDict(Module):
    """A dict whose modules are registered as children, in the order of insertion. It has no `forward`."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __getitem__(self, key: str) -> Module:
        return self._modules[key]

    def __setitem__(self, key: str, value: Module) -> None:
        self.add_module(key, value)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def keys(self) -> KeysView[str]:
        """The modules' names."""
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        """The modules."""
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        """(name, module) for each module."""
        return self._modules.items()

    def pop(self, key: str) -> Module:
        """Remove a module and return it."""
        module = self[key]
        del self[key]
        return module

    def clear(self) -> None:
        """Remove every module."""
        self._modules.clear()

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | ModuleDict) -> None:
        """Add or replace modules, from a mapping or from (name, module) pairs."""
        for key, module in _pairs(modules):
            self[key] = module


def _as_parameter(value: object) -> object:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe(key: object, value: object, kind: str | None = None) -> str:
    if not isinstance(value, Tensor):
        return f"  ({key}): Object of type: {type(value).__name__}"
    size = "x".join(map(str, value.shape))
    return f"  ({key}): {type(value).__name__} containing: [{kind or value.dtype} of size {size}]"


class ParameterList(Module):
    """A list whose tensors become registered parameters, named "0", "1", ... It may hold other objects too."""

    __reads_all__ = True

    def __init__(self, values: Iterable[object] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return getattr(self, self._get_abs_string_index(index))

    def __setitem__(self, index: int, value: object) -> None:
        setattr(self, self._get_abs_string_index(index), _as_parameter(value))

    def _get_abs_string_index(self, idx: int) -> str:
        return str(_position(idx, len(self)))

    def append(self, value: object) -> Self:
        """Add a value at the end, making a Parameter of a tensor. Returns the list."""
        self._size += 1
        self[self._size - 1] = value
        return self

    def extend(self, values: Iterable[object]) -> Self:
        """Append each of the values. Returns the list."""
        if isinstance(values, Tensor):
            raise TypeError("ParameterList.extend takes several values, but got one tensor: use append")
        for value in list(values):
            self.append(value)
        return self

    def __iadd__(self, values: Iterable[object]) -> Self:
        return self.extend(values)

    def extra_repr(self) -> str:
        return "\n".join(_describe(index, value) for index, value in enumerate(self))


class _MissingKey(KeyError, AttributeError):
    """Callers expect a KeyError from a dict, but PyTorch's ParameterDict raises AttributeError. This is both."""


class ParameterDict(Module):
    """A dict whose tensors become registered parameters. Those given in a plain dict are sorted by key."""

    __reads_all__ = True

    def __init__(self, parameters: Entries | None = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def _key_to_attr(self, key: str) -> str:
        if not isinstance(key, str):
            raise TypeError(f"the keys of a ParameterDict are strings, but got {type(key).__name__}")
        return key

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise _MissingKey(key)
        return getattr(self, self._key_to_attr(key))

    def __setitem__(self, key: str, value: object) -> None:
        setattr(self, self._key_to_attr(key), _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, self._key_to_attr(key))

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def keys(self) -> KeysView[str]:
        """The names, in the order of insertion."""
        return self._keys.keys()

    def values(self) -> list[Any]:
        """The values, as a list."""
        return [self[key] for key in self._keys]

    def items(self) -> list[tuple[str, Any]]:
        """(name, value) for each entry, as a list."""
        return [(key, self[key]) for key in self._keys]

    def pop(self, key: str) -> Any:
        """Remove an entry and return its value."""
        value = self[key]
        del self[key]
        return value

    def clear(self) -> None:
        """Remove every entry."""
        for key in list(self._keys):
            del self[key]

    def update(self, parameters: Entries) -> None:
        """Add or replace entries: from an OrderedDict or from pairs in their order, or from a dict sorted by key."""
        unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        for key, value in sorted(_pairs(parameters)) if unordered else _pairs(parameters):
            self[key] = value

    def fromkeys(self, keys: Iterable[str], default: object = None) -> ParameterDict:
        """A new ParameterDict with `default` under each key."""
        return ParameterDict((key, default) for key in keys)

    def get(self, key: str, default: object = None) -> Any:
        """The value under `key`, or `default` if there is none."""
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: object = None) -> Any:
        """The value under `key`, which is first set to `default` if there is none."""
        self[key] = self.get(key, default)
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        """Remove the newest entry and return it as (name, value)."""
        key, _ = self._keys.copy().popitem()
        return key, self.pop(key)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __ior__(self, other: Entries) -> Self:
        self.update(other)
        return self

    def __or__(self, other: Entries) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ror__(self, other: Entries) -> ParameterDict:
        return ParameterDict(other).__ior__(self)

    def copy(self) -> ParameterDict:
        """A new ParameterDict that holds the same parameters."""
        return ParameterDict(self.items())

    def extra_repr(self) -> str:
        return "\n".join(_describe(key, x, x.type() if isinstance(x, Tensor) else None) for key, x in self.items())
