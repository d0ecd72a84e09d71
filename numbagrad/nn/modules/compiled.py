"""What `compile` makes of a Module."""

from collections.abc import Callable
from typing import Any

from numbagrad.nn.modules.module import Module


class OptimizedModule(Module):
    """Calls the compiled module. As in PyTorch, the original is the child `_orig_mod`, and lends its attributes."""

    def __init__(self, module: Module, compiled: Callable[..., Any]) -> None:
        super().__init__()
        vars(self).update(forward=compiled, training=module.training)
        self.add_module("_orig_mod", module)

    def __getattr__(self, name: str) -> Any:
        if "_orig_mod" not in vars(self):
            raise AttributeError(name)
        return getattr(self.forward if name in ("explain", "programs") else self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or "_orig_mod" not in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)
