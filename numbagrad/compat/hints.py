"""What programs tell PyTorch's compiler and tracer, or ask of them. Neither is running, so nothing changes."""

import contextlib
from typing import Any


def no(*args: object, **kwargs: object) -> bool:
    """Always False: numbagrad has no such feature."""
    return False


def ignored(*args: object, **kwargs: object) -> None:
    """A request that there is nothing to apply to."""


def unchanged(function: object = None, *args: object, **options: object) -> Any:
    """A decorator, with or without options, that hands back what it is given."""
    return unchanged if function is None or isinstance(function, str) else function


def nothing_within(*args: object, **kwargs: object) -> contextlib.nullcontext[None]:
    """A context manager for a switch that there is nothing to apply to."""
    return contextlib.nullcontext()
