"""Data loading, checkpointing and other tools."""

from types import ModuleType

from numbagrad.compat import module_paths
from numbagrad.core import observer
from numbagrad.core.tensor import Tensor
from numbagrad.runtime import abi


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange all that two tensor objects hold, and their classes. Neither may be in a graph that is still needed."""
    observer.unreplayable("swaps two tensors")
    for name in ("__class__", "__dict__", *abi.TensorSlots.__slots__):
        first, second = getattr(t1, name), getattr(t2, name)
        setattr(t1, name, second)
        setattr(t2, name, first)


def __getattr__(name: str) -> ModuleType:
    """Import a submodule on first use."""
    return module_paths.import_child(__name__, name)
