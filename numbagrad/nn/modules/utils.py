"""Settings that are one value, or one for each axis. Programs import the private names from PyTorch too."""

import functools
from collections.abc import Iterable
from typing import Any


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


_single, _pair, _triple, _quadruple = (functools.partial(repeated, count=count) for count in range(1, 5))
