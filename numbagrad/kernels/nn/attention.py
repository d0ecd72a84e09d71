"""Attention in blocks, so that no matrix of all the scores ever exists.

A block of scores has a row for each key and a lane for each query. So the keys need no packing, and the softmax runs
down the columns with no work across lanes. Each tensor is (pointer, batch stride, head stride, row stride), with
contiguous rows; `mask` and `kept` add a stride from key to key. For the backward pass, `statistics` holds each
query's greatest score and the reciprocal of its sum.
"""

import math

from numbagrad.codegen.simd import (
    first_lanes,
    fma,
    formula,
    lane_numbers,
    lanes,
    load,
    max_lanes,
    prefetch,
    splat,
    store,
    sum_lanes,
    where,
)
from numbagrad.ir.expr import Expr
from numbagrad.ir.expr import where as choose
from numbagrad.ir.math.coefficients import EXP
from numbagrad.ir.math.elementary import BIAS, polynomial, reduced_by_ln2
from numbagrad.kernels.gemm.batched import gemm, only_if
from numbagrad.kernels.gemm.packing import pack
from numbagrad.runtime.jit.dialect import Pointer, Value, advance, ceil_div, inline, like, njit, word


@formula
def decay(x: Expr) -> Expr:
    """exp(x) for x <= 0. What would be denormal, and slow down the products, is 0."""
    rest, power = reduced_by_ln2(x)
    return choose(x < (1 - BIAS[x.dtype]) * math.log(2), 0.0, polynomial(rest, EXP[x.dtype]) * power)


@formula
def finite_or_zero(peak: Expr) -> Expr:
    """What to subtract from the scores. While they are all masked, their greatest would turn them to NaN."""
    return choose(peak.eq(-math.inf), 0.0, peak)


@formula
def reciprocal_or_zero(total: Expr) -> Expr:
    return choose(total.eq(0.0), 0.0, 1 / total)


@inline
def rows_of(tensor: Value, batch: int, head: int, row: int) -> Value:
    return advance(tensor[0], batch * tensor[1] + head * tensor[2] + row * tensor[3]), tensor[3]


@inline
def from_row(matrix: Value, row: int) -> Value:
    return advance(matrix[0], row * matrix[1]), matrix[1]


@inline
def multiply(work: Value, m: int, n: int, k: int, a: Value, b: Value, c: Value, add: int) -> None:
    """C = A @ B, or C += A @ B. The rows of B and C are contiguous."""
    gemm(work.routine, m, n, k, a, (b[0], b[1], 1), c, only_if(c, add > 0), work.packing)


@njit
def scale_row(row: Pointer, length: int, factor: Value) -> None:
    for i in range(0, length, lanes(row)):
        store(row, i, load(row, i, length - i) * factor, length - i)


@njit
def clear(matrix: Value, rows: int, length: int) -> None:
    for row in range(rows):
        for i in range(0, length, lanes(matrix[0])):
            store(matrix[0], row * matrix[1] + i, splat(matrix[0], 0), length - i)


@inline
def next_block(sizes: Value, query: int, key: int, end: int) -> Value:
    """How many keys to take, and how many of the queries see none of them. Blocks are small along the diagonal."""
    if not sizes.causal:
        return min(sizes.block_keys, end - key), 0
    if key < query:
        return min(sizes.block_keys, min(query, end) - key), 0
    return min(sizes.block_queries // 2, end - key), key - query


@inline
def pack_pairs(pairs: Value, batch: int, head: int, query: int, key: int, block: Value, target: Value) -> None:
    source = advance(rows_of(pairs, batch, head, query)[0], key * pairs[4])
    pack(source, pairs[4], pairs[3], block[0], block[1], target[0], target[1])


@njit
def score(work: Value, sizes: Value, k: Value, mask: Value, place: Value, block: Value, skipped: int) -> None:
    """Fill `work.scores` for a block of (keys, queries) at a place (batch, head, query, key), from `work.queries`."""
    (batch, head, query, key), (keys, queries), width = place, block, sizes.block_queries
    scores, (rows, stride) = work.scores, rows_of(k, batch, head // sizes.key_group, key)
    if sizes.masked:
        pack_pairs(mask, batch, head, query, key, block, (scores, width))
    transposed = (advance(work.queries, skipped), width)
    multiply(work, keys, queries, sizes.depth, (rows, stride, 1), transposed, (scores, width), sizes.masked)
    if sizes.causal and key >= query:
        for j in range(1, keys):
            for i in range(0, j, lanes(scores)):
                hidden = lane_numbers(scores) < j - i
                store(scores, j * width + i, where(hidden, -math.inf, load(scores, j * width + i)))


@inline
def transpose_queries(work: Value, sizes: Value, rows: Value, count: int, scale: float) -> None:
    pack(rows[0], word(1), rows[1], sizes.depth, count, work.queries, sizes.block_queries)
    for d in range(sizes.depth):
        for i in range(d * sizes.block_queries, d * sizes.block_queries + count, lanes(work.queries)):
            store(work.queries, i, load(work.queries, i) * scale)


@inline
def weigh(scores: Pointer, width: int, keys: int, peaks: Pointer, totals: Pointer, factors: Pointer) -> None:
    """Turn one vector of columns of scores into softmax weights. `factors` gets the rescaling of earlier blocks."""
    peak = earlier = load(peaks, 0)
    for j in range(keys):
        value = load(scores, j * width)
        peak = where(value > peak, value, peak)
    shift, total = finite_or_zero(peak), splat(scores, 0)
    for j in range(keys):
        weight = decay(load(scores, j * width) - shift)
        store(scores, j * width, weight)
        total += weight
    factor = decay(earlier - shift)
    store(peaks, 0, peak)
    store(factors, 0, factor)
    store(totals, 0, fma(load(totals, 0), factor, total))


@njit
def forward(
    work: Value,
    sizes: Value,
    inputs: Value,
    scale: float,
    boost: float,
    out: Value,
    statistics: Pointer,
    start: int,
    stop: int,
) -> None:
    """An item is a block of one head's queries. `boost` makes up for dropout."""
    q, k, v, mask, kept = inputs
    scores, width, size = work.scores, sizes.block_queries, lanes(work.scores)
    peaks, totals, factors = work.columns, advance(work.columns, width), advance(work.columns, 2 * width)
    blocks = ceil_div(sizes.queries, width)
    for item in range(start, stop):
        pair, turn = divmod(item, blocks)
        batch, head = divmod(pair, sizes.heads)
        query = width * (blocks - 1 - turn // 2 if turn % 2 else turn // 2)  # long and short causal rows alternate
        count, result = min(width, sizes.queries - query), rows_of(out, batch, head, query)
        transpose_queries(work, sizes, rows_of(q, batch, head, query), count, scale)
        for i in range(0, count, size):
            store(peaks, i, splat(peaks, -math.inf))
            store(totals, i, splat(peaks, 0))
        key, end = 0, min(sizes.keys, query + count) if sizes.causal else sizes.keys
        while key < end:
            keys, skipped = next_block(sizes, query, key, end)
            queries = count - skipped
            score(work, sizes, k, mask, (batch, head, query + skipped, key), (keys, queries), skipped)
            for i in range(skipped, count, size):
                column = advance(scores, i - skipped)
                weigh(column, width, keys, advance(peaks, i), advance(totals, i), advance(factors, i))
            if sizes.dropping:
                pack_pairs(kept, batch, head, query + skipped, key, (keys, queries), (work.kept, width))
                for i in range(0, keys * width, size):
                    store(scores, i, load(scores, i) * load(work.kept, i))
            for i in range(skipped, count if key else 0):
                if factors[i] != 1:
                    scale_row(from_row(result, i)[0], sizes.value_depth, factors[i])
            values = rows_of(v, batch, head // sizes.value_group, key)
            multiply(work, queries, sizes.value_depth, keys, (scores, 1, width), values, from_row(result, skipped), key)
            key += keys
        saved = advance(statistics, 2 * pair * sizes.queries + query)
        for i in range(0, count, size):
            inverse = reciprocal_or_zero(load(totals, i))
            store(saved, i, finite_or_zero(load(peaks, i)), count - i)
            store(saved, sizes.queries + i, inverse, count - i)
            store(factors, i, inverse * boost)
        for i in range(count):
            scale_row(from_row(result, i)[0], sizes.value_depth, factors[i])


@inline
def dots_with(work: Value, row: Pointer, rows: Value, count: int, depth: int, target: Pointer) -> None:
    gemm(work.routine, 1, count, depth, (row, 0, 1), (rows[0], 1, rows[1]), (target, 0), (None, 0), work.packing)


@inline
def score_row(work: Value, sizes: Value, inputs: Value, place: Value, scale: float, scores: Pointer) -> Value:
    """One query's scores, up to a whole vector, for a place (batch, head, query). Returns their number and peaks."""
    (q, k, _, mask, _), (batch, head, query), peak = inputs, place, splat(scores, -math.inf)
    end = min(sizes.keys, query + 1) if sizes.causal else sizes.keys
    keys = rows_of(k, batch, head // sizes.key_group, 0)
    dots_with(work, rows_of(q, batch, head, query)[0], keys, end, sizes.depth, scores)
    for j in range(0, end, lanes(scores)):
        value = load(scores, j) * scale
        if sizes.masked:
            value += load(rows_of(mask, batch, head, query)[0], j, end - j)
        value = where(first_lanes(scores, end - j), value, -math.inf)
        store(scores, j, value)
        peak = where(value > peak, value, peak)
    return end, peak


@njit
def forward_by_rows(
    work: Value,
    sizes: Value,
    inputs: Value,
    scale: float,
    boost: float,
    out: Value,
    statistics: Pointer,
    start: int,
    stop: int,
) -> None:
    """For too few queries to fill a vector, as in decoding. An item is one query, and the lanes run along the keys."""
    v, kept, scores = inputs[2], inputs[4], work.scores
    for item in range(start, stop):
        pair, query = divmod(item, sizes.queries)
        batch, head = divmod(pair, sizes.heads)
        end, peak = score_row(work, sizes, inputs, (batch, head, query), scale, scores)
        shift, total = finite_or_zero(max_lanes(peak)), splat(scores, 0)
        for j in range(0, end, lanes(scores)):
            weight = decay(load(scores, j) - shift)
            total += weight
            if sizes.dropping:
                weight *= load(rows_of(kept, batch, head, query)[0], j, end - j)
            store(scores, j, weight)
        result, values = rows_of(out, batch, head, query), rows_of(v, batch, head // sizes.value_group, 0)
        multiply(work, 1, sizes.value_depth, end, (scores, 0, 1), values, result, 0)
        inverse = reciprocal_or_zero(sum_lanes(total))
        scale_row(result[0], sizes.value_depth, inverse * like(scores, boost))
        statistics[2 * pair * sizes.queries + query] = shift
        statistics[(2 * pair + 1) * sizes.queries + query] = inverse


@inline
def dot(a: Pointer, b: Pointer, length: int) -> Value:
    total = splat(a, 0)
    for i in range(0, length, lanes(a)):
        total = fma(load(a, i, length - i), load(b, i, length - i), total)
    return sum_lanes(total)


@inline
def unweigh(work: Value, sizes: Value, places: Value, terms: Value, scale: float, boost: float) -> None:
    """Turn vectors of scores into softmax weights, and the weights' gradients into those of Q @ K.T.

    `places` are the arguments of a range.
    """
    shift, inverse, mean = terms
    for i in range(*places):
        weight = applied = decay(load(work.scores, i) - shift) * inverse
        slope = load(work.slopes, i)
        if sizes.dropping:
            kept = load(work.kept, i) * boost
            applied, slope = weight * kept, slope * kept
        store(work.scores, i, applied)
        store(work.slopes, i, weight * (slope - mean) * scale)


@inline
def add_multiples(factors: Pointer, count: int, row: Pointer, length: int, target: Value, added: int) -> None:
    """An outer product, added to the first `added` rows of the target. It is written in order, as fast as memory."""
    for i in range(count):
        totals, factor = from_row(target, i)[0], factors[i]
        for j in range(0, length, lanes(row)):
            prefetch(totals, 8 * target[1] + j)
            value = load(row, j, length - j) * factor
            store(totals, j, value + load(totals, j, length - j) if i < added else value, length - j)


@njit
def backward_by_rows(
    work: Value,
    sizes: Value,
    inputs: Value,
    scale: float,
    boost: float,
    results: Value,
    grads: Value,
    parts: int,
    start: int,
    stop: int,
) -> None:
    """`backward` for `forward_by_rows`. An item is a head, in one part."""
    (q, k, v, _, kept), (out, statistics, upstream), (q_grad, k_grad, v_grad) = inputs, results, grads
    for pair in range(start, stop):
        batch, head = divmod(pair, sizes.heads)
        keys, values = rows_of(k, batch, head // sizes.key_group, 0), rows_of(v, batch, head // sizes.value_group, 0)
        dk, dv, finished = rows_of(k_grad, batch, head, 0), rows_of(v_grad, batch, head, 0), 0
        for query in range(sizes.queries):
            end = score_row(work, sizes, inputs, (batch, head, query), scale, work.scores)[0]
            do, saved = rows_of(upstream, batch, head, query)[0], advance(statistics, 2 * pair * sizes.queries + query)
            dots_with(work, do, values, end, sizes.value_depth, work.slopes)
            for j in range(0, end if sizes.dropping else 0, lanes(do)):
                store(work.kept, j, load(rows_of(kept, batch, head, query)[0], j, end - j))
            mean = dot(do, rows_of(out, batch, head, query)[0], sizes.value_depth)
            unweigh(work, sizes, (0, end, lanes(do)), (saved[0], saved[sizes.queries], mean), scale, boost)
            multiply(work, 1, sizes.depth, end, (work.slopes, 0, 1), keys, rows_of(q_grad, batch, head, query), 0)
            add_multiples(work.scores, end, do, sizes.value_depth, dv, finished)
            add_multiples(work.slopes, end, rows_of(q, batch, head, query)[0], sizes.depth, dk, finished)
            finished = end
        clear(from_row(dk, finished), sizes.keys - finished, sizes.depth)
        clear(from_row(dv, finished), sizes.keys - finished, sizes.value_depth)


@njit
def backward(
    work: Value,
    sizes: Value,
    inputs: Value,
    scale: float,
    boost: float,
    results: Value,
    grads: Value,
    parts: int,
    start: int,
    stop: int,
) -> None:
    """An item is every `parts`-th block of one head's queries. It has gradients of its own for the keys and values."""
    (q, k, v, mask, kept), (out, statistics, upstream), (q_grad, k_grad, v_grad) = inputs, results, grads
    width, depth, value_depth, means = sizes.block_queries, sizes.depth, sizes.value_depth, work.columns
    for item in range(start, stop):
        pair, part = divmod(item, parts)
        batch, head = divmod(pair, sizes.heads)
        dk, dv = rows_of(k_grad, batch, head * parts + part, 0), rows_of(v_grad, batch, head * parts + part, 0)
        finished = 0  # the keys before this one have gradients to add to
        for query in range(part * width, sizes.queries, parts * width):
            count, saved = min(width, sizes.queries - query), advance(statistics, 2 * pair * sizes.queries + query)
            rows, do = rows_of(q, batch, head, query), rows_of(upstream, batch, head, query)
            transpose_queries(work, sizes, rows, count, scale)
            pack(do[0], word(1), do[1], value_depth, count, work.upstream, width)
            for i in range(count):
                means[i] = dot(from_row(do, i)[0], rows_of(out, batch, head, query + i)[0], value_depth)
            key, end = 0, min(sizes.keys, query + count) if sizes.causal else sizes.keys
            while key < end:
                keys, skipped = next_block(sizes, query, key, finished if key < finished else end)
                queries, first, values = (
                    count - skipped,
                    query + skipped,
                    rows_of(v, batch, head // sizes.value_group, key),
                )
                score(work, sizes, k, mask, (batch, head, first, key), (keys, queries), skipped)
                transposed, slopes = (advance(work.upstream, skipped), width), work.slopes
                multiply(
                    work, keys, queries, value_depth, (values[0], values[1], 1), transposed, (slopes, width), word(0)
                )
                if sizes.dropping:
                    pack_pairs(kept, batch, head, first, key, (keys, queries), (work.kept, width))
                for i in range(skipped, count, lanes(means)):
                    terms = load(saved, i, count - i), load(saved, sizes.queries + i, count - i), load(means, i)
                    unweigh(work, sizes, (i - skipped, keys * width, width), terms, scale, boost)
                add, weights = int(key < finished), (work.scores, width, 1)
                multiply(work, keys, value_depth, queries, weights, from_row(do, skipped), from_row(dv, key), add)
                multiply(
                    work, keys, depth, queries, (slopes, width, 1), from_row(rows, skipped), from_row(dk, key), add
                )
                key_rows, dq = rows_of(k, batch, head // sizes.key_group, key), rows_of(q_grad, batch, head, first)
                multiply(work, queries, depth, keys, (slopes, 1, width), key_rows, dq, key)
                key += keys
            finished = end
        clear(from_row(dk, finished), sizes.keys - finished, depth)
        clear(from_row(dv, finished), sizes.keys - finished, value_depth)
