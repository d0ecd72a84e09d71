"""What `compile` makes of a Module."""

from collections.abc import Callable
from typing import Any

from numbagrad.compat.unsupported import MEMBERS
from numbagrad.nn.modules.module import Module


class OptimizedModule(Module):
    """Calls the compiled module. As in PyTorch, the original is the child `_orig_mod`, and lends its attributes."""

    def __init__(self, module: Module, compiled: Callable[..., object]) -> None:
        super().__init__()
        self._orig_mod, self.forward = module, compiled

    @property
    def training(self) -> bool:
        return self._orig_mod.training

    @training.setter
    def training(self, mode: bool) -> None:
        self._orig_mod.training = mode

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod":
            return super().__getattr__(name)
        if name in ("explain", "programs") and not hasattr(self._orig_mod, name):
            return getattr(self.forward, name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: object) -> None:
        if _is_own(self, name):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        if _is_own(self, name):
            super().__delattr__(name)
        else:
            delattr(self._orig_mod, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return True


def _is_own(module: OptimizedModule, name: str) -> bool:
    return name == "_orig_mod" or hasattr(type(module), name)


def _wrap(module: Module, compiled: Callable[..., object]) -> Module:
    return OptimizedModule(module, compiled)


Module.__compiled_as__ = _wrap  # `compile` looks this up, since the compiler may not import nn
for _path in ("numbagrad._dynamo", "numbagrad._dynamo.eval_frame"):  # where libraries look for it, to unwrap one
    MEMBERS[_path]["OptimizedModule"] = OptimizedModule
