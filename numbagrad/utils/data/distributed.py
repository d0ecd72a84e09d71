"""Sharing a dataset out among processes."""

import itertools
from collections.abc import Iterator, Sized

import numbagrad
from numbagrad.utils.data.sampler import Sampler, count_batches


class DistributedSampler(Sampler[int]):
    """One rank's share of the indices: every `num_replicas`-th one, from position `rank`.

    Both default to those of the process group. To make the shares equal, the first indices are repeated, or with
    `drop_last` the last are dropped. Shuffling is seeded by `seed` plus the epoch, so all ranks need the same `seed`.

    >>> list(numbagrad.utils.data.DistributedSampler(range(5), num_replicas=2, rank=1, shuffle=False))
    [1, 3, 0]
    """

    def __init__(
        self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None, shuffle: bool = True,
        seed: int = 0, drop_last: bool = False,
    ) -> None:  # fmt: skip
        self.num_replicas = numbagrad.distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = numbagrad.distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"Invalid rank {self.rank}: {self.num_replicas} replicas are numbered from 0")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle for this epoch. Without a call before each epoch, they all have the same order."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.dataset), numbagrad.Generator().manual_seed(self.seed + self.epoch)
        order = numbagrad.randperm(size, generator=generator).tolist() if self.shuffle else range(size)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
