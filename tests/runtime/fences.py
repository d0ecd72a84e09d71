"""Catching a kernel that leaves its memory, writes what it should only read, or reads what nothing has written."""

import ctypes
import itertools
import mmap

from numbagrad.core.observer import Observer
from numbagrad.core.plans.steps import Ref, aligned, float_bits

PAGE, PROT_NONE = mmap.PAGESIZE, 0
_KERNEL = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3)


class Paddock:
    """Memory between two protected pages."""

    def __init__(self, nbytes):
        self.size = -(-nbytes // PAGE) * PAGE
        self.mapping = mmap.mmap(-1, self.size + 2 * PAGE)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self.mapping)) + PAGE
        for page in (self.start - PAGE, self.start + self.size):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(PAGE), PROT_NONE) == 0


class Fences(Observer):
    """Rehearses each plan twice on copies: with every operand, result and temporary against the protected page after
    it, and then against the one before it. A stray access ends the process.

    The two differ in what fresh memory holds and in how the work is cut up, and must give the same bits.
    """

    accepts_programs = True

    def __init__(self):
        self.paddocks, self.rehearsed = {}, 0

    def __call__(self, plan, operands):
        if plan.launches:
            same = self.rehearse(plan, operands, at_end=True) == self.rehearse(plan, operands, at_end=False)
            assert same, f"{plan.name} depends on uninitialised memory, or on how its work is split"
            self.rehearsed += 1
        return super().__call__(plan, operands)

    def place(self, slot, nbytes, at_end):
        if slot not in self.paddocks or self.paddocks[slot].size < nbytes:
            self.paddocks[slot] = Paddock(nbytes)
        paddock = self.paddocks[slot]
        address = paddock.start + (paddock.size - nbytes if at_end else 0)
        ctypes.memset(address, 0xFF if at_end else 0, nbytes)
        return address

    def bind(self, operand, value, at_end):
        if isinstance(operand, Ref):
            address = self.place(operand.slot, operand.layout.span, at_end)
            return ctypes.memmove(address, value.data_ptr(), operand.layout.span)
        return 0 if operand is None else float_bits(value) if operand.type is float else int(value)

    def rehearse(self, plan, operands, at_end):
        """The bytes of what it produced, or None if a kernel rejected its input."""
        slots = [self.bind(*pair, at_end) for pair in zip(plan.operands, operands, strict=True)]
        slots += [self.place(slot, layout.span, at_end) for slot, layout in enumerate(plan.buffers, len(slots))]
        for launch in plan.launches:
            scratch = self.place("scratch", aligned(launch.scratch), at_end)
            cuts = sorted({0, launch.items} if at_end else {0, launch.items // 3, launch.items // 2, launch.items})
            for start, stop in reversed(list(itertools.pairwise(cuts))):
                if _KERNEL(int(launch.code))(_words(slots), _words(launch.words), start, stop, scratch):
                    return None

        def contents(ref):
            return ctypes.string_at(slots[ref.slot] + ref.offset, ref.layout.span)

        written = plan.written
        for ref, value in zip(plan.operands, operands, strict=True):
            if isinstance(ref, Ref) and ref.slot not in written:
                unchanged = contents(ref) == ctypes.string_at(value.data_ptr(), ref.layout.span)
                assert unchanged, f"{plan.name} writes to operand {ref.slot} without saying so"
        produced = [*plan.results, *[plan.operands[slot] for slot in written]]
        return [contents(ref) for ref in produced if ref.layout.dense]


def _words(values):
    return (ctypes.c_int64 * len(values))(*values)
