"""Files of samples, in a folder for each class."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from numbagrad.vision import pillow
from numbagrad.vision.datasets.vision import Root, Transform, VisionDataset

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
Extensions: TypeAlias = str | Sequence[str]
Filter: TypeAlias = Callable[[str], bool] | None


def pil_loader(path: str) -> Any:
    """The image in a file, as RGB."""
    with pillow.module().open(path) as image:
        return image.convert("RGB")


default_loader = pil_loader


def has_file_allowed_extension(filename: str, extensions: Extensions) -> bool:
    """Whether the name, in lower case, has one of the endings."""
    return any(map(filename.lower().endswith, [extensions] if isinstance(extensions, str) else extensions))


def is_image_file(filename: str) -> bool:
    """Whether the name is that of an image."""
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def find_classes(directory: Root) -> tuple[list[str], dict[str, int]]:
    """The names of the subfolders in order, and the number of each."""
    names = sorted(name for name in os.listdir(directory) if os.path.isdir(os.path.join(directory, name)))
    if not names:
        raise FileNotFoundError(f"{directory} has no subfolders, but needs one for each class")
    return names, {name: number for number, name in enumerate(names)}


def _files_under(folder: str) -> list[str]:
    walked = sorted(os.walk(folder, followlinks=True))
    return [os.path.join(parent, file) for parent, _, files in walked for file in sorted(files)]


def make_dataset(
    directory: Root, class_to_idx: Mapping[str, int] | None = None, extensions: Extensions | None = None,
    is_valid_file: Filter = None, allow_empty: bool = False,
) -> list[tuple[str, int]]:  # fmt: skip
    """The path and label of each file under a class's folder that has one of the extensions, or passes the test."""
    directory = os.path.expanduser(directory)
    labels = find_classes(directory)[1] if class_to_idx is None else class_to_idx
    if not labels or (extensions is None) == (is_valid_file is None):
        raise ValueError("make_dataset needs at least one class, and exactly one of extensions and is_valid_file")
    wanted = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions or ()))
    found = {name: list(filter(wanted, _files_under(os.path.join(directory, name)))) for name in sorted(labels)}
    if not allow_empty and (empty := [name for name, paths in found.items() if not paths]):
        raise FileNotFoundError(f"in {directory}, these classes have no file that is accepted: {', '.join(empty)}")
    return [(path, labels[name]) for name, paths in found.items() for path in paths]


class DatasetFolder(VisionDataset):
    """Samples from the files at any depth under `root/<class>/`: `loader(path)`, and the number of the class.

    Give either the `extensions` to accept, or a test `is_valid_file(path)`. A class with no files raises, unless
    `allow_empty`. Override `find_classes` or `make_dataset` for another layout.
    """

    make_dataset = staticmethod(make_dataset)

    def __init__(
        self, root: Root, loader: Callable[[str], Any], extensions: Extensions | None = None,
        transform: Transform = None, target_transform: Transform = None, is_valid_file: Filter = None,
        allow_empty: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        choice: dict[str, Any] = {"extensions": extensions, "is_valid_file": is_valid_file, "allow_empty": allow_empty}
        self.samples = self.make_dataset(self.root, class_to_idx=self.class_to_idx, **choice)
        self.targets = [sample[1] for sample in self.samples]

    def find_classes(self, directory: Root) -> tuple[list[str], dict[str, int]]:
        """The names of the classes, and the label of each."""
        return find_classes(directory)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._transformed_pair(self.loader(path), label)


class ImageFolder(DatasetFolder):
    """The images at any depth under `root/<class>/`. Classes are numbered in the order of their names."""

    def __init__(
        self, root: Root, transform: Transform = None, target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader, is_valid_file: Filter = None, allow_empty: bool = False,
    ) -> None:  # fmt: skip
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
