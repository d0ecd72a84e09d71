"""Plans for the kernels of `kernels.conv.depthwise`: one filter for each channel, along one or two axes.

The two tensors of images in a call are both contiguous, or both channels-last.
"""

import math
from typing import NamedTuple

from numbagrad.core import dtypes
from numbagrad.core.plans.loop import Immediate
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.steps import Ref, Scratch
from numbagrad.ops.images import ceil_div, evenly, lanes_of
from numbagrad.ops.nn.convolution.direct import add_up, partial_sums, shares_of
from numbagrad.ops.nn.convolution.geometry import Geometry, reach
from numbagrad.runtime import host
from numbagrad.runtime.jit.kernel import Kernel
from numbagrad.symbols import greater, lesser

_CONVOLVE, _WEIGHT_GRADIENT = Kernel("conv.depthwise.convolve"), Kernel("conv.depthwise.weight_gradient")
_OVERLAP_ADD, _CHANNELS_LAST = Kernel("conv.depthwise.overlap_add"), Kernel("conv.depthwise.channels_last")

BAND_PIXELS = 1024
BAND_BYTES = 1 << 17  # the most that a band of rows may take over all its channels, if those come last
WIDEST = 1024  # longer rows fill the direct kernel's vectors, and would not fit the cache here
ROOM = 16  # spare entries in the tables, since the kernel sums in whole groups and overruns the end


class Axis(NamedTuple):
    """Output `o` takes, with tap `t`, the input at `first + o * stride + t * dilation`."""

    size: int = 1
    outputs: int = 1
    taps: int = 1
    first: int = 0
    stride: int = 1
    dilation: int = 1
    span: int = 1  # the positions that a band reads
    bands: int = 1


class Job(NamedTuple):
    batch: int
    channels: int
    vectors: int  # how many vectors the channels fill
    rows: int  # in a band
    flipped: bool
    channels_last: bool
    prefetches: bool  # whether planes come from afar. The CPU does not foresee a vector of them being read side by side
    shares: int = 1


def wins(shapes: Geometry, dtype: dtypes.dtype, which: str) -> bool:
    """Whether each channel has its own filter, the channels fill half a vector, and the rows fit the cache."""
    if not shapes.groups == shapes.input[1] == shapes.output[1] >= lanes_of(dtype) // 2 or len(shapes.input) > 4:
        return False
    spans = reach(shapes.weight[2:], shapes.dilation)
    width = shapes.input[-1] + 2 * shapes.padding[-1] + spans[-1]
    return width <= WIDEST and width * math.prod(spans[:-1]) <= 8 * WIDEST and max(shapes.stride) <= 4


def _cut(shapes: Geometry, transposed: bool, dtype: dtypes.dtype, channels_last: bool) -> tuple[Job, tuple[Axis, Axis]]:
    axes = [Axis()]
    for n, m, k, p, s, d in zip(
        shapes.input[2:],
        shapes.output[2:],
        shapes.weight[2:],
        shapes.padding,
        shapes.stride,
        shapes.dilation,
        strict=True,
    ):
        axes.append(Axis(m, n, k, p - (k - 1) * d, 1, d) if transposed else Axis(n, m, k, -p, s, d))
    y, x = axes[-2:]
    x = x._replace(span=(x.outputs - 1) * x.stride + (x.taps - 1) * x.dilation + 1)
    pixels = BAND_BYTES // (shapes.groups * dtype.itemsize) if channels_last else BAND_PIXELS
    rows = evenly(y.outputs, greater(lesser(pixels, BAND_PIXELS) // (x.span * y.stride), 2 * y.taps))
    y = y._replace(span=(rows - 1) * y.stride + (y.taps - 1) * y.dilation + 1, bands=ceil_div(y.outputs, rows))
    vectors = ceil_div(shapes.groups, lanes_of(dtype))
    prefetches = not channels_last and math.prod(shapes.input) * dtype.itemsize > host.LEVEL_2_BYTES
    return Job(shapes.input[0], shapes.groups, vectors, rows, transposed, channels_last, prefetches), (y, x)


def _launch(
    plan: Plan, kernel: Kernel, operands: tuple[object, ...], out: Ref, job: Job, axes: tuple[Axis, Axis], items: int
) -> None:
    (y, x), lanes = axes, lanes_of(out.dtype)
    pixels, taps = job.rows * x.outputs + ROOM, y.taps * x.taps + ROOM
    tables = (Scratch(dtypes.int64, pixels), Scratch(dtypes.int64, taps))
    vectors = [Scratch(out.dtype, n * lanes) for n in (y.span * x.span, greater(y.span * x.size, pixels), taps, lanes)]
    work = job.batch * job.vectors * y.outputs * x.outputs * taps / 5
    plan.launch(kernel, *operands, out, job, axes, (*tables, *vectors), writes=[out], items=items, work=work)


def forward(
    plan: Plan, shapes: Geometry, x: Ref, weight: Ref, bias: Ref | None, out: Ref, transposed: bool = False
) -> None:
    job, axes = _cut(shapes, transposed, x.dtype, not (x.layout.contiguous and out.layout.contiguous))
    if job.channels_last and not transposed and job.channels >= lanes_of(x.dtype):
        return _channels_last(plan, x, weight, bias, out, axes)
    operands = (x, weight, (bias or weight, bias is not None))
    return _launch(plan, _CONVOLVE, operands, out, job, axes, job.batch * job.vectors * axes[0].bands)


def _channels_last(plan: Plan, x: Ref, weight: Ref, bias: Ref | None, out: Ref, axes: tuple[Axis, Axis]) -> None:
    channels, taps = weight.shape[0], math.prod(weight.shape[1:])
    filters = plan.empty((1 + taps, channels), x.dtype)
    plan.assign(filters.narrow(0, 0, 1), bias or Immediate(0, int))
    plan.assign(filters.narrow(0, 1, taps), weight.view((channels, taps)).permute(1, 0))
    rows, work = out.shape[0] * axes[0].outputs, out.numel * taps / (3 * lanes_of(x.dtype))
    table = Scratch(dtypes.int64, 2 * taps)
    plan.launch(_CHANNELS_LAST, x, filters, out, channels, axes, table, writes=[out], items=rows, work=work)


def input_gradient(plan: Plan, shapes: Geometry, grad: Ref, weight: Ref, bias: Ref | None, out: Ref) -> None:
    if max(shapes.stride) == 1:
        return forward(plan, shapes, grad, weight, bias, out, transposed=True)
    job, (y, x) = _cut(shapes, False, out.dtype, not (grad.layout.contiguous and out.layout.contiguous))
    job, lanes = job._replace(rows=job.rows * y.stride), lanes_of(out.dtype)
    y = y._replace(bands=ceil_div(y.size, job.rows))
    lengths = ((y.span // y.stride + 2) * x.outputs, job.rows * x.size, y.taps * x.taps, lanes)
    scratch = tuple([Scratch(out.dtype, n * lanes) for n in lengths])
    arguments = grad, weight, (bias or weight, bias is not None), out, job, (y, x), scratch
    items, work = job.batch * job.vectors * y.bands, (out.numel + grad.numel * y.taps * x.taps / 2) / lanes
    return plan.launch(_OVERLAP_ADD, *arguments, writes=[out], items=items, work=work)


def weight_gradient(plan: Plan, shapes: Geometry, x: Ref, grad: Ref, out: Ref) -> None:
    job, axes = _cut(shapes, False, x.dtype, not (x.layout.contiguous and grad.layout.contiguous))
    job = job._replace(shares=shares_of(out, job.vectors, job.batch * axes[0].bands))
    partial = partial_sums(plan, out, job.shares)
    _launch(plan, _WEIGHT_GRADIENT, (x, grad), partial, job, axes, job.shares * job.vectors)
    add_up(plan, out, partial)
