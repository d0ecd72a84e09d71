"""Packages that only some features need."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(packages: str, feature: str) -> Iterator[None]:
    """Surrounds the import of an optional package, and says how to install it if that fails."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{feature} needs: pip install {packages}") from error
