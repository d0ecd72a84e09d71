"""Data loading, checkpointing and other tools."""

from types import ModuleType

from numbagrad.compat import module_paths


def __getattr__(name: str) -> ModuleType:
    """Import a submodule on first use."""
    return module_paths.import_child(__name__, name)
