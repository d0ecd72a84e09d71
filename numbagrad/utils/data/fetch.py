"""Making batches from a dataset, in whichever process does the loading."""

import array
import contextlib
import functools
import itertools
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.utils.data.collate import collate_tensor_fn, default_collate, default_collate_fn_map, rule_for
from numbagrad.utils.data.dataset import Subset, TensorDataset, fetch_samples


class WorkerInfo(NamedTuple):
    """A loader's worker: its number from 0, how many there are, its random seed, and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any  # this worker's own copy


worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Which of a loader's workers this process is, or None in the main one."""
    return worker_info


class _DatasetKind:
    """Libraries that make loaders of their own import it by this name."""

    Map, Iterable = 0, 1


class Source(NamedTuple):
    """What a worker needs of its loader."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    drop_last: bool
    kind: int

    def fetcher(self) -> Callable[[Any], Any]:
        """For one epoch, the function from what the sampler gives to a batch. It can be called again after an error."""
        dataset, collate = self.dataset, self.collate
        if self.kind == _DatasetKind.Iterable:
            return _Stream(self)
        if not self.batched:
            return lambda index: collate(dataset[index])
        if collate is default_collate and _can_gather(dataset):
            return functools.partial(_gather, dataset)
        return lambda indices: collate(fetch_samples(dataset, indices))


class _Stream:
    """Takes as many samples as the sampler gives places for, and raises StopIteration at the end."""

    def __init__(self, source: Source) -> None:
        self.source, self.samples = source, iter(source.dataset)

    def __call__(self, places: Sized) -> object:
        if not self.source.batched:
            return self.source.collate(next(self.samples))
        batch = list(itertools.islice(self.samples, len(places)))
        if len(batch) < len(places):
            self.samples = iter(())  # some streams start again if they are asked again
            if not batch or self.source.drop_last:
                raise StopIteration
        return self.source.collate(batch)


def _reads_like(dataset: object, kind: type) -> bool:
    """Whether no subclass or instance has its own way to fetch."""
    several = getattr(dataset, "__getitems__", None)
    same_item = getattr(type(dataset), "__getitem__", None) is vars(kind)["__getitem__"]
    return same_item and getattr(several, "__func__", several) is vars(kind).get("__getitems__")


def _can_gather(dataset: Any) -> bool:
    while _reads_like(dataset, Subset):
        dataset = dataset.dataset
    return (
        _reads_like(dataset, TensorDataset)
        and rule_for(tuple, default_collate_fn_map) is None
        and all(rule_for(type(x), default_collate_fn_map) is collate_tensor_fn for x in dataset.tensors)
    )


def _rows(indices: object) -> NDArray[np.int64] | None:
    """The indices as an array, or None if they are not single integers: a sample's index may be a list or a slice."""
    if isinstance(indices, np.ndarray | Tensor):
        rows = np.asarray(indices)
        return rows.astype(np.int64, copy=False) if rows.ndim == 1 and rows.dtype.kind == "i" else None
    if isinstance(indices, list) and (type(indices[0]) is int or getattr(indices[0], "ndim", None) == 0):
        with contextlib.suppress(TypeError):
            return np.frombuffer(array.array("q", indices), np.int64)
    return None


def _gather(dataset: Any, indices: Any) -> list[Tensor]:
    """A batch of a TensorDataset, or of subsets of one, is one gather from each tensor."""
    if isinstance(dataset, Subset):
        table = dataset.indices
        if isinstance(table, np.ndarray | Tensor) and table.ndim == 1 and (rows := _rows(indices)) is not None:
            return _gather(dataset.dataset, table[rows])
        return _gather(dataset.dataset, [table[index] for index in indices])
    if (rows := _rows(indices)) is None:
        return default_collate(fetch_samples(dataset, indices))
    index = from_array(rows, dtypes.int64)
    return [tensor[index].contiguous() for tensor in dataset.tensors]
