"""Data sets of 28x28 grey images in IDX files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from numbagrad.core.tensor import Tensor
from numbagrad.vision.datasets.utils import download_url
from numbagrad.vision.datasets.vision import InMemory
from numbagrad.vision.idx import read_idx

_FILES = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _resources(*checksums: str) -> list[tuple[str, str]]:
    return list(zip(_FILES, checksums, strict=True))


class MNIST(InMemory):
    """Handwritten digits, by LeCun, Cortes and Burges: 60,000 with `train`, and otherwise 10,000.

    A sample is a 28x28 grey PIL image and its label, each after its transform. `data` and `targets` hold them all as
    tensors. The files are in `root/MNIST/raw`, gzipped or not, and `download` fetches any that are missing.
    """

    mirrors: Sequence[str] = ("https://ossci-datasets.s3.amazonaws.com/mnist/",)
    resources = _resources(
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    )
    classes = [f"{i} - {name}" for i, name in enumerate(_DIGITS)]  # noqa: RUF012

    train_data = test_data = property(lambda self: self.data)  # the older names
    train_labels = test_labels = property(lambda self: self.targets)

    @property
    def raw_folder(self) -> str:
        """The folder that holds the IDX files."""
        return str(Path(self.root, type(self).__name__, "raw"))

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each name in `classes`."""
        return {name: number for number, name in enumerate(self.classes)}

    def _path(self, name: str) -> Path:
        unpacked = Path(self.raw_folder, name).with_suffix("")
        return unpacked if unpacked.exists() else Path(self.raw_folder, name)

    def _check_exists(self) -> bool:
        return all(self._path(name).exists() for name, _ in self.resources)

    def download(self) -> None:
        for name, md5 in () if self._check_exists() else self.resources:
            if not self._path(name).exists():
                self._fetch(name, md5)

    def _fetch(self, name: str, md5: str) -> None:
        errors = []
        for mirror in self.mirrors:
            try:
                return download_url(mirror + name, self.raw_folder, name, md5)
            except RuntimeError as error:
                errors.append(str(error))
        raise RuntimeError(f"no mirror could supply {name}: " + "; ".join(errors))

    def _load_data(self) -> tuple[Tensor, Tensor]:
        images, labels = (read_idx(self._path(name)) for name in (_FILES[:2] if self.train else _FILES[2:]))
        if (images.ndim, labels.ndim) != (3, 1):
            raise RuntimeError(
                f"{self.raw_folder} has images of {list(images.shape)} and labels of {list(labels.shape)}"
            )
        return images, labels.long()

    def _labels_at(self, indices: Sequence[int]) -> list[int]:
        targets = np.asarray(self.targets) if isinstance(self.targets, Tensor) else self.targets  # faster to index
        return [int(targets[index]) for index in indices]


class FashionMNIST(MNIST):
    """Zalando's pictures of ten kinds of clothes, in the form of `MNIST`. The files are in `root/FashionMNIST/raw`."""

    mirrors = ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",)
    resources = _resources(
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    )
    classes = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]  # noqa: RUF012
