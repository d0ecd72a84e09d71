"""Datasets, samplers and the loader give PyTorch's batches for a seed."""

import collections
import multiprocessing
import os
import random
import signal
import time

import numpy as np
import pytest
import torch

import numbagrad
from numbagrad.utils import data
from tests.oracle import agree, assert_same, both_raise, normal

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
Pair = collections.namedtuple("Pair", "left right")


def table(library):
    return library.utils.data.TensorDataset(normal(library, 3, 23).t(), library.arange(23))


def seeded(library):
    return library.Generator().manual_seed(5)


LOADERS = {
    "plain": lambda t, d, s: d.DataLoader(s, 5),
    "shuffled": lambda t, d, s: d.DataLoader(s, 5, shuffle=True, drop_last=True),
    "generator": lambda t, d, s: d.DataLoader(s, 5, shuffle=True, generator=seeded(t)),
    "unbatched": lambda t, d, s: d.DataLoader(s, None, shuffle=True),
    "replacement": lambda t, d, s: d.DataLoader(s, 500, sampler=d.RandomSampler(s, True, 1100)),
    "own replacement": lambda t, d, s: d.DataLoader(s, 9, sampler=d.RandomSampler(s, True, 70, seeded(t))),
    "several rounds": lambda t, d, s: d.DataLoader(s, 9, sampler=d.RandomSampler(s, False, 50, seeded(t))),
    "weighted": lambda t, d, s: d.DataLoader(s, 4, sampler=d.WeightedRandomSampler(range(23), 9, False)),
    "some": lambda t, d, s: d.DataLoader(s, 2, sampler=d.SubsetRandomSampler(t.tensor([4, 8, -1]))),
    "split": lambda t, d, s: d.DataLoader(d.Subset(d.random_split(s, [0.3, 0.7])[1], t.tensor([3, 1, -2])), 2),
    "joined": lambda t, d, s: d.DataLoader(s + d.Subset(s, [1, 2]), batch_sampler=[[0, 24], np.array([-1, 23, 22])]),
    "lists": lambda t, d, s: d.DataLoader(s, sampler=d.BatchSampler(range(9), 4, False)),
    "stacked": lambda t, d, s: d.DataLoader(d.StackDataset(a=s, b=range(23)), 8),
    "rank": lambda t, d, s: d.DataLoader(s, 2, sampler=d.DistributedSampler(s, 4, 3, seed=2)),
    "rank drops": lambda t, d, s: d.DataLoader(s, 2, sampler=d.DistributedSampler(s, 4, 1, False, drop_last=True)),
    "workers": lambda t, d, s: d.DataLoader(s, 3, shuffle=True, num_workers=2),
    "persistent": lambda t, d, s: d.DataLoader(s, 3, shuffle=True, num_workers=2, persistent_workers=True),
}


@pytest.mark.parametrize("name", LOADERS)
def test_batches(name):
    def run(library):
        library.manual_seed(3)
        loader = LOADERS[name](library, library.utils.data, table(library))
        return len(loader), list(loader), next(iter(loader)), list(loader), library.rand(1)

    agree(run)


def test_overridden_datasets_are_not_gathered():
    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] * 2

    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    subset = Negated(Doubled(numbagrad.arange(5)), [4, 1])
    assert next(iter(data.DataLoader(subset, 2))).tolist() == [-8, -2]


def test_a_huge_sampler_is_lazy():
    sampler = data.RandomSampler(range(23), replacement=True, num_samples=10**10)
    assert next(iter(data.DataLoader(table(numbagrad), 4, sampler=sampler)))[0].shape == (4, 3)


def test_collation():
    samples = [{"a": Pair(i, i / 2), "b": (np.full(2, i, "f4"), np.int16(i), i > 0), "c": str(i)} for i in range(3)]
    ours, theirs = data.default_collate(samples), torch.utils.data.default_collate(samples)
    assert ours.pop("c") == theirs.pop("c") and type(ours["a"]) is Pair and type(ours["b"]) is list
    assert_same(ours, theirs)


@pytest.mark.parametrize("workers", [0, 3])
def test_streams_and_the_workers_seeds(workers):
    def run(library):
        class Stream(library.utils.data.IterableDataset):
            def __iter__(self):
                info = library.utils.data.get_worker_info()
                for i in range(1 + 3 * info.id if info else 5):
                    yield (i, info.seed, library.rand(1), random.random(), np.random.rand()) if info else i

        library.manual_seed(0)
        return list(library.utils.data.DataLoader(Stream(), 2, num_workers=workers))

    agree(run)


def test_spawned_workers():
    loader = data.DataLoader(table(numbagrad), 4, num_workers=1, multiprocessing_context="spawn")
    assert_same(list(loader), list(data.DataLoader(table(numbagrad), 4)))


class Troubled:
    def __init__(self, trouble):
        self.trouble = trouble

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.trouble() if index == 3 else np.full(100_000, index)


@pytest.mark.parametrize(
    ("trouble", "timeout", "error", "message"),
    [
        (lambda: {}["gone"], 0, KeyError, "(?s)worker process 1.*gone"),
        (lambda: b"\xff".decode(), 0, RuntimeError, "UnicodeDecodeError"),
        (lambda: os._exit(0), 0, RuntimeError, "exited unexpectedly"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), 0, RuntimeError, "code -9"),
        (lambda: time.sleep(60), 0.5, RuntimeError, "timed out"),
    ],
)
def test_a_worker_in_trouble_gives_an_error(trouble, timeout, error, message, monkeypatch):
    monkeypatch.setattr("numbagrad.utils.data.workers.GRACE_SECONDS", 0.2)
    with pytest.raises(error, match=message):
        list(data.DataLoader(Troubled(trouble), num_workers=2, timeout=timeout))


def test_batches_out_of_order_and_abandoned_workers():
    before = set(multiprocessing.active_children())
    loader = data.DataLoader(Troubled(lambda: np.full(1, 3)), num_workers=2, in_order=False)
    assert sorted(batch[0, 0].item() for batch in loader) == list(range(8))
    next(iter(loader))
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    "program",
    [
        lambda d, s: d.DataLoader(s, 0),
        lambda d, s: d.DataLoader(s, shuffle=True, sampler=[0]),
        lambda d, s: d.DataLoader(s, 2, batch_sampler=[[0]]),
        lambda d, s: d.DataLoader(s, persistent_workers=True),
        lambda d, s: setattr(d.DataLoader(s), "batch_size", 2),
        lambda d, s: list(d.DataLoader(s, sampler=[23])),
        lambda d, s: d.DataLoader([], shuffle=True),
        lambda d, s: d.TensorDataset(s.tensors[0], s.tensors[0].t()),
        lambda d, s: d.random_split(s, [1, 2]),
        lambda d, s: d.default_collate([np.ones(1), np.ones(2)]),
        lambda d, s: d.default_collate([[1], [1, 2]]),
        lambda d, s: d.default_collate([None]),
    ],
)
def test_errors(program):
    both_raise(lambda library: program(library.utils.data, table(library)))
