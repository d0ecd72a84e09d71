"""Answering to PyTorch's names: after `install()`, `import torch` gives numbagrad."""

import importlib.machinery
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


def _has_torchvision() -> bool:
    return (
        importlib.machinery.PathFinder.find_spec("torchvision", [x for x in sys.path if not x.startswith(_PATH)])
        is not None
    )


_ALIASES = _AsPyTorch({"torch": "numbagrad"})


def install() -> None:
    """Alias `torch` in this process and in the workers that it starts, and `torchvision` unless it is installed."""
    if _ALIASES not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASES)
    # A spawned worker inherits only `sys.path`. The modules in these folders call `install` there.
    folders = [_PATH]
    if not _has_torchvision():
        folders.append(os.path.join(_PATH, "without_torchvision"))
        _ALIASES.real_names["torchvision"] = "numbagrad.vision"
    sys.path[1:1] = [folder for folder in folders if folder not in sys.path]
    numbagrad.__name__, numbagrad.__version__ = "torch", TORCH_VERSION
    # opt_einsum and its like choose their backend by an array's module.
    numbagrad.Tensor.__module__, numbagrad.nn.Parameter.__module__ = "torch", "torch.nn.parameter"
    _ALIASES.load("torch")


def install_vision() -> None:
    """`install`, and then import what stands for torchvision."""
    install()
    _ALIASES.load("torchvision")
