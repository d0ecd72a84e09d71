"""Padding the last axes with a constant or with the tensor's own elements."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.device import layout_like
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.plans.loop import Input
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ops.images import empty_images, is_channels_last
from numbagrad.ops.nn.resampling import Matrix, Order, Resampling, resampler
from numbagrad.ops.registry import op


def _pairs(amounts: Shape, ndim: int) -> list[tuple[int, int]]:
    """(before, after) for each of the last axes, in their order."""
    if len(amounts) % 2 or len(amounts) > 2 * ndim:
        raise RuntimeError(
            f"Padding {list(amounts)} must be an even number of values, at most two for each of {ndim} axes"
        )
    amounts = tuple(map(operator.index, amounts))
    return list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]


def surrounded(plan: Plan, x: Ref, pairs: Sequence[tuple[int, int]], value: Input) -> Ref:
    """Plan a copy of `x` with (before, after) elements of `value` on each of its last axes. Negative amounts crop."""
    axes = list(enumerate(pairs, x.ndim - len(pairs)))
    if any(x.shape[axis] + min(before, 0) + min(after, 0) < 0 for axis, (before, after) in axes):
        raise RuntimeError(f"negative padding {list(pairs)} is more than there is of shape {list(x.shape)}")
    shape = x.shape[: x.ndim - len(pairs)] + tuple([x.shape[axis] + sum(pair) for axis, pair in axes])
    if all(max(pair) <= 0 for pair in pairs):  # a crop is a clone of a part, in whatever order that is
        out = plan.allocate(layout_like(x.view(shape, x.strides).layout, x.dtype, None))
    else:
        out = empty_images(plan, shape, x.dtype, is_channels_last(x))
    inner, borders = out, []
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
def _constant_pad(plan: Plan, x: Ref, value: Ref | Scalar, amounts: Shape) -> Ref:
    pairs = _pairs(amounts, x.ndim)
    plan.save(undone=tuple([-amount for amount in amounts]))
    return surrounded(plan, x, pairs, value)


@reverse_of(_constant_pad)
def _constant_pad_reverse(needs: Needs, grad: Tensor, *, undone: Shape) -> Gradients:
    return (_constant_pad(grad, 0, undone),)


@op(method=False)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: complex = 0) -> Tensor:
    """Pad with `value`. `pad` is (before, after) for the last axis, then for the one before it, and so on."""
    return _constant_pad(input, value, pad)


@resampler
def _copy_edges(sizes: Shape, dtype: dtypes.dtype, amounts: Shape, mode: str) -> Resampling:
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
    return Resampling(matrices, dtype, Order.CONTIGUOUS if mode == "circular" else Order.OF_INPUT)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Extend the last axes. `pad` is (before, after) for the last, then for the one before it, and so on.

    Negative amounts crop. "constant" fills with `value`, by default 0. "reflect" mirrors about the edge element,
    "replicate" repeats it, and "circular" wraps round. These three pad one to three axes, and the input must
    have one or two more.

    >>> x = numbagrad.tensor([[1.0, 2.0, 3.0]])
    >>> F.pad(x, (2, 1))
    tensor([[0., 0., 1., 2., 3., 0.]])
    >>> F.pad(x, (2, 1), "reflect")
    tensor([[3., 2., 1., 2., 3., 2.]])
    """
    if mode == "constant":
        return _constant_pad(input, 0 if value is None else value, pad)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad has no mode {mode!r}: use constant, reflect, replicate or circular")
    if value:
        raise RuntimeError(f"only constant padding has a value, but got value={value} with the mode {mode!r}")
    rank = len(pad) // 2
    if not 1 <= rank <= 3 or input._layout.ndim - rank not in (1, 2):
        _pairs(tuple(pad), input._layout.ndim)  # a list of the wrong length has an error of its own
        raise NotImplementedError(f"{mode} padding {list(pad)} is not supported for a {input.ndim}D input")
    return _copy_edges(input, rank, tuple(pad), mode)
