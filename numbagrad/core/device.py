"""Where a tensor's elements are: devices, of which only the CPU holds any, and orders of axes in memory."""

from __future__ import annotations

import enum
import re
from typing import Any, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.layout import Layout, Shape, layout_following, layout_of, strides_in_order

_DEVICE = re.compile(r"(cpu|cuda|mps|xpu|xla|hpu|mtia|meta)(?::(\d+))?")
_devices: dict[str, device] = {}


class device:  # noqa: N801
    """Where a tensor is kept: a `type` such as "cpu", and an `index` or None. A bare number names a CUDA device.

    Any device can be named, but putting a tensor on one other than "cpu" or "meta" raises NotImplementedError. A meta
    tensor has a shape and no values. Inside `with device("meta")`, factories and layers make those.

    >>> numbagrad.device("cuda:1")
    device(type='cuda', index=1)
    """

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __new__(cls, type: str | int | device, index: int | None = None) -> device:
        """There is one instance of each, so devices compare by identity."""
        if not isinstance(type, str | int | device):
            raise TypeError(f"a device is a string such as 'cpu', but got {type!r}")
        parsed = _DEVICE.fullmatch(f"cuda:{type}" if isinstance(type, int) else str(type))
        if not parsed or (index is not None and (parsed[2] or index < 0)):
            given = repr(type) if index is None else f"{type!r} with index {index}"
            raise RuntimeError(f"{given} names no device: a device is written as 'cpu' or 'cuda:0'")
        made = super().__new__(cls)
        made.type, made.index = parsed[1], int(parsed[2]) if parsed[2] else index
        return _devices.setdefault(str(made), made)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type='{self.type}'" + (")" if self.index is None else f", index={self.index})")

    def __reduce__(self) -> tuple[object, ...]:
        return device, (str(self),)


CPU, META = device("cpu"), device("meta")
DeviceLike: TypeAlias = device | str | int | None


def device_of(wanted: Any, default: device = CPU) -> device:
    """CPU or META, from any way to name them. Any other device raises."""
    if wanted is None:
        return default
    kind = wanted if wanted == "cpu" else (wanted if type(wanted) is device else device(wanted)).type
    if kind != "cpu" and kind != "meta":
        raise NotImplementedError(f"numbagrad runs only on the CPU, and does not support the device '{device(wanted)}'")
    return _devices[kind]


def check_device(wanted: Any) -> None:
    """Accept None, and any way to name the CPU."""
    if device_of(wanted) is META:
        raise NotImplementedError("numbagrad does not support the meta device here")


class _Named(enum.Enum):
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


class layout(_Named):  # noqa: N801
    """How elements are stored. `sparse_bsr` and `sparse_bsc` are only names."""

    strided, sparse_coo, sparse_csr, sparse_csc, sparse_bsr, sparse_bsc = range(6)


class memory_format(_Named):  # noqa: N801
    """An order of axes in memory.

    `contiguous_format` is row-major. `channels_last` (4-d) and `channels_last_3d` (5-d) make dimension 1 vary fastest.
    `preserve_format` asks a copy to keep the order of its source.
    """

    contiguous_format, preserve_format, channels_last, channels_last_3d = range(4)


contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format
strided, sparse_coo, sparse_csr, sparse_csc, sparse_bsr, sparse_bsc = layout
CHANNELS_LAST = {4: channels_last, 5: channels_last_3d}  # by rank


def layout_in_format(shape: Shape, dtype: dtypes.dtype, order: memory_format | None) -> Layout:
    """The dense layout of a shape in this order of axes, which is row-major by default."""
    if order is None or order is contiguous_format:
        return layout_of(shape, dtype)
    if not isinstance(order, memory_format):
        raise TypeError(f"memory_format must be a torch.memory_format, not {type(order).__name__}")
    if CHANNELS_LAST.get(len(shape)) is not order:
        raise RuntimeError(f"a tensor of shape {list(shape)} cannot be laid out as {order}")
    return layout_of(shape, dtype, strides_in_order(shape, (1, *range(len(shape) - 1, 1, -1), 0)))


def layout_like(source: Layout, dtype: dtypes.dtype, order: memory_format | None) -> Layout:
    """The layout for a copy. By default its axes lie in memory as the source's do."""
    if order is not None and order is not preserve_format:
        return layout_in_format(source.shape, dtype, order)
    if source.dense:
        return layout_of(source.shape, dtype, source.strides)
    return layout_following(source.shape, dtype, [source])


def is_in_format(source: Layout, order: memory_format) -> bool:
    """Whether a layout is dense in this order of axes. The strides of axes of size 1 do not matter."""
    if order is contiguous_format or order is preserve_format:
        return source.contiguous
    if CHANNELS_LAST.get(source.ndim) is not order:
        return False
    wanted = layout_in_format(source.shape, source.dtype, order).strides
    return all(n == 1 or a == b for n, a, b in zip(source.shape, source.strides, wanted, strict=True))
