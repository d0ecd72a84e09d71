"""Runs a kernel once for each sample of a batch, with its slots moved to that sample's memory."""

from numbagrad.runtime.abi import WORD
from numbagrad.runtime.jit.dialect import call, words


def for_samples(slots: int, arguments: int, start: int, stop: int, scratch: int) -> int:
    """The arguments are a header, each axis's size, each place's slot, offset and strides, and then the kernel's own.

    An item is `joined` of the kernel's own, which has `items` for each sample. Its slots are the first `reserved` bytes
    of the scratch memory.
    """
    header = words(arguments)
    code, items, joined, axes, count, reserved = header[0], header[1], header[2], header[3], header[4], header[5]
    sizes, places = words(arguments + 6 * WORD), arguments + (6 + axes) * WORD
    own = places + count * (2 + axes) * WORD
    position, stop = start * joined, stop * joined
    while position < stop:
        sample, first = divmod(position, items)
        for i in range(count):
            place = words(places + i * (2 + axes) * WORD)
            address, rest = words(slots)[place[0]] + place[1], sample
            for axis in range(axes - 1, 0, -1):
                rest, index = divmod(rest, sizes[axis])
                address += index * place[2 + axis]
            words(scratch)[i] = address + rest * place[2]
        last = min(items, first + stop - position)
        status: int = call(code, (scratch, own, first, last, scratch + reserved))
        if status:
            return status
        position += last - first
    return 0
