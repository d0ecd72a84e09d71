"""The group of all the ranks: joining it, waiting on it and leaving it."""

import atexit
import datetime
import faulthandler
import functools
import importlib.util
import itertools
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import observer
from numbagrad.distributed import lookout
from numbagrad.extras import needing
from numbagrad.runtime import host, threads

if TYPE_CHECKING:
    from mpi4py.MPI import Request

_SPIN_SECONDS = 0.1  # after which a waiting rank sleeps between polls. A message moves only while it is polled
PIECE_BYTES = 2**30  # of one message, since MPI counts in C ints
_COLLECTIVES, _LETTERS = range(2)


def pieces(values: NDArray[np.generic], share: int = 1) -> Iterator[slice]:
    """The parts of a flat array to send in turn, if a message holds `share` such parts."""
    step = max(PIECE_BYTES // (values.itemsize * share), 1)
    return (slice(start, start + step) for start in range(0, values.size, step))


class _Job:
    """This process's part in the MPI job, which outlasts any process group.

    MPI waits for ever on a rank that has exited. So a rank that exits tells the others how many collectives it took
    part in, and one that is waiting on a later collective raises.

    Letters from rank 0 are counted likewise. They travel apart from the collectives, so that rank 0 can post one long
    before the others read it.
    """

    def __init__(self) -> None:
        with needing("mpi4py mpich", "distributed"):
            from mpi4py import MPI
        self.mpi: Any = MPI
        self.ranks, self.letters, self.farewells = (self.mpi.COMM_WORLD.Dup() for _ in range(3))
        self.finished, self.waiting, self.pid = [0, 0], False, os.getpid()
        self.departed: dict[int, list[int]] = {}
        self.posted: list[Any] = []  # the requests of letters that may not have arrived
        self.topics = itertools.count()
        atexit.register(self.leave)

    def wait(self, requests: list["Request"], timeout: float, kind: int = _COLLECTIVES) -> None:
        observer.note_message()
        self.waiting, start = True, time.monotonic()
        while not self.mpi.Request.Testall(requests):
            if (waited := time.monotonic() - start) > _SPIN_SECONDS:
                self.listen()
                for rank, counts in self.departed.items():
                    if counts[kind] <= self.finished[kind]:
                        raise RuntimeError(f"rank {rank} has exited, and rank {self.ranks.rank} was waiting for it")
                if waited > timeout:
                    raise RuntimeError(f"rank {self.ranks.rank} timed out after waiting {timeout} s for the others")
                time.sleep(0.001)
        self.waiting = False
        self.finished[kind] += 1

    def post(self, data: NDArray[np.uint8], topic: int, timeout: float | None) -> None:
        """Send rank 0's bytes to the others. With a timeout, wait until they have gone."""
        self.posted = [request for request in self.posted if not request.Test()]
        for part in pieces(data):
            letter = data[part].copy()
            sends = [self.letters.Isend(letter, rank, topic) for rank in range(1, self.ranks.size)]
            if timeout is None:
                observer.note_message()
                self.posted += sends
                self.finished[_LETTERS] += 1
            else:
                self.wait(sends, timeout, _LETTERS)

    def read(self, data: NDArray[np.uint8], topic: int, timeout: float) -> None:
        for part in pieces(data):
            self.wait([self.letters.Irecv(data[part], 0, topic)], timeout, _LETTERS)

    def listen(self) -> None:
        message = np.zeros(3, np.int64)
        while self.farewells.Iprobe():
            self.farewells.Recv(message)
            self.departed[int(message[0])] = message[1:].tolist()

    def leave(self) -> None:
        if os.getpid() != self.pid or self.mpi.Is_finalized():
            return
        if self.waiting or hasattr(sys, "last_value"):  # a collective was given up, or an exception was not caught
            sys.stdout.flush()
            sys.stderr.flush()
            if self.ranks.size > 1:
                self.ranks.Abort(1)
            return
        message = np.array([self.ranks.rank, *self.finished], np.int64)
        sends = [self.farewells.Isend(message, rank) for rank in range(self.ranks.size)]
        while len(self.departed) < self.ranks.size:
            self.listen()
            time.sleep(0.001)
        unread, status = self.departed[0][_LETTERS] - self.finished[_LETTERS], self.mpi.Status()
        for _ in range(unread):  # MPI cannot end with messages under way
            self.letters.Probe(status=status)
            self.letters.Recv(bytearray(status.count), 0, status.tag)
        self.mpi.Request.Waitall(sends + self.posted)


_job = functools.cache(_Job)


class ProcessGroup:
    """All the ranks. It is the only group that there is."""

    def __init__(self, timeout: float) -> None:
        # MPI starts by waiting for every rank, where Python cannot interrupt it, even if one has already exited.
        faulthandler.dump_traceback_later(timeout, exit=True, file=sys.__stderr__ or 2)
        try:
            with lookout.watching():
                self.job, self.timeout = _job(), timeout
        finally:
            faulthandler.cancel_dump_traceback_later()
        self.mpi, self.ranks = self.job.mpi, self.job.ranks
        self._rank, self._size = self.ranks.rank, self.ranks.size  # as plain numbers, which `compile` can guard
        self.earlier_threads = threads.get_num_threads()

    def rank(self) -> int:
        """This process's number, from 0."""
        return self._rank

    def size(self) -> int:
        """The number of processes."""
        return self._size

    def wait(self, request: "Request") -> None:
        """Finish a collective, or raise if it never can."""
        self.job.wait([request], self.timeout)

    def share_host(self) -> None:
        """Divide the cores among the ranks that may run on them, and set the variables that `torchrun` would."""
        local = self.ranks.Split_type(self.mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharing = sum(bool(cores & theirs) for theirs in local.allgather(cores))
        if "OMP_NUM_THREADS" not in os.environ and self.earlier_threads == host.default_thread_count():
            threads.set_num_threads(max(self.earlier_threads // sharing, 1))
        places = {
            "RANK": self.rank(),
            "WORLD_SIZE": self.size(),
            "LOCAL_RANK": local.rank,
            "LOCAL_WORLD_SIZE": local.size,
        }
        for name, value in places.items():
            os.environ.setdefault(name, str(value))
        local.Free()


class group:  # noqa: N801
    """`group.WORLD` is the group of all the ranks, or None before `init_process_group`."""

    WORLD: ProcessGroup | None = None


def world(chosen: ProcessGroup | None = None) -> ProcessGroup:
    """The group of all the ranks. Raises if there is none yet, or if `chosen` is any other."""
    if group.WORLD is None:
        raise ValueError("Default process group has not been initialized: call init_process_group first")
    if chosen is not None and chosen is not group.WORLD:
        raise NotImplementedError("numbagrad supports no process group but the default one")
    return group.WORLD


def is_available() -> bool:
    """Whether mpi4py is installed."""
    with observer.unwatched():  # other packages' import hooks run here, and `compile` must not follow them
        return importlib.util.find_spec("mpi4py") is not None


is_mpi_available = is_available


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and its group not yet destroyed."""
    return group.WORLD is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the ranks that `mpiexec` started. MPI finds them, so `init_method` is unused, and "gloo" also means MPI.

    `timeout` limits each wait for the other ranks, and is 30 minutes by default. `world_size` and `rank` are only
    checked against MPI's. Ranks that share cores divide the threads, unless their number has been set.
    """
    observer.unreplayable("calls init_process_group")
    if is_initialized():
        raise ValueError("init_process_group was called twice, with no destroy_process_group in between")
    if backend not in (None, "mpi", "gloo"):
        raise NotImplementedError(f"numbagrad does not support the {backend!r} backend: it runs on CPUs, over MPI")
    joined = ProcessGroup(1800.0 if timeout is None else timeout.total_seconds())
    expected = int(os.environ.get("WORLD_SIZE", -1)) if world_size == -1 else world_size
    if expected not in (-1, joined.size()) or rank not in (-1, joined.rank()):
        raise RuntimeError(
            f"expected rank {rank} of {expected}, but MPI made this process rank {joined.rank()} of {joined.size()}. "
            "Start the ranks with `mpiexec -n N python script.py`."
        )
    joined.share_host()
    group.WORLD = joined


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Leave the group, and restore the number of threads from before it. A new one may be started afterwards."""
    observer.unreplayable("calls destroy_process_group")
    threads.set_num_threads(world(group).earlier_threads)
    _forget_world()


def _forget_world() -> None:
    group.WORLD = None


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's number, from 0 to `get_world_size() - 1`."""
    return world(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of processes in the job."""
    return world(group).size()


def get_backend(group: ProcessGroup | None = None) -> str:
    """Always "mpi", whichever backend was asked for."""
    world(group)
    return "mpi"
