"""Datasets, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numbagrad
from numbagrad.core.tensor import Tensor
from numbagrad.ops.random.generator import Generator

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by index. Subclasses define `__getitem__` and `__len__`, and may fetch a batch in `__getitems__`."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} cannot be indexed, as it defines no __getitem__")

    def __add__(self, other: Dataset[T_co]) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A stream of samples. Subclasses define `__iter__`.

    Each of a loader's workers iterates over a copy of its own, so samples repeat unless `__iter__` takes only its
    worker's share: see `get_worker_info`.
    """

    def __add__(self, other: Dataset[T_co]) -> Dataset[T_co]:
        return ChainDataset([self, other])


def fetch_samples(dataset: Any, indices: Any) -> Any:
    """The samples at some indices, by the fastest way that the dataset offers."""
    if several := getattr(dataset, "__getitems__", None):
        return several(indices)
    # Look on the class: a wrapper's `__getattr__` would find its inner dataset's, and bypass its own `__getitem__`.
    if shortcut := getattr(type(dataset), "_samples_at_once", None):
        return shortcut(dataset, indices)
    return [dataset[index] for index in indices]


def _overrides_only_getitem(dataset: StackDataset | Subset[object], base: type[StackDataset | Subset[object]]) -> bool:
    kind = type(dataset)
    return kind.__getitem__ is not base.__getitem__ and kind.__getitems__ is base.__getitems__


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is the tuple of row i of each tensor. Their first axes must have one length.

    >>> numbagrad.utils.data.TensorDataset(numbagrad.eye(2), numbagrad.tensor([7, 8]))[1]
    (tensor([0., 1.]), tensor(8))
    """

    def __init__(self, *tensors: Tensor) -> None:
        if len({tensor.size(0) for tensor in tensors}) > 1:
            raise AssertionError(f"Size mismatch in the first axes of {[list(tensor.shape) for tensor in tensors]}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return self.tensors[0].size(0)


class StackDataset(Dataset[Any]):
    """Sample i is a tuple, or a dict by keyword, of sample i of each dataset."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        lengths = [len(dataset) for dataset in (*args, *kwargs.values())]
        if bool(args) == bool(kwargs) or len(set(lengths)) != 1:
            raise ValueError(f"give datasets of one length, all by position or all by keyword: got lengths {lengths}")
        self.datasets, self._length = args or kwargs, lengths[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple([dataset[index] for dataset in self.datasets])

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        if _overrides_only_getitem(self, StackDataset):
            return [self[index] for index in indices]
        parts: Any = self.datasets
        named = isinstance(parts, dict)
        columns = [fetch_samples(part, indices) for part in (parts.values() if named else parts)]
        if any(len(column) != len(indices) for column in columns):
            raise ValueError(f"asked for {len(indices)} samples, the datasets gave {list(map(len, columns))}")
        rows = zip(*columns, strict=True)
        return [dict(zip(parts, row, strict=True)) for row in rows] if named else list(rows)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[T_co]):
    """Several indexed datasets, end to end. `a + b` makes one."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise AssertionError("ConcatDataset needs at least one dataset, and no IterableDataset")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Sized]) -> list[int]:
        """Where each of the datasets ends."""
        return list(itertools.accumulate(map(len, sequence)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: int) -> T_co:
        if index < -len(self):
            raise ValueError(f"index {index} exceeds the dataset's length of {len(self)}")
        index = index + len(self) if index < 0 else index
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - self.cumulative_sizes[part - 1] if part else index]


class ChainDataset(IterableDataset[Any]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[T_co]):
    """The samples of a dataset at the given indices: sample i is `dataset[indices[i]]`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[T_co]:
        if _overrides_only_getitem(self, Subset):
            return [self[index] for index in indices]
        return fetch_samples(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Any, lengths: Sequence[Any], generator: Generator | None = None) -> list[Subset[Any]]:
    """Disjoint random subsets, of the given lengths or of fractions that add up to 1.

    Fractions are rounded down, and the samples left over go one each to the first subsets.

    >>> [len(part) for part in numbagrad.utils.data.random_split(range(10), [0.25, 0.75])]
    [3, 7]
    """
    if math.isclose(sum(lengths), 1) and sum(lengths) <= 1:
        if min(lengths) < 0:
            raise ValueError(f"fractions must be between 0 and 1, but got {lengths}")
        lengths = [math.floor(len(dataset) * fraction) for fraction in lengths]
        for extra in range(len(dataset) - sum(lengths)):
            lengths[extra % len(lengths)] += 1
        if 0 in lengths:
            warnings.warn(f"one of the splits is empty: their lengths are {lengths}", stacklevel=2)
    if sum(lengths) != len(dataset):
        raise ValueError(f"the lengths {lengths} add up to {sum(lengths)}, but the dataset has {len(dataset)} samples")
    order = iter(numbagrad.randperm(len(dataset), generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, length))) for length in lengths]
