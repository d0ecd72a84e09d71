"""Krizhevsky's data sets of 32x32 colour images."""

import pickle
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numbagrad.serialization.atomic import replacing
from numbagrad.vision.datasets.utils import check_integrity, download_url
from numbagrad.vision.datasets.vision import InMemory

Files: TypeAlias = Sequence[tuple[str, str | None]]
_ARRAY_PARTS = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}


class _ArrayUnpickler(pickle.Unpickler):
    """The files are pickles, but need no code besides NumPy's for arrays."""

    def find_class(self, module: str, name: str) -> object:
        if module.partition(".")[0] != "numpy" or name not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return _ARRAY_PARTS[name]


class CIFAR10(InMemory):
    """Photographs in ten classes: 50,000 with `train`, and otherwise 10,000.

    A sample is a 32x32 RGB PIL image and its label, each after its transform. `data` is an array of (n, 32, 32, 3),
    and `targets` a list. The files are in `root/cifar-10-batches-py`, and `download` fetches them if they are missing.
    """

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename, tgz_md5 = "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    # Each file's name and MD5 checksum. The archive's own covers those that are downloaded.
    train_list: Files = [(f"data_batch_{number}", None) for number in range(1, 6)]  # noqa: RUF012
    test_list: Files = [("test_batch", None)]  # noqa: RUF012
    meta: Mapping[str, Any] = {"filename": "batches.meta", "key": "label_names", "md5": None}

    def _files(self) -> dict[str, str | None]:
        return dict([*self.train_list, *self.test_list, (self.meta["filename"], self.meta.get("md5"))])

    def _check_integrity(self) -> bool:
        return all(check_integrity(Path(self.root, self.base_folder, name), md5) for name, md5 in self._files().items())

    def download(self) -> None:
        if self._check_integrity():
            return
        download_url(self.url, self.root, self.filename, self.tgz_md5)
        folder, names = Path(self.root, self.base_folder), self._files()
        folder.mkdir(exist_ok=True)
        with tarfile.open(Path(self.root, self.filename)) as archive:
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

    def _load_meta(self) -> None:
        self.classes = self._read(self.meta["filename"])[self.meta["key"]]
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def _load_data(self) -> tuple[NDArray[np.uint8], list[int]]:
        batches = [self._read(name) for name, _ in (self.train_list if self.train else self.test_list)]
        if any(self._files().values()) and not self._check_integrity():
            raise FileNotFoundError(f"a file in {Path(self.root, self.base_folder)} is missing or has a wrong checksum")
        self._load_meta()
        images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        labels = [batch["labels"] if "labels" in batch else batch["fine_labels"] for batch in batches]
        return images.transpose(0, 2, 3, 1), [label for part in labels for label in part]


class CIFAR100(CIFAR10):
    """Photographs in a hundred classes, in the form of `CIFAR10`. The files are in `root/cifar-100-python`."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename, tgz_md5 = "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    train_list, test_list = [("train", None)], [("test", None)]
    meta = {"filename": "meta", "key": "fine_label_names", "md5": None}  # noqa: RUF012
