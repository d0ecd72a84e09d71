"""Answering to PyTorch's names: after `install()`, `import torch` gives numbagrad."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numbagrad
from numbagrad.version import TORCH_VERSION

_PACKAGES = {"torch": "numbagrad", "torchvision": "numbagrad.vision"}
_PATH = os.path.join(os.path.dirname(__file__), "path")


def _own_name(name: str) -> str | None:
    package, dot, rest = name.partition(".")
    return _PACKAGES[package] + dot + rest if package in _PACKAGES else None


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Each alias is the very same module, so that there is only one of every class."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        own = _own_name(name)
        if own is None:
            return None
        if own not in sys.modules and not importlib.util.find_spec(own):
            raise ModuleNotFoundError(f"No module named '{name}' in numbagrad", name=name)
        return importlib.machinery.ModuleSpec(name, self)

    def find_distributions(self, context: Any) -> list[Any]:
        """Libraries ask `importlib.metadata` whether PyTorch is installed, and which version."""
        from importlib.metadata import PathDistribution

        return [PathDistribution(Path(_PATH, "torch.metadata"))] if context.name == "torch" else []

    def exec_module(self, module: ModuleType) -> None:
        alias(module.__name__)


def alias(name: str) -> None:
    """Import our module for one of PyTorch's names, and put it under that name."""
    own = _own_name(name)
    assert own
    sys.modules[name] = importlib.import_module(own)
    # Importing a loaded submodule afresh would overwrite any function of the same name in its package.
    for loaded, module in list(sys.modules.items()):
        if loaded.startswith(own + "."):
            sys.modules.setdefault(name + loaded[len(own) :], module)


def install() -> None:
    """Alias `torch` and `torchvision` in this process, and in the workers that it starts."""
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Aliases())
    # A spawned worker inherits only `sys.path`. The modules in this folder call `install` there.
    if _PATH not in sys.path:
        sys.path.insert(1, _PATH)
    numbagrad.__version__ = TORCH_VERSION
    alias("torch")
