"""Tensors from data: numbers, nested sequences and NumPy arrays."""

import functools
import itertools
import struct
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes, observer
from numbagrad.core.device import check_device, contiguous_format
from numbagrad.core.layout import Layout, Shape, Size, layout_of
from numbagrad.core.tensor import Tensor, from_array, recast, wrap
from numbagrad.ops.creation.copying import converted
from numbagrad.ops.creation.factories import as_dtype, configured, factory, filled
from numbagrad.ops.registry import method, publish_as
from numbagrad.runtime import builtins, storage

_MAX_DIMS = 64
_NUMBERS = frozenset((bool, int, float))
_LISTS = frozenset((list, tuple, range, Size))
_ITEMS = (int, float, Tensor, np.ndarray, np.generic)
_MAX_ARRAY_LAYOUTS = 1024
_array_layouts: dict[tuple[Any, ...], tuple[Layout, int]] = {}


@functools.lru_cache(maxsize=64)
def _dtype_of_array(kind: np.dtype[Any]) -> dtypes.dtype:
    if kind.kind == "c":
        raise NotImplementedError(f"numbagrad does not support complex numbers, but got an array of {kind}")
    return dtypes.from_numpy(kind)


@functools.cache
def _adopter() -> Callable[[Any], Tensor | None]:
    return builtins.builtin("aliases.adopt", builtins.METH_O, (np.ndarray, _array_layouts))


def _shared(array: NDArray[Any]) -> Tensor | None:
    """A tensor on an array's memory, unless no layout can describe that."""
    if (result := _adopter()(array)) is not None:
        return result
    dtype = _dtype_of_array(array.dtype)
    if not array.dtype.isnative or any(stride < 0 or stride % dtype.itemsize for stride in array.strides):
        return None
    layout = layout_of(array.shape, dtype, [stride // dtype.itemsize for stride in array.strides])
    if len(_array_layouts) >= _MAX_ARRAY_LAYOUTS:
        _array_layouts.clear()
    _array_layouts[array.dtype, *array.shape, *array.strides] = layout, layout.span
    return wrap(storage.borrow(array.ctypes.data, layout.span, array, array.flags.writeable), 0, layout, Tensor)


@factory
def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor on an array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    if (result := _shared(ndarray)) is None:
        raise ValueError(
            f"cannot share an array of {ndarray.dtype} with strides {ndarray.strides}: the byte order must be native, "
            "and strides whole elements and not negative. tensor() makes a copy"
        )
    return result


def _is_wide_unsigned(array: NDArray[Any]) -> bool:
    """Tokens are often stored so. There are no such tensors, but the arrays can be converted."""
    return array.itemsize > 2 and array.dtype.kind == "u"


def _copy_of_array(array: NDArray[Any], dtype: dtypes.dtype | None) -> Tensor:
    if dtype is not None and _is_wide_unsigned(array):
        array = array.astype(np.int64 if array.itemsize < 8 or not dtype.is_floating_point else np.float64)
    # An observer must be told that the data comes from outside, as `from_array` does.
    if not observer.current() and (shared := _shared(array)) is not None:
        return converted(shared, dtype, None)
    result = from_array(array, _dtype_of_array(array.dtype))
    return result if dtype is None else result.to(dtype)


@functools.lru_cache(maxsize=1024)
def _packer(shape: Shape, dtype: dtypes.dtype) -> tuple[Layout, Callable[..., None]]:
    layout = layout_of(shape, dtype)
    return layout, struct.Struct(f"{layout.numel}{dtype.numpy.char}").pack_into


def _packed(numbers: Any, shape: Shape, dtype: dtypes.dtype) -> Tensor:
    """A tensor of a flat sequence of numbers."""
    if dtype.is_floating_point and dtype.itemsize == 2:
        return _packed(numbers, shape, dtypes.float64).to(dtype)
    layout, pack = _packer(shape, dtype)
    memory = storage.allocate(layout.span)
    try:
        pack(memory, 0, *numbers)
    except (struct.error, OverflowError):
        return _converted(numbers, shape, dtype)
    result = wrap(memory, 0, layout, Tensor)
    if watching := observer.current():
        watching.created(result)
    return result


def _converted(numbers: Any, shape: Shape, dtype: dtypes.dtype) -> Tensor:
    """Floats become integers by truncation, and a float32 overflows to infinity. An integer must fit."""
    try:
        with np.errstate(over="ignore"):
            return from_array(np.array(numbers, dtype.numpy).reshape(shape))
    except (OverflowError, ValueError) as error:
        kind = ValueError if dtype is dtypes.int64 and all(type(x) is int for x in numbers) else RuntimeError
        raise kind(f"value cannot be converted to type {dtype.name} without overflow: {error}") from None


def _is_sequence(value: Any) -> bool:
    if isinstance(value, str | bytes):
        raise TypeError(f"new(): invalid data type '{type(value).__name__}'")
    return hasattr(value, "__len__") and hasattr(value, "__getitem__") and not isinstance(value, Mapping)


def _unnested(data: Any) -> tuple[Shape, Any, set[type]]:
    """The shape of nested sequences, their innermost items in order, and the types of those."""
    shape, first = [], data
    while type(first) in _LISTS or (not isinstance(first, _ITEMS) and _is_sequence(first)):
        shape.append(len(first))
        if len(shape) > _MAX_DIMS:
            raise ValueError(f"too many dimensions '{type(first).__name__}'")
        first = next(iter(first), None)
    items = list(data) if shape else [data]
    for axis, length in enumerate(shape[1:], 1):
        if not set(map(type, items)) <= _LISTS and not all(map(_is_sequence, items)):
            raise TypeError(f"expected a sequence of length {length} at dim {axis}, but got a number")
        if others := set(map(len, items)) - {length}:
            raise ValueError(f"expected sequence of length {length} at dim {axis} (got {others.pop()})")
        items = list(itertools.chain.from_iterable(items))
    return tuple(shape), items, set(map(type, items))


def _dtype_of_type(kind: type) -> dtypes.dtype:
    if issubclass(kind, np.generic):
        return _dtype_of_array(np.dtype(kind))
    if issubclass(kind, complex):
        raise NotImplementedError("numbagrad does not support complex numbers")
    if issubclass(kind, int | float):
        return dtypes.of_number(bool if kind is bool else int if issubclass(kind, int) else float)
    if issubclass(kind, list | tuple | str):
        raise TypeError(f"expected a number, but got a {kind.__name__} beside numbers")
    raise RuntimeError(f"Could not infer dtype of {kind.__name__}")


def _dtype_of_item(item: Any) -> dtypes.dtype:
    if isinstance(item, Tensor):
        return item.dtype
    return _dtype_of_array(item.dtype) if isinstance(item, np.ndarray) else _dtype_of_type(type(item))


def _dtype_of_numbers(kinds: set[type]) -> dtypes.dtype:
    return dtypes.get_default_dtype() if float in kinds or not kinds else dtypes.int64 if int in kinds else dtypes.bool


def _from_nested(data: Any, dtype: dtypes.dtype | None) -> Tensor:
    shape, items, kinds = _unnested(data)
    if kinds <= _NUMBERS:
        return _packed(items, shape, dtype or _dtype_of_numbers(kinds))
    if not any(issubclass(kind, (Tensor, np.ndarray)) for kind in kinds):
        if dtype is None or not all(issubclass(kind, Real) for kind in kinds):
            common = functools.reduce(dtypes.promote_types, map(_dtype_of_type, kinds))
        return _packed(items, shape, dtype or common)
    if isinstance(items[0], np.ndarray):
        stacked = np.array(items)
        return _copy_of_array(stacked.reshape(shape + stacked.shape[1:]), dtype)
    common = functools.reduce(dtypes.promote_types, set(map(_dtype_of_item, items)))
    if any(isinstance(item, Tensor) and item.numel() != 1 for item in items):
        raise ValueError("only one element tensors can be converted to Python scalars: use stack() to join tensors")
    return _packed([item.item() if hasattr(item, "item") else item for item in items], shape, dtype or common)


def _copy_of(data: Any, dtype: dtypes.dtype | None) -> Tensor:
    kind = type(data)
    if kind is list or kind is tuple:
        kinds = set(map(type, data))
        if kinds <= _NUMBERS:
            return _packed(data, (len(data),), dtype or _dtype_of_numbers(kinds))
    elif kind is float and (dtype is None or dtype.is_floating_point):
        return filled(data, (), dtype, None)
    elif kind in _NUMBERS:
        return _packed((data,), (), dtype or dtypes.of_number(kind))
    elif isinstance(data, np.ndarray):
        return _copy_of_array(data, dtype)
    elif isinstance(data, Tensor):
        return data.detach().to(dtype or data.dtype, copy=True)
    elif hasattr(data, "__array__"):
        return _copy_of_array(np.asarray(data), dtype)
    return _from_nested(data, dtype)


@factory
def tensor(data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    """A copy of the data, with no history."""
    return configured(_copy_of(data, dtype and as_dtype(dtype)), options)


@factory
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """The data as a tensor, sharing its memory and history where that is possible."""
    if device is not None:
        check_device(device)
    shared = _shared(data) if isinstance(data, np.ndarray) and not _is_wide_unsigned(data) else data
    if not isinstance(shared, Tensor):
        return _copy_of(data, dtype and as_dtype(dtype))
    return shared if dtype is None or dtype is shared._layout.dtype else converted(shared, as_dtype(dtype), None)


@factory
def asarray(
    obj: Any, *, dtype: Any = None, copy: bool | None = None, requires_grad: bool | None = None, **options: Any
) -> Tensor:
    """Like `as_tensor`, but the bytes of a plain buffer are read as elements of the dtype, as by `frombuffer`."""
    if not isinstance(obj, Tensor | np.ndarray | np.generic) and _is_buffer(obj):
        result, shared = frombuffer(obj, dtype=dtype or dtypes.get_default_dtype()), True
    else:
        result = as_tensor(obj, dtype)
        shared = result is obj or result._storage.owner is obj
    if copy is False and not shared:
        raise ValueError(f"can't alias a {type(obj).__name__} as a tensor of {result.dtype} without a copy")
    result = result.clone() if copy and shared else result
    if requires_grad is not None and requires_grad != result.requires_grad:
        result = result.requires_grad_() if requires_grad else result.detach()
    return configured(result, options)


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True


@factory
def frombuffer(buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    array = np.frombuffer(buffer, as_dtype(dtype).numpy, count, offset)
    return from_numpy(array).view(dtype).requires_grad_(requires_grad)


@method()
def new_tensor(self: Tensor, data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    return tensor(data, dtype=dtype or self.dtype, **options)


def from_sizes_or_data(dtype: dtypes.dtype, args: tuple[Any, ...], device: Any = None) -> Tensor:
    """The old constructors: integers and a Size give a shape, and anything else gives the elements."""
    if device is not None:
        check_device(device)
    if len(args) != 1 or isinstance(args[0], (int, np.integer)):
        return filled(None, args or (0,), dtype, contiguous_format)
    (data,) = args
    if isinstance(data, Size):
        return filled(None, data, dtype, contiguous_format)
    if isinstance(data, Tensor):
        if data.dtype is not dtype:
            raise TypeError(f"expected a tensor of {dtype}, but got one of {data.dtype}")
        return data.view_as(data)
    if isinstance(data, (float, np.floating)):
        raise TypeError(f"new(): data must be a sequence (got {type(data).__name__})")
    return as_tensor(data, dtype)


@method()
def new(self: Tensor, *args: Any, device: Any = None) -> Tensor:
    return from_sizes_or_data(self.dtype, args, device)


def _construct(cls: Any, *args: Any, device: Any = None) -> Any:
    aliased = len(args) == 1 and isinstance(args[0], Tensor)
    result = from_sizes_or_data(args[0].dtype if aliased else dtypes.get_default_dtype(), args, device)
    return result if type(result) is cls else recast(result, cls)


publish_as("__new__", _construct, function=False)
