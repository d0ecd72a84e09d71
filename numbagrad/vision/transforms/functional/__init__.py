"""Transforms as functions. An image is a PIL image, or a tensor of (*, channels, height, width)."""

from numbagrad.compat import module_paths
from numbagrad.vision.transforms.functional.basic import *  # noqa: F403
from numbagrad.vision.transforms.functional.colour import *  # noqa: F403
from numbagrad.vision.transforms.functional.warping import *  # noqa: F403

module_paths.publish(__name__)
