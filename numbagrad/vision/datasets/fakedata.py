"""Images of noise, for trying a program without data."""

from collections.abc import Sequence
from typing import Any

import numbagrad
from numbagrad.vision.datasets.vision import Transform, VisionDataset
from numbagrad.vision.transforms.functional import to_pil_image


class FakeData(VisionDataset):
    """`size` PIL images of noise, of `image_size` (channels, height, width), each with a random label.

    A sample depends only on its index plus `random_offset`.
    """

    def __init__(
        self, size: int = 1000, image_size: Sequence[int] = (3, 224, 224), num_classes: int = 10,
        transform: Transform = None, target_transform: Transform = None, random_offset: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if index >= len(self):
            raise IndexError(f"index {index} is out of range, as there are {len(self)} images")
        generator = numbagrad.Generator().manual_seed(index + self.random_offset)
        image = to_pil_image(numbagrad.randn(self.image_size, generator=generator))
        return self._transformed_pair(image, numbagrad.randint(self.num_classes, (), generator=generator).item())
