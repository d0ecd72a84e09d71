"""Image files, in a folder for each class."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numbagrad.vision import pillow
from numbagrad.vision.datasets.vision import Root, Transform, VisionDataset

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str) -> Any:
    with pillow.module().open(path) as image:
        return image.convert("RGB")


class ImageFolder(VisionDataset):
    """The images at any depth under `root/<class>/`. Classes are numbered in the order of their names."""

    def __init__(
        self,
        root: Root,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, wanted = loader, is_valid_file or (lambda path: path.lower().endswith(IMG_EXTENSIONS))
        self.classes = sorted(entry.name for entry in Path(self.root).iterdir() if entry.is_dir())
        if not self.classes:
            raise FileNotFoundError(f"Couldn't find any class folder in {self.root}.")
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self.samples: list[tuple[str, int]] = []
        for name, label in self.class_to_idx.items():
            folders = sorted(os.walk(Path(self.root, name), followlinks=True))
            paths = [os.path.join(folder, file) for folder, _, files in folders for file in sorted(files)]
            found = [(path, label) for path in paths if wanted(path)]
            if not found and not allow_empty:
                raise FileNotFoundError(f"Found no valid file for the class {name} in {self.root}.")
            self.samples += found
        self.imgs, self.targets = self.samples, [label for _, label in self.samples]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._sample(self.loader(path), label)
