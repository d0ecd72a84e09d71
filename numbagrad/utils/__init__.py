"""Data loading, checkpointing and other tools."""

import importlib.util
from typing import Any


def __getattr__(name: str) -> Any:
    """Each is imported on first use."""
    if not name.startswith("__") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
