"""Names for annotations."""

from typing import TypeAlias

from numbagrad.core.device import device
from numbagrad.core.dtypes import dtype
from numbagrad.core.layout import Size

Number: TypeAlias = int | float | bool
Device: TypeAlias = device | str | int | None
_size: TypeAlias = Size | list[int] | tuple[int, ...]
_dtype, _device = dtype, device
