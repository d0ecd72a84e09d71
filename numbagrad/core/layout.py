"""Layouts: shape, strides and dtype. They are interned, so a plan cache compares them by identity."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
import types
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from numbagrad import symbols
from numbagrad.core import dtypes
from numbagrad.runtime import abi

Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = int | Sequence[int] | None
MAX_BYTES = 2**62


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple of ints, whose slices and concatenations are shapes too.

    >>> numbagrad.zeros(2, 3, 4).shape[1:]
    torch.Size([3, 4])
    """

    __slots__ = ()

    def __new__(cls, sizes: Iterable[SupportsIndex] = ()) -> Size:
        return tuple.__new__(cls, map(symbols.as_index, sizes))

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return tuple.__new__(Size, item) if type(index) is slice else item

    def __add__(self, other: object) -> Size:
        return tuple.__new__(Size, (*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: object) -> Size:
        return tuple.__new__(Size, (*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: SupportsIndex) -> Size:
        return Size(tuple(self) * times)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class Layout(abi.LayoutSlots):
    """Make one with `layout_of`. Strides count elements; `span` is the bytes from the first element past the last."""

    __slots__ = ("__weakref__", "contiguous", "ndim", "numel", "size", "span")

    def __init__(self, shape: Shape, strides: Shape, dtype: dtypes.dtype) -> None:
        self.shape, self.size, self.strides, self.dtype = shape, tuple.__new__(Size, shape), strides, dtype
        self.ndim, self.numel = len(shape), math.prod(shape)
        self.tracked = object()  # stands for this layout in the key of a plan that must record a gradient
        self.contiguous, last = True, self.numel - 1
        if strides != contiguous_strides(shape) and self.numel:
            last, step = 0, 1
            for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
                self.contiguous &= extent == 1 or stride == step
                last += (extent - 1) * stride
                step *= extent
        self.span = (last + 1) * dtype.itemsize
        if len(shape) != len(strides):
            raise RuntimeError(f"the shape {list(shape)} and the strides {list(strides)} differ in length")
        if _has_negative(shape):
            raise RuntimeError(f"the shape {list(shape)} has the negative dimension {min(shape)}")
        if _has_negative(strides):
            raise RuntimeError(f"negative strides are not supported, but got {list(strides)}")
        if any(map(_is_too_large, (self.span, self.numel, *shape, *strides))):
            raise RuntimeError(f"the shape {list(shape)} is too large: its size in bytes has overflowed")

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}" + ("" if self.contiguous else f" strides {list(self.strides)}")

    @property
    def dense(self) -> bool:
        """Whether the elements fill their span once each, in any order of axes."""
        return self.contiguous or (on_cpu(self).span == self.numel * self.dtype.itemsize and not self.may_overlap)

    @property
    def expanded(self) -> bool:
        """Whether an axis repeats one element."""
        return self.numel > 0 and any(n > 1 and not stride for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def may_overlap(self) -> bool:
        """Whether two elements may share an address. False is certain, but interleaved axes can give True wrongly."""
        reach = 1
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)):
            if extent > 1 and stride < reach:
                return self.numel > 0
            reach += (extent - 1) * stride
        return False


class MetaLayout(Layout):
    """That of a tensor on the meta device, which spans no memory. Make one with `on_meta`."""

    __slots__ = ("plain",)

    def __init__(self, plain: Layout) -> None:
        super().__init__(plain.shape, plain.strides, plain.dtype)
        self.plain, self.span = plain, 0


@functools.lru_cache(maxsize=4096)
def on_meta(layout: Layout) -> Layout:
    """The same layout on the meta device."""
    return layout if type(layout) is MetaLayout else MetaLayout(layout)


def on_cpu(layout: Layout) -> Layout:
    """The same layout on the CPU."""
    return layout.plain if type(layout) is MetaLayout else layout


class SparseLayout(Layout):
    """That of a sparse tensor: a shape and a dtype, with no memory behind them. No plan is ever made for one."""

    __slots__ = ()

    def __init__(self, shape: Shape, dtype: dtypes.dtype) -> None:
        super().__init__(shape, (0,) * len(shape), dtype)
        self.contiguous, self.span = False, 0

    def __repr__(self) -> str:
        return f"sparse {self.dtype.name}{list(self.shape)}"


class SymbolicLayout(Layout):
    """One with a symbol among its extents or strides. Equal ones need not be the same object."""

    __slots__ = ("is_guarded",)
    is_guarded: bool  # whether its tape holds the guards under which its other attributes are right

    def terms(self) -> tuple[object, ...]:
        """What its tape knows it by."""
        return _terms(self.shape, self.strides, self.dtype)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout) or self.dtype is not other.dtype or self.ndim != other.ndim:
            return False
        return self.shape == other.shape and self.strides == other.strides

    __hash__ = object.__hash__


def _terms(shape: Shape, strides: Shape, dtype: dtypes.dtype) -> tuple[object, ...]:
    return dtype, len(shape), *map(symbols.term_of, shape + strides)


def _has_negative(values: Shape) -> bool:
    return any(map(operator.lt, values, itertools.repeat(0)))  # `min` would compare symbols with each other


_is_too_large = functools.partial(operator.lt, MAX_BYTES)
_interned: dict[tuple[object, ...], weakref.ref[Layout]] = {}  # a WeakValueDictionary is several times slower
_recent: collections.deque[Layout] = collections.deque(maxlen=256)  # kept alive, as new plans reuse them


def layout_of(shape: Iterable[int], dtype: dtypes.dtype, strides: Iterable[int] | None = None) -> Layout:
    """The layout with these strides, or the contiguous one."""
    tape = symbols.current()
    index = symbols.as_index if tape else operator.index
    shape = tuple(map(index, shape))
    key = shape, contiguous_strides(shape) if strides is None else tuple(map(index, strides)), dtype
    if tape and symbols.IntSymbol in map(type, shape + key[1]):
        return _on_tape(tape, *key)
    reference = _interned.get(key)
    return (reference and reference()) or _intern(key, Layout(*key))


def _on_tape(tape: symbols.Tape, shape: Shape, strides: Shape, dtype: dtypes.dtype) -> Layout:
    key, is_guarded = _terms(shape, strides, dtype), tape.guarding is not symbols.Guarding.NONE
    layout = tape.memo.get(key)
    if layout is None or is_guarded > layout.is_guarded:
        layout = tape.memo[key] = SymbolicLayout(shape, strides, dtype)
        layout.is_guarded = is_guarded
    return layout


def _intern(key: tuple[object, ...], layout: Layout) -> Layout:
    """Returns the layout that another thread has just made, if one has."""
    _recent.append(layout)
    return _interned.setdefault(key, weakref.ref(layout, types.MethodType(_interned.pop, key)))() or layout


abi.state.layout, abi.state.layouts, abi.state.forget_layout = map(abi.immortal, (Layout, _interned, _interned.pop))


@symbols.cached(256)
def contiguous_strides(shape: Shape) -> Shape:
    """The strides of row-major order."""
    return strides_in_order(shape, range(len(shape) - 1, -1, -1))


def strides_in_order(shape: Shape, innermost_first: Iterable[int]) -> Shape:
    """The strides that pack a shape with no gaps, given its axes from the fastest varying to the slowest."""
    strides, step = [0] * len(shape), 1
    for axis in innermost_first:
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that they all expand to. They are aligned at their last axes, and a size of 1 fits any other."""
    result = shapes[0] if shapes else ()
    for shape in shapes[1:]:
        if not result or shape[-len(result) :] == result:
            result = shape
        elif shape and result[-len(shape) :] != shape:
            rank = max(len(result), len(shape))
            pairs = list(zip(padded(result, rank), padded(shape, rank), strict=True))
            for axis, (a, b) in reversed(list(enumerate(pairs))):
                if a != b and a != 1 and b != 1:
                    raise RuntimeError(
                        f"shapes {list(result)} and {list(shape)} do not broadcast: at dimension {axis}, "
                        f"the size of tensor a ({a}) must match the size of tensor b ({b}) unless one is 1"
                    )
            result = tuple([b if a == 1 else a for a, b in pairs])
    return result


def padded(shape: Shape, rank: int) -> Shape:
    """A shape with 1s in front, up to this rank."""
    return (1,) * (rank - len(shape)) + shape


def broadcast_strides(layout: Layout, shape: Shape) -> Shape:
    """The strides that read a layout as `shape`, which it must broadcast to."""
    extra = len(shape) - layout.ndim
    if layout.shape == shape[extra:]:
        return (0,) * extra + layout.strides
    return (0,) * extra + tuple(
        [
            stride if n == wanted else 0
            for n, stride, wanted in zip(layout.shape, layout.strides, shape[extra:], strict=True)
        ]
    )


def layout_following(shape: Shape, dtype: dtypes.dtype, sources: Sequence[Layout]) -> Layout:
    """A dense layout whose axes lie in memory in the order that the sources' do. Earlier sources have more say."""
    if all(source.contiguous for source in sources):
        return layout_of(shape, dtype)
    return layout_by_strides(shape, dtype, sources)


def has_unclear_order(shape: Shape) -> bool:
    """Whether images of this shape can be contiguous and yet count as `channels_last`, by an axis of size 1."""
    return len(shape) > 3 and 1 in shape


def layout_by_strides(shape: Shape, dtype: dtypes.dtype, sources: Sequence[Layout]) -> Layout:
    """`layout_following`, in which the strides of a contiguous source's axes of size 1 count too."""
    strides = [broadcast_strides(source, shape) for source in sources]

    def is_outside(a: int, b: int) -> bool | None:
        for steps in strides:
            if steps[a] and steps[b] and (steps[a] != steps[b] or shape[a] > shape[b]):
                return steps[a] >= steps[b]
        return None

    order = list(range(len(shape) - 1, -1, -1))
    for position in range(1, len(order)):
        for earlier in range(position - 1, -1, -1):
            verdict = is_outside(order[earlier], order[position])
            if verdict:
                order[earlier], order[position], position = order[position], order[earlier], earlier
            elif verdict is not None:
                break
    return layout_of(shape, dtype, strides_in_order(shape, order))


def wrap_dim(dim: int, ndim: int) -> int:
    """An axis counted from the front. A 0-d tensor answers to 0 and -1."""
    count, dim = ndim or 1, operator.index(dim)
    if not -count <= dim < count:
        raise IndexError(f"Dimension out of range: a {ndim}-d tensor has dims {-count} to {count - 1}, and not {dim}")
    return dim % count


def wrap_dims(dims: Dims, ndim: int) -> tuple[int, ...]:
    """Distinct axes, counted from the front. None or an empty list means them all."""
    listed = dims if isinstance(dims, Sequence) else () if dims is None else (dims,)
    axes = tuple([wrap_dim(dim, ndim) for dim in listed])
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"the dims {list(listed)} name the same dimension more than once")
    return axes if axes and ndim else tuple(range(ndim))


def reshaped_strides(layout: Layout, shape: Shape) -> Shape | None:
    """Strides that give a layout's elements, in order, in a new shape, if there are any."""
    runs: list[list[int]] = []  # evenly spaced stretches, innermost first, as [length, stride]
    for extent, stride in zip(layout.shape[::-1], layout.strides[::-1], strict=True):
        if runs and runs[-1][0] * runs[-1][1] == stride:
            runs[-1][0] *= extent
        elif extent != 1:
            runs.append([extent, stride])
    strides: list[int] = []
    left = step = 1
    for extent in shape[::-1]:
        if left == 1 and runs and (extent != 1 or not strides):
            left, step = runs.pop(0)
        if left % extent:
            return None
        strides.append(step)
        left, step = left // extent, step * extent
    return tuple(strides[::-1])
