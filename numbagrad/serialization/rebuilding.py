"""The functions that a checkpoint's pickle calls to make its tensors. None of them trusts its arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core.device import layout
from numbagrad.core.layout import Shape, layout_of
from numbagrad.core.tensor import Parameter, Tensor, from_array, wrap
from numbagrad.ops.interop.interchange import rebuild
from numbagrad.ops.interop.storages import TypedStorage
from numbagrad.serialization.errors import CheckpointError


def are_counts(*values: object) -> bool:
    return all(type(value) is int and 0 <= value < 2**60 for value in values)


def _fits(offset: int, size: Shape, stride: Shape, numel: int) -> bool:
    if len(size) != len(stride) or not are_counts(offset, *size, *stride):
        return False
    return 0 in size or offset + sum((n - 1) * step for n, step in zip(size, stride, strict=True)) < numel


def part_of(whole: TypedStorage, offset: int, numel: int) -> TypedStorage:
    """Before 0.4.1 a storage could be a view of another."""
    if not are_counts(offset, numel) or offset + numel > len(whole):
        raise CheckpointError(f"{numel} elements from {offset} exceed {len(whole)} stored elements")
    return whole[offset : offset + numel]


def tensor(
    stored: TypedStorage, offset: int, size: Sequence[int], stride: Sequence[int], requires_grad: bool = False,
    hooks: object = None, flags: Mapping[str, bool] | None = None,
) -> Tensor:  # fmt: skip
    if type(stored) is not TypedStorage:
        raise CheckpointError("a tensor has no storage")
    size, stride = tuple(size), tuple(stride)
    if not _fits(offset, size, stride, len(stored)):
        raise CheckpointError(f"size {size}, stride {stride}, offset {offset} exceed {len(stored)} stored elements")
    start = 0 if 0 in size else offset * stored.dtype.itemsize
    result = wrap(stored._memory, start, layout_of(size, stored.dtype, stride), Tensor)
    for flag, change in (("conj", Tensor.conj), ("neg", Tensor.neg)):  # which PyTorch leaves pending
        result = change(result) if flags and flags.get(flag) else result
    return result.requires_grad_(requires_grad)


def tensor_of_dtype(
    stored: TypedStorage, offset: int, size: Sequence[int], stride: Sequence[int], requires_grad: bool, hooks: object,
    dtype: dtypes.dtype, flags: Mapping[str, bool] | None = None,
) -> Tensor:  # fmt: skip
    """PyTorch's newer dtypes have no class of storage."""
    if type(stored) is not TypedStorage or type(dtype) is not dtypes.dtype:
        raise CheckpointError("a tensor has no storage or no dtype")
    return tensor(TypedStorage(stored._memory, dtype), offset, size, stride, requires_grad, hooks, flags)


def tensor_from_device(data: Any, dtype: dtypes.dtype, device: object, requires_grad: bool) -> Tensor:
    """A device with no storages, such as a TPU, saves a copy as a tensor or an array."""
    copy = data.detach() if isinstance(data, Tensor) else from_array(data)
    return copy.to(dtype).requires_grad_(requires_grad)


def meta_tensor(dtype: dtypes.dtype, size: Sequence[int], stride: Sequence[int], requires_grad: bool) -> Tensor:
    if type(dtype) is not dtypes.dtype:
        raise CheckpointError("a tensor has no dtype")
    return rebuild(Tensor, None, dtype, tuple(size), tuple(stride), 0, requires_grad)


def parameter(data: Tensor, requires_grad: bool, hooks: object) -> Tensor:
    return Parameter(data, requires_grad)


def parameter_with_state(data: Tensor, requires_grad: bool, hooks: object, state: object) -> Tensor:
    return _with_state(Parameter(data, requires_grad), state)


def subclass(make: Callable[..., Tensor], cls: type[Tensor], arguments: tuple[object, ...], state: object) -> Tensor:
    plain = make(*arguments)
    if not (isinstance(plain, Tensor) and issubclass(cls, Tensor)):
        raise CheckpointError(f"cannot make a {cls} from a {type(plain)}")
    return _with_state(
        wrap(plain._storage, plain._offset, plain._layout, cls).requires_grad_(plain.requires_grad), state
    )


def is_internal(name: str) -> bool:
    """Whether an attribute of a tensor is the library's. A user's may hide a method, as `weight.norm = 2` does."""
    member = getattr(Tensor, name, is_internal)
    return member is not is_internal and (name.startswith("_") or not callable(member))


def _with_state(target: Tensor, state: Any) -> Tensor:
    """`state` is for the class's `__setstate__`, or else is attributes, or a pair of attributes and slots."""
    if restore := getattr(target, "__setstate__", None):
        restore(state)
        return target
    for attributes in state if isinstance(state, tuple) else [state]:
        for name, value in (attributes or {}).items():
            if is_internal(name):
                raise CheckpointError(f"a tensor's saved attribute '{name}' would hide one of Tensor's own")
            setattr(target, name, value)
    return target


def is_old_state(target: object, state: object) -> bool:
    return type(target) in (Tensor, Parameter) and type(state) is tuple and 3 <= len(state) <= 5


def set_old_state(target: Tensor, state: tuple[Any, ...]) -> None:
    """Before 0.4.1 a tensor was made and then given its storage, and a variable its data or just its flags."""
    match state:
        case stored, offset, size, stride:
            target.requires_grad_(False).data = tensor(stored, offset, size, stride)
        case data, _, _, requires_grad, _:
            target.requires_grad_(False).data = data
            target.requires_grad_(bool(requires_grad))
        case requires_grad, _, _:
            target.requires_grad_(bool(requires_grad))


def layout_named(name: str) -> layout:
    return layout[name.removeprefix("torch.")]
