"""The buffer pool. A storage object and its aligned bytes are one block, reused when the last reference goes.

Fresh memory costs a page fault for every 4 KB, which is more than most kernels cost. The GIL guards the lists.
"""

import sys
from typing import Any

from numba import types

from numbagrad.runtime import abi
from numbagrad.runtime.jit.dialect import foreign, inline, intrinsic, njit, word, words
from numbagrad.runtime.native import python
from numbagrad.runtime.native.python import as_storage, state

ALIGNMENT = 64
OVERHEAD = abi.STORAGE.itemsize + ALIGNMENT
SIZE_CLASSES = abi.SIZE_CLASSES
LARGEST = 1 << 56
IDLE_LIMIT = 1 << 30  # idle blocks never hold more than this
IDLE_ALLOWANCE = 16 << 20  # past this, idle blocks never raise the footprint an eighth above the peak in use
MAX_RELEASE_DEPTH = 16
HUGE_PAGE, MADV_HUGEPAGE = 2 << 20, 14
ON_LINUX = sys.platform == "linux"
madvise = foreign("madvise", 3, types.int32)


@intrinsic
def bit_length(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.sub(args[0].type(64), builder.ctlz(args[0], context.get_constant(types.boolean, False)))

    return word(word), emit


@inline
def size_class_of(nbytes: int) -> int:
    """Sizes are rounded up to eight steps in each power of two."""
    lines = (nbytes + ALIGNMENT - 1) // ALIGNMENT
    shift: int = max(bit_length(lines) - 4, 0)
    return 8 * shift + ((lines + (1 << shift) - 1) >> shift)


@inline
def capacity_of(size_class: int) -> int:
    shift = max(size_class // 8 - 1, 0)
    return ((size_class - 8 * shift) << shift) * ALIGNMENT


@njit
def shrink(idle_limit: int) -> None:
    """Give idle blocks back to the system, largest first."""
    lists = words(state().free_lists)
    size_class = SIZE_CLASSES - 1
    while size_class >= 0 and state().idle_bytes > idle_limit:
        block = lists[size_class]
        if block:
            lists[size_class] = as_storage(block).next_free
            state().idle_bytes -= capacity_of(size_class) + OVERHEAD
            python.free(block)
        else:
            size_class -= 1


@njit
def fresh_block(size: int) -> int:
    live = state().live_bytes + size
    peak = max(state().peak_bytes, live)
    shrink(peak + peak // 8 - live + IDLE_ALLOWANCE)
    block: int = python.malloc(size)
    if not block:
        shrink(0)
        block = python.malloc(size)
    if ON_LINUX and block and size >= 2 * HUGE_PAGE:
        madvise(block & -4096, size, MADV_HUGEPAGE)
    return block


@njit
def allocate(nbytes: int) -> int:
    """A new storage object, or 0 when memory has run out."""
    if not 0 <= nbytes <= LARGEST:
        return 0
    size_class = size_class_of(nbytes)
    size = capacity_of(size_class) + OVERHEAD
    lists = words(state().free_lists)
    block: int = lists[size_class]
    if block:
        lists[size_class] = as_storage(block).next_free
        state().idle_bytes -= size
    else:
        block = fresh_block(size)
        if not block:
            return 0
    state().live_bytes += size
    state().peak_bytes = max(state().peak_bytes, state().live_bytes)
    storage = as_storage(python.initialise(block, state().storage))
    storage.address = (block + OVERHEAD) & -ALIGNMENT
    storage.nbytes, storage.size_class, storage.writable = nbytes, size_class, 1
    state().allocations += 1
    storage.serial = state().allocations
    storage.owner = storage.version = storage.written = storage.next_alias = storage.previous_alias = 0
    storage.batch = 0
    return block


def new_storage(_: int, nbytes: int) -> int:
    """`allocate` for Python, which gets None when memory has run out."""
    return allocate(python.int_value(nbytes)) or python.retain(state().none)


@njit
def recycle(block: int) -> None:
    storage = as_storage(block)
    python.decref(storage.batch)
    python.decref(state().storage)
    size = capacity_of(storage.size_class) + OVERHEAD
    state().live_bytes -= size
    if state().idle_bytes + size > IDLE_LIMIT:
        python.free(block)
    else:
        lists = words(state().free_lists)
        storage.next_free, lists[storage.size_class] = lists[storage.size_class], block
        state().idle_bytes += size


@inline
def link_alias(alias: int, root: int) -> None:
    """A storage lists its aliases, so that they can follow when its memory moves. The list owns no references."""
    following = as_storage(root).next_alias
    as_storage(alias).previous_alias, as_storage(alias).next_alias = root, following
    as_storage(root).next_alias = alias
    if following:
        as_storage(following).previous_alias = alias


@inline
def unlink_alias(alias: int) -> None:
    previous, following = as_storage(alias).previous_alias, as_storage(alias).next_alias
    as_storage(previous).next_alias = following
    if following:
        as_storage(following).previous_alias = previous


def deallocate(block: int) -> int:
    """An owner can hold another storage, and so on without end. Past a few levels, they queue rather than recurse."""
    if not as_storage(block).owner:
        recycle(block)
        return 0
    if as_storage(block).previous_alias:
        unlink_alias(block)
    as_storage(block).next_free, state().borrowers = state().borrowers, block
    state().release_depth += 1
    while state().borrowers and state().release_depth <= MAX_RELEASE_DEPTH:
        borrower = state().borrowers
        owner, state().borrowers = as_storage(borrower).owner, as_storage(borrower).next_free
        recycle(borrower)
        python.decref(owner)
    state().release_depth -= 1
    return 0


def export_buffer(block: int, view: int, flags: int) -> int:
    """The buffer protocol, through which NumPy sees a storage."""
    storage = as_storage(block)
    return python.fill_buffer(view, block, storage.address, storage.nbytes, 1 - storage.writable, flags)
