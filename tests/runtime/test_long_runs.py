"""The buffer pool's bounds, and memory and time over long runs."""

import gc
import itertools
import sys
import time

import pytest

import numbagrad as ng
from numbagrad import nn
from numbagrad.core.plans import primitive
from numbagrad.runtime import storage
from numbagrad.runtime.abi import state
from numbagrad.runtime.jit import loader
from tests.runtime.children import in_child, memory, on_linux

MB = 1 << 20


def test_buffers_are_aligned_and_reused_only_when_unseen():
    for size in (1000, 4095, 4096, 12345, MB + 1):
        x = ng.empty(size, dtype=ng.uint8)
        address, view = x.data_ptr(), x[-1:].numpy()
        assert address % 64 == 0
        del x
        other = ng.empty(size, dtype=ng.uint8)
        assert other.data_ptr() != address
        del view
        assert ng.empty(size, dtype=ng.uint8).data_ptr() == address


def fill_the_pool():
    for size in range(MB, 200 * MB, MB):
        storage.allocate(size)
        assert state.live_bytes + state.idle_bytes <= state.peak_bytes * 9 // 8 + 16 * MB
    blocks = [storage.allocate(100 * MB) for _ in range(15)]
    del blocks
    assert 900 * MB < state.idle_bytes <= 1024 * MB


def test_idle_buffers_are_bounded():
    in_child(fill_the_pool)


def count_references():
    x, w, frozen = ng.ones(3, 3), ng.ones(3, 3, requires_grad=True), ng.ones(3).numpy()
    frozen.flags.writeable = False
    failing = [lambda: x + "a", lambda: x[ng.tensor([5])], lambda: ng.from_numpy(frozen).add_(1), lambda: w.add_(1)]
    failing += [lambda: ng.linalg.inv(x), lambda: ng.empty(2**50), lambda: x.sum([[0]])]

    def counts(repeats):
        for _ in range(repeats):
            y = x * w * 2.5
            y[0].mul_(2)
            ng.autograd.grad(y.split([1, 2])[1].max(0).values.sum(), w)
            for call in failing:
                with pytest.raises((TypeError, IndexError, RuntimeError)):
                    call()
        del y
        gc.collect()
        return [state.live_bytes, *map(sys.getrefcount, (x, w, x._layout, x._storage, frozen, storage.Storage))]

    counts(1)
    before, singletons = counts(1), [sys.getrefcount(value) for value in (None, True, False)]
    assert counts(300) == before
    assert [sys.getrefcount(value) for value in (None, True, False)] == pytest.approx(singletons, abs=100)


def test_calls_and_errors_leak_no_references():
    in_child(count_references)  # where nothing that earlier tests left can be freed in between


def assert_flat(step, warm_up, count, slack=MB):
    for i in range(warm_up):
        step(i)
    for first in itertools.count(warm_up, count):
        gc.collect()
        resident, objects, builds = memory(), sys.getallocatedblocks(), loader.builds
        for i in range(first, first + count):
            step(i)
        if loader.builds == builds:  # compiling takes memory, once
            break
    gc.collect()
    growth = memory() - resident, sys.getallocatedblocks() - objects
    assert growth[0] < slack and growth[1] < 1000, growth


def many_steps(count, compiled):
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    optimizer = ng.optim.Adam(model.parameters())

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    step = ng.compile(step, fullgraph=True) if compiled else step
    assert_flat(lambda _: step(ng.randn(5, 4), ng.randint(2, (5,))), 100, count)


def many_shapes(count, plans):
    primitive.MAX_PLANS = plans or primitive.MAX_PLANS
    pool = ng.ones(512, 512, requires_grad=True)

    def step(i):
        rows, columns = divmod(i * 7919 % 500**2, 500)
        x = pool.detach()[: 2 + rows, : 2 + columns].requires_grad_()
        ng.autograd.grad((x * 2).sum(), x)

    assert_flat(step, primitive.MAX_PLANS, count, slack=16 * MB)  # idle buffers' pages are touched by and by


@on_linux
@pytest.mark.parametrize("count", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("compiled", [False, True])
def test_memory_is_flat_over_many_steps(count, compiled):
    in_child(many_steps, count, compiled, OMP_NUM_THREADS=1)


@on_linux
@pytest.mark.parametrize("count, plans", [(1500, 500), pytest.param(100_000, None, marks=pytest.mark.slow)])
def test_memory_is_flat_over_many_shapes(count, plans):
    in_child(many_shapes, count, plans, OMP_NUM_THREADS=1)


def deep(scale):
    layer, x = nn.Linear(16, 16), ng.ones(8, 16)
    for _ in range(300 * scale):
        x = layer(x).relu()
    return x


def wide(scale):
    return nn.Linear(64, 64)(ng.ones(2000 * scale, 64)).relu()


def long(scale):
    return nn.LSTM(7, 19, bidirectional=True)(ng.ones(300 * scale, 3, 7))[0]


def unbound(scale):
    return ng.stack([row * 2 for row in ng.ones(300 * scale, 64, requires_grad=True)])


@pytest.mark.parametrize("model", [deep, wide, long, unbound])
def test_time_and_memory_grow_linearly(model):
    def cost(scale):
        state.peak_bytes = held = state.live_bytes
        began = time.thread_time()
        model(scale).sum().backward()
        return time.thread_time() - began, state.peak_bytes - held

    threads = ng.get_num_threads()
    ng.set_num_threads(1)
    try:
        small, large = (min(cost(scale) for _ in range(4)) for scale in (1, 10))
    finally:
        ng.set_num_threads(threads)
    assert large[0] < 40 * small[0]  # a square would be 100, and the small case has the caches to itself
    assert large[1] < 12 * small[1]
