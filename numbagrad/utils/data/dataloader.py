"""The loader: a sampler's indices, fetched and collated into batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from numbagrad.ops.random.generator import Generator
from numbagrad.utils.data.collate import default_collate, default_convert
from numbagrad.utils.data.dataset import Dataset, IterableDataset
from numbagrad.utils.data.epoch import _BaseDataLoaderIter, _SingleProcessDataLoaderIter
from numbagrad.utils.data.fetch import _DatasetKind, get_worker_info
from numbagrad.utils.data.sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler, count_batches

__all__ = ["DataLoader", "Dataset", "Sampler", "default_collate", "default_convert", "get_worker_info"]

T_co = TypeVar("T_co", covariant=True)
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")
_collate_fn_t = Callable[[list[T_co]], Any]  # which libraries import, for annotations


def _refuse(condition: object, message: str) -> None:
    if condition:
        raise ValueError(message)


class _InfiniteConstantSampler(Sampler[None]):
    """Stands in for the sampler of an `IterableDataset`, which has no indices."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class DataLoader(Generic[T_co]):
    """Iterates over a dataset in batches, in this process or in `num_workers` others.

    Indices come in order, at random with `shuffle`, or from `sampler`. They are grouped by `batch_size`, unless a
    `batch_sampler` gives the lists itself. `collate_fn`, by default `default_collate`, makes each list of samples into
    a batch. With `batch_size=None`, samples come one at a time. An `IterableDataset` keeps its own order.

    Each worker is seeded, calls `worker_init_fn(id)`, and works `prefetch_factor` batches ahead, by default 2.
    `persistent_workers` keeps them between epochs, `timeout` limits the wait for them in seconds, and `in_order=False`
    hands over whichever batch is ready first. `pin_memory` changes nothing on a CPU.

    >>> list(numbagrad.utils.data.DataLoader(range(5), batch_size=2))
    [tensor([0, 1]), tensor([2, 3]), tensor([4])]
    """

    __ready = False
    _iterator: Any = None  # kept between epochs, for its persistent workers

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, shuffle: bool | None = None, sampler: Any = None,
        batch_sampler: Any = None, num_workers: int = 0, collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False, drop_last: bool = False, timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None, multiprocessing_context: Any = None,
        generator: Generator | None = None, *, prefetch_factor: int | None = None, persistent_workers: bool = False,
        pin_memory_device: str = "", in_order: bool = True,
    ) -> None:  # fmt: skip
        stream, ordered = isinstance(dataset, IterableDataset), shuffle or sampler is not None
        _refuse(num_workers < 0 or timeout < 0, f"num_workers={num_workers} and timeout={timeout} cannot be negative")
        _refuse(prefetch_factor is not None and prefetch_factor < 1, f"prefetch_factor={prefetch_factor} is under 1")
        _refuse(
            not num_workers and (prefetch_factor or persistent_workers or multiprocessing_context),
            "prefetch_factor, persistent_workers and multiprocessing_context need num_workers > 0",
        )
        _refuse(stream and (ordered or batch_sampler is not None), "an IterableDataset takes no shuffle or sampler")
        _refuse(shuffle and sampler is not None, "sampler and shuffle both set the order: they are mutually exclusive")
        _refuse(
            batch_sampler is not None and (batch_size != 1 or ordered or drop_last),
            "batch_sampler makes the batches, so batch_size, shuffle, sampler and drop_last cannot be set with it",
        )
        _refuse(batch_size is None and drop_last, "batch_size=None makes no batches, so drop_last has none to drop")
        if stream:
            sampler = _InfiniteConstantSampler()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        if collate_fn is None:
            collate_fn = default_collate if self._auto_collation else default_convert
        self.collate_fn = collate_fn
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.prefetch_factor, self.in_order = prefetch_factor or (2 if num_workers else None), in_order
        self.__ready = True

    def __setattr__(self, name: str, value: object) -> None:
        _refuse(self.__ready and name in _FIXED, f"a DataLoader's {name} is fixed once it is made: make a new one")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_iterator": None}

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    @property
    def _dataset_kind(self) -> int:
        return _DatasetKind.Iterable if isinstance(self.dataset, IterableDataset) else _DatasetKind.Map

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._index_sampler)

    def __iter__(self) -> Iterator[Any]:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if self._iterator is None:
            self._iterator = self._get_iterator()
        else:
            self._iterator._reset(self)
        return self._iterator

    def _get_iterator(self) -> _BaseDataLoaderIter:
        return (_iterator_of_workers() if self.num_workers else _SingleProcessDataLoaderIter)(self)


def _iterator_of_workers() -> type[_BaseDataLoaderIter]:
    from numbagrad.utils.data import workers  # multiprocessing is slow to import

    return workers._MultiProcessingDataLoaderIter


def __getattr__(name: str) -> Any:
    if name == "_MultiProcessingDataLoaderIter":
        return _iterator_of_workers()
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
