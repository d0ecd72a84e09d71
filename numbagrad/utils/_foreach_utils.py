"""Sorting tensors for the `_foreach_` functions. PyTorch keeps this private, but libraries of optimizers import it."""

from collections.abc import Sequence
from typing import Any

from numbagrad.core.device import device
from numbagrad.core.dtypes import dtype

__effects__ = "guarded"


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Any]], with_indices: bool = False
) -> dict[tuple[device, dtype], tuple[list[list[Any]], list[int]]]:
    """For each device and dtype in the first list: the matching part of every list, and where those parts lie."""
    places: dict[tuple[device, dtype], list[int]] = {}
    for index, tensor in enumerate(tensorlistlist[0]):
        places.setdefault((tensor.device, tensor.dtype), []).append(index)
    return {
        kind: ([[row[i] for i in indices] if row else [] for row in tensorlistlist], indices if with_indices else [])
        for kind, indices in places.items()
    }
