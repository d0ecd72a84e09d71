"""Padding the last axes with a constant or with the tensor's own elements, and taking windows out as columns."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape
from numbagrad.core.loop import Input, Number
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ops.convolution import geometry
from numbagrad.ops.convolution.geometry import Geometry, Sizes, per_axis
from numbagrad.ops.images import empty_images, is_channels_last
from numbagrad.ops.registry import op
from numbagrad.ops.resampling import Matrix, resampler
from numbagrad.ops.views import reshaped


def _pairs(amounts: Shape, ndim: int) -> list[tuple[int, int]]:
    """(before, after) for each of the last axes, in their order."""
    if len(amounts) % 2 or len(amounts) > 2 * ndim:
        raise RuntimeError(
            f"Padding {list(amounts)} must be an even number of values, at most two for each of {ndim} axes"
        )
    amounts = tuple(map(operator.index, amounts))
    return list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]


def _padded(plan: Plan, x: Ref, pairs: Sequence[tuple[int, int]], value: Input) -> Ref:
    axes = list(enumerate(pairs, x.ndim - len(pairs)))
    if any(x.shape[axis] + min(before, 0) + min(after, 0) < 0 for axis, (before, after) in axes):
        raise RuntimeError(f"negative padding {list(pairs)} is more than there is of shape {list(x.shape)}")
    shape = x.shape[: x.ndim - len(pairs)] + tuple([x.shape[axis] + sum(pair) for axis, pair in axes])
    out = inner = empty_images(plan, shape, x.dtype, is_channels_last(x))
    borders = []
    for axis, (before, after) in axes:
        kept = x.shape[axis] + min(before, 0) + min(after, 0)
        x, first = x.narrow(axis, max(-before, 0), kept), max(before, 0)
        borders += [inner.narrow(axis, 0, first), inner.narrow(axis, first + kept, max(after, 0))]
        inner = inner.narrow(axis, first, kept)
    # Filling everything is quicker than visiting the ends of short rows.
    for border in [out] if pairs and max(pairs[-1]) > 0 and out.shape[-1] * out.strides[-1] < 256 else borders:
        if border.numel:
            plan.assign(border, value)
    plan.assign(inner, x)
    return out


@primitive(settings=1)
def _constant_pad(plan: Plan, x: Ref, value: Scalar, amounts: Shape) -> Ref:
    pairs, undone = _pairs(amounts, x.ndim), tuple([-amount for amount in amounts])
    plan.derive(lambda needs, grad: (_constant_pad(grad, 0, undone),))
    return _padded(plan, x, pairs, value)


@op(method=False)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    return _constant_pad(input, value, pad)


@resampler
def _copy_edges(sizes: Shape, dtype: dtypes.dtype, amounts: Shape, mode: str) -> list[Matrix]:
    matrices = []
    for n, (before, after) in zip(sizes, _pairs(amounts, len(sizes)), strict=True):
        most = {"reflect": n - 1, "circular": n}.get(mode, math.inf)
        if max(before, after) > most or n + before + after < (mode != "circular") or not n:
            raise RuntimeError(f"{mode} padding ({before}, {after}) does not fit an axis of size {n}")
        at = np.arange(-before, n + after)[:, None]
        if mode == "circular":  # it wraps round what negative padding leaves
            first, kept = max(-before, 0), n + min(before, 0) + min(after, 0)
            sources = first + (at - first) % kept if kept > 0 else at % n
        else:
            sources = n - 1 - abs(n - 1 - abs(at)) if mode == "reflect" else at.clip(0, n - 1)
        matrices.append(Matrix.of_taps(n, sources))
    return matrices


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad` is (before, after) for the last axis, then for the one before it, and so on. Negative amounts crop."""
    if mode == "constant":
        return _constant_pad(input, 0 if value is None else value, pad)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"Unrecognised padding mode {mode}")
    if value:
        raise RuntimeError(f'Padding mode "{mode}" doesn\'t take in value argument')
    rank = len(pad) // 2
    if not 1 <= rank <= 3 or input._layout.ndim - rank not in (1, 2):
        _pairs(tuple(pad), input._layout.ndim)  # a list of the wrong length has an error of its own
        raise NotImplementedError(f"{mode} padding {list(pad)} is not supported for a {input.ndim}D input")
    return _copy_edges(input.contiguous() if mode == "circular" else input, rank, tuple(pad), mode)


def _windows(images: Shape, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Geometry:
    channels = images[1]
    if not math.prod(images[1:]):
        raise RuntimeError(f"only the batch may be empty, but the images have shape {list(images)}")
    weight = (channels, 1, *per_axis(kernel, 2, "kernel_size", 1))
    return geometry.of_convolution(images, weight, stride, padding, dilation, channels)


def _window_view(padded: Ref, shapes: Geometry) -> Ref:
    """Indexed by image, channel, the tap's row and column, and the window's."""
    steps = [[a * b for a, b in zip(padded.strides[2:], by, strict=True)] for by in (shapes.dilation, shapes.stride)]
    shape = (*padded.shape[:2], *shapes.weight[2:], *shapes.output[2:])
    return padded.view(shape, (*padded.strides[:2], *steps[0], *steps[1]))


@primitive(settings=4)
def _unfold(plan: Plan, x: Ref, *window: Any) -> Ref:
    shapes = _windows(x.shape, *window)
    plan.derive(lambda needs, grad: (_fold(grad, x.shape[2:], *window),))
    padded = _padded(plan, x, [(p, p) for p in shapes.padding], Number(0, int)) if any(shapes.padding) else x
    columns = plan.copy(_window_view(padded, shapes))
    return columns.view((x.shape[0], math.prod(shapes.weight), math.prod(shapes.output[2:])))


@primitive(settings=5)
def _fold(plan: Plan, x: Ref, output_size: Sizes, *window: Any) -> Ref:
    taps, sizes = per_axis(window[0], 2, "kernel_size", 1), per_axis(output_size, 2, "output_size", 1)
    shapes = _windows((x.shape[0], max(x.shape[1] // math.prod(taps), 1), *sizes), *window)
    expected = (x.shape[0], math.prod(shapes.weight), math.prod(shapes.output[2:]))
    if x.shape != expected:
        raise RuntimeError(f"fold(): expected an input of shape {list(expected)}, but got {list(x.shape)}")
    plan.derive(lambda needs, grad: (_unfold(grad, *window),))
    total = plan.full(
        shapes.input[:2] + tuple([n + 2 * p for n, p in zip(sizes, shapes.padding, strict=True)]), 0, x.dtype.arithmetic
    )
    windows = _window_view(total, shapes)
    columns = reshaped(plan, plan.contiguous(x, total.dtype), windows.shape)
    for i, j in itertools.product(*map(range, taps)):  # a tap at a time, because windows overlap
        target, source = (part.narrow(2, i, 1).narrow(3, j, 1) for part in (windows, columns))
        plan.loop(target, operator.add, target, source)
    return plan.contiguous(total.narrow(2, shapes.padding[0], sizes[0]).narrow(3, shapes.padding[1], sizes[1]), x.dtype)


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The windows of ([batch], channels, height, width) as ([batch], channels * window size, windows)."""
    if input._layout.ndim == 3:
        return unfold(input.unsqueeze(0), kernel_size, dilation, padding, stride).squeeze(0)
    if input._layout.ndim != 4:
        raise RuntimeError(f"unfold(): expected a 3D or 4D input, but got shape {list(input.shape)}")
    return _unfold(input, kernel_size, dilation, padding, stride)


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The transpose of `unfold`: windows are put back, and summed where they overlap."""
    if input._layout.ndim == 2:
        return fold(input.unsqueeze(0), output_size, kernel_size, dilation, padding, stride).squeeze(0)
    if input._layout.ndim != 3:
        raise RuntimeError(f"fold(): expected a 2D or 3D input, but got shape {list(input.shape)}")
    return _fold(input, output_size, kernel_size, dilation, padding, stride)
