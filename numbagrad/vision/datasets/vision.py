"""What the data sets share."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import numbagrad
from numbagrad.utils.data import Dataset
from numbagrad.vision import pillow
from numbagrad.vision.transforms import Compose, Normalize, ToTensor, v2

Transform: TypeAlias = Callable[[Any], Any] | None
Root: TypeAlias = str | os.PathLike[str]


def _applied(transform: Transform, value: object) -> object:
    return value if transform is None else transform(value)


class StandardTransform:
    """A transform of a pair, made of one for each half."""

    def __init__(self, transform: Transform = None, target_transform: Transform = None) -> None:
        self.transform, self.target_transform = transform, target_transform

    def __call__(self, input: object, target: object) -> tuple[Any, Any]:
        return _applied(self.transform, input), _applied(self.target_transform, target)


class VisionDataset(Dataset[tuple[Any, Any]]):
    """Pairs of an image and a target, with an optional transform for each, or `transforms` for both together."""

    classes: list[str]

    def __init__(
        self, root: Any = None, transforms: Callable[[Any, Any], Any] | None = None, transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:  # fmt: skip
        if transform is not None or target_transform is not None:
            if transforms is not None:
                raise ValueError("give either transforms, or transform and target_transform")
            transforms = StandardTransform(transform, target_transform)
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms, self.transform, self.target_transform = transforms, transform, target_transform

    def _transformed_pair(self, image: object, label: object) -> tuple[object, object]:
        return _applied(self.transform, image), _applied(self.target_transform, label)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no length, as it defines no __len__")

    def extra_repr(self) -> str:
        """More lines for the repr."""
        return ""

    def __repr__(self) -> str:
        lines = [f"Number of datapoints: {len(self)}", f"Root location: {self.root}", *self.extra_repr().splitlines()]
        return "\n    ".join([f"Dataset {type(self).__name__}", *lines])


def _steps(transform: object) -> list[Any]:
    return list(transform.transforms) if type(transform) is Compose else [transform]


def _are(steps: list[Any], *kinds: type) -> bool:
    """Whether the steps are exactly these transforms, or v2's, and have no hooks that expect one image at a time."""
    return len(steps) == len(kinds) and all(
        type(step) in (kind, getattr(v2, kind.__name__)) and not (step._forward_hooks or step._forward_pre_hooks)
        for step, kind in zip(steps, kinds, strict=True)
    )


class InMemory(VisionDataset):
    """Images in one array of bytes, `data`, which is (images, height, width, [channels])."""

    data: Any
    targets: Any

    def __init__(
        self, root: Root, train: bool = True, transform: Transform = None, target_transform: Transform = None,
        download: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        try:
            self.data, self.targets = self._load_data()
        except FileNotFoundError as error:
            raise RuntimeError(f"Dataset not found: {error}. Pass download=True to fetch it") from error
        if len(self.data) != len(self.targets):
            raise RuntimeError(f"{self.root} has {len(self.data)} images, but {len(self.targets)} labels")

    def download(self) -> None:
        """Fetch the files into `root`, unless they are there already."""
        raise NotImplementedError

    def _load_data(self) -> tuple[object, object]:
        raise NotImplementedError

    def _labels_at(self, indices: Sequence[int]) -> Sequence[object]:
        return [self.targets[index] for index in indices]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        image = np.asarray(self.data[index])
        # ToTensor gives the same result for an array of bytes as for its PIL image, so that case needs no Pillow.
        if image.dtype != np.uint8 or not _are(_steps(self.transform)[:1], ToTensor):
            image = pillow.module().fromarray(image)
        return self._transformed_pair(image, *self._labels_at([index]))

    def _samples_at_once(self, indices: Sequence[int]) -> list[tuple[object, object]]:
        """For a loader: ToTensor and Normalize take a whole batch."""
        steps, rows = _steps(self.transform), [*indices]
        simple = _are(steps, ToTensor) or _are(steps, ToTensor, Normalize)
        in_bytes = isinstance(self.data, np.ndarray | numbagrad.Tensor) and np.asarray(self.data).dtype == np.uint8
        if not (simple and in_bytes) or type(self).__getitem__ is not InMemory.__getitem__:
            return [self[index] for index in rows]
        images = numbagrad.from_numpy(np.asarray(self.data)[list(map(int, rows))])
        images = (images.unsqueeze(1) if images.ndim == 3 else images.permute(0, 3, 1, 2).contiguous()) / 255
        images = steps[1](images) if steps[1:] else images
        labels = [_applied(self.target_transform, label) for label in self._labels_at(rows)]
        return list(zip(images, labels, strict=True))
