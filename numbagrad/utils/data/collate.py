"""Turning a list of samples into a batch of tensors."""

import array
import contextlib
import copy
import re
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, AnyStr, TypeAlias

import numpy as np
from numpy.typing import NDArray

import numbagrad
from numbagrad.core.tensor import Tensor, from_array

Rules: TypeAlias = dict[type | tuple[type, ...], Callable[..., Any]]
np_str_obj_array_pattern = re.compile("[SaUO]")  # the kinds of array that hold no numbers
default_collate_err_msg_format = (
    "default_collate has no rule for {}: it batches tensors, arrays, numbers, strings, dicts and lists"
)


def _like_mapping(model: Any, entries: dict[object, object]) -> object:
    """The entries in the model's class, if it can be made to hold them."""
    if type(model) is not dict:
        with contextlib.suppress(TypeError):
            if not isinstance(model, MutableMapping):
                return type(model)(entries)
            mapping = copy.copy(model)
            mapping.update(entries)
            return mapping
    return entries


def _like_sequence(model: Any, items: list[Any]) -> object:
    """The items in the model's class, if it can be made to hold them. A plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    if type(model) is not list:
        with contextlib.suppress(TypeError):
            if not isinstance(model, MutableSequence):
                return type(model)(items)
            sequence = copy.copy(model)
            for position, item in enumerate(items):
                sequence[position] = item
            return sequence
    return items


def rule_for(kind: type, rules: Rules) -> Callable[..., object] | None:
    """The rule for that very type, or else the first for a base of it."""
    if kind in rules:
        return rules[kind]
    return next((rule for bases, rule in rules.items() if issubclass(kind, bases)), None)


def collate(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Any:
    """Batch what the map has a function for, inside any nest of mappings and sequences."""
    first = batch[0]
    if collate_fn_map and (rule := rule_for(type(first), collate_fn_map)):
        return rule(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        entries = {key: collate([sample[key] for sample in batch], collate_fn_map=collate_fn_map) for key in first}
        return _like_mapping(first, entries)
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"sequences must be of equal size to be batched, but have the lengths {sorted(lengths)}")
        columns = zip(*batch, strict=True)
        return _like_sequence(first, [collate(column, collate_fn_map=collate_fn_map) for column in columns])
    raise TypeError(default_collate_err_msg_format.format(type(first)))


def collate_tensor_fn(batch: Sequence[Tensor], *, collate_fn_map: Rules | None = None) -> Tensor:
    """Stack tensors."""
    return numbagrad.stack(batch)


def collate_numpy_array_fn(batch: Sequence[NDArray[np.generic]], *, collate_fn_map: Rules | None = None) -> object:
    """Batch arrays as the map batches tensors."""
    first = batch[0]
    if first.dtype.kind in "OSU":
        raise TypeError(default_collate_err_msg_format.format(first.dtype))
    alike = all(type(x) is np.ndarray and x.shape == first.shape and x.dtype == first.dtype for x in batch)
    if alike and collate_fn_map and collate_fn_map.get(Tensor) is collate_tensor_fn:
        return from_array(np.array(batch))
    return collate([numbagrad.as_tensor(x) for x in batch], collate_fn_map=collate_fn_map)


def collate_numpy_scalar_fn(batch: Sequence[np.generic], *, collate_fn_map: Rules | None = None) -> Tensor:
    """NumPy's numbers keep their dtype."""
    return from_array(np.array(batch)) if len(set(map(type, batch))) == 1 else numbagrad.tensor(batch)


def collate_float_fn(batch: Sequence[float], *, collate_fn_map: Rules | None = None) -> Tensor:
    """Python's floats become float64."""
    return from_array(np.frombuffer(array.array("d", batch)))  # NumPy alone would take None for NaN


def collate_int_fn(batch: Sequence[int], *, collate_fn_map: Rules | None = None) -> Tensor:
    """Python's integers become int64."""
    values = np.array(batch)
    return from_array(values) if values.dtype.kind in "bi" else numbagrad.tensor(batch)


def collate_str_fn(batch: Sequence[AnyStr], *, collate_fn_map: Rules | None = None) -> Sequence[AnyStr]:
    """Strings stay as they are."""
    return batch


default_collate_fn_map: Rules = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    (np.bool_, np.number, np.object_): collate_numpy_scalar_fn,
    float: collate_float_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}


def default_collate(batch: Sequence[Any]) -> Any:
    """Make a list of samples into a batch: stack tensors, arrays and numbers along a new first axis.

    Mappings and sequences are batched entry by entry, and strings stay as they are. Python's floats become float64.
    `default_collate_fn_map` holds the rule for each type, and may be added to.

    >>> numbagrad.utils.data.default_collate([{"x": 1, "name": "a"}, {"x": 2, "name": "b"}])
    {'x': tensor([1, 2]), 'name': ['a', 'b']}
    """
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays in a sample into tensors."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind not in "OSU":
        return numbagrad.as_tensor(data)
    if isinstance(data, Mapping):
        return _like_mapping(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like_sequence(data, [default_convert(item) for item in data])
    return data
