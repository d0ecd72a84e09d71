"""Pillow is optional, and imported on first use."""

import importlib
import sys
from types import ModuleType

from numbagrad.extras import needing


def module(name: str = "Image") -> ModuleType:
    """The module `PIL.<name>`, or an error that says how to install Pillow."""
    with needing("pillow", "working with PIL images"):
        return importlib.import_module(f"PIL.{name}")


def is_image(value: object) -> bool:
    """Whether the value is a PIL image. This never imports Pillow."""
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)
