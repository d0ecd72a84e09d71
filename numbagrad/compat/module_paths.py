"""Programs import from the files that PyTorch defines things in, which are not always ours."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from numbagrad.core.observer import unwatched
from numbagrad.runtime.overridable import Function

DEFINED_IN = "__defined_in__"
_IN_COMPAT = "__config__ __future__ _utils accelerator amp backends cpu cuda jit mps types xpu"


class Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Other names for modules and all below them. An alias is the very same module, so each class exists once."""

    def __init__(self, real_names: dict[str, str]) -> None:
        self.real_names = real_names

    def real_name(self, name: str) -> str | None:
        alias = name
        while alias and alias not in self.real_names:
            alias = alias.rpartition(".")[0]
        return self.real_names[alias] + name.removeprefix(alias) if alias else None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        real = self.real_name(name)
        if real is None:
            return None
        if real not in sys.modules and not importlib.util.find_spec(real):
            raise ModuleNotFoundError(f"No module named '{name}' in numbagrad", name=name)
        return importlib.machinery.ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        self.load(module.__name__)

    def load(self, name: str) -> None:
        """Import the module that an alias stands for, and put it under that name."""
        real = self.real_name(name)
        assert real
        sys.modules[name] = importlib.import_module(real)
        # Importing a loaded submodule afresh would overwrite any function of the same name in its package.
        for loaded, module in list(sys.modules.items()):
            if loaded.startswith(real + "."):
                sys.modules.setdefault(name + loaded.removeprefix(real), module)


def also_as(module: str, children: str) -> None:
    """Make a module answer to these paths below itself: `optim.adamw.AdamW` is `optim.AdamW`."""
    target = sys.modules[module]
    for child in children.split():
        sys.modules[f"{module}.{child}"] = target
        vars(target).setdefault(child.rpartition(".")[2], target)


def import_child(package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`: its submodule of that name, or else an AttributeError."""
    with unwatched():  # other packages' import hooks run here, and `compile` must not follow them
        if (
            name.isidentifier()
            and (name[:2] != "__" or name in _PATHS)
            and importlib.util.find_spec(f"{package}.{name}")
        ):
            return importlib.import_module(f"{package}.{name}")
    raise AttributeError(f"module '{package}' has no attribute '{name}'")


def publish(path: str) -> None:
    """Have pickles name a namespace's classes and functions by it, so that their files are free to move.

    The first namespace to publish one has it. Layers are left alone, as their files have PyTorch's names.
    """
    namespace = vars(importlib.import_module(path))
    for name, value in namespace.items():
        if name not in namespace.get("__all__", namespace):
            continue
        if not isinstance(value, (type, FunctionType, Function)) or name[0] == "_" or DEFINED_IN in vars(value):
            continue
        if value.__module__.startswith("numbagrad.") and not value.__module__.startswith("numbagrad.nn.modules."):
            setattr(value, DEFINED_IN, value.__module__)
            value.__module__ = path
            if namespace.get(value.__qualname__) is not value:  # it is here only under another name
                value.__qualname__ = name


def defined_in(value: object) -> Any:
    """The module that a class or a function is written in, whichever has published it."""
    return getattr(value, "__dict__", {}).get(DEFINED_IN) or getattr(value, "__module__", None)


_PATHS = {name: f"compat.{name}" for name in _IN_COMPAT.split()} | {
    "autograd.profiler": "compat.older_profiler",
    "autograd.profiler_util": "compat.older_profiler",
    "mtia": "compat.xpu",
    "storage": "ops.interop.storages",
    "torch_version": "version",
    "_tensor": "core.tensor",
    "_ops": "library.operators",
}
sys.meta_path.insert(0, Aliases({f"numbagrad.{name}": f"numbagrad.{real}" for name, real in _PATHS.items()}))
