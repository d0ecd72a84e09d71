"""Image classifiers, with torchvision's parameter names, so that its state dicts load."""

from numbagrad.vision.models.resnet import *  # noqa: F403
from numbagrad.vision.models.vgg import *  # noqa: F403
