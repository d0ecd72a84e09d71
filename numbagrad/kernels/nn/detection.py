"""Non-maximum suppression and RoI align. A box is (x1, y1, x2, y2)."""

import math
from collections.abc import Callable

from numbagrad.runtime.jit.dialect import Pointer, Value, advance, failure, inline, like, njit, unsigned_range


@njit
def suppress(sides: Pointer, kept: Pointer, count: int, threshold: float, start: int, stop: int) -> int:
    """Clear `kept` for each box that overlaps an earlier kept one too much. `sides` has a row for each coordinate."""
    x1, y1, x2, y2, zero = (
        sides,
        advance(sides, count),
        advance(sides, 2 * count),
        advance(sides, 3 * count),
        like(sides, 0),
    )
    for i in range(count):
        if kept[i]:
            left, top, right, bottom = x1[i], y1[i], x2[i], y2[i]
            area = (right - left) * (bottom - top)
            for j in unsigned_range(i + 1, count):
                width = max(min(right, x2[j]) - max(left, x1[j]), zero)
                shared = width * max(min(bottom, y2[j]) - max(top, y1[j]), zero)
                kept[j] &= not shared / (area + (x2[j] - x1[j]) * (y2[j] - y1[j]) - shared) > threshold
    return 0


@inline
def neighbours(position: Value, size: int) -> tuple[int, int, Value, Value]:
    """The two pixels around a position, and their weights, which are 0 more than a pixel outside."""
    is_inside = -1 <= position <= size
    clamped = min(max(position, like(position, 0)), like(position, size - 1)) if is_inside else like(position, 0)
    low = int(clamped)
    share = clamped - like(position, low)
    return low, min(low + 1, size - 1), like(position, is_inside) - share, share


@inline
def bins(low: Value, high: Value, job: Value, count: int) -> tuple[Value, Value, int]:
    """Along one axis: where the first bin starts, the size of each, and its number of samples."""
    scale, shift = like(low, job.scale), like(low, 0.5 if job.aligned else 0.0)
    first = low * scale - shift
    extent = high * scale - shift - first
    size = (extent if job.aligned else max(extent, like(low, 1))) / like(low, count)
    return first, size, job.samples if job.samples > 0 else math.ceil(size) if abs(size) < 1 << 20 else 0


def align(transposed: bool) -> Callable[..., int]:
    """Add each bin's samples of `images` to `pooled`, or if `transposed` the other way. Channels come last in both.

    An item is a block of channels, and of one region unless it is `transposed`, when regions would write to one place.
    """

    @inline
    def add(pixel: Pointer, total: Pointer, weight: Value, width: int) -> None:
        for c in unsigned_range(0, width):
            if transposed:
                pixel[c] += weight * total[c]
            else:
                total[c] += weight * pixel[c]

    @njit
    def region(image: Pointer, box: Pointer, pooled: Pointer, job: Value, width: int) -> None:
        (top, tall, down), (left, wide, across) = (
            bins(box[2], box[4], job, job.rows),
            bins(box[1], box[3], job, job.columns),
        )
        share = like(box, 1) / like(box, max(down * across, 1))
        for cell in range(job.rows * job.columns):
            total = advance(pooled, cell * job.channels)
            for i in range(down):
                y = top + like(box, cell // job.columns) * tall + like(box, i + 0.5) * tall / like(box, down)
                y0, y1, above, below = neighbours(y, job.height)
                for j in range(across if above or below else 0):
                    x = left + like(box, cell % job.columns) * wide + like(box, j + 0.5) * wide / like(box, across)
                    x0, x1, before, after = neighbours(x, job.width)
                    for row, part in ((y0, above * share), (y1, below * share)):
                        add(advance(image, (row * job.width + x0) * job.channels), total, part * before, width)
                        add(advance(image, (row * job.width + x1) * job.channels), total, part * after, width)

    @njit
    def kernel(images: Pointer, boxes: Pointer, pooled: Pointer, job: Value, start: int, stop: int) -> int:
        blocks = -(-job.channels // job.block)
        for item in range(start, stop):
            first = item % blocks * job.block
            for k in range(0 if transposed else item // blocks, job.regions if transposed else item // blocks + 1):
                box = advance(boxes, 5 * k)
                if not 0 <= box[0] < job.batch:
                    return failure(k)
                image = advance(images, int(box[0]) * job.height * job.width * job.channels + first)
                cells = advance(pooled, k * job.rows * job.columns * job.channels + first)
                region(image, box, cells, job, min(job.block, job.channels - first))
        return 0

    return kernel
