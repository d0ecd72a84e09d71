"""Max and average pooling over the last one, two or three axes, with fixed or adaptive windows."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scratch
from numbagrad.core.tensor import Tensor
from numbagrad.ops.images import as_images, ceil_div, empty_images, is_channels_last, lanes_of, working_dtype
from numbagrad.ops.nn.convolution.geometry import MAX_EXTENT, Sizes, per_axis
from numbagrad.ops.nn.resampling import Matrix, Order, Resampling, resampler
from numbagrad.runtime.jit.kernel import Kernel

_MAXIMUM, _SMALL_PLANES = Kernel("nn.pooling.maximum"), Kernel("nn.pooling.small_planes")
_LARGE_WINDOWS, _CHANNELS_LAST = Kernel("nn.pooling.large_windows"), Kernel("nn.pooling.channels_last")
_SCATTER, _GATHER = Kernel("nn.pooling.scatter"), Kernel("nn.pooling.gather")
_SMALL_PLANE = 4096  # a vector for each of its elements stays in the L2 cache

OutputSize: TypeAlias = int | Sequence[int | None]  # None keeps an axis as it is


class Axis(NamedTuple):
    """The windows along one axis. `taps` is 0 for adaptive windows, whose lengths vary."""

    size: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1


def check_images(shape: Shape, dtype: dtypes.dtype, rank: int) -> None:
    if len(shape) not in (rank + 1, rank + 2) or 0 in shape[len(shape) - rank - 1 :]:
        raise RuntimeError(
            f"{rank}D pooling takes {rank + 1} dims, none of them empty, after an optional batch, "
            f"but the input has shape {list(shape)}"
        )
    if dtype is dtypes.bool:
        raise NotImplementedError("pooling is not implemented for torch.bool")


def _windows(
    sizes: Shape, kernel: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[Axis]:
    rank = len(sizes)
    kernel = per_axis(kernel, rank, "kernel_size", 1)
    stride = per_axis(kernel if stride is None or stride == () else stride, rank, "stride", 1)
    padding, dilation = per_axis(padding, rank, "padding"), per_axis(dilation, rank, "dilation", 1)
    axes = []
    for n, k, s, p, d in zip(sizes, kernel, stride, padding, dilation, strict=True):
        if p > k // 2:
            raise RuntimeError(f"a pooling window of {k} allows padding up to {k // 2}, but the padding is {p}")
        outputs = (n + 2 * p - (k - 1) * d - 1 + (s - 1 if ceil_mode else 0)) // s + 1
        outputs -= ceil_mode and (outputs - 1) * s >= n + p  # a window may not start in the padding at the end
        if outputs < 1:
            raise RuntimeError(f"no pooling window of {list(kernel)} fits in an input of size {list(sizes)}")
        axes.append(Axis(n, outputs, k, s, p, d))
    return axes


def _adaptive_sizes(sizes: Shape, wanted: OutputSize) -> Shape:
    if not isinstance(wanted, Sequence):
        return per_axis(wanted, len(sizes), "output_size")
    if len(wanted) != len(sizes):
        raise RuntimeError(f"output_size must have {len(sizes)} elements, but is {list(wanted)}")
    filled = [n if size is None else size for n, size in zip(sizes, wanted, strict=True)]
    return per_axis(filled, len(sizes), "output_size")


def _launch_maximum(plan: Plan, x: Ref, out: Ref, positions: Ref, kept: bool, axes: list[Axis]) -> None:
    volume, outputs = math.prod([axis.size for axis in axes]), math.prod([axis.outputs for axis in axes])
    planes, lanes, last = x.numel // volume, lanes_of(x.dtype), axes[-1]
    three, taps = (Axis(),) * (3 - len(axes)) + tuple(axes), math.prod([axis.taps for axis in axes])
    operands, lowest = (x, out, (positions, kept)), -math.inf if x.dtype.is_floating_point else -(2**63)
    launch = functools.partial(plan.launch, writes=[out, positions])
    awkward = not taps or 2 * last.outputs <= lanes or last.stride not in (1, 2, 4)
    if not (x.layout.contiguous and out.layout.contiguous):
        rows, work = out.numel // (x.shape[1] * last.outputs), max(x.numel, out.numel * taps) / lanes
        launch(_CHANNELS_LAST, *operands, lowest, three, x.shape[1], items=rows, work=work)
    elif awkward and max(volume, outputs) <= _SMALL_PLANE:
        lengths = ((x, volume), (x, outputs), (positions, outputs), (x, lanes), (positions, lanes))
        scratch = tuple([Scratch(ref.dtype, length * lanes) for ref, length in lengths])
        launch(
            _SMALL_PLANES, *operands, lowest, three, planes, scratch, items=ceil_div(planes, lanes), work=x.numel / 6
        )
    elif not taps or (last.outputs < 4 and all(axis.dilation == 1 for axis in axes)):
        launch(_LARGE_WINDOWS, *operands, three, items=out.numel, work=x.numel / 8 + 8.0 * out.numel)
    else:
        vectors = out.numel // last.outputs * ceil_div(last.outputs, lanes)
        launch(_MAXIMUM, *operands, lowest, three, items=planes, work=2.0 * vectors * taps)


def _plan_maximum(plan: Plan, x: Ref, axes: list[Axis], return_indices: bool, keeps_order: bool) -> Ref | list[Ref]:
    rank, dtype, kept = len(axes), working_dtype(x.dtype), return_indices or plan.needs[0]
    if math.prod(x.shape[-rank:]) >= MAX_EXTENT:
        raise NotImplementedError(f"max pooling over planes of 2**30 elements or more, such as {list(x.shape)}")
    shape = x.shape[:-rank] + tuple([axis.outputs for axis in axes])
    last = keeps_order and x.ndim == rank + 2 and is_channels_last(x)
    out, integer = empty_images(plan, shape, dtype, last), dtypes.int32 if dtype is dtypes.float32 else dtypes.int64
    positions = empty_images(plan, shape, integer, last) if kept else plan.empty((1,), integer)
    if out.numel:
        _launch_maximum(plan, as_images(plan, x, dtype, last), out, positions, kept, axes)
    plan.save(positions, plane=x.shape[-rank:], channels_last=last)
    result = as_images(plan, out, x.dtype, last)
    return [result, plan.assign(empty_images(plan, shape, dtypes.int64, last), positions)] if return_indices else result


@primitive(settings=7)
def max_pool(plan: Plan, x: Ref, rank: int, return_indices: bool, *window: Any) -> Ref | list[Ref]:
    """`window` is the kernel size, stride, padding, dilation and ceil mode."""
    check_images(x.shape, x.dtype, rank)
    return _plan_maximum(plan, x, _windows(x.shape[-rank:], *window), return_indices, True)


@primitive(settings=3)
def adaptive_max_pool(plan: Plan, x: Ref, rank: int, return_indices: bool, output_size: OutputSize) -> Ref | list[Ref]:
    check_images(x.shape, x.dtype, rank)
    pairs = list(zip(x.shape[-rank:], _adaptive_sizes(x.shape[-rank:], output_size), strict=True))
    even = all(m and n % m == 0 for n, m in pairs)
    axes = [Axis(n, m, n // m, n // m) if even else Axis(n, m, 0) for n, m in pairs]
    return _plan_maximum(plan, x, axes, return_indices, rank < 3)


def _move(plan: Plan, kernel: Kernel, x: Ref, positions: Ref, shape: Shape, plane: Shape, channels_last: bool) -> Ref:
    out, rank = empty_images(plan, shape, x.dtype.arithmetic, channels_last), len(plane)
    outputs, volume, planes = math.prod(positions.shape[-rank:]), math.prod(plane), math.prod(shape[:-rank])
    channels = shape[1] if channels_last else 1
    arguments = (as_images(plan, x, out.dtype, channels_last), positions, out, (outputs, volume, channels))
    plan.launch(kernel, *arguments, writes=[out], items=planes // channels, work=planes * (outputs / 2 + volume / 16))
    return as_images(plan, out, x.dtype, channels_last)


@primitive(settings=2)
def _scatter(plan: Plan, grad: Ref, positions: Ref, plane: Shape, channels_last: bool) -> Ref:
    plan.name = "max_pool_backward"
    plan.save(positions, plane=plane, channels_last=channels_last)
    return _move(plan, _SCATTER, grad, positions, grad.shape[: -len(plane)] + plane, plane, channels_last)


@reverse_of(_scatter)
def _scatter_reverse(needs: Needs, grad: Tensor, positions: Tensor, *, plane: Shape, channels_last: bool) -> Gradients:
    return (_gather(grad, positions, plane, channels_last),)


@primitive(settings=2)
def _gather(plan: Plan, x: Ref, positions: Ref, plane: Shape, channels_last: bool) -> Ref:
    plan.save(positions, plane=plane, channels_last=channels_last)
    return _move(plan, _GATHER, x, positions, positions.shape, plane, channels_last)


@reverse_of(_gather, max_pool, adaptive_max_pool)
def _gather_reverse(needs: Needs, grad: Tensor, positions: Tensor, *, plane: Shape, channels_last: bool) -> Gradients:
    """Max pooling is a gather too, from the positions that it found."""
    return (_scatter(grad, positions, plane, channels_last),)


def _averaging(matrices: list[Matrix], dtype: dtypes.dtype) -> Resampling:
    """As in PyTorch, averages over volumes do not keep `channels_last_3d`."""
    return Resampling(matrices, dtype, Order.CONTIGUOUS if len(matrices) == 3 else Order.OF_INPUT)


@resampler
def _average(sizes: Shape, dtype: dtypes.dtype, count_padding: bool, divisor: int | None, *window: Any) -> Resampling:
    matrices: list[Matrix] = []
    for n, outputs, taps, stride, padding, _ in _windows(sizes, *window):
        sources = np.arange(outputs)[:, None] * stride - padding + np.arange(taps)
        used = (sources >= 0) & (sources < n)
        counts = (sources < n + padding if count_padding else used).sum(1, keepdims=True)
        scale = 1 / counts if divisor is None else 1 if matrices else 1 / divisor
        matrices.append(Matrix.of_taps(n, sources, scale, used))
    return _averaging(matrices, dtype)


def hashable(setting: Any) -> Any:
    return tuple(setting) if isinstance(setting, list) else setting


def avg_pool(
    x: Tensor,
    rank: int,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    """The mean of each window over the last `rank` axes. That of integers is rounded towards zero."""
    check_images(x._layout.shape, x._layout.dtype, rank)
    if divisor == 0:
        raise RuntimeError("divisor_override is 0, which a sum cannot be divided by")
    window = (hashable(kernel), hashable(stride), hashable(padding), 1, ceil_mode)
    if x._layout.dtype.is_floating_point:
        return _average(x, rank, count_padding, divisor, *window)
    sums = _average(x, rank, False, 1, *window)
    if divisor is not None:
        return sums.div(divisor, rounding_mode="trunc")
    ones = x.new_ones(x.shape[-rank:], dtype=dtypes.float64)  # a window's divisor is its sum of ones over their mean
    counts = _average(ones, rank, False, 1, *window) / _average(ones, rank, count_padding, None, *window)
    return sums.div(counts.round().to(x.dtype), rounding_mode="trunc")


@resampler
def _adaptive_average(sizes: Shape, dtype: dtypes.dtype, wanted: OutputSize) -> Resampling:
    matrices = []
    for n, outputs in zip(sizes, _adaptive_sizes(sizes, wanted), strict=True):
        steps = np.arange(outputs)[:, None]
        first, last = steps * n // max(outputs, 1), -(-(steps + 1) * n // max(outputs, 1))
        sources = first + np.arange((last - first).max(initial=0))
        matrices.append(Matrix.of_taps(n, sources, 1 / (last - first), sources < last))
    return _averaging(matrices, dtype)


def adaptive_avg_pool(x: Tensor, rank: int, output_size: OutputSize) -> Tensor:
    layout, output_size = x._layout, hashable(output_size)
    if layout.ndim < rank + 1 or 0 in layout.shape[-rank:]:
        check_images(layout.shape, layout.dtype, rank)
    if not layout.dtype.is_floating_point:
        raise NotImplementedError(f"adaptive average pooling is not implemented for {layout.dtype}")
    if output_size == 1 or output_size == (1,) * rank:
        if layout.ndim == rank + 2 and is_channels_last(layout):  # keep PyTorch's strides: later layers read them
            return x.movedim(1, -1).mean((1, 2, 3)[:rank], True).movedim(-1, 1)
        return x.mean((-3, -2, -1)[-rank:], True)
    return _adaptive_average(x, rank, output_size)
