"""Helpers for layers' settings and state. Programs import the private names from PyTorch too."""

import functools
from collections.abc import Callable, Iterable
from typing import Any


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return functools.partial(repeated, count=n)


_single, _pair, _triple, _quadruple = map(_ntuple, range(1, 5))


def unusual(module: object, **defaults: Any) -> list[str]:
    """For a repr: the settings that differ from their defaults."""
    return [f"{name}={value}" for name, usual in defaults.items() if (value := getattr(module, name, usual)) != usual]


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strip a prefix such as "module." from the keys, in place."""
    metadata = getattr(state_dict, "_metadata", {})
    for table, end in ((state_dict, ""), (metadata, ".")):
        for key in [key for key in table if (key + end).startswith(prefix)]:
            table[key[len(prefix) :]] = table.pop(key)
