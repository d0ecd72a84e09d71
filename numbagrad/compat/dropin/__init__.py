"""Answering to PyTorch's names: after `install()`, `import torch` gives numbagrad."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numbagrad
from numbagrad.compat.module_paths import Aliases
from numbagrad.version import TORCH_VERSION

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

_PATH = os.path.join(os.path.dirname(__file__), "path")


class _AsPyTorch(Aliases):
    def find_distributions(self, context: "DistributionFinder.Context") -> list["Distribution"]:
        """Libraries ask `importlib.metadata` whether PyTorch is installed, and which version."""
        from importlib.metadata import PathDistribution

        return [PathDistribution(Path(_PATH, "torch.metadata"))] if context.name == "torch" else []


_ALIASES = _AsPyTorch({"torch": "numbagrad", "torchvision": "numbagrad.vision"})


def install(package: str = "torch") -> None:
    """Alias `torch` and `torchvision` in this process, and in the workers that it starts. `package` is imported now."""
    if _ALIASES not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASES)
    # A spawned worker inherits only `sys.path`. The modules in this folder call `install` there.
    if _PATH not in sys.path:
        sys.path.insert(1, _PATH)
    numbagrad.__version__ = TORCH_VERSION
    for name in ("torch", package):
        _ALIASES.load(name)
