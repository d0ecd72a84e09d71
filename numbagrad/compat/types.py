"""Names for annotations."""

from typing import TypeAlias

from numbagrad.core.device import DeviceLike, device
from numbagrad.core.dtypes import dtype
from numbagrad.core.layout import Size

Number: TypeAlias = int | float | bool
Device: TypeAlias = DeviceLike
_size: TypeAlias = Size | list[int] | tuple[int, ...]
_dtype, _device = dtype, device
