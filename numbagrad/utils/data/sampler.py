"""Orders in which to visit a dataset. They draw random numbers when PyTorch's do, so a seed gives the same order."""

import itertools
from collections.abc import Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ops.random.generator import Generator

T_co = TypeVar("T_co", covariant=True)
_DRAWN_AT_ONCE = 1024


def draw_seed(generator: Generator | None = None) -> int:
    """A random non-negative int64, from `generator` or the default one."""
    return numbagrad.empty((), dtype=dtypes.int64).random_(generator=generator).item()


def check_positive(name: str, value: object) -> None:
    """Raise ValueError unless the value is an int above 0."""
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{name} must be a positive integer, but is {value!r}")


def count_batches(length: int, size: int, drop_last: bool) -> int:
    """How many batches of `size` there are in `length` samples. A short last one counts, unless `drop_last`."""
    return length // size if drop_last else -(-length // size)


class Sampler(Generic[T_co]):
    """Subclasses define `__iter__`, which gives indices or lists of them, and usually `__len__`."""

    def __init__(self, data_source: object = None) -> None:
        pass

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError


class SequentialSampler(Sampler[int]):
    """The indices from 0 to `len(data_source) - 1`, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """A dataset's indices in a new random order at each pass.

    It gives `num_samples` of them, by default the dataset's length: from one permutation after another, or as
    independent draws with `replacement`.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if not isinstance(replacement, bool):
            raise TypeError(f"replacement must be True or False, but is {replacement!r}")
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        check_positive("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """How many indices one pass gives."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self._runs())

    def _runs(self) -> Iterator[list[int]]:
        size, generator = len(self.data_source), self.generator
        if generator is None:
            generator = numbagrad.Generator().manual_seed(draw_seed())
        # Others may share a generator that was given to us, so we must not draw further ahead than PyTorch does.
        run = size if not self.replacement else _DRAWN_AT_ONCE if self.generator is None else 32
        # PyTorch ends with a run of no samples, which still advances a generator that was given, so we do too.
        for remaining in range(self.num_samples, 0 if self.generator is None else -1, -run):
            if self.replacement:
                yield numbagrad.randint(size, (min(run, remaining),), generator=generator).tolist()
            else:
                yield numbagrad.randperm(size, generator=generator)[:remaining].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        order = numbagrad.randperm(len(self.indices), generator=self.generator)
        yield from map(self.indices.__getitem__, order.tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices into `weights`, each drawn in proportion to its weight. They need not sum to 1."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        check_positive("num_samples", num_samples)
        if not isinstance(replacement, bool):
            raise ValueError(f"replacement must be True or False, but is {replacement!r}")
        self.weights = numbagrad.as_tensor(weights, dtype=dtypes.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"weights must be a vector, one for each index, but have shape {list(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from self.weights.multinomial(self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`. `drop_last` leaves out a shorter list at the end.

    >>> list(numbagrad.utils.data.BatchSampler(range(5), 2, drop_last=False))
    [[0, 1], [2, 3], [4]]
    """

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        check_positive("batch_size", batch_size)
        if not isinstance(drop_last, bool):
            raise ValueError(f"drop_last must be True or False, but is {drop_last!r}")
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices, size = iter(self.sampler), self.batch_size
        while len(batch := list(itertools.islice(indices, size))) == size:
            yield batch
        if batch and not self.drop_last:
            yield batch

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)
