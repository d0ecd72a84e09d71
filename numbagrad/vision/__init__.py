"""Models, data sets and image transforms, under torchvision's names."""

from numbagrad.version import Version
from numbagrad.vision import datasets, io, models, ops, transforms, utils

__version__ = Version("0.28.0+numbagrad")  # of the torchvision that goes with our PyTorch
