"""Normalisation. Each item's elements are read from memory once, and again from cache to write the result.

Statistics are (centres, residues, variances, scales). The mean is a rough centre plus a small residue, which keeps
its precision far from zero, and the scale is 1 / sqrt(variance + eps).
"""

from numbagrad.codegen.simd import first_lanes, fma, lanes, load, prefetch, splat, sqrt, store, sum_lanes, where
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, inline, like, njit

BLOCK = 4096  # elements that are summed in their own dtype, before they join a float64 total
AHEAD = 512  # the least distance of a prefetch. Memory would otherwise sit idle during each pass over cache


@inline
def rough_mean(x: Pointer, runs: int, n: int, stride: int) -> Value:
    """Estimate the mean of `runs` runs of n elements from at most their first BLOCK elements."""
    runs, n, width = min(runs, max(BLOCK // n, 1)), min(n, BLOCK), lanes(x)
    whole, total = n // width * width, splat(x, 0)
    for first in range(runs):
        run = advance(x, first * stride)
        for i in range(0, whole, width):
            total += load(run, i)
        if whole < n:
            total += load(run, whole, n - whole)
    return sum_lanes(total) * like(x, 1 / (runs * n))


@inline
def moments(x: Pointer, g: Pointer, centre: Value, runs: int, n: int, stride: int) -> tuple[float, float]:
    """The sums of g and of g * (x - centre). With no g, x - centre takes its place."""
    width, first, second, pending = lanes(x), 0.0, 0.0, 0
    a = b = splat(x, 0)
    for run in range(runs):
        at, end = run * stride, run * stride + n
        while at < end:
            if pending >= BLOCK:
                first, second, pending = first + sum_lanes(a), second + sum_lanes(b), 0
                a = b = splat(x, 0)
            length = min(end - at, BLOCK)
            whole = at + length // width * width
            for i in range(at, whole, width):
                deviation = load(x, i) - centre
                factor = deviation if g is None else load(g, i)
                a, b = a + factor, b + factor * deviation
            at, pending = at + length, pending + length
            if whole < at:
                deviation = where(first_lanes(x, at - whole), load(x, whole, at - whole) - centre, 0)
                factor = deviation if g is None else load(g, whole, at - whole)
                a, b = a + factor, b + factor * deviation
    return first + sum_lanes(a), second + sum_lanes(b)


@inline
def measure(x: Pointer, runs: int, n: int, stride: int, centred: int, eps: float, stats: Value, item: int) -> Value:
    """Record an item's statistics. Returns the terms of its standard score, (x - centre) * scale + offset."""
    centre, share = rough_mean(x, runs, n, stride) if centred else like(x, 0), 1 / (runs * n)
    deviations, squares = moments(x, None, centre, runs, n, stride)
    residue = deviations * share if centred else 0.0
    variance = squares * share - residue * residue
    variance = 0.0 if variance < 0 else variance
    scale = like(x, 1) / sqrt(like(x, variance + eps))
    stats[0][item], stats[1][item], stats[2][item], stats[3][item] = centre, residue, variance, scale
    return centre, scale, -like(x, residue) * scale


@njit
def rows(
    x: Pointer, weight: Pointer, bias: Pointer, out: Pointer, stats: Value, eps: float, n: int, centred: int,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Layer and RMS norm: an item is a row, and each column has a weight."""
    width, ahead = lanes(x), max(n, AHEAD)
    whole, rest = n // width * width, n % width
    for row in range(start, stop):
        source, target = advance(x, row * n), advance(out, row * n)
        centre, scale, offset = measure(source, 1, n, 0, centred, eps, stats, row)
        for i in range(0, whole, width):
            prefetch(source, i + ahead)
            prefetch(target, i + ahead)
            store(target, i, fma(fma(load(source, i) - centre, scale, offset), load(weight, i), load(bias, i)))
        if rest:
            score = fma(load(source, whole, rest) - centre, scale, offset)
            store(target, whole, fma(score, load(weight, whole, rest), load(bias, whole, rest)), rest)


@inline
def absorb(g: Value, score: Value, weight: Pointer, sums: Value, i: int, count: Value) -> Value:
    """Add a vector's part to the gradients of weight and bias. Returns the gradient of its scores."""
    store(sums[0], i, fma(g, score, load(sums[0], i, count)), count)
    store(sums[1], i, g + load(sums[1], i, count), count)
    return g * load(weight, i, count)


@njit
def rows_backward(
    g: Pointer, x: Pointer, weight: Pointer, stats: Value, out: Pointer, partials: Value, sizes: Value,
    start: int, stop: int,
) -> None:  # fmt: skip
    """An item is a band of rows, with a row of its own in the partial gradients of weight and bias."""
    count, band, n, centred = sizes
    width, share, ahead = lanes(x), like(x, 1 / n), max(n, AHEAD)
    whole, rest = n // width * width, n % width
    for item in range(start, stop):
        sums = advance(partials[0], item * n), advance(partials[1], item * n)
        for i in range(n):
            sums[0][i] = sums[1][i] = 0
        for row in range(item * band, min(item * band + band, count)):
            upstream, source, target = advance(g, row * n), advance(x, row * n), advance(out, row * n)
            centre, scale = stats[0][row], stats[3][row]
            offset, plain, scored = -stats[1][row] * scale, splat(x, 0), splat(x, 0)
            for i in range(0, whole, width):
                prefetch(target, i)
                score = fma(load(source, i) - centre, scale, offset)
                part = absorb(load(upstream, i), score, weight, sums, i, None)
                plain, scored = plain + part, scored + part * score
            if rest:
                score = where(first_lanes(x, rest), fma(load(source, whole, rest) - centre, scale, offset), 0)
                part = absorb(load(upstream, whole, rest), score, weight, sums, whole, rest)
                plain, scored = plain + part, scored + part * score
            tilt = -sum_lanes(scored) * share
            slope, level = tilt * scale, tilt * offset - (sum_lanes(plain) * share if centred else like(x, 0))
            for i in range(0, whole, width):
                prefetch(source, i + ahead)
                prefetch(upstream, i + ahead)
                line = fma(load(source, i) - centre, slope, level)
                store(target, i, fma(load(upstream, i), load(weight, i), line) * scale)
            if rest:
                line = fma(load(source, whole, rest) - centre, slope, level)
                store(target, whole, fma(load(upstream, whole, rest), load(weight, whole, rest), line) * scale, rest)


@njit
def planes(
    x: Pointer, weight: Pointer, bias: Pointer, out: Pointer, stats: Value, eps: float, sizes: Value,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Batch and group norm: an item is a group of neighbouring channels, in each of `samples`. A plane has n elements.

    Batch norm has one channel in a group, and group norm one sample in an item.
    """
    samples, groups, channels, n = sizes
    width, stride = lanes(x), groups * channels * n
    whole, rest = n // width * width, n % width
    for item in range(start, stop):
        centre, scale, offset = measure(
            advance(x, item * channels * n), samples, channels * n, stride, 1, eps, stats, item
        )
        first = item % groups * channels
        for channel in range(channels):
            slope, level = weight[first + channel] * scale, weight[first + channel] * offset + bias[first + channel]
            for sample in range(samples):
                at = (item * channels + channel) * n + sample * stride
                for i in range(at, at + whole, width):
                    prefetch(x, i + channels * n)
                    store(out, i, fma(load(x, i) - centre, slope, level))
                if rest:
                    store(out, at + whole, fma(load(x, at + whole, rest) - centre, slope, level), rest)


@njit
def planes_backward(
    g: Pointer, x: Pointer, weight: Pointer, stats: Value, out: Pointer, partials: Value, sizes: Value,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Each item's channels have places of their own in the partial gradients of weight and bias."""
    samples, groups, channels, n = sizes
    width, stride, share = lanes(x), groups * channels * n, 1 / (samples * channels * n)
    whole, rest = n // width * width, n % width
    for item in range(start, stop):
        centre, residue, scale = stats[0][item], stats[1][item], stats[3][item]
        first, plain, scored = item % groups * channels, 0.0, 0.0
        for channel in range(channels):
            place = item * channels + channel
            total, tilted = moments(advance(x, place * n), advance(g, place * n), centre, samples, n, stride)
            tilted = (tilted - total * residue) * scale
            partials[0][place], partials[1][place] = tilted, total
            plain, scored = plain + weight[first + channel] * total, scored + weight[first + channel] * tilted
        slope = like(x, -scored * share * scale * scale)
        level = like(x, -plain * share * scale) - slope * residue
        for channel in range(channels):
            gain = weight[first + channel] * scale
            for sample in range(samples):
                at = (item * channels + channel) * n + sample * stride
                for i in range(at, at + whole, width):
                    prefetch(x, i + channels * n)
                    prefetch(g, i + channels * n)
                    store(out, i, fma(load(g, i), gain, fma(load(x, i) - centre, slope, level)))
                if rest:
                    line = fma(load(x, at + whole, rest) - centre, slope, level)
                    store(out, at + whole, fma(load(g, at + whole, rest), gain, line), rest)
