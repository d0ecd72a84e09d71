"""torchvision's newer names, for one image at a time: there are no boxes, masks or nested samples."""

from typing import Any

import numpy as np

from numbagrad.core.tensor import Tensor
from numbagrad.vision.transforms import functional
from numbagrad.vision.transforms.augmentations import *  # noqa: F403
from numbagrad.vision.transforms.functional.basic import channels_first
from numbagrad.vision.transforms.transforms import *  # noqa: F403
from numbagrad.vision.transforms.transforms import _Transform

InterpolationMode = functional.InterpolationMode


class ToImage(_Transform):
    """A PIL image or an array becomes a tensor of (channels, height, width), with its values as they are."""

    def forward(self, img: Any) -> Tensor:
        if isinstance(img, Tensor):
            return img.unsqueeze(0) if img.ndim == 2 else img
        return channels_first(img) if isinstance(img, np.ndarray) else functional.pil_to_tensor(img)


class ToDtype(_Transform):
    """Converts a tensor, with `scale` so that white stays white."""

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        super().__init__(dtype=dtype, scale=scale)

    def forward(self, img: Tensor) -> Tensor:
        return functional.convert_image_dtype(img, self.dtype) if self.scale else img.to(self.dtype)
