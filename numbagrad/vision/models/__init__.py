"""Image classifiers, with torchvision's parameter names, so that its state dicts load."""

from typing import Any

from numbagrad.compat import module_paths
from numbagrad.compat.unsupported import Absent
from numbagrad.vision.models.resnet import *  # noqa: F403
from numbagrad.vision.models.vgg import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.endswith("_Weights"):  # it can be imported, but not used
        return Absent(f"{__name__}.{name}", "downloading models")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


module_paths.publish(__name__)
