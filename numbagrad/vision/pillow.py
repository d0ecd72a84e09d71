"""Pillow is optional, and imported on first use."""

import importlib
import sys
from typing import Any

from numbagrad.extras import needing


def module(name: str = "Image") -> Any:
    with needing("pillow", "working with PIL images"):
        return importlib.import_module(f"PIL.{name}")


def is_image(value: object) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)
