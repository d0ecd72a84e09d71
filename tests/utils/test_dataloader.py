"""A loader stops, recovers from errors, draws and obeys overrides as PyTorch's does."""

import collections
import gc
import importlib
import multiprocessing
import os
import random
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import torch

import numbagrad
from numbagrad.utils import data
from tests.oracle import agree, both_raise

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def same(program):
    assert program(numbagrad) == program(torch)


def drain(batches, caught, limit=40):
    """Every batch, and "error" in the place of each that failed."""
    batches, seen = iter(batches), []
    for _ in range(limit):
        try:
            seen.append(next(batches).tolist())
        except StopIteration:
            break
        except caught:
            seen.append("error")
    return seen


def collation(library):
    return importlib.import_module(f"{library.__name__}.utils.data._utils.collate")


class Writing:
    """Sample 1 is slow to write its file, and sample 0 is ready only once that has begun."""

    def __init__(self, folder, fails=False):
        self.folder, self.fails = folder, fails

    def __len__(self):
        return 8

    def __getitem__(self, index):
        while index == 0 and not (self.folder / "1").exists():
            time.sleep(0.005)
        with (self.folder / str(index)).open("w") as file:
            time.sleep(0.3 * (index == 1))
            file.write("whole")
        return 1 // index if self.fails else index


def written(folder):
    return {path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("way", ["break", "error", "cycle", "persistent", "shutdown"])
def test_leaving_an_epoch_lets_workers_finish(way, tmp_path):
    before = set(multiprocessing.active_children())
    loader = data.DataLoader(Writing(tmp_path, way == "error"), num_workers=2, persistent_workers=way == "persistent")
    held = [iter(loader)]
    drain(held[0], ZeroDivisionError, limit=1)
    if way == "shutdown":
        held[0]._shutdown_workers()
    elif way == "cycle":
        held.append(held)
        del held
        gc.collect()
    else:
        del held, loader
    assert set(multiprocessing.active_children()) <= before
    assert written(tmp_path) == {"whole"}


def test_exiting_lets_workers_finish(tmp_path):
    program = f"""
import os, time, weakref
weakref.finalize(os, int)  # exit handlers run in reverse, so weakref's now comes after multiprocessing's
from numbagrad.utils.data import DataLoader
def write(batch):
    with open({str(tmp_path / "file")!r}, "w") as file:
        time.sleep(0.3)
        file.write("whole")
batches = iter(DataLoader([0], collate_fn=write, num_workers=1, multiprocessing_context="fork"))
while not os.listdir({str(tmp_path)!r}):
    time.sleep(0.005)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, timeout=60).stderr == b""
    assert written(tmp_path) == {"whole"}


def failing(value):
    return 12 // (value - 2)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("place", ["sample", "stream", "unbatched stream", "collate", "sampler", "batch sampler"])
def test_an_epoch_goes_on_after_an_error(place, workers):
    def run(library):
        data = library.utils.data

        class Samples(list):
            def __getitem__(self, index):
                return failing(index)

        class Stream(data.IterableDataset):
            def __iter__(self):
                return map(failing, range(8))

        class Indices:
            def __init__(self, form):
                self.form = form

            def __iter__(self):
                return map(lambda i: self.form(i + 0 * failing(i - 4)), range(12))  # noqa: C417

        arguments = {
            "sample": {"dataset": Samples(range(9)), "batch_size": 2},
            "stream": {"dataset": Stream(), "batch_size": 2},
            "unbatched stream": {"dataset": Stream(), "batch_size": None, "collate_fn": library.tensor},
            "collate": {"dataset": range(9), "collate_fn": lambda batch: library.tensor(failing(batch[0]))},
            "sampler": {"dataset": range(12), "sampler": Indices(int)},
            "batch sampler": {"dataset": range(12), "batch_sampler": Indices(lambda i: [i])},
        }
        return drain(data.DataLoader(**arguments[place], num_workers=workers), ZeroDivisionError)

    assert "error" in run(numbagrad)
    same(run)


def test_a_worker_that_was_not_set_up_gives_no_batches():
    def run(library):
        loader = library.utils.data.DataLoader(range(6), num_workers=2, worker_init_fn=lambda number: 1 / number)
        return drain(loader, Exception)

    same(run)


def test_an_epoch_goes_on_after_a_timeout():
    released = multiprocessing.Event()
    loader = data.DataLoader(
        range(4), collate_fn=lambda x: released.wait() and np.array(x), num_workers=1, timeout=0.05
    )
    batches = iter(loader)
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    released.set()
    assert [x for x in drain(batches, RuntimeError, 1000) if x != "error"] == [[0], [1], [2], [3]]


def test_an_interrupted_read_does_not_end_the_epoch_in_silence(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    batches = iter(data.DataLoader(range(4), num_workers=1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("multiprocessing.connection.Connection.recv_bytes", interrupt)
        next(batches)
    with pytest.raises(RuntimeError, match="loses the rest of the epoch"):
        next(batches)


def test_the_other_workers_go_on_when_one_dies(tmp_path):
    def collate(batch):
        if batch == [1] and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return np.array(batch)

    loader = data.DataLoader(range(9), collate_fn=collate, num_workers=2, persistent_workers=True)
    seen = drain(loader, RuntimeError)
    assert (seen.count("error"), seen[-1]) == (1, [8])
    assert drain(loader, RuntimeError) == [[i] for i in range(9)]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("own_generator", [False, True])
def test_draws_of_samplers_and_workers(options, own_generator):
    def run(library):
        generator = library.Generator().manual_seed(1) if own_generator else None

        class Batches:
            def __iter__(self):
                return iter(library.randperm(14, generator=generator).view(7, 2).tolist())

        def collate(batch):
            return batch, library.rand(1), random.random(), np.random.rand()

        library.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        loader = library.utils.data.DataLoader(
            range(14), batch_sampler=Batches(), collate_fn=collate, generator=generator, **options
        )
        return list(loader), next(iter(loader)), list(loader), library.rand(1, generator=generator)

    agree(run)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_that_starts_again_ends_once(workers):
    def run(library):
        class Rewinding(library.utils.data.IterableDataset):
            position = 0

            def __iter__(self):
                return self

            def __next__(self):
                self.position = (self.position + 1) % 4
                if not self.position:
                    raise StopIteration
                return self.position

        return drain(library.utils.data.DataLoader(Rewinding(), 2, num_workers=workers), ())

    same(run)


def test_idle_workers_are_set_up_too():
    started = multiprocessing.Array("b", 3)
    list(data.DataLoader([0], num_workers=3, worker_init_fn=lambda number: started.__setitem__(number, 1)))
    assert list(started) == [1, 1, 1]


@pytest.mark.parametrize("workers", [0, 1])
def test_overridden_iterators(workers):
    def run(library):
        module = library.utils.data.dataloader
        base = module._MultiProcessingDataLoaderIter if workers else module._SingleProcessDataLoaderIter

        class Scaled(base):
            def _next_index(self):
                return super()._next_index()[::-1]

            def _next_data(self):
                return super()._next_data() * 10 + self._num_yielded

        class Loader(module.DataLoader):
            def _get_iterator(self):
                return Scaled(self)

        class Unbatched(module.DataLoader):
            _auto_collation = False

        loader = Loader(range(5), 2, num_workers=workers, persistent_workers=bool(workers))
        return drain(loader, ()), drain(loader, ()), list(Unbatched(range(3), 2))

    same(run)


def test_ways_to_fetch_a_batch():
    def run(library):
        data, numbers = library.utils.data, library.arange(6)

        class Several(list):
            def __getitems__(self, indices):
                return [-index for index in indices]

        class Both(data.Subset):
            def __getitem__(self, index):
                return super().__getitem__(index) + 10

            def __getitems__(self, indices):
                return [x + 10 for x in super().__getitems__(indices)]

        class Short(data.SequentialSampler):
            def __len__(self):
                return 1

        table, patched = data.TensorDataset(numbers), data.TensorDataset(numbers)
        patched.__getitems__ = Several().__getitems__
        places = (numbers > 1).nonzero()
        loaders = [
            *[data.DataLoader(x, 3) for x in (patched, Both(range(6), [4, 1]), data.Subset(table, places))],
            data.DataLoader(data.StackDataset(Several(range(6)), table), 4),
            data.DataLoader(data.StackDataset(a=Several(range(6))), 4),
            data.DataLoader(table, 2, sampler=places),
            data.DataLoader(table, 2, sampler=Short(table)),
            data.DataLoader(data.Subset(table, np.array([5, 0, 3])), batch_sampler=[numbers[:2], (2, -1)]),
        ]
        return list(map(list, loaders))

    agree(run)


def test_a_subset_may_change_during_an_epoch():
    subset = data.Subset(data.TensorDataset(numbagrad.arange(5)), [0, 1])
    batches = iter(data.DataLoader(subset))
    subset.indices = [4, 3]
    assert [x.item() for (x,) in batches] == [4, 3]


def test_the_map_of_collations(monkeypatch):
    def run(library):
        module, data = collation(library), library.utils.data
        monkeypatch.setitem(module.default_collate_fn_map, library.Tensor, lambda batch, collate_fn_map: sum(batch))
        monkeypatch.setitem(module.default_collate_fn_map, type(None), lambda batch, collate_fn_map: len(batch))
        own = module.collate([(1, 2), (3, 4)], collate_fn_map={int: lambda batch, collate_fn_map: max(batch)})
        table = data.TensorDataset(library.arange(4))
        return own, list(data.DataLoader(table, 2)), data.default_collate([(np.ones(2), None)] * 3)

    agree(run)


@pytest.mark.parametrize(
    "batch",
    [
        [np.ones(2, "f4"), np.ones(2, "i8")],
        [np.float32(1), 2.0],
        [1, 2.5],
        [1.5, 2, True],
        [True, False],
        [np.bool_(True)],
    ],
)
def test_dtypes_of_batches(batch):
    agree(lambda library: library.utils.data.default_collate(batch))


@pytest.mark.parametrize(
    "sample",
    [collections.deque([1]), collections.UserList([1]), types.MappingProxyType({"a": 1}), range(2), (1,)],
)
def test_containers_keep_their_class(sample):
    same(lambda library: type(library.utils.data.default_collate([sample, sample])))
    same(lambda library: type(library.utils.data.default_convert(sample)))


@pytest.mark.parametrize(
    "program",
    [
        lambda d: d.default_collate([1.0, None]),
        lambda d: d.default_collate([np.array(["a"])]),
        lambda d: iter(d.DataLoader([0], timeout=1)),
        lambda d: d.WeightedRandomSampler([1], 1, "no"),
    ],
)
def test_errors(program):
    both_raise(lambda library: program(library.utils.data))
