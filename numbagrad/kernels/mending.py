"""Direct sums, for the results of Winograd's method that `bounds` cannot vouch for."""

import math

from numbagrad.kernels.bounds import GRADIENT_NOISE, SCALE, is_coarse, magnitude
from numbagrad.kernels.gemm import multiply_panel
from numbagrad.kernels.matmul import only_if
from numbagrad.kernels.rows import load_every, transpose
from numbagrad.kernels.simd import any_lane, lanes, load, splat, store, sum_lanes
from numbagrad.runtime.jit import Pointer, Value, advance, ceil_div, inline, like, njit, word

ZERO, COARSE, FINE = range(3)  # what a channel holds
SCATTER = 1_000_003  # a prime, so that sampled pixels do not line up


@inline
def stage_filters(weight: Value, channels: Value, outputs: Value, panel: int, target: Pointer) -> None:
    """Index them by input channel, tap and output. Both kinds of channel are given as (first, count)."""
    source, input_step, output_step, _ = weight
    for c in range(channels[1]):
        filters = advance(source, (channels[0] + c) * input_step + outputs[0] * output_step)
        taps = advance(target, c * 9 * panel)
        transpose(filters, output_step, taps, panel, outputs[1], word(9), taps)


@inline
def stage_patch(images: Value, channels: Value, image: int, top: int, left: int, pitch: int, target: Pointer) -> None:
    """The six rows that a tile of outputs reads from each channel, with zeros for padding."""
    source, depth, height, width, above, before, _ = images
    for i in range(6):
        line = top - above + i
        row = advance(source, ((image * depth + channels[0]) * height + line) * width)
        size, j = width if 0 <= line < height else 0, 0
        while j < 6:
            for c in range(channels[1]):
                pixels = load_every(advance(row, c * height * width), left - before + j, 1, size, 0)
                store(target, (c * 6 + i) * pitch + j, pixels)
            j += lanes(source)


@njit
def mend_tiles(
    images: Value, weight: Value, row: int, outputs: Value, tiles: int, job: Value, scratch: Value, products: Pointer
) -> None:
    """Put the outputs of each doubtful tile in the place of its first 16 products.

    The tiles begin with this row of them. The other arguments are those of `winograd.convolve`.
    """
    doubtful, offsets, patch, filters = scratch
    size = lanes(products)
    pitch, columns = ceil_div(6, size) * size, ceil_div(outputs[1], size) * size
    for p in range(9 * job.mended):
        tap = 8 - p % 9 if weight[3] else p % 9
        offsets[p] = (p // 9 * 6 + tap // 3) * pitch + tap % 3
    for channel in range(0, job.inputs, job.mended):
        channels = (channel, min(job.mended, job.inputs - channel))
        stage_filters(weight, channels, outputs, job.panel, filters)
        for tile in range(tiles):
            if not doubtful[tile]:
                continue
            down, across = divmod(tile, job.across)
            image, top = divmod(row + down, job.down)
            stage_patch(images, channels, image, 4 * top, 4 * across, pitch, patch)
            for i in range(4):
                a = (advance(patch, i * pitch), word(1), offsets)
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
            for tap in range(9):
                if not (terms[tap] > enough or abs(taps[tap]) > enough):
                    taps[tap] = settle(images, grads, batch, (output, channel, tap), taps[tap], enough)
