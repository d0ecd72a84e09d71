"""Pillow is optional, and imported on first use."""

import importlib
import sys
from typing import Any


def module(name: str = "Image") -> Any:
    try:
        return importlib.import_module(f"PIL.{name}")
    except ImportError as error:
        raise ImportError("working with PIL images needs Pillow: pip install 'numbagrad[vision]'") from error


def is_image(value: object) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)
