"""Turning a list of samples into a batch of tensors."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import numbagrad
from numbagrad.core.tensor import Tensor, from_array


def _like_mapping(model: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    if type(model) is dict or not isinstance(model, MutableMapping):
        return entries
    mapping = copy.copy(model)
    mapping.update(entries)
    return mapping


def _like_sequence(model: Sequence[Any], items: list[Any]) -> Any:
    return tuple.__new__(type(model), items) if isinstance(model, tuple) and hasattr(model, "_fields") else items


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first axis, inside any nest of dicts and sequences."""
    first = batch[0]
    if isinstance(first, Tensor):
        return numbagrad.stack(batch)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray):
        if len(shapes := {np.shape(array) for array in batch}) > 1:
            raise RuntimeError(f"stack expects each tensor to be equal size, but got {sorted(shapes)}")
        return from_array(np.array(batch))
    if isinstance(first, float | np.generic):
        return from_array(np.array(batch, np.float64 if isinstance(first, float) else None))
    if isinstance(first, int):
        array = np.array(batch)
        return from_array(array) if array.dtype.kind in "bi" else numbagrad.tensor(batch)
    if isinstance(first, Mapping):
        return _like_mapping(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"each element in list of batch should be of equal size, but got {sorted(lengths)}")
        return _like_sequence(first, [default_collate(column) for column in zip(*batch, strict=True)])
    raise TypeError(
        f"default_collate: batch must contain tensors, arrays, numbers, dicts or lists; found {type(first)}"
    )


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays in a sample into tensors."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind not in "OSU":
        return numbagrad.as_tensor(data)
    if isinstance(data, Mapping):
        return _like_mapping(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like_sequence(data, [default_convert(item) for item in data])
    return data
