"""Convolution as one matrix product, of the filters and a row for each window.

The windows are a strided view of the images. That is a matrix already for 1x1 filters, and for those that span all but
one axis. Otherwise it is copied, which is quick if its runs in memory are long.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator

from numbagrad.core import dtypes
from numbagrad.core.layout import Shape, layout_of, reshaped_strides, strides_in_order
from numbagrad.core.plans.loop import Immediate
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.product import Product
from numbagrad.core.plans.steps import Ref
from numbagrad.ops.images import ceil_div, empty_images, lanes_of
from numbagrad.ops.linalg.matmul import multiply, multiply_into, transposed
from numbagrad.ops.nn.convolution.direct import fill
from numbagrad.ops.nn.convolution.geometry import Geometry, reach
from numbagrad.ops.nn.padding import surrounded
from numbagrad.ops.shape.views import reshaped

LONG_RUN = 16  # elements of a window that are neighbours in memory
MANY_TAPS = 64  # the direct kernel would stage a plane for each, if windows do not meet
MOST_PASSES = 9  # over the images: no pixel is in more windows than this
MOST_GROUPS = 4  # each takes steps of its own
FEW_PIXELS, SMALL_COPY = 128, 1 << 20
COPY_COST = 20  # multiply-adds that take as long as copying an element
MANY_CHANNELS = 128  # with fewer, a 1x1 weight gradient is quicker by the direct kernel, which packs nothing


def wins(shapes: Geometry, dtype: dtypes.dtype, which: str) -> bool:
    """Whether the windows overlap little, and are 1x1 or have long runs."""
    if shapes.groups > MOST_GROUPS or not dtype.is_floating_point:
        return False
    taps, passes = math.prod(shapes.weight[2:]), math.prod(map(ceil_div, shapes.weight[2:], _taps_apart(shapes)))
    if which == "weight_gradient" and _has_few_pixels(shapes):
        return True
    if passes > MOST_PASSES:
        return False
    if taps == 1:
        return which != "weight_gradient" or shapes.channels_last or min(shapes.one_group().weight[:2]) >= MANY_CHANNELS
    if passes == 1 and (taps >= MANY_TAPS or shapes.output[-1] <= 2):
        return True
    return _run(shapes) >= LONG_RUN


def _has_few_pixels(shapes: Geometry) -> bool:
    """Whether the direct kernel's dot products would be short, and a copy of the windows small."""
    (batch, channels, *sizes), depth = shapes.one_group().output, math.prod(shapes.weight[1:])
    is_small = batch * math.prod(sizes) <= max(FEW_PIXELS, SMALL_COPY // depth)
    return channels >= 16 and batch * math.prod(sizes[-2:]) <= FEW_PIXELS and is_small


def _taps_apart(shapes: Geometry) -> list[int]:
    """Along each axis, the most neighbouring taps over which no two windows meet."""
    axes = zip(shapes.output[2:], shapes.weight[2:], shapes.stride, shapes.dilation, strict=True)
    return [taps if outputs == 1 else min(ceil_div(stride, dilation), taps) for outputs, taps, stride, dilation in axes]


def _run(shapes: Geometry) -> int:
    run = shapes.weight[1] if shapes.channels_last else 1
    for axis in reversed(range(len(shapes.stride))):
        run *= shapes.weight[2 + axis] if shapes.dilation[axis] == 1 else 1
        if shapes.weight[2 + axis] != shapes.input[2 + axis] or shapes.padding[axis]:
            break
    return run


def _margins(shapes: Geometry) -> list[tuple[int, int]]:
    """The padding that windows reach, before and after each axis."""
    spans = reach(shapes.weight[2:], shapes.dilation)
    axes = zip(shapes.input[2:], shapes.output[2:], shapes.stride, spans, shapes.padding, strict=True)
    return [(before, max((outputs - 1) * step + span - before - size, 0)) for size, outputs, step, span, before in axes]


def _in_depth_order(x: Ref, axis: int, shapes: Geometry) -> Ref:
    """An axis of channels, with the taps after it, goes last if it does so in memory."""
    return x.permute(*range(axis), *range(axis + 1, x.ndim), axis) if shapes.channels_last else x


def _windows(padded: Ref, shapes: Geometry) -> Ref:
    """Indexed by image, window, channel and tap."""
    (batch, channel, *pixel), (images, channels, *_) = padded.strides, padded.shape
    between, within = (map(operator.mul, pixel, steps) for steps in (shapes.stride, shapes.dilation))
    return padded.view((images, *shapes.output[2:], channels, *shapes.weight[2:]), (batch, *between, channel, *within))


def _windows_of(plan: Plan, x: Ref, shapes: Geometry) -> Ref:
    margins = _margins(shapes)
    padded = surrounded(plan, x, margins, Immediate(0, int)) if any(map(any, margins)) else x
    return _in_depth_order(_windows(padded, shapes), x.ndim - 1, shapes)


def _pixels(images: Ref) -> Ref:
    return images.permute(0, *range(2, images.ndim), 1)


def _filters(plan: Plan, weight: Ref, shapes: Geometry) -> Ref:
    return reshaped(plan, _in_depth_order(weight, 1, shapes), (weight.shape[0], math.prod(weight.shape[1:])))


# In what follows, the first `lead` axes of a Ref number the pixels of a batch, and the others a row for each.


def _viewed(x: Ref, lead: int, joined: bool) -> Ref | None:
    """As a matrix for each image, or one for them all, if strides can say so and rows or columns are contiguous."""
    count = 1 if joined else x.shape[0]
    shape = (count, math.prod(x.shape[:lead]) // count, math.prod(x.shape[lead:]))
    strides = reshaped_strides(x.layout, shape)
    if strides is None:
        return None
    strides = (strides[0], *[1 if n == 1 else stride for n, stride in zip(shape[1:], strides[1:], strict=True)])
    return x.view(shape, strides) if (1 in strides[1:] and 1 not in shape[1:]) or strides[1:] == (1, 1) else None


def _buffer(plan: Plan, shape: Shape, dtype: dtypes.dtype, lead: int, by_pixels: bool) -> Ref:
    """One that `_viewed` takes. It is contiguous along the pixels, or else along the rows."""
    pixels, row = range(lead - 1, -1, -1), range(len(shape) - 1, lead - 1, -1)
    order = (*pixels, *row) if by_pixels else (*row, *pixels)
    return plan.allocate(layout_of(shape, dtype, strides_in_order(shape, order)))


def _lies_by_pixels(x: Ref, lead: int) -> bool:
    return min(range(x.ndim), key=lambda axis: (x.shape[axis] == 1, x.strides[axis], -x.shape[axis])) < lead


def _matrices(plan: Plan, x: Ref, lead: int, joined: bool) -> Ref:
    found = _viewed(x, lead, joined)
    if found is None:
        copy = plan.assign(_buffer(plan, x.shape, x.dtype, lead, _lies_by_pixels(x, lead)), x)
        found = _viewed(copy, lead, joined)
    assert found
    return found


def _waste(columns: int, dtype: dtypes.dtype) -> float:
    """The time that a product with so many columns loses to its last panel, as a share of the rest."""
    lanes = lanes_of(dtype)
    return (ceil_div(columns, lanes) + ceil_div(columns, lanes) % 2 / 3) * lanes / columns - 1


def _arrangement(rows: Ref, lead: int, filters: Ref, target: Ref) -> tuple[bool, bool]:
    """Whether to join the images, and whether vectors run along the pixels. Copies are weighed against waste."""
    (depth, columns), pixels = filters.shape, math.prod(rows.shape[1:lead])

    def cost(choice: tuple[bool, bool]) -> float:
        joined, by_pixels = choice
        count, result = pixels * rows.shape[0] if joined else pixels, _viewed(target, lead, joined)
        copies = (_viewed(rows, lead, joined) is None) / columns
        if not (result and result.strides[2 - by_pixels] == 1):
            copies += (1 if by_pixels == _lies_by_pixels(target, lead) else 2) / depth
        return COPY_COST * copies + _waste(count if by_pixels else columns, rows.dtype) + 4 / count

    return min(itertools.product((True, False), (True, False)), key=cost)


def _multiply(plan: Plan, rows: Ref, lead: int, filters: Ref, bias: Ref | None, target: Ref) -> None:
    """target = bias + rows @ filters"""
    joined, by_pixels = _arrangement(rows, lead, filters, target)
    a, c, result = _matrices(plan, rows, lead, joined), _viewed(target, lead, joined), target
    if not (c and c.strides[2 - by_pixels] == 1):
        result = _buffer(plan, target.shape, target.dtype, lead, by_pixels)
        c = _viewed(result, lead, joined)
        assert c
    if c.shape[0] == 1:
        a, c = a.view(a.shape[1:], a.strides[1:]), c.view(c.shape[1:], c.strides[1:])
    if by_pixels:
        c, a, filters, bias = transposed(c), transposed(filters), transposed(a), bias and bias.view((bias.numel, 1))
    plan.steps.append(Product(c, a, filters, bias, plan.name))
    if result != target:
        plan.assign(target, result)


def _group_by_group(*axes: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Let a function of one group take several, by cutting each of its Refs along one of these axes."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def each(plan: Plan, shapes: Geometry, *refs: Ref | None) -> None:
            count = shapes.groups
            for group in range(count):
                parts = [
                    x and x.narrow(axis, group * x.shape[axis] // count, x.shape[axis] // count)
                    for x, axis in zip(refs, axes, strict=True)
                ]
                function(plan, shapes.one_group(), *parts)

        return each

    return decorate


@_group_by_group(1, 0, 0, 1)
def forward(plan: Plan, shapes: Geometry, x: Ref, weight: Ref, bias: Ref | None, out: Ref) -> None:
    filters = transposed(_filters(plan, weight, shapes))
    _multiply(plan, _windows_of(plan, x, shapes), x.ndim - 1, filters, bias, _pixels(out))


def _passes(windows: Ref, shapes: Geometry) -> Iterator[Ref]:
    """The windows, cut by taps into parts that hold no element twice."""
    kernel, lengths = shapes.weight[2:], _taps_apart(shapes)
    for firsts in itertools.product(*[range(0, taps, length) for taps, length in zip(kernel, lengths, strict=True)]):
        part = windows
        for axis, (first, taps, length) in enumerate(zip(firsts, kernel, lengths, strict=True), len(kernel) + 2):
            part = part.narrow(axis, first, min(length, taps - first))
        yield part


def _overlap_add(plan: Plan, shapes: Geometry, grad: Ref, filters: Ref, windows: Ref) -> None:
    lead = grad.ndim - 1
    ordered = _in_depth_order(windows, lead, shapes)
    terms = _buffer(plan, ordered.shape, grad.dtype, lead, _lies_by_pixels(ordered, lead))
    _multiply(plan, _pixels(grad), lead, filters, None, terms)
    if shapes.channels_last:
        terms = terms.permute(*range(lead), terms.ndim - 1, *range(lead, terms.ndim - 1))
    for total, part in zip(_passes(windows, shapes), _passes(terms, shapes), strict=True):
        plan.loop(total, operator.add, total, part)


@_group_by_group(1, 0, 0, 1)
def input_gradient(plan: Plan, shapes: Geometry, grad: Ref, weight: Ref, bias: Ref | None, out: Ref) -> None:
    lead, filters, margins = out.ndim - 1, _filters(plan, weight, shapes), _margins(shapes)
    shape = (*out.shape[:2], *[size + sum(pair) for size, pair in zip(out.shape[2:], margins, strict=True)])
    padded = out if shape == out.shape else empty_images(plan, shape, out.dtype, shapes.channels_last)
    windows = _windows(padded, shapes)
    overlaps = tuple(_taps_apart(shapes)) != shapes.weight[2:]
    if overlaps or windows.numel < padded.numel:
        fill(plan, padded, bias)
    if overlaps:
        _overlap_add(plan, shapes, grad, filters, windows)
    else:
        for_taps = bias and bias.view((1, *shapes.weight[1:]), (0, 1, *[0] * (lead - 1)))
        first = for_taps and plan.contiguous(_in_depth_order(for_taps, 1, shapes)).view(filters.shape[1:])
        _multiply(plan, _pixels(grad), lead, filters, first, _in_depth_order(windows, lead, shapes))
    if padded != out:
        corner = sum(map(operator.mul, shapes.padding, padded.strides[2:]))
        plan.assign(out, padded.view(out.shape, padded.strides, corner))


@_group_by_group(1, 1, 0)
def weight_gradient(plan: Plan, shapes: Geometry, x: Ref, grad: Ref, out: Ref) -> None:
    lead, target = x.ndim - 1, _in_depth_order(out, 1, shapes)
    rows, factors = (_matrices(plan, part, lead, True) for part in (_windows_of(plan, x, shapes), _pixels(grad)))
    a, b = transposed(factors.view(factors.shape[1:], factors.strides[1:])), rows.view(rows.shape[1:], rows.strides[1:])
    if target.layout.contiguous:
        multiply_into(plan, target.view((a.shape[0], b.shape[1])), a, b, None)
    else:
        plan.assign(target, multiply(plan, a, b).view(target.shape))
