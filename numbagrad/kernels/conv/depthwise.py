"""Convolution of each channel by itself, with vectors along the channels. See `ops.nn.convolution.depthwise`."""

from numbagrad.codegen.simd import fma, lanes, load, prefetch, store
from numbagrad.kernels.conv.rows import channels_to_lanes, clear, lanes_to_channels, transpose, within
from numbagrad.kernels.gemm.blocking import LINE_BYTES
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, itemsize, njit, word

GROUP = 9  # sums that are taken together. Tables and results have room for a whole number of groups


@inline
def to_prefetch(images: Value, place: Value, pixels: int, turns: int, job: Value) -> Value:
    """How `prefetch_turn` asks for what `channels_to_lanes` would copy: (corner, stride, step, lines in each turn)."""
    (source, channels, area, _), (image, channel, pixel), share = images, place, ceil_div(pixels, turns)
    lines = ceil_div(share * itemsize(source), LINE_BYTES) if job.prefetches else 0
    return advance(source, (image * channels + channel) * area + pixel), area, share, lines


@inline
def prefetch_turn(wanted: Value, turn: int) -> None:
    corner, stride, step, lines = wanted
    line = 0
    while line < lines:
        for lane in range(lanes(corner)):
            prefetch(corner, turn * step + lane * stride + line * LINE_BYTES // itemsize(corner))
        line += 1


@inline
def nine_from(table: Pointer, i: int) -> Value:
    c = advance(table, i)
    return c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8]


@njit
def correlate(
    image: Pointer, corners: Value, offsets: Value, factors: Pointer, start: Pointer, step: int, out: Pointer,
    coming: Value,
) -> None:  # fmt: skip
    """out[i] = start[i * step] + the sum of image[corners[i] + offsets[j]] * factors[j], each of them a vector.

    The tables are (pointer, length). With pixels as corners and taps as offsets this is the convolution, and the other
    way round its weight gradient. Two things that are `coming` are prefetched, a turn for each GROUP by GROUP terms.
    """
    size, i, turn = lanes(image), 0, 0
    while i < corners[1]:
        c, first = nine_from(corners[0], i), advance(start, i * step)
        t0, t1, t2 = load(first, 0), load(first, step), load(first, 2 * step)
        t3, t4, t5 = load(first, 3 * step), load(first, 4 * step), load(first, 5 * step)
        t6, t7, t8 = load(first, 6 * step), load(first, 7 * step), load(first, 8 * step)
        for batch in range(0, offsets[1], GROUP):
            prefetch_turn(coming[0], turn)
            prefetch_turn(coming[1], turn)
            j, end, turn = batch, min(batch + GROUP, offsets[1]), turn + 1
            while j < end:
                x, f, j = advance(image, offsets[0][j]), load(factors, j * size), j + 1
                t0, t1, t2 = fma(load(x, c[0]), f, t0), fma(load(x, c[1]), f, t1), fma(load(x, c[2]), f, t2)
                t3, t4, t5 = fma(load(x, c[3]), f, t3), fma(load(x, c[4]), f, t4), fma(load(x, c[5]), f, t5)
                t6, t7, t8 = fma(load(x, c[6]), f, t6), fma(load(x, c[7]), f, t7), fma(load(x, c[8]), f, t8)
        totals = (t0, t1, t2, t3, t4, t5, t6, t7, t8)
        for k in range(GROUP):
            store(out, (i + k) * size, totals[k])
        i += GROUP


@njit
def tabulate(rows: int, row_step: int, columns: int, column_step: int, first: int, table: Pointer) -> None:
    for i in range(rows):
        for j in range(columns):
            table[i * columns + j] = first + i * row_step + j * column_step
    for i in range(GROUP):
        table[rows * columns + i] = 0


@inline
def prepare(job: Value, y: Value, x: Value, scratch: Value) -> None:
    pixels, taps, padded = scratch[:3]
    size = lanes(padded)
    pitch, sign = x.span * size, -1 if job.flipped else 1
    last = (y.taps - 1) * y.dilation * pitch + (x.taps - 1) * x.dilation * size
    tabulate(job.rows, y.stride * pitch, x.outputs, x.stride * size, word(0), pixels)
    tabulate(y.taps, sign * y.dilation * pitch, x.taps, sign * x.dilation * size, last * job.flipped, taps)
    clear(padded, y.span * pitch)


@njit
def stage(
    source: Pointer, job: Value, image: int, channel: int, row: int, y: Value, x: Value, flat: Pointer, padded: Pointer
) -> None:
    """Transpose what a band of output rows reads into its place."""
    size, top = lanes(source), y.first + row * y.stride
    low, high = max(top, 0), min(top + y.span, y.size)
    left, right = max(x.first, 0), min(x.first + x.span, x.size)
    images = (source, job.channels, y.size * x.size, job.channels_last)
    channels_to_lanes(images, (image, channel, low * x.size), (high - low) * x.size, flat)
    for i in range(y.span):
        target = advance(padded, i * x.span * size)
        if low <= top + i < high:
            pixels = advance(flat, (top + i - low) * x.size * size)
            for j in range(left, right):
                store(target, (j - x.first) * size, load(pixels, j * size))
        elif y.bands > 1:  # another band may have had an input here
            clear(target, x.span * size)


@inline
def locate(item: int, job: Value, bands: int, size: int) -> Value:
    """An item's image, first channel and first row. Items follow the order of memory."""
    image, rest = divmod(item, bands * job.vectors)
    band, vector = divmod(rest, job.vectors) if job.channels_last else (rest % bands, rest // bands)
    return image, vector * size, band * job.rows


@inline
def next_band(source: Pointer, out: Pointer, job: Value, axes: Value, place: Value, outputs: int) -> Value:
    """What is `coming` for `correlate`, while it works on so many outputs."""
    (y, x), (image, channel, row) = axes, place
    turns = ceil_div(outputs, GROUP) * ceil_div(y.taps * x.taps, GROUP)
    read = (source, job.channels, y.size * x.size, job.channels_last), (image, channel, row * y.stride * x.size)
    written = (out, job.channels, y.outputs * x.outputs, job.channels_last), (image, channel, row * x.outputs)
    inputs = min(job.rows * y.stride + 1, y.size) * x.size
    return to_prefetch(*read, inputs, turns, job), to_prefetch(*written, job.rows * x.outputs, turns, job)


@njit
def convolve(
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
    """An item is a band of rows of one vector of channels. `bias` is (pointer, whether there is one)."""
    (y, x), (pixels, taps, padded, flat, filters, spare), size = axes, scratch, lanes(out)
    area, window = y.outputs * x.outputs, y.taps * x.taps
    prepare(job, y, x, scratch)
    for item in range(start, stop):
        image, channel, row = locate(item, job, y.bands, size)
        count = min(size, job.channels - channel)
        outputs = min(job.rows, y.outputs - row) * x.outputs
        transpose(advance(weight, channel * window), window, filters, size, count, window, filters)
        stage(source, job, image, channel, row, y, x, flat, padded)
        store(spare, 0, load(bias[0], channel, count if bias[1] else 0))
        coming = next_band(source, out, job, axes, locate(item + 1, job, y.bands, size), outputs)
        correlate(padded, (pixels, outputs), (taps, window), filters, spare, word(0), flat, coming)
        lanes_to_channels(
            flat, outputs, (out, job.channels, area, job.channels_last), (image, channel, row * x.outputs), spare
        )


@inline
def add_four(x: Pointer, step: int, factor: Value, totals: Value) -> Value:
    a, b, c, d = load(x, 0), load(x, step), load(x, 2 * step), load(x, 3 * step)
    return fma(a, factor, totals[0]), fma(b, factor, totals[1]), fma(c, factor, totals[2]), fma(d, factor, totals[3])


@inline
def store_four(x: Pointer, step: int, values: Value) -> None:
    store(x, 0, values[0])
    store(x, step, values[1])
    store(x, 2 * step, values[2])
    store(x, 3 * step, values[3])


@inline
def four_pixels(source: Value, filters: Pointer, taps: Value, target: Value, channels: int) -> None:
    """`source` and `target` are (pointer, step between the pixels).

    `taps` is a table and its length, with each tap's offset in the image and then in the filters. Channels are taken
    two vectors at a time, and the last overlap their neighbours.
    """
    size, (table, length), c = lanes(filters), taps, 0
    apart = min(size, channels - size)
    while c < channels:
        c = min(c, channels - size - apart)
        a, b, i = load(filters, c), load(filters, c + apart), 0
        low, high = (a, a, a, a), (b, b, b, b)
        while i < length:
            x, f, i = advance(source[0], table[i] + c), advance(filters, table[i + 1] + c), i + 2
            low = add_four(x, source[1], load(f, 0), low)
            high = add_four(advance(x, apart), source[1], load(f, apart), high)
        store_four(advance(target[0], c), target[1], low)
        store_four(advance(target[0], c + apart), target[1], high)
        c += size + apart


@inline
def taps_inside(axes: Value, row: int, column: int, channels: int, table: Pointer) -> Value:
    """The `taps` of `four_pixels`, for a window whose first tap is at this row and column."""
    (y, x), length = axes, 0
    (top, bottom), (left, right) = within(row, y.dilation, y.taps, y.size), within(column, x.dilation, x.taps, x.size)
    while top < bottom:
        j = left
        while j < right:
            table[length] = (top * y.dilation * x.size + j * x.dilation) * channels
            table[length + 1] = (1 + top * x.taps + j) * channels
            length, j = length + 2, j + 1
        top += 1
    return table, length


@njit
def channels_last(
    source: Pointer, filters: Pointer, out: Pointer, channels: int, axes: Value, table: Pointer, start: int, stop: int
) -> None:
    """`convolve` with nothing to stage, for channels that fill a vector. An item is a row of outputs.

    `filters` has a row of biases, and then one for each tap.
    """
    y, x = axes
    inner, end = reaching(x, word(0), word(0), x.size)[0], reaching(x, x.taps - 1, word(0), x.size)[1]
    for item in range(start, stop):
        (image, row), column = divmod(item, y.outputs), 0
        line = y.first + row * y.stride
        while column < x.outputs:
            step = int(column == inner and inner + 4 <= end)  # near an edge, all four pixels are the same one
            taps = taps_inside(axes, line, x.first + column * x.stride, channels, table)
            last = end if step else column + 1
            while column < last:
                column = min(column, last - 1 - 3 * step)
                pixel = (image * y.size + line) * x.size + x.first + column * x.stride
                corner = advance(source, pixel * channels), step * x.stride * channels
                target = advance(out, (item * x.outputs + column) * channels), step * channels
                four_pixels(corner, filters, taps, target, channels)
                column += 1 + 3 * step


@inline
def reaching(axis: Value, tap: int, low: int, high: int) -> Value:
    """The range of outputs whose tap reads an input from `low` up to `high`, and the input that output 0 reads."""
    first = axis.first + tap * axis.dilation
    return max(ceil_div(low - first, axis.stride), 0), min(ceil_div(high - first, axis.stride), axis.outputs), first


@njit
def overlap_add(
    grad: Pointer, weight: Pointer, bias: Value, out: Pointer, job: Value, axes: Value, scratch: Value,
    start: int, stop: int,
) -> None:  # fmt: skip
    """The transpose of a strided `convolve`. An item is a band of the input's rows, for one vector of channels."""
    (y, x), (terms, totals, filters, spare), size = axes, scratch, lanes(out)
    grads = grad, job.channels, y.outputs * x.outputs, job.channels_last
    images, window = (out, job.channels, y.size * x.size, job.channels_last), y.taps * x.taps
    for item in range(start, stop):
        image, channel, row = locate(item, job, y.bands, size)
        count, end = min(size, job.channels - channel), min(row + job.rows, y.size)
        low, high = reaching(y, y.taps - 1, row, end)[0], reaching(y, word(0), row, end)[1]
        transpose(advance(weight, channel * window), window, filters, size, count, window, filters)
        channels_to_lanes(grads, (image, channel, low * x.outputs), (high - low) * x.outputs, terms)
        initial = load(bias[0], channel, count if bias[1] else 0)
        for p in range((end - row) * x.size):
            store(totals, p * size, initial)
        place, pixels, turn = (image, channel, row * x.size), (end - row) * x.size, 0
        written = to_prefetch(images, place, pixels, max(window * (end - row) // y.stride, 1), job)
        for i in range(y.taps):
            top, bottom, line = reaching(y, i, row, end)
            for j in range(x.taps):
                (left, right, column), factor = reaching(x, j, word(0), x.size), load(filters, (i * x.taps + j) * size)
                for r in range(top, bottom):
                    prefetch_turn(written, turn)
                    turn += 1
                    source = advance(terms, (r - low) * x.outputs * size)
                    target = advance(totals, ((line + r * y.stride - row) * x.size + column) * size)
                    for c in range(left, right):
                        at = c * x.stride * size
                        store(target, at, fma(load(source, c * size), factor, load(target, at)))
        lanes_to_channels(totals, pixels, images, place, spare)


@njit
def weight_gradient(
    source: Pointer, grad: Pointer, partial: Pointer, job: Value, axes: Value, scratch: Value, start: int, stop: int
) -> None:
    """An item is one vector of channels, over a share of all the images' bands. Each share has its own sums."""
    (y, x), (pixels, taps, padded, flat, sums, spare), size = axes, scratch, lanes(grad)
    area, window, bands = y.outputs * x.outputs, y.taps * x.taps, job.batch * y.bands
    prepare(job, y, x, scratch)
    for item in range(start, stop):
        share, vector = divmod(item, job.vectors)
        channel = vector * size
        count = min(size, job.channels - channel)
        clear(sums, (window + GROUP) * size)
        for number in range(bands * share // job.shares, bands * (share + 1) // job.shares):
            image, band = divmod(number, y.bands)
            row = band * job.rows
            outputs = min(job.rows, y.outputs - row) * x.outputs
            stage(source, job, image, channel, row, y, x, flat, padded)
            channels_to_lanes(
                (grad, job.channels, area, job.channels_last), (image, channel, row * x.outputs), outputs, flat
            )
            following = (image, channel, row + job.rows) if band + 1 < y.bands else (image + 1, channel, word(0))
            coming = next_band(source, grad, job, axes, following, outputs)
            correlate(padded, (taps, window), (pixels, outputs), flat, sums, size, sums, coming)
        transpose(sums, size, advance(partial, (share * job.channels + channel) * window), window, window, count, spare)
