"""Image transforms as callable objects. The random ones draw from the default generator."""

from numbagrad.compat import module_paths
from numbagrad.vision.transforms import functional
from numbagrad.vision.transforms.augmentations import *  # noqa: F403
from numbagrad.vision.transforms.functional import InterpolationMode
from numbagrad.vision.transforms.transforms import *  # noqa: F403

module_paths.publish(__name__)
