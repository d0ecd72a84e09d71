"""Labelled images, read from the folders that torchvision uses."""

from numbagrad.compat import module_paths
from numbagrad.vision.datasets import utils
from numbagrad.vision.datasets.cifar import CIFAR10, CIFAR100
from numbagrad.vision.datasets.fakedata import FakeData
from numbagrad.vision.datasets.folder import DatasetFolder, ImageFolder
from numbagrad.vision.datasets.mnist import MNIST, FashionMNIST
from numbagrad.vision.datasets.vision import VisionDataset

module_paths.publish(__name__)
