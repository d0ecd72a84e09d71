"""The thread pool: spreads the parts of any kernel over the caller and the workers.

Each thread has a seat with its own share of the parts, so that it meets the same data in one kernel after another.
A thread that has finished its share takes from the others', so the caller never waits for a worker to start.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numbagrad.runtime import abi, host
from numbagrad.runtime.abi import (
    POOL_BUSY,
    POOL_DONE,
    POOL_FAILURE,
    POOL_SEATS,
    SEAT_ASLEEP,
    SEAT_BYTES,
    SEAT_LOCK,
    SEAT_UNCLAIMED,
)
from numbagrad.runtime.jit.dialect import I32, I64, call, foreign, inline, intrinsic, njit, record, word, words
from numbagrad.runtime.native import denormals, python

SPINS_BETWEEN_YIELDS = 256
SPINS_BEFORE_SLEEP = 256 * 256  # about a millisecond and a half

as_job = record(abi.POOL)
yield_core = foreign("SwitchToThread" if sys.platform == "win32" else "sched_yield", 0, types.int32)


@intrinsic
def peek(typing: Any, address: Any) -> Any:
    return word(word), lambda _, b, s, args: b.load_atomic(b.inttoptr(args[0], I64.as_pointer()), "seq_cst", 8)


@intrinsic
def add(typing: Any, address: Any, amount: Any) -> Any:
    """Atomically add to the word at an address, and return its old value."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(args[0], I64.as_pointer()), args[1], "seq_cst")

    return word(word, word), emit


@intrinsic
def replace(typing: Any, address: Any, old: Any, new: Any) -> Any:
    """Atomically set the word at an address to `new` if it is `old`, and return whether it was."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        outcome = builder.cmpxchg(builder.inttoptr(args[0], I64.as_pointer()), args[1], args[2], "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(word, word, word), emit


@intrinsic
def pause(typing: Any) -> Any:
    name, hint = ("llvm.x86.sse2.pause", []) if host.IS_X86 else ("llvm.aarch64.hint", [I32(1)])

    def emit(context: Any, builder: Any, *_: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in hint])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), hint)

    return types.void(), emit


@inline
def wait(spins: int) -> int:
    """Spin once. Yielding now and then lets a process that shares our cores get on."""
    pause()
    if spins % SPINS_BETWEEN_YIELDS == SPINS_BETWEEN_YIELDS - 1:
        yield_core()
    return spins + 1


@inline
def seat_of(pool: int, thread: int) -> int:
    return pool + POOL_SEATS + thread * SEAT_BYTES


@njit
def drain(pool: int, thread: int, owner: int) -> int:
    """Run parts from `owner`'s share until none is left. The job is read only after a claim has pinned it."""
    job, unclaimed, done = as_job(pool), seat_of(pool, owner) + SEAT_UNCLAIMED, 0
    while True:
        left = peek(unclaimed)
        if not left:
            return done
        if replace(unclaimed, left, left - 1):
            part = job.parts * (owner + 1) // job.threads - left
            start, stop = job.items * part // job.parts, job.items * (part + 1) // job.parts
            denormals.set_mode(job.denormals)
            status = call(job.kernel, (job.slots, job.arguments, start, stop, job.scratch + thread * job.scratch_bytes))
            if status:
                replace(pool + POOL_FAILURE, 0, status)
            done += 1


@njit
def take_parts(pool: int, thread: int) -> None:
    done = drain(pool, thread, thread)
    if done or thread == 0:  # the job cannot end until `done` is reported, so it is still the same one
        threads = as_job(pool).threads
        for step in range(1, threads):
            done += drain(pool, thread, (thread + step) % threads)
        add(pool + POOL_DONE, done)


def work(thread: int) -> int:
    """A worker thread's endless loop: run parts of jobs, spin while there are none, then sleep until woken."""
    pool = python.state().pool
    seat, spins = seat_of(pool, thread), 0
    while True:
        if peek(seat + SEAT_UNCLAIMED):
            take_parts(pool, thread)
            spins = 0
        elif spins < SPINS_BEFORE_SLEEP:
            spins = wait(spins)
        else:
            add(seat + SEAT_ASLEEP, 1)
            # Whoever clears the flag decides: the caller by releasing the lock, the worker by staying up.
            if not (peek(seat + SEAT_UNCLAIMED) and replace(seat + SEAT_ASLEEP, 1, 0)):
                python.acquire_lock(words(seat + SEAT_LOCK)[0], 1)
            spins = 0


@njit
def run_on_threads(pool: int, threads: int, step: Any, slots: int, arguments: int, scratch: int) -> int:
    """Run a step on up to `threads` threads, and return its status. A second caller runs it alone."""
    threads = min(threads, step.parts)
    if threads <= 1 or not replace(pool + POOL_BUSY, 0, 1):
        return call(step.kernel, (slots, arguments, 0, step.items, scratch))
    job, parts = as_job(pool), threads * min(step.parts // threads, step.parts_per_thread)
    job.kernel, job.slots, job.arguments, job.items = step.kernel, slots, arguments, step.items
    job.parts, job.threads, job.scratch, job.scratch_bytes = parts, threads, scratch, step.scratch
    if job.denormals != denormals.mode():  # storing it every time would cost each worker another cache miss
        job.denormals = denormals.mode()
    words(pool + POOL_DONE)[0] = words(pool + POOL_FAILURE)[0] = 0
    for thread in range(threads - 1, -1, -1):
        seat = seat_of(pool, thread)
        add(seat + SEAT_UNCLAIMED, parts // threads)
        if peek(seat + SEAT_ASLEEP) and replace(seat + SEAT_ASLEEP, 1, 0):
            python.release_lock(words(seat + SEAT_LOCK)[0])
    take_parts(pool, word(0))
    spins = 0
    while peek(pool + POOL_DONE) < parts:
        spins = wait(spins)
    status: int = peek(pool + POOL_FAILURE)
    add(pool + POOL_BUSY, -1)
    return status
