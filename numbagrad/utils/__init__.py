"""Data loading, checkpointing and other tools."""

import importlib.util
from typing import Any

from numbagrad.core.observer import unwatched as _unwatched


def __getattr__(name: str) -> Any:
    """Import a submodule on first use."""
    with _unwatched():  # other packages' import hooks run here, and `compile` must not follow them
        if not name.startswith("__") and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
