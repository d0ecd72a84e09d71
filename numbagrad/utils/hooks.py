"""PyTorch's home for the handle that takes a registered hook away again."""

from numbagrad.autograd.handles import Hooks, RemovableHandle, add_hook

__effects__ = "guarded"

__all__ = ["Hooks", "RemovableHandle", "add_hook"]
