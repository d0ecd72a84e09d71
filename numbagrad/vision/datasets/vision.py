"""What the data sets share."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import numbagrad
from numbagrad.utils.data import Dataset
from numbagrad.vision import pillow
from numbagrad.vision.transforms import Compose, Normalize, ToTensor

Transform: TypeAlias = Callable[[Any], Any] | None
Root: TypeAlias = str | os.PathLike[str]


class VisionDataset(Dataset[tuple[Any, Any]]):
    """Pairs of an image and a target, each with an optional transform."""

    classes: list[str]

    def __init__(self, root: Root = "", *, transform: Transform = None, target_transform: Transform = None) -> None:
        self.root, self.transform, self.target_transform = os.path.expanduser(root), transform, target_transform

    def _target(self, label: Any) -> Any:
        return label if self.target_transform is None else self.target_transform(label)

    def _sample(self, image: Any, label: Any) -> tuple[Any, Any]:
        return image if self.transform is None else self.transform(image), self._target(label)

    def __len__(self) -> int:
        raise NotImplementedError("Subclasses of VisionDataset should implement __len__.")

    def __repr__(self) -> str:
        return f"Dataset {type(self).__name__}\n    Number of datapoints: {len(self)}\n    Root location: {self.root}"


class InMemory(VisionDataset):
    """Images in one array of bytes, `data`, which is (images, height, width, [channels])."""

    data: Any
    targets: Any

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        try:
            self.data, self.targets = self._load()
        except FileNotFoundError as error:
            raise RuntimeError(f"Dataset not found: {error}. You can use download=True to download it") from error
        if len(self.data) != len(self.targets):
            raise RuntimeError(f"{self.root} has {len(self.data)} images, but {len(self.targets)} labels")

    def download(self) -> None:
        raise NotImplementedError

    def _load(self) -> tuple[Any, Any]:
        raise NotImplementedError

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def _steps(self) -> list[Any]:
        return list(self.transform.transforms) if type(self.transform) is Compose else [self.transform]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        image = np.asarray(self.data[index])
        if [type(step) for step in self._steps()[:1]] != [ToTensor]:  # which makes the same of an array
            image = pillow.module().fromarray(image)
        return self._sample(image, int(self.targets[index]))

    def __getitems__(self, indices: list[int]) -> list[tuple[Any, Any]]:
        """ToTensor and Normalize take a whole batch at once."""
        steps, data = self._steps(), np.asarray(self.data)
        simple = [type(step) for step in steps] in ([ToTensor], [ToTensor, Normalize]) and data.dtype == np.uint8
        if not simple or type(self).__getitem__ is not InMemory.__getitem__:
            return [self[index] for index in indices]
        images = numbagrad.from_numpy(data[indices])
        images = (images.unsqueeze(1) if images.ndim == 3 else images.permute(0, 3, 1, 2).contiguous()) / 255
        images = steps[1](images) if steps[1:] else images
        labels = (
            [self.targets[i] for i in indices] if isinstance(self.targets, list) else np.asarray(self.targets)[indices]
        )
        return [(image, self._target(int(label))) for image, label in zip(images, labels, strict=True)]
