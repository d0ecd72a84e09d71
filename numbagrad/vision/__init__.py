"""Models, data sets and image transforms, under torchvision's names."""

from numbagrad.vision import datasets, models, transforms, utils
