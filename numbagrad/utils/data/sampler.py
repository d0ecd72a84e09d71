"""Orders in which to visit a dataset. They draw random numbers when PyTorch's do, so a seed gives the same order."""

import itertools
from collections.abc import Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor

T_co = TypeVar("T_co", covariant=True)
_DRAWN_AT_ONCE = 1024


def draw_seed(generator: Any = None) -> int:
    return numbagrad.empty((), dtype=dtypes.int64).random_(generator=generator).item()


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{name} should be a positive integer value, but got {name}={value!r}")


def count_batches(length: int, size: int, drop_last: bool) -> int:
    return length // size if drop_last else -(-length // size)


class Sampler(Generic[T_co]):
    """Subclasses define `__iter__`, which gives indices or lists of them, and usually `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        pass

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Permutations one after another, or independent draws with `replacement`, until there are `num_samples`."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None, generator: Any = None
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement should be a boolean value, but got replacement={replacement!r}")
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        check_positive("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self._runs())

    def _runs(self) -> Iterator[list[int]]:
        size, generator = len(self.data_source), self.generator
        if generator is None:
            generator = numbagrad.Generator().manual_seed(draw_seed())
        # Others may share a generator that was given to us, so we must not draw further ahead than PyTorch does.
        run = size if not self.replacement else _DRAWN_AT_ONCE if self.generator is None else 32
        # A last run of no samples still advances such a generator.
        for remaining in range(self.num_samples, 0 if self.generator is None else -1, -run):
            if self.replacement:
                yield numbagrad.randint(size, (min(run, remaining),), generator=generator).tolist()
            else:
                yield numbagrad.randperm(size, generator=generator)[:remaining].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Any = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        order = numbagrad.randperm(len(self.indices), generator=self.generator)
        yield from map(self.indices.__getitem__, order.tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to their weights."""

    def __init__(
        self, weights: Sequence[float] | Tensor, num_samples: int, replacement: bool = True, generator: Any = None
    ) -> None:
        check_positive("num_samples", num_samples)
        if not isinstance(replacement, bool):
            raise ValueError(f"replacement should be a boolean value, but got replacement={replacement!r}")
        self.weights = numbagrad.as_tensor(weights, dtype=dtypes.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"weights should be a 1d sequence, but have shape {list(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from self.weights.multinomial(self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        check_positive("batch_size", batch_size)
        if not isinstance(drop_last, bool):
            raise ValueError(f"drop_last should be a boolean value, but got drop_last={drop_last!r}")
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices, size = iter(self.sampler), self.batch_size
        while len(batch := list(itertools.islice(indices, size))) == size:
            yield batch
        if batch and not self.drop_last:
            yield batch

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)
