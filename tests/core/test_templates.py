"""Plans for new sizes come from templates, and are the planners' own."""

import gc
import random
import sys
import threading
import warnings

import numpy as np
import pytest

import numbagrad as ng
import numbagrad.nn.functional as F
from numbagrad.core import layout
from numbagrad.core.plans import primitive as primitives
from numbagrad.core.plans import templates
from numbagrad.core.plans.primitive import forget_plans, primitive, primitive_of
from tests.core.templating import compared
from tests.ops.test_records import for_records
from tests.runtime import layers
from tests.runtime.test_bounds import forward_and_backward

# Around the widths of vectors and of tiles, and the sizes at which work is shared among threads.
EXTENTS = [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129, 255, 256, 257]


@for_records()
def test_every_record(record):
    rng = random.Random(record.name)
    sizes = [(5, 19), (6, 21), (0, 19), (1, 19), (5, 1), *[tuple(rng.choices(EXTENTS, k=2)) for _ in range(2)]]
    with compared() as counts, warnings.catch_warnings(action="ignore"):
        for rows, columns in sizes:
            for more in (0, 1):
                try:
                    forward_and_backward(record, record.arrays("float32", rows + more * (rows > 1), columns))
                except (RuntimeError, IndexError, ValueError):  # a size that the op refuses, which `compared` checks
                    assert (rows, columns) != (5, 19) or more
    assert not counts or any(count["fitted"] for count in counts.values())


@pytest.mark.parametrize("name", layers.NAMES)
def test_every_tuned_layer(name):
    function, *shapes = layers.cases(ng)[name]
    with compared() as counts:
        for batch in (2, 3, 3, 4):  # it stands in for the first extent, wherever the others then still fit
            inputs = [
                ng.ones(shape[0] + batch - 2 if shape[0] == shapes[0][0] else shape[0], *shape[1:]) for shape in shapes
            ]
            try:
                function(*[x.requires_grad_() for x in inputs]).sum().backward()
            except RuntimeError:
                assert batch != 2
            layers.outcome(ng, name)
    assert any(count["fitted"] for count in counts.values())


@pytest.mark.parametrize(
    "step",
    [
        lambda n: (ng.ones(n, 3, requires_grad=True) * ng.ones(3, requires_grad=True)).sum(0).sum().backward(),
        lambda n: F.linear(ng.ones(n, 20, requires_grad=True), ng.ones(24, 20, requires_grad=True)).sum().backward(),
        lambda n: F.layer_norm(ng.ones(n, 5, requires_grad=True), (5,)).softmax(0).mean().backward(),
        lambda n: ng.ones(9, 4).index_add(0, ng.zeros(n, dtype=ng.int64), ng.ones(n, 4)),
    ],
)
def test_every_size_across_the_thresholds(step):
    with compared() as counts:
        for n in [*range(300), *[edge + i for edge in (512, 1024, 4096, 8192, 16384, 32768) for i in (-1, 0, 1)]]:
            step(n)
    assert all(count["traced"] < count["fitted"] / 4 for count in counts.values()), counts


def test_a_planner_is_soon_left_alone():
    sizes = []

    @primitive()
    def doubled(plan, x):
        sizes.append(x.numel)
        return plan.loop(plan.empty(x.shape, x.dtype), lambda x: x + x, x)

    for n in range(2, 500):
        assert doubled(ng.ones(n)).tolist() == [2.0] * n
    assert len(sizes) == templates.PRICE + 1
    assert len(primitive_of(doubled).plans) == templates.PRICE
    for _ in range(4):  # a size that keeps coming gets into the cache
        doubled(ng.ones(777))
    assert len(primitive_of(doubled).plans) == templates.PRICE + 1


@pytest.mark.parametrize("length", [lambda n: len(range(n)), lambda n: n if type(n) is int else 1])
def test_a_planner_that_needs_real_numbers_stays_right(length):
    @primitive()
    def zeros_like(plan, x):
        return plan.full((length(x.numel),), 0, x.dtype)

    for n in range(100):
        assert zeros_like(ng.ones(n)).shape == (n,)


def test_errors_name_the_sizes_of_their_own_call():
    for n in range(2, 60):
        with pytest.raises(IndexError, match=f"index {n} is out of bounds: dim 0 has size {n}$"):
            ng.ones(n, 2)[ng.tensor([0, n])]
        ng.ones(n) + ng.ones(n)
        with pytest.raises(RuntimeError, match=rf"shapes \[{n}\] and \[{n + 1}\]"):
            ng.ones(n) + ng.ones(n + 1)
        ng.ones(1).expand(n, n)
    with pytest.raises(RuntimeError, match="too large"):
        ng.ones(1).expand(2**40, 2**40)


def test_results_have_the_same_bits_however_they_were_planned():
    def step(n):
        ng.manual_seed(n)
        x, weight = ng.randn(n, 37, requires_grad=True), ng.randn(29, 37, requires_grad=True)
        loss = F.layer_norm(F.linear(x, weight), (29,)).log_softmax(0).sort(0).values.mean()
        return [y.detach().numpy().tobytes() for y in (loss, *ng.autograd.grad(loss, [x, weight]))]

    by_templates = [step(n) for n in range(2, 700, 3)]
    for n, expected in list(zip(range(2, 700, 3), by_templates, strict=True))[::23]:
        forget_plans()
        assert step(n) == expected


def test_new_sizes_leave_nothing_behind():
    def run(sizes):
        for n in sizes:
            (base[: n % 250 + 2, : n // 250 + 2] * scale).sum().backward()
        gc.collect()
        return sys.getallocatedblocks(), len(layout._interned), len(primitives._cached)

    base, scale = ng.ones(300, 300), ng.ones((), requires_grad=True)
    order = np.random.default_rng(0).permutation(20_000).tolist()
    before, after = run(order[:15_000]), run(order[15_000:])
    assert all(late - early < most for early, late, most in zip(before, after, (20_000, 500, 500), strict=True))


def test_threads_share_templates():
    def work(first):
        results[first] = all((ng.ones(n, 3) * 2).sum(0).tolist() == [2.0 * n] * 3 for n in range(first, 3000, 4))

    forget_plans()
    results, workers = {}, [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert results == dict.fromkeys(range(4), True)
