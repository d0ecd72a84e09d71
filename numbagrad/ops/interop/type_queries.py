"""Questions about types: of tensors, of results and of numbers' limits."""

from typing import Any

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike, check_device, strided
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.copying import CASTS, COMPLEX_NAMES
from numbagrad.ops.creation.factories import DTypeLike, as_dtype, layout_of_argument
from numbagrad.ops.creation.from_data import from_sizes_or_data
from numbagrad.ops.registry import method, publish_as


class TensorType(type):
    """`FloatTensor` and the like: calling one makes a tensor, and `isinstance` tests a tensor's dtype."""

    dtype: dtypes.dtype

    def __call__(cls, *args: object, device: DeviceLike = None) -> Tensor:
        return from_sizes_or_data(cls.dtype, args, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


def _tensor_type(name: str, dtype: dtypes.dtype) -> TensorType:
    doc = f"Makes a {dtype.name} tensor: `{name}(2, 3)` is uninitialised, and `{name}([2, 3])` holds data."
    return TensorType(name, (), {"dtype": dtype, "is_cuda": False, "__module__": "numbagrad", "__doc__": doc})


_NAMES = {dtype: name for name, dtype in (CASTS | COMPLEX_NAMES).items()}
_TYPES = {dtype: _tensor_type(f"{name}Tensor", dtype) for name, dtype in CASTS.items()}
_BY_NAME = {f"torch.{kind.__name__}": dtype for dtype, kind in _TYPES.items()}
BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = list(_TYPES.values())[:6]
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = list(_TYPES.values())[6:]


def _dtype_of_type(kind: DTypeLike | str) -> dtypes.dtype:
    if isinstance(kind, str):
        check_device("cuda" if kind.startswith("torch.cuda.") else None)
        if kind not in _BY_NAME:
            raise ValueError(f"{kind!r} names no tensor type: those are {', '.join(_BY_NAME)}")
        return _BY_NAME[kind]
    return kind.dtype if isinstance(kind, TensorType) else as_dtype(None if kind is Tensor else kind)


def _type(self: Tensor, dtype: DTypeLike | str = None, non_blocking: bool = False) -> Any:
    """With no argument, the name of the tensor's type. Otherwise the tensor converted to a dtype, type or type's name.

    >>> numbagrad.ones(1).type(), numbagrad.ones(1).type(numbagrad.LongTensor)
    ('torch.FloatTensor', tensor([1]))
    """
    if dtype is not None:
        return self.to(_dtype_of_type(dtype))
    return f"torch.{_NAMES.get(self.dtype, f'UInt{8 * self.itemsize}')}Tensor"


def set_default_tensor_type(t: DTypeLike | str) -> None:
    """`set_default_dtype`, for a type such as `DoubleTensor` or a name such as "torch.DoubleTensor"."""
    dtypes.set_default_dtype(_dtype_of_type(t))


def is_tensor(obj: object) -> bool:
    """`isinstance(obj, Tensor)`."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is float16, bfloat16, float32 or float64."""
    return layout_of_argument(input).dtype.is_floating_point


def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex64 or complex128."""
    return layout_of_argument(input).dtype.is_complex


def is_signed(input: Tensor) -> bool:
    """Whether the dtype can hold negative numbers."""
    return layout_of_argument(input).dtype.is_signed


def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape."""
    return input.shape == other.shape


def numel(input: Tensor) -> int:
    """The number of elements: the product of the sizes."""
    return layout_of_argument(input).numel


@method()
def element_size(self: Tensor) -> int:
    """The bytes in one element."""
    return self._layout.dtype.itemsize


@method()
def get_device(self: Tensor) -> int:
    """Always -1, which stands for the CPU."""
    return -1


@method()
def is_pinned(self: Tensor) -> bool:
    """Always False: memory is pinned only for an accelerator."""
    return False


@method()
def pin_memory(self: Tensor) -> Tensor:
    """This tensor itself, as there is no accelerator to pin memory for."""
    return self


def _nbytes(self: Tensor) -> int:
    """The bytes in all the elements."""
    return self.numel() * self.element_size()


publish_as("type", _type, function=False)
publish_as("ndimension", Tensor.dim, function=False)
publish_as("nelement", Tensor.numel, function=False)
for _function in (is_floating_point, is_complex, is_signed, is_same_size):
    publish_as(_function.__name__, _function)
publish_as("layout", strided, function=False)
publish_as("is_cuda is_mps is_xpu is_sparse is_sparse_csr is_quantized is_nested is_mkldnn", False, function=False)
publish_as("itemsize", property(element_size), function=False)
publish_as("nbytes", property(_nbytes), function=False)


class _Limits:
    dtype: str
    bits: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self.dtype == other.dtype

    def __repr__(self) -> str:
        shown = [f"{name}={value:g}" for name, value in vars(self).items() if name not in ("bits", "dtype")]
        return f"{type(self).__name__}({', '.join(shown)}, dtype={self.dtype})"


class finfo(_Limits):  # noqa: N801
    """The limits of a floating-point dtype, or by default of the default one.

    `min` and `max` are its extreme finite values, `eps` the gap from 1 to the next value, and `tiny` or
    `smallest_normal` the least positive value with full precision. `resolution` is 10 to the minus its whole decimal
    digits of precision, and `bits` is its width.

    >>> numbagrad.finfo(numbagrad.float16).max
    65504.0
    """

    def __init__(self, type: DTypeLike = None) -> None:
        if narrow := getattr(type, "limits", None):  # of a dtype that is left out, which libraries ask for at import
            self._set(repr(type).removeprefix("torch."), 8, *narrow)
            return
        dtype = as_dtype(type).to_real()
        if not dtype.is_floating_point:
            raise TypeError(f"finfo describes floating-point dtypes, but got {dtype}: iinfo describes integers")
        limits = np.finfo(np.float32 if dtype is dtypes.bfloat16 else dtype.numpy)
        eps = 2.0**-7 if dtype is dtypes.bfloat16 else float(limits.eps)
        self._set(dtype.name, 8 * dtype.itemsize, (2 - eps) * 2.0 ** (limits.maxexp - 1), float(limits.tiny), eps)

    def _set(self, name: str, bits: int, largest: float, tiny: float, eps: float) -> None:
        self.resolution = 10.0 ** -int(-np.log10(eps))
        self.min, self.max, self.eps = tiny if name.endswith("fnu") else -largest, largest, eps
        self.smallest_normal = self.tiny = tiny
        self.dtype, self.bits = name, bits


class iinfo(_Limits):  # noqa: N801
    """The limits of an integer dtype: its `min` and `max`, and its width in `bits`.

    >>> numbagrad.iinfo(numbagrad.int8).min
    -128
    """

    def __init__(self, type: DTypeLike) -> None:
        dtype = as_dtype(type)
        if dtype.is_inexact or dtype is dtypes.bool:
            raise TypeError(f"iinfo describes integer dtypes, but got {dtype}")
        limits = np.iinfo(dtype.numpy)
        self.min, self.max, self.dtype, self.bits = limits.min, limits.max, dtype.name, limits.bits
