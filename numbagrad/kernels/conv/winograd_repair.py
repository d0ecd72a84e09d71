"""Direct sums, for the results of Winograd's method that `winograd_bounds` cannot vouch for."""

import math

from numbagrad.codegen.simd import any_lane, first_lanes, lanes, load, splat, store, sum_lanes
from numbagrad.kernels.conv.rows import channels_to_lanes, transpose
from numbagrad.kernels.conv.winograd_bounds import GRADIENT_NOISE, SCALE, is_coarse, magnitude
from numbagrad.kernels.gemm.batched import only_if
from numbagrad.kernels.gemm.panel import multiply_panel
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, like, njit, word

ZERO, COARSE, FINE = range(3)  # what a channel holds
SCATTER = 1_000_003  # a prime, so that sampled pixels do not line up


@inline
def stage_filters(weight: Value, channels: Value, outputs: Value, panel: int, target: Pointer) -> None:
    """Copy filters into the order input channel, tap, output. `channels` and `outputs` are each (first, count)."""
    source, input_step, output_step, _ = weight
    for c in range(channels[1]):
        filters = advance(source, (channels[0] + c) * input_step + outputs[0] * output_step)
        taps = advance(target, c * 9 * panel)
        transpose(filters, output_step, taps, panel, outputs[1], word(9), taps)


@inline
def stage_patch(images: Value, channels: Value, image: int, top: int, left: int, job: Value, target: Pointer) -> None:
    """What a tile of outputs reads, as a square of 36 vectors for each vector of channels. Padding is zeros."""
    (source, depth, height, width, above, before, _), size = images, lanes(target)
    top, left, whole = top - above, left - before, (source, depth, height * width, job.channels_last)
    first, last = max(left, 0), min(left + 6, width)
    for c in range(0, channels[1], size):
        square = advance(target, 36 * c)
        for i in range(36):
            store(square, i * size, splat(target, 0))
        for y in range(max(top, 0), min(top + 6, height)):
            row = advance(square, (6 * (y - top) + first - left) * size)
            channels_to_lanes(whole, (image, channels[0] + c, y * width + first), last - first, row)


@njit
def mend_tiles(
    images: Value, weight: Value, row: int, outputs: Value, tiles: int, job: Value, scratch: Value, products: Pointer
) -> None:
    """Put the outputs of each doubtful tile in the place of its first 16 products.

    The tiles begin with this row of them. The other arguments are those of `winograd.convolve`.
    """
    doubtful, offsets, patch, filters = scratch
    size = lanes(products)
    columns = ceil_div(outputs[1], size) * size
    for p in range(9 * job.mended):
        tap, (vector, lane) = 8 - p % 9 if weight[3] else p % 9, divmod(p // 9, size)
        offsets[p] = (36 * vector + tap // 3 * 6 + tap % 3) * size + lane
    for channel in range(0, job.inputs, job.mended):
        channels = (channel, min(job.mended, job.inputs - channel))
        stage_filters(weight, channels, outputs, job.panel, filters)
        for tile in range(tiles):
            if not doubtful[tile]:
                continue
            down, across = divmod(tile, job.across)
            image, top = divmod(row + down, job.down)
            stage_patch(images, channels, image, 4 * top, 4 * across, job, patch)
            for i in range(4):
                a = (advance(patch, 6 * i * size), size, offsets)
                c = (advance(products, tile * job.panel + 4 * i * job.product_point), job.product_point)
                start = only_if(c, channel > 0)
                multiply_panel(word(4), columns, (9 * channels[1], a, (filters, job.panel), c, start, (patch, word(0))))


@inline
def kind_of(images: Value, channel: int, batch: int) -> int:
    source, depth, height, width = images[:4]
    kind, area = ZERO, height * width
    for image in range(batch):
        plane = advance(source, (image * depth + channel) * area)
        for i in range(0, area, lanes(source)):
            values = load(plane, i, area - i)
            if any_lane(~is_coarse(values)):
                return FINE
            if any_lane(values != 0):
                kind = COARSE
    return kind


@njit
def classify(images: Value, grads: Value, batch: int, kinds: Pointer, start: int, stop: int) -> None:
    """An item is a channel: the images' come first, and then the gradient's. Most are settled by their first pixels."""
    for item in range(start, stop):
        of_images = item < images[1]
        kinds[item] = kind_of(images if of_images else grads, item if of_images else item - images[1], batch)


@njit
def sample(
    images: Value, grads: Value, spacing: int, windows: Pointer, factors: Pointer, start: int, stop: int
) -> None:
    """An item is one output pixel in each `spacing`. Take the magnitudes of its window and of its gradient."""
    (source, inputs, height, width, above, before, _), (grad, outputs, rows, columns) = images, grads[:4]
    for item in range(start, stop):
        image, pixel = divmod(item * spacing + item * SCATTER % spacing, rows * columns)
        for k in range(outputs):
            factors[item * outputs + k] = abs(grad[(image * outputs + k) * rows * columns + pixel])
        for tap in range(9):
            i, j = pixel // columns - above + tap // 3, pixel % columns - before + tap % 3
            first, exists = (
                advance(source, (image * inputs * height + i) * width + j),
                0 <= i < height and 0 <= j < width,
            )
            for c in range(inputs):
                windows[(item * inputs + c) * 9 + tap] = abs(first[c * height * width]) if exists else 0


@njit
def settle(images: Value, grads: Value, batch: int, place: Value, estimate: float, enough: float) -> float:
    """One weight's gradient: the estimate once the terms' magnitudes exceed `enough`, and otherwise their sum."""
    (source, inputs, height, width, above, before, _), (grad, outputs, rows, columns) = images, grads[:4]
    output, channel, tap = place
    down, across = tap // 3 - above, tap % 3 - before
    top, bottom, right = max(-down, 0), min(rows, height - down), min(columns, width - across)
    total = seen = splat(source, 0)
    for image in range(batch):
        g = advance(grad, (image * outputs + output) * rows * columns)
        x = advance(source, ((image * inputs + channel) * height + down) * width + across)
        j = max(-across, 0)
        while j < right:
            strip = splat(source, 0)
            for i in range(top, bottom):
                terms = load(g, i * columns + j, right - j) * load(x, i * width + j, right - j)
                strip, seen = strip + terms, seen + magnitude(terms)
            so_far = sum_lanes(seen)
            if not so_far <= enough:  # a NaN ends it too, so a training that has diverged costs little more
                return estimate if so_far == so_far else so_far
            total, j = total + strip, j + lanes(source)
    return sum_lanes(total)


@inline
def any_doubtful(taps: Pointer, terms: Pointer, enough: float) -> bool:
    """Whether any of a filter's nine gradients has neither its own magnitude nor its `terms` above `enough`."""
    found, i = not (terms[8] > enough) | (abs(taps[8]) > enough), 0
    while i < 8:
        sound = (load(terms, i, 8 - i) > enough) | (magnitude(load(taps, i, 8 - i)) > enough)
        found |= any_lane(~sound & first_lanes(taps, 8 - i))
        i += lanes(taps)
    return found


@njit
def mend_weights(images: Value, grads: Value, batch: int, evidence: Value, out: Pointer, start: int, stop: int) -> None:
    """An item is one output channel of a weight gradient.

    An entry's terms amount to at least the entry itself, and to at least those that were sampled.
    """
    (kinds, noise, sampled), inputs = evidence, images[1]
    for output in range(start, stop):
        for channel in range(inputs):
            ours, theirs, number = kinds[channel], kinds[inputs + output], output * inputs + channel
            enough = math.sqrt(noise[number]) * like(out, 1 / (GRADIENT_NOISE * SCALE))
            if min(ours, theirs) == ZERO and enough < math.inf:
                continue
            if max(ours, theirs) == COARSE or enough != enough:
                enough = like(out, math.inf)
            taps, terms = advance(out, 9 * number), advance(sampled, 9 * number)
            for tap in range(9 if any_doubtful(taps, terms, enough) else 0):
                if not (terms[tap] > enough or abs(taps[tap]) > enough):
                    taps[tap] = settle(images, grads, batch, (output, channel, tap), taps[tap], enough)
