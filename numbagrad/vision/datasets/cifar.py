"""Krizhevsky's data sets of 32x32 colour images."""

import pickle
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from numbagrad.serialization.atomic import replacing
from numbagrad.vision.datasets.utils import download_url
from numbagrad.vision.datasets.vision import InMemory

_ARRAY_PARTS = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}


class _ArrayUnpickler(pickle.Unpickler):
    """The files are pickles, but need no code besides NumPy's for arrays."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return _ARRAY_PARTS[name]


class CIFAR10(InMemory):
    """Ten classes. The files are in `root/cifar-10-batches-py`."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    _train_files: Sequence[str] = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test_file, _names_file, _prefix = "test_batch", "batches.meta", ""

    def download(self) -> None:
        folder, names = Path(self.root, self.base_folder), [*self._train_files, self._test_file, self._names_file]
        if all((folder / name).exists() for name in names):
            return
        download_url(self.url, self.root, md5=self.tgz_md5)
        folder.mkdir(exist_ok=True)
        with tarfile.open(Path(self.root, self.url.rpartition("/")[2])) as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                if name in names and (source := archive.extractfile(member)):
                    with replacing(folder / name) as file:
                        file.write(source.read())

    def _read(self, name: str) -> Any:
        with Path(self.root, self.base_folder, name).open("rb") as file:
            try:
                return _ArrayUnpickler(file, encoding="latin1").load()
            except (pickle.UnpicklingError, EOFError) as error:
                raise RuntimeError(f"{file.name} is damaged, or no CIFAR file: {error}") from error

    def _load(self) -> tuple[Any, list[int]]:
        self.classes = self._read(self._names_file)[self._prefix + "label_names"]
        batches = [self._read(name) for name in (self._train_files if self.train else [self._test_file])]
        images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        return images.transpose(0, 2, 3, 1), [label for batch in batches for label in batch[self._prefix + "labels"]]


class CIFAR100(CIFAR10):
    """A hundred classes. The files are in `root/cifar-100-python`."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    _train_files = ("train",)
    _test_file, _names_file, _prefix = "test", "meta", "fine_"
