"""Helpers for layers' settings and state. Programs import the private names from PyTorch too."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from numbagrad.core.tensor import Tensor

Value = TypeVar("Value")


def repeated(value: object, count: int) -> tuple[Any, ...]:
    """An iterable as a tuple, or any other value `count` times."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _ntuple(n: int) -> Callable[[object], tuple[Any, ...]]:
    return functools.partial(repeated, count=n)


_single, _pair, _triple, _quadruple = map(_ntuple, range(1, 5))


def unusual(module: object, **defaults: object) -> list[str]:
    """For a repr: the settings that differ from their defaults."""
    return [f"{name}={value}" for name, usual in defaults.items() if (value := getattr(module, name, usual)) != usual]


def showing(*names: str, inplace: bool = False) -> Callable[[Any], str]:
    """An `extra_repr` that lists these settings. With `inplace`, it adds "inplace=True" where that is set."""

    def extra_repr(self: Any) -> str:
        settings = [f"{name}={getattr(self, name)!r}" for name in names]
        return ", ".join(settings + ["inplace=True"] * bool(inplace and self.inplace))

    return extra_repr


def rank_among(layer: object, *classes: type) -> int:
    """1, 2 or 3: the position among `classes` of the one that the layer is an instance of."""
    return next(rank for rank, cls in enumerate(classes, 1) if isinstance(layer, cls))


def check_rank(input: Tensor, *ranks: int) -> None:
    """Raise ValueError unless the input has one of these numbers of axes."""
    if input._layout.ndim not in ranks:
        raise ValueError(
            f"the input must have {' or '.join(map(str, ranks))} axes, but its shape is {list(input.shape)}"
        )


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Value], prefix: str) -> None:
    """Strip a prefix such as "module." from the keys, in place."""
    metadata = getattr(state_dict, "_metadata", {})
    for table, end in ((state_dict, ""), (metadata, ".")):
        for key in [key for key in table if (key + end).startswith(prefix)]:
            table[key[len(prefix) :]] = table.pop(key)
