"""Direct convolution, with vectors along the pixels. `ops.nn.convolution.direct` describes the arguments.

A block of output pixels is computed from a staged copy of its input, a few channels at a time. The copy is padded,
and laid out so that each tap's pixels are one contiguous run. A table of the runs' offsets then makes the convolution
a matrix product with the weights just as they lie, and its weight gradient a set of dot products. Taps along a row may
share a plane too. The runs then pass through the halo between rows, and what is computed there is dropped.
"""

from numbagrad.codegen.simd import lanes, load, prefetch, splat, store
from numbagrad.kernels.conv.rows import add_rows, copy_each, copy_every, store_every, within
from numbagrad.kernels.gemm.batched import gemm
from numbagrad.kernels.gemm.blocking import SHUFFLED_STRIDES, STREAMS, TILE_ROWS, TILE_VECTORS
from numbagrad.kernels.gemm.microkernel import dot_tile
from numbagrad.kernels.gemm.panel import multiply_panel
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, like, njit, word

six_dots, four_dots, two_dots, one_dot = (dot_tile(rows, TILE_VECTORS) for rows in (TILE_ROWS, 4, 2, 1))


@inline
def locate(number: int, job: Value, axes: Value) -> Value:
    """A block's first image, slice, row and column, then its numbers of images, rows and columns."""
    z, y, x = axes
    number, column = divmod(number, x.blocks)
    number, row = divmod(number, y.blocks)
    image, depth = divmod(number, z.outputs)
    image, row, column = image * job.images, row * y.block, column * x.block
    sizes = min(job.images, job.batch - image), min(y.block, y.outputs - row), min(x.block, x.outputs - column)
    return (image, depth, row, column, *sizes)


@njit
def tabulate(job: Value, axes: Value, pitch: int, channels: int, by_rows: bool, runs: Pointer, taps: Pointer) -> None:
    """The offset of each tap's run in the staged copy and of its weight, for a chunk of channels.

    They are in the order of the weights, or else `by_rows` of the filter, with every channel in each.
    """
    z, y, x = axes
    staged, area = z.taps * y.period * x.period * job.plane, z.taps * y.taps * x.taps
    row_step, channel_step = (channels * x.taps, x.taps) if by_rows else (x.taps, area)
    for k in range(z.taps):
        for i in range(y.taps):
            for j in range(x.taps):
                plane = (k * y.period + i % y.period) * x.period + j % x.period
                run = plane * job.plane + i // y.period * y.shift * pitch + j // x.period * x.shift
                tap, p = k * z.weight_step + i * y.weight_step + j * x.weight_step, (k * y.taps + i) * row_step + j
                for _ in range(channels):
                    runs[p], taps[p] = run, tap
                    run, tap, p = run + staged, tap + job.weight_input, p + channel_step
    for p in range(TILE_VECTORS):  # the last tile of dot products reads a little further
        runs[area * channels + p] = 0


@inline
def reached(axis: Value, tap: int, first: int, count: int) -> Value:
    """Of `count` outputs from `first` on, the range whose tap falls inside the input, and the first one's position."""
    position = axis.first + first * axis.stride + tap * axis.dilation
    low, high = within(position, axis.stride, count, axis.size)
    return low, high, position + low * axis.stride


@inline
def useful_rows(axes: Value, depth: int, top: int, bottom: int) -> Value:
    """The range of the filter's rows outside which these rows of outputs, both included, read nothing but padding."""
    z, y, _ = axes
    front, back = within(z.first + depth * z.stride, z.dilation, z.taps, z.size)
    low = within(y.first + bottom * y.stride, y.dilation, y.taps, y.size)[0]
    high = within(y.first + top * y.stride, y.dilation, y.taps, y.size)[1]
    first = min(front * y.taps + low, z.taps * y.taps)
    return first, max((back - 1) * y.taps + high, first)


@inline
def in_staging_order(rows: Value, images: Value, channels: Value, is_narrow: bool) -> Value:
    """Three loops, with the longest innermost. Each is (count, step of source, of target, of the line's number).

    A row that is narrower than a vector runs over into what follows it, so it must be copied before that.
    """
    if 2 * rows[0] >= max(images[0], channels[0]) and not (is_narrow and images[0] > 1):
        return channels, images, rows
    return (channels, rows, images) if images[0] > channels[0] else (rows, images, channels)


@inline
def stage_planes(source: Pointer, lines: Value, columns: Value, target: Pointer, width: int, loops: Value) -> None:
    """`lines` is (first, how many exist). `columns` is (first, step, how many exist, how far on to prefetch)."""
    (outer, middle, inner), (left, stride, size, ahead) = loops, columns
    for i in range(outer[0]):
        for j in range(middle[0]):
            row = advance(source, lines[0] * size + i * outer[1] + j * middle[1])
            place, c = advance(target, i * outer[2] + j * middle[2]), 0
            numbers = lines[0] + i * outer[3] + j * middle[3], inner[3], lines[1]
            if width <= 2 or stride not in SHUFFLED_STRIDES:
                copy_each(row, columns, place, width, inner[:3], numbers)
                continue
            while c < width:
                c = min(c, max(width - lanes(source), 0))  # the last vector overlaps its neighbour
                copy_every(row, (left + c * stride, stride, size, ahead), advance(place, c), inner[:3], numbers)
                c += lanes(source)


@njit
def stage(source: Pointer, channels: int, block: Value, job: Value, axes: Value, target: Pointer) -> None:
    """Copy what a block reads. Each staged plane is indexed by row, then image, then column."""
    z, y, x = axes
    image, depth, row, column, images, rows, columns = block
    area, width, staged = y.size * x.size, columns + x.halo, z.taps * y.period * x.period * job.plane
    down = rows + y.halo, y.stride * x.size, images * width, y.stride
    each_image = images, job.groups * job.inputs * z.size * area, width, word(0)
    for channel in range(0, channels, STREAMS):
        together = min(STREAMS, channels - channel), z.size * area, staged, word(0)
        loops = in_staging_order(down, each_image, together, width < lanes(source))
        plane = advance(target, channel * staged)
        for k in range(z.taps):
            layer = z.first + depth * z.stride + k * z.dilation
            pixels = advance(source, image * each_image[1] + (channel * z.size + layer) * area)
            for i in range(y.period):
                lines = y.first + row * y.stride + i * y.dilation, y.size if 0 <= layer < z.size else 0
                for j in range(x.period):
                    across = x.first + column * x.stride + j * x.dilation, x.stride, x.size, job.ahead
                    stage_planes(pixels, lines, across, plane, width, loops)
                    plane = advance(plane, job.plane)


@inline
def prefetch_weights(weight: Pointer, rows: int, channels: int, job: Value) -> None:
    """Prefetch a tile's weights, which are short runs that lie far apart."""
    count, step, length = rows, job.weight_output, channels * job.weight_input
    if job.weight_input > job.weight_output:
        count, step, length = channels, job.weight_input, rows * job.weight_output
    for i in range(count):
        j = 0
        while j < length:
            prefetch(weight, i * step + j)
            j += lanes(weight)


@inline
def corner_of(block: Value, job: Value, axes: Value) -> int:
    z, y, x = axes
    return (
        job.out_first + block[0] * job.out_image + block[1] * z.out_step + block[2] * y.out_step + block[3] * x.out_step
    )


@njit
def exchange(packed: Pointer, out: Pointer, channels: int, block: Value, job: Value, axes: Value, unpack: bool) -> None:
    """Copy a block of output pixels, whose corner is at `out`, to or from the order of the staged planes."""
    _, y, x = axes
    images, rows, columns = block[4:]
    size, runs_on = lanes(out), y.out_step == columns
    for channel in range(channels):
        at = channel * job.span
        for r in range(rows):
            for n in range(images):
                line, c = advance(out, channel * job.out_channel + n * job.out_image + r * y.out_step), 0
                while c < columns:
                    prefetch(line, c * x.out_step + TILE_ROWS * job.out_channel)
                    if unpack and x.out_step == 1 and (rows - r if runs_on else 1) * columns - c >= size:
                        store(line, c, load(packed, at + c))  # the next row overwrites the rest. A mask may be slow
                    elif unpack:
                        store_every(advance(line, c * x.out_step), x.out_step, load(packed, at + c), columns - c)
                    else:
                        store(packed, at + c, load(line, c, columns - c))
                    c += size
                at += columns + x.halo


@inline
def row_at(pixel: int, pitch: int, row: int) -> int:
    """`pixel // pitch`, counted on from an earlier row, which is quicker."""
    while pixel >= (row + 1) * pitch:
        row += 1
    return row


@njit
def correlate(
    source: Pointer,
    weight: Pointer,
    bias: Value,
    out: Pointer,
    job: Value,
    axes: Value,
    scratch: Value,
    start: int,
    stop: int,
) -> None:
    """An item is a share of one group's output channels in one block. `bias` is (pointer, whether there is one)."""
    runs, taps, staged, packed, initial = scratch
    z, y, x = axes
    size, volume, tabulated = lanes(out), z.size * y.size * x.size, (0, 0)
    panel = TILE_VECTORS * size
    for item in range(start, stop):
        number, share = divmod(item, job.shares)
        number, group = divmod(number, job.groups)
        block = locate(number, job, axes)
        pitch = block[4] * (block[6] + x.halo)
        pixels = block[5] * pitch - x.halo
        every = word(0), z.taps * y.taps
        is_inner = useful_rows(axes, block[1], block[2] + block[5] - 1, block[2]) == every
        first, last = share * job.share, min((share + 1) * job.share, job.outputs)
        corner = advance(out, corner_of(block, job, axes) + group * job.outputs * job.out_channel)
        for channel in range(0, job.inputs, job.chunk):
            channels = min(job.chunk, job.inputs - channel)
            if (pitch, channels) != tabulated:
                tabulate(job, axes, pitch, channels, True, runs, taps)
                tabulated = pitch, channels
            stage(advance(source, (group * job.inputs + channel) * volume), channels, block, job, axes, staged)
            for k in range(first, last, TILE_ROWS):
                rows, result = min(TILE_ROWS, last - k), advance(corner, k * job.out_channel)
                c, c_row = (
                    (result, job.out_channel) if job.in_place else (advance(packed, (k - first) * job.span), job.span)
                )
                for i in range(0 if channel else rows):
                    value = splat(out, bias[0][group * job.outputs + k + i] if bias[1] else like(out, 0))
                    for j in range(TILE_VECTORS):
                        store(initial, i * panel + j * size, value)
                a = advance(
                    weight,
                    job.weight_first + group * job.weight_group + k * job.weight_output + channel * job.weight_input,
                )
                if job.many_weights:
                    prefetch_weights(advance(a, 2 * TILE_ROWS * job.weight_output), TILE_ROWS, channels, job)
                p = top = bottom = 0
                while p < pixels:
                    # A last panel of one vector would be slow, so it takes one more from its neighbour.
                    lends = TILE_VECTORS > 2 and panel < pixels - p <= panel + size
                    columns = panel - size if lends else min(panel, pixels - p)
                    low, high = every
                    if not is_inner:
                        top, bottom = row_at(p, pitch, top), row_at(p + columns - 1, pitch, bottom)
                        low, high = useful_rows(axes, block[1], block[2] + top, block[2] + bottom)
                    skipped, depth = low * channels * x.taps, (high - low) * channels * x.taps
                    b, target = (advance(staged, p), advance(runs, skipped)), (advance(c, p), c_row)
                    before, ahead = target if channel else (initial, panel), (staged, word(0))
                    filters = a, job.weight_output, advance(taps, skipped)
                    multiply_panel(rows, columns, (depth, filters, b, target, before, ahead))
                    p += columns
                if not job.in_place and channel + channels == job.inputs:
                    exchange(c, result, rows, block, job, axes, True)


@njit
def add_terms(terms: Pointer, first: int, count: int, block: Value, job: Value, axes: Value, target: Pointer) -> None:
    """Add rows of a block's terms to the pixels that their taps read. They are numbered by channel and then tap."""
    z, y, x = axes
    image, depth, row, column, images, rows, columns = block
    image_step = job.groups * job.inputs * z.size * y.size * x.size
    rest, j = divmod(first, x.taps)
    rest, i = divmod(rest, y.taps)
    channel, k = divmod(rest, z.taps)
    for p in range(count):
        layer = z.first + depth * z.stride + k * z.dilation
        (top, bottom, line), (left, right, at) = reached(y, i, row, rows), reached(x, j, column, columns)
        corner = advance(target, image * image_step + ((channel * z.size + layer) * y.size + line) * x.size + at)
        for n in range(images if 0 <= layer < z.size else 0):
            source = advance(terms, p * job.span + (top * images + n) * columns + left), images * columns
            pixels = advance(corner, n * image_step), y.stride * x.size, x.stride
            add_rows(source, bottom - top, right - left, pixels)
        j += 1
        if j == x.taps:
            i, j = i + 1, 0
        if i == y.taps:
            k, i = k + 1, 0
        if k == z.taps:
            channel, k = channel + 1, 0


@njit
def overlap_add(
    grad: Pointer, weight: Pointer, out: Pointer, job: Value, axes: Value, scratch: Value, start: int, stop: int
) -> None:
    """The transpose of `correlate`, added to `out`. An item is a chunk of one group's inputs in a block's images."""
    routine, packing, terms, packed = scratch
    z, y, x = axes
    area, volume, blocks = z.taps * y.taps * x.taps, z.size * y.size * x.size, z.outputs * y.blocks * x.blocks
    for item in range(start, stop):
        rest, chunk = divmod(item, ceil_div(job.inputs, job.chunk))
        images, group = divmod(rest, job.groups)
        first, last = chunk * job.chunk * area, min((chunk + 1) * job.chunk, job.inputs) * area
        filters, target = advance(weight, group * job.weight_group), advance(out, group * job.inputs * volume)
        for number in range(images * blocks, (images + 1) * blocks):
            block = locate(number, job, axes)
            corner = advance(grad, corner_of(block, job, axes) + group * job.outputs * job.out_channel)
            b, pixels = (corner, job.out_channel, 1), block[4] * block[5] * block[6]
            if not job.in_place:
                exchange(packed, corner, job.outputs, block, job, axes, False)
                b = packed, job.span, 1
            for p in range(first, last, job.share):
                rows, a = min(job.share, last - p), (advance(filters, p), 1, job.weight_output)
                gemm(routine, rows, pixels, job.outputs, a, b, (terms, job.span), (None, 0), packing)
                add_terms(terms, p, rows, block, job, axes, target)


@inline
def tabulate_spans(block: Value, axes: Value, spans: Pointer) -> None:
    """For each tap, the range of a block's pixels outside which a tile from that tap on reads nothing but padding."""
    (z, y, x), pitch = axes, block[4] * block[6]
    area = z.taps * y.taps * x.taps
    for tap in range(area):
        spans[2 * tap], spans[2 * tap + 1] = block[5] * pitch, 0
    for k in range(z.taps):
        for i in range(y.taps if 0 <= z.first + block[1] * z.stride + k * z.dilation < z.size else 0):
            top, bottom, _ = reached(y, i, block[2], block[5])
            first = (k * y.taps + i) * x.taps
            for tap in range(first - TILE_VECTORS + 1, first + x.taps):
                at = 2 * (tap if tap >= 0 else tap % area)
                spans[at], spans[at + 1] = min(spans[at], top * pitch), max(spans[at + 1], bottom * pitch)


@njit
def weight_gradient(
    source: Pointer, grad: Pointer, partial: Pointer, job: Value, axes: Value, scratch: Value, start: int, stop: int
) -> None:
    """An item is one chunk of one group's input channels, over a share of the blocks. Each share has its own sums."""
    runs, taps, staged, packed, spans = scratch
    z, y, x = axes
    area, volume, tabulated = z.taps * y.taps * x.taps, z.size * y.size * x.size, 0
    blocks = ceil_div(job.batch, job.images) * z.outputs * y.blocks * x.blocks
    c_row = job.weight_output
    for item in range(start, stop):
        rest, chunk = divmod(item, ceil_div(job.inputs, job.chunk))
        share, group = divmod(rest, job.groups)
        channel, first = chunk * job.chunk, blocks * share // job.shares
        channels = min(job.chunk, job.inputs - channel)
        sums = advance(partial, (share * job.groups + group) * job.weight_group + channel * area)
        for number in range(first, blocks * (share + 1) // job.shares):
            block = locate(number, job, axes)
            pitch, add = block[4] * block[6], number > first
            if pitch != tabulated:
                tabulate(job, axes, pitch, job.chunk, False, runs, taps)
                tabulated = pitch
            tabulate_spans(block, axes, spans)
            stage(advance(source, (group * job.inputs + channel) * volume), channels, block, job, axes, staged)
            corner, k = advance(grad, corner_of(block, job, axes) + group * job.outputs * job.out_channel), 0
            while k < job.outputs:
                left = job.outputs - k
                rows = TILE_ROWS if left >= TILE_ROWS else 4 if left >= 4 else min(left, 2)
                a, a_row = advance(corner, k * job.out_channel), job.out_channel
                if not job.in_place:
                    exchange(packed, a, rows, block, job, axes, False)
                    a, a_row = packed, job.span
                if job.many_weights:
                    prefetch_weights(advance(sums, (k + rows) * c_row), TILE_ROWS, channels, job)
                tap = 0
                for p in range(0, channels * area, TILE_VECTORS):
                    low, high = spans[2 * tap], max(spans[2 * tap], spans[2 * tap + 1])
                    tap += TILE_VECTORS
                    while tap >= area:
                        tap -= area
                    operands = advance(a, low), a_row, advance(staged, low), advance(runs, p)
                    arguments = channels * area - p, high - low, *operands, advance(sums, k * c_row + p), c_row, add
                    if rows == TILE_ROWS:
                        six_dots(*arguments)
                    elif rows == 4:
                        four_dots(*arguments)
                    elif rows == 2:
                        two_dots(*arguments)
                    else:
                        one_dot(*arguments)
                k += rows
