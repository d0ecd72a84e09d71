"""What plans are made of: references to memory, and steps that run kernels over them."""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.forms import Address
from numbagrad.core.layout import Layout, Shape, broadcast_strides, layout_of
from numbagrad.core.plans.code import Code, kernel_code, native_code
from numbagrad.runtime.jit.kernel import Kernel
from numbagrad.runtime.jit.signature import Parameter, Signature
from numbagrad.symbols import IntSymbol, Symbol

Error: TypeAlias = Callable[[int], BaseException]
Word: TypeAlias = int | Code | Address


class Ref(NamedTuple):
    """A tensor as a plan sees it: a layout, `offset` bytes into one of the plan's operands or buffers."""

    slot: int
    offset: int
    layout: Layout

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> Shape:
        return self.layout.strides

    @property
    def dtype(self) -> dtypes.dtype:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return self.layout.ndim

    @property
    def numel(self) -> int:
        return self.layout.numel

    def view(self, shape: Shape, strides: Shape | None = None, start: int = 0) -> Ref:
        """Other elements of the same memory, from `start` elements on. With no strides they are contiguous."""
        dtype = self.layout.dtype
        return Ref(self.slot, self.offset + start * dtype.itemsize, layout_of(shape, dtype, strides))

    def expand(self, shape: Shape) -> Ref:
        """The same memory, broadcast to a shape."""
        return self if shape == self.shape else self.view(shape, broadcast_strides(self.layout, shape))

    def permute(self, *axes: int) -> Ref:
        """The same memory, with its axes in this order."""
        shape, strides = self.layout.shape, self.layout.strides
        return self.view(tuple([shape[axis] for axis in axes]), tuple([strides[axis] for axis in axes]))

    def narrow(self, axis: int, start: int, length: int) -> Ref:
        """The `length` positions from `start` on along an axis."""
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self.view(shape, self.strides, start * self.strides[axis])

    def as_real(self) -> Ref:
        """Complex elements as pairs of floats, along a new last axis."""
        strides = (*[2 * stride for stride in self.strides], 1)
        return self._replace(layout=layout_of((*self.shape, 2), self.dtype.to_real(), strides))

    def part(self, index: int) -> Ref:
        """The real parts of complex elements for 0, or the imaginary parts for 1."""
        pairs = self.as_real()
        return pairs.view(self.shape, pairs.strides[:-1], index)

    def with_ones(self, shape: Shape) -> Ref:
        """The same elements in a shape that differs only by axes of extent 1."""
        if shape == self.shape:
            return self
        strides = (stride for extent, stride in zip(self.shape, self.strides, strict=True) if extent != 1)
        return self.view(
            shape, None if self.layout.contiguous else tuple([1 if n == 1 else next(strides) for n in shape])
        )


class Scalar(NamedTuple):
    """An operand that is a Python number. Its value is read at each call, so it is no part of the plan."""

    slot: int
    type: type  # bool, int or float

    def __getattr__(self, name: str) -> NoReturn:
        raise (AttributeError if name.startswith("_") else TypeError)(
            f"expected a Tensor, but got {self.type.__name__}"
        )


class Scratch(NamedTuple):
    """An argument that points at uninitialised memory of each thread's own."""

    dtype: dtypes.dtype
    length: int


class Launch(NamedTuple):
    """A step as the runtime takes it. `work` is roughly its nanoseconds on one thread."""

    code: Code
    words: list[Word]
    items: int
    work: float
    scratch: int = 0
    error: Error | None = None
    parts_per_thread: int = 4  # more parts even out the threads' loads; fewer repeat less set-up
    kept: object = None  # an object whose address is among the words


Allocate: TypeAlias = Callable[[Layout], Ref]
Change: TypeAlias = Callable[[Any], Any]  # from a Ref or a Scalar to what takes its place


class Step(Protocol):
    """One piece of a plan's work. It declares the memory that it touches, so that `compile` can move and fuse it."""

    @property
    def name(self) -> str: ...

    @property
    def reads(self) -> tuple[Ref | Scalar, ...]: ...

    @property
    def writes(self) -> tuple[Ref, ...]: ...

    def rebind(self, change: Change) -> Step:
        """The same step with `change` applied to each Ref and Scalar."""

    def lower(self, allocate: Allocate) -> list[Launch]:
        """The launches that carry it out, with temporaries from `allocate`."""


def float_bits(value: float) -> int:
    """A float64 as a word of a table. A symbol stays one."""
    if issubclass(type(value), Symbol):
        return value * 1.0  # type: ignore[return-value]
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


def aligned(nbytes: int) -> int:
    """Rounded up to a multiple of 64 bytes."""
    return (nbytes + 63) // 64 * 64


def refs_in(arguments: tuple[object, ...]) -> Iterator[Ref | Scalar]:
    for value in arguments:
        if isinstance(value, Ref | Scalar):
            yield value
        elif isinstance(value, tuple):
            yield from refs_in(value)


def _rebound(value: object, change: Change) -> Any:
    if isinstance(value, Ref | Scalar):
        return change(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_rebound(item, change) for item in value])
    return value


_INTEGER, _FLOAT, _NONE = Parameter("constant", "int64"), Parameter("constant", "float64"), Parameter("none")
_POINTERS = {dtype: Parameter("pointer", name) for name, dtype in dtypes.BY_NAME.items()}
_ONLY_INTS = frozenset((int, IntSymbol, Code))
_RUN_ALONE = native_code("exclusive.run_alone")


@functools.cache
def _integers(count: int, fields: tuple[str, ...]) -> Parameter:
    return Parameter("tuple", "", (_INTEGER,) * count, fields)


class _Packer:
    """Turns a kernel's arguments into words for its table, and into the signature to specialise it on."""

    def __init__(self) -> None:
        self.words: list[Word] = []
        self.scratch = 0

    def pack(self, values: tuple[object, ...]) -> Signature:
        signature, words = [], self.words
        for value in values:
            if type(value) is int:  # ints and Refs come first: they are most arguments, and packing is much of planning
                words.append(value)
                signature.append(_INTEGER)
            elif type(value) is Ref:
                words += value[:2]
                signature.append(_POINTERS[value.layout.dtype])
            else:
                signature.append(self.pack_other(value))
        return tuple(signature)

    def pack_other(self, value: Any) -> Parameter:
        kind = type(value)
        if kind is Code or kind is IntSymbol:
            self.words.append(value)
            return _INTEGER
        if kind is Scalar:
            self.words.append(value.slot)
            return Parameter("scalar", "float64" if value.type is float else "int64")
        if kind is Scratch:
            self.words.append(self.scratch)
            self.scratch += aligned(value.length * value.dtype.itemsize)
            return Parameter("scratch", value.dtype.name)
        if isinstance(value, tuple):
            if _ONLY_INTS.issuperset(map(type, value)):
                self.words += value
                return _integers(len(value), getattr(value, "_fields", ()))
            return Parameter("tuple", "", self.pack(value), getattr(value, "_fields", ()))
        if value is None:
            return _NONE
        self.words.append(float_bits(value) if isinstance(value, float) else int(value))
        return _FLOAT if isinstance(value, float) else _INTEGER


@dataclasses.dataclass(frozen=True, slots=True)
class Call:
    """A hand-written kernel over `items` work items.

    A Ref argument arrives as a pointer to its first element, an int as an int64, a float as a float64, None as None,
    a Code as its address, and a tuple or named tuple as one of those. The kernel touches only the elements of the Refs
    that it is given.
    """

    kernel: Kernel
    arguments: tuple[Any, ...]
    writes: tuple[Ref, ...]
    items: int
    work: float
    error: Error | None = None
    exclusive: bool = False  # whether threads must take turns at it

    @property
    def name(self) -> str:
        return self.kernel.name

    @property
    def reads(self) -> tuple[Ref | Scalar, ...]:
        """Every argument: a kernel may also read what it writes, or write only a part of it."""
        return tuple(refs_in(self.arguments))

    def rebind(self, change: Change) -> Call:
        return dataclasses.replace(
            self, arguments=_rebound(self.arguments, change), writes=_rebound(self.writes, change)
        )

    def lower(self, allocate: Allocate) -> list[Launch]:
        if not self.items:
            return []
        packer = _Packer()
        code = kernel_code(self.kernel, packer.pack(self.arguments))
        if self.exclusive:
            code, packer.words = _RUN_ALONE, [code, *packer.words]
        return [Launch(code, packer.words, self.items, self.work, packer.scratch, self.error)]
