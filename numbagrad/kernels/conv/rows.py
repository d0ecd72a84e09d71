"""Moving rows of an image in and out of vectors: with a stride, past its edges, and transposed."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from numbagrad.codegen import vectors
from numbagrad.codegen.simd import lanes, load, prefetch, splat, store, transpose_block, transpose_square, vector_of
from numbagrad.codegen.vectors import I1, I32, I64, IR, llvm_type
from numbagrad.kernels.gemm.blocking import LINE_BYTES, SHUFFLED_STRIDES
from numbagrad.kernels.gemm.microkernel import call_apart
from numbagrad.runtime.host import VECTOR_BYTES
from numbagrad.runtime.jit.dialect import (
    Pointer,
    Value,
    address,
    advance,
    ceil_div,
    inline,
    intrinsic,
    like,
    njit,
    word,
)


def inside(builder: Any, first: IR, stride: IR, size: IR, count: int) -> IR:
    """The mask of the lanes for which 0 <= first + lane * stride < size. Rows are shorter than 2**31."""
    first, stride, size = (vectors.splat(builder, builder.trunc(x, I32), count) for x in (first, stride, size))
    return builder.icmp_unsigned("<", builder.add(first, builder.mul(vectors.lane_numbers(count, I32), stride)), size)


def _by_stride(builder: Any, stride: IR, emit: Callable[[int | None], object]) -> None:
    """Emit code for each stride that is shuffled, and with None for the rest."""
    other, done = builder.append_basic_block(), builder.append_basic_block()
    switch = builder.switch(stride, other)
    for known in SHUFFLED_STRIDES:
        switch.add_case(I64(known), block := builder.append_basic_block())
        builder.position_at_end(block)
        emit(known)
        builder.branch(done)
    builder.position_at_end(other)
    emit(None)
    builder.branch(done)
    builder.position_at_end(done)


def _load_every(
    builder: Any, vector: Any, known: int | None, row: IR, first: IR, stride: IR, size: IR, ahead: IR
) -> IR:
    count, kind = vector.lanes, llvm_type(vector.element, vector.lanes)
    if known is None:
        mask, step = inside(builder, first, stride, size, count), builder.mul(stride, _itemsize(vector))
        return vectors.load(builder, builder.gep(row, [first]), kind, mask, step)
    start, parts = builder.gep(row, [first]), []
    for at in map(I64, range(0, known * count, count)):
        mask = inside(builder, builder.add(first, at), I64(1), size, count)
        parts.append(vectors.load(builder, builder.gep(start, [at]), kind, mask))
        vectors.prefetch(builder, builder.gep(builder.gep(start, [ahead]), [at]))
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [vectors.shuffle(builder, a, b, range(0, 2 * count, 2)) for a, b in pairs]
    return parts[0]


@intrinsic
def load_every(typing: Any, row: Any, first: Any, stride: Any, size: Any, ahead: Any) -> Any:
    """The vector of `row[first]`, `row[first + stride]`... with 0 for what lies outside a row of `size` elements.

    What lies `ahead` elements further on is prefetched.
    """
    vector = vector_of(row)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> IR:
        result = cgutils.alloca_once(builder, llvm_type(vector.element, vector.lanes))
        _by_stride(builder, args[2], lambda known: builder.store(_load_every(builder, vector, known, *args), result))
        return builder.load(result)

    return vector(row, word, word, word, word), emit


@intrinsic
def copy_every(typing: Any, row: Any, columns: Any, target: Any, repeats: Any, lines: Any) -> Any:
    """Store `load_every(row, *columns)` for one row after another, with the masks made only once.

    `repeats` is their number and the steps of row and target. `lines` is the first row's line, its step and the
    number of lines that exist. Any other gives zeros.
    """
    vector = vector_of(row)

    def body(builder: Any, row: IR, target: IR, *numbers: IR) -> None:
        columns, (repeats, row_step, target_step), (line, line_step, height) = numbers[:4], numbers[4:7], numbers[7:]

        def copy(known: int | None) -> None:
            with cgutils.for_range(builder, repeats) as loop:
                source = builder.gep(row, [builder.mul(loop.index, row_step)])
                place = builder.gep(target, [builder.mul(loop.index, target_step)])
                exists = builder.icmp_unsigned("<", builder.add(line, builder.mul(loop.index, line_step)), height)
                with builder.if_else(exists, likely=True) as (within, beyond):
                    with within:
                        vectors.store(builder, place, _load_every(builder, vector, known, source, *columns))
                    with beyond:
                        vectors.store(builder, place, llvm_type(vector.element, vector.lanes)(None))

        _by_stride(builder, columns[1], copy)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        numbers = [value for i in (1, 3, 4) for value in cgutils.unpack_tuple(builder, args[i])]
        call_apart(builder, body, [args[0], args[2], *numbers], "optsize")  # unrolled, it would be slow to start

    return types.void(row, types.UniTuple(word, 4), target, *[types.UniTuple(word, 3)] * 2), emit


@inline
def copy_each(row: Pointer, columns: Value, target: Pointer, count: int, repeats: Value, lines: Value) -> None:
    """`copy_every` for `count` columns, an element at a time. That is quicker than the CPU's gathers."""
    first, stride, size, _ = columns
    for i in range(repeats[0]):
        source, place, j = advance(row, i * repeats[1]), advance(target, i * repeats[2]), 0
        end = size if 0 <= lines[0] + i * lines[1] < lines[2] else 0
        while j < count:
            position = first + j * stride
            place[j] = source[position] if 0 <= position < end else like(source, 0)
            j += 1


@intrinsic
def store_every(typing: Any, target: Any, stride: Any, value: Any, count: Any) -> Any:
    """Store the first `count` lanes, `stride` apart."""
    size = value.lanes

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        target, stride, vector, count = args
        count = vectors.call(builder, "llvm.smin", I64, [count, I64(size)], [I64])

        def write(known: int | None) -> None:
            if known is None or size % known:
                mask = vectors.first_lanes(builder, count, size)
                vectors.store(builder, target, vector, mask, builder.mul(stride, _itemsize(value)))
                return
            mine = llvm_type("bool", size)([I1(lane % known == 0) for lane in range(size)])
            for at in range(0, known * size, size):
                spread = vectors.shuffle(builder, vector, vector, [(at + lane) // known for lane in range(size)])
                mask = builder.and_(mine, inside(builder, I64(at), I64(1), builder.mul(count, I64(known)), size))
                vectors.store(builder, builder.gep(target, [I64(at)]), spread, mask)

        _by_stride(builder, stride, write)

    return types.void(target, word, value, word), emit


def _itemsize(vector: Any) -> IR:
    return I64(vector.dtype.bitwidth // 8)


@njit
def transpose(
    source: Pointer, source_row: int, target: Pointer, target_row: int, rows: int, columns: int, spare: Pointer
) -> None:
    """Write `rows` by `columns` elements as `columns` by `rows`.

    Rows that end within a vector go through `spare`, a square of vectors. If that is `target` itself, its rows are
    filled up to whole vectors instead.
    """
    size, fills, i = lanes(source), address(spare) == address(target), 0
    while i < rows:
        # Where there is room, the last square overlaps its neighbour and needs no masks.
        i, j = i if fills else min(i, max(rows - size, 0)), 0
        while j < columns:
            j = min(j, max(columns - size, 0))
            height, width = min(size, rows - i), min(size, columns - j)
            origin, corner = advance(source, i * source_row + j), advance(target, j * target_row + i)
            if height == size and width == size:
                transpose_square(origin, source_row, corner, target_row)
            else:
                whole = height == size or fills
                block, step = (corner, target_row) if whole else (spare, size)
                transpose_block(origin, source_row, block, step, height, width)
                for row in range(0 if whole else width):
                    store(corner, row * target_row, load(spare, row * size), height)
            j += size
        i += size


# Images are (pointer, channels, pixels in a plane, whether channels come last). A place in them is (image, channel,
# pixel), from which as many channels are taken as a vector has lanes, or as are left. Where channels come last, each
# vector of them prefetches its share of the next run of pixels, so that memory is read in order.


@inline
def channels_to_lanes(images: Value, place: Value, pixels: int, target: Pointer) -> None:
    """Copy a run of pixels to a vector each."""
    (source, channels, area, channels_last), (image, channel, pixel), size = images, place, lanes(target)
    count = min(size, channels - channel)
    if channels_last:
        corner = advance(source, (image * area + pixel) * channels + channel)
        ahead = pixels * (channels + channel)
        for i in range(pixels):
            prefetch(corner, ahead + i * size)
            store(target, i * size, load(corner, i * channels, count))
    else:
        transpose(
            advance(source, (image * channels + channel) * area + pixel), area, target, size, count, pixels, target
        )


@inline
def lanes_to_channels(source: Pointer, pixels: int, images: Value, place: Value, spare: Pointer) -> None:
    """Undo `channels_to_lanes`: copy one vector for each pixel of a run back into the images."""
    (target, channels, area, channels_last), (image, channel, pixel), size = images, place, lanes(source)
    count = min(size, channels - channel)
    if channels_last:
        corner = advance(target, (image * area + pixel) * channels + channel)
        ahead = pixels * (channels + channel)
        for i in range(pixels):
            prefetch(corner, ahead + i * size)
            store(corner, i * channels, load(source, i * size), count)
    else:
        transpose(
            source, size, advance(target, (image * channels + channel) * area + pixel), area, pixels, count, spare
        )


@njit
def prefetch_part(runs: Value, part: int, parts: int) -> None:
    """Ask for one of the equal parts of (pointer, number of runs, their stride, their length)."""
    corner, count, stride, length = runs
    line = LINE_BYTES * lanes(corner) // VECTOR_BYTES
    lines = ceil_div(length, line)
    first, last = count * lines * part // parts, count * lines * (part + 1) // parts
    run, at = divmod(first, lines)
    for _ in range(first, last):
        prefetch(corner, run * stride + at * line)
        run, at = (run, at + 1) if at + 1 < lines else (run + 1, 0)


@inline
def within(position: int, step: int, count: int, size: int) -> Value:
    """Of `count` positions from this one on, `step` apart, the range that lies inside an axis."""
    low = ceil_div(-position, step) if position < 0 else 0
    return low, count if position + (count - 1) * step < size else ceil_div(size - position, step)


@inline
def copy_row(source: Pointer, target: Pointer, count: int) -> None:
    size, i = lanes(source), 0
    while i + size <= count:
        store(target, i, load(source, i))
        i += size
    store(target, i, load(source, i, count - i), count - i)


@inline
def add_rows(source: Value, rows: int, columns: int, target: Value) -> None:
    """Add rows of (pointer, row stride) to those of (pointer, row stride, column stride)."""
    size = lanes(source[0])
    whole = columns - columns % size if target[2] == 1 else 0
    for i in range(rows):
        terms, totals, j = advance(source[0], i * source[1]), advance(target[0], i * target[1]), 0
        while j < whole:
            store(totals, j, load(totals, j) + load(terms, j))
            j += size
        while j < columns:  # the next row's load would wait for a masked store
            totals[j * target[2]] += terms[j]
            j += 1


@inline
def clear(target: Pointer, count: int) -> None:
    size, i = lanes(target), 0
    while i + size <= count:
        store(target, i, splat(target, 0))
        i += size
    store(target, i, splat(target, 0), count - i)
