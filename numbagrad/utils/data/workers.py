"""The processes that load batches. Each has a pipe of its own, and answers every task with one message."""

from __future__ import annotations

import collections
import contextlib
import enum
import multiprocessing
import os
import pickle
import queue
import random
import signal
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

import numbagrad
from numbagrad.utils.data import fetch
from numbagrad.utils.data.dataset import IterableDataset
from numbagrad.utils.data.fetch import Source, WorkerInfo

if TYPE_CHECKING:
    from numbagrad.utils.data.dataloader import DataLoader

_EXIT_SECONDS = 2.0


class _Signal(enum.Enum):
    NEW_EPOCH, QUIT, EXHAUSTED = range(3)


class _Failure(NamedTuple):
    kind: type[Exception]
    message: str

    def error(self) -> Exception:
        try:
            return self.kind(_Verbatim(self.message))
        except Exception:  # its constructor takes other arguments
            return RuntimeError(self.message)


class _Verbatim(str):
    """KeyError shows its message's repr, which would put a traceback on one line."""

    __repr__ = str.__str__


def _pickled_failure(error: Exception, worker: int) -> bytes:
    message = f"Caught {type(error).__name__} in DataLoader worker process {worker}.\nOriginal {traceback.format_exc()}"
    try:
        return pickle.dumps(_Failure(type(error), message))
    except (pickle.PicklingError, AttributeError):  # a local class
        return pickle.dumps(_Failure(RuntimeError, message))


def _send_all(pipe: Connection, outbox: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(OSError):
        while True:
            pipe.send_bytes(outbox.get())


def _tasks(pipe: Connection) -> Iterator[Any]:
    """Until the worker is told to quit, or its parent dies."""
    parent = multiprocessing.parent_process()
    assert parent
    with contextlib.suppress(EOFError, OSError):
        while parent.sentinel not in wait([pipe, parent.sentinel]) and (task := pipe.recv()) is not _Signal.QUIT:
            yield task


def _settle(info: WorkerInfo) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process, which then stops its workers
    fetch.worker_info = info
    numbagrad.set_num_threads(1)
    numbagrad.manual_seed(info.seed)
    random.seed(info.seed)
    high, low = divmod(info.seed - info.id, 2**32)
    np.random.seed(np.random.SeedSequence([info.id, low, high, 0]).generate_state(4))


def _work(pipe: Connection, source: Source, info: WorkerInfo, initialize: Callable[[int], None] | None) -> None:
    _settle(info)
    # A thread does the sending, so that the next batch is made while this one waits to be read.
    outbox = queue.SimpleQueue[bytes]()
    threading.Thread(target=_send_all, args=(pipe, outbox), daemon=True).start()
    fetcher = None
    for task in _tasks(pipe):
        if task is _Signal.NEW_EPOCH:
            fetcher = None
            continue
        try:
            if initialize:
                initialize(info.id)
            initialize, fetcher = None, fetcher or source.fetcher()
            outbox.put(pickle.dumps(fetcher(task), pickle.HIGHEST_PROTOCOL))
        except Exception as error:
            ended = isinstance(error, StopIteration) and isinstance(source.dataset, IterableDataset)
            outbox.put(pickle.dumps(_Signal.EXHAUSTED) if ended else _pickled_failure(error, info.id))


def _stop(owner: int, processes: dict[Connection, Any], pending: collections.deque[Connection]) -> None:
    if os.getpid() != owner:  # a forked copy of the loader
        return
    for pipe, process in processes.items():
        with contextlib.suppress(OSError):
            process.kill() if pipe in pending else pipe.send(_Signal.QUIT)
    for pipe, process in processes.items():
        process.join(_EXIT_SECONDS)
        process.kill()
        process.join()
        pipe.close()
    pending.clear()


class Workers:
    """An iterator over an epoch's batches. A worker that hands one over gets the next task, so they take turns."""

    def __init__(self, loader: DataLoader[Any], source: Source, seed: int) -> None:
        self.timeout, self.in_order, self.persistent = (
            loader.timeout or None,
            loader.in_order,
            loader.persistent_workers,
        )
        self.prefetch = loader.prefetch_factor or 2
        self.processes: dict[Connection, Any] = {}
        self.pending = collections.deque[Connection]()  # a worker's pipe for each answer that it owes, oldest first
        self.stop = weakref.finalize(self, _stop, os.getpid(), self.processes, self.pending)
        chosen = loader.multiprocessing_context
        context: Any = multiprocessing.get_context(chosen) if isinstance(chosen, str | None) else chosen
        for number in range(loader.num_workers):
            ours, theirs = context.Pipe()
            info = WorkerInfo(number, loader.num_workers, seed + number, source.dataset)
            process = context.Process(target=_work, args=(theirs, source, info, loader.worker_init_fn), daemon=True)
            with theirs:
                process.start()
            self.processes[ours] = process

    def begin(self, tasks: Iterator[Any]) -> Self:
        while self.pending:  # left over from an epoch that was not finished
            self._receive()
        self.tasks = tasks
        for pipe in self.processes:
            self._send(pipe, _Signal.NEW_EPOCH)
        for pipe in list(self.processes) * self.prefetch:
            self._assign(pipe)
        return self

    def _send(self, pipe: Connection, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `_receive` reports a worker's death
            pipe.send(message)

    def _assign(self, pipe: Connection) -> None:
        if (task := next(self.tasks, _Signal.EXHAUSTED)) is not _Signal.EXHAUSTED:
            self._send(pipe, task)
            self.pending.append(pipe)

    def _receive(self) -> tuple[Connection, bytes]:
        try:
            return self._next_answer()
        except BaseException:  # a message may be half read
            self.stop()
            raise

    def _next_answer(self) -> tuple[Connection, bytes]:
        awaited = [self.pending[0]] if self.in_order else list(dict.fromkeys(self.pending))
        sentinels = {process.sentinel: pipe for pipe, process in self.processes.items()}
        ready: list[Any] = wait([*awaited, *sentinels], self.timeout)
        if not ready:
            raise RuntimeError(f"DataLoader timed out after {self.timeout} seconds")
        pipe = sentinels.get(ready[0], ready[0])
        if pipe is ready[0]:
            with contextlib.suppress(EOFError, OSError):
                answer = pipe.recv_bytes()
                self.pending.remove(pipe)
                return pipe, answer
        process = self.processes[pipe]
        process.join(_EXIT_SECONDS)
        raise RuntimeError(f"DataLoader worker (pid {process.pid}) exited unexpectedly with code {process.exitcode}")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while self.pending:
            pipe, message = self._receive()
            if (answer := pickle.loads(message)) is not _Signal.EXHAUSTED:
                self._assign(pipe)
                if isinstance(answer, _Failure):
                    raise answer.error()
                return answer
        if not self.persistent:
            self.stop()
        raise StopIteration
