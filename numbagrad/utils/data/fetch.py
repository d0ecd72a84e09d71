"""Making batches from a dataset, in whichever process does the loading."""

import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.utils.data.collate import default_collate
from numbagrad.utils.data.dataset import IterableDataset, Subset, TensorDataset, fetch_samples
from numbagrad.utils.data.sampler import in_batches


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any  # this worker's own copy


worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Which of a loader's workers this process is, or None in the main one."""
    return worker_info


class Source(NamedTuple):
    """What a worker needs of its loader."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    def fetcher(self) -> Callable[[Any], Any]:
        """For one epoch, the function from what the sampler gives to a batch. A stream ends with StopIteration."""
        dataset, collate = self.dataset, self.collate
        if isinstance(dataset, IterableDataset):
            stream: Iterator[Any] = iter(dataset)
            stream = in_batches(stream, self.batch_size, self.drop_last) if self.batch_size else stream
            return lambda _: collate(next(stream))
        if not self.batched:
            return lambda index: collate(dataset[index])
        gather = _gatherer(dataset) if collate is default_collate else None
        return gather or (lambda indices: collate(fetch_samples(dataset, indices)))


def _reads_like(dataset: Any, kind: type) -> bool:
    methods = ("__getitem__", "__getitems__")
    return all(getattr(type(dataset), name, None) is getattr(kind, name, None) for name in methods)


def _gatherer(dataset: Any) -> Callable[[Any], list[Tensor]] | None:
    """A batch of a TensorDataset, or of subsets of one, is one gather from each tensor."""
    whole, subsets = dataset, []
    while _reads_like(dataset, Subset):
        subsets.append(dataset.indices)
        dataset = dataset.dataset
    if not _reads_like(dataset, TensorDataset) or not all(isinstance(x, Tensor) for x in dataset.tensors):
        return None
    tables = [np.asarray(indices) for indices in subsets]

    def gather(indices: Any) -> list[Tensor]:
        try:
            rows = np.frombuffer(array.array("q", indices), np.int64)
        except TypeError:  # a sample's index may itself be a list or a slice
            return default_collate(fetch_samples(whole, indices))
        for table in tables:
            rows = table[rows]
        index = from_array(rows.astype(np.int64, casting="safe", copy=False), dtypes.int64)
        return [tensor[index].contiguous() for tensor in dataset.tensors]

    return gather
