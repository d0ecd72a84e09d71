"""Data loading, checkpointing and other tools."""

import importlib.util
from typing import Any

from numbagrad.core.observer import unwatched as _unwatched


def __getattr__(name: str) -> Any:
    """Each is imported on first use."""
    with _unwatched():  # the import system's hooks may be anyone's
        if not name.startswith("__") and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
