"""Ties come out of sorting and selection as they do in PyTorch, where it promises nothing but is deterministic."""

import itertools

import numpy as np
import pytest

import numbagrad
from tests.oracle import agree, assert_same, gradients


def tied(shape, distinct, dtype):
    values = np.random.default_rng(shape).integers(0, distinct, shape).astype(dtype)
    return np.where(values == 1, np.nan, values) if values.dtype.kind == "f" else values


def adversary(n, pairs):
    """Keys on which a median of three is a bad pivot every time, so that a heap takes over."""
    keys, places = np.full(n, n), list(range(n))
    for low in range(0, n // 2, 2):
        middle = low + (n - low) // 2
        keys[places[low + 1]], keys[places[middle]] = low, low + 1
        places[low], places[middle] = places[middle], places[low]
    rest = keys == n
    keys[rest] += np.random.default_rng(0).integers(0, n // pairs, rest.sum())
    return keys


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(16,), (17,), (9, 33), (3, 300), (32767,), (32768,), (1, 32768)], ids=str)
def test_sort(shape, dtype):
    for distinct in (1, 5, 20 * shape[-1]):
        x = tied(shape, distinct, dtype)
        agree(lambda lib, x=x: [lib.tensor(x).sort(descending=down) for down in (False, True)], 0)
        agree(lambda lib, x=x: [lib.tensor(x).argsort(dim=0), lib.tensor(x).argsort(stable=True)], 0)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("n", [1, 3, 4, 10, 63, 64, 200, 5000])
def test_topk(n, dtype):
    x = np.concatenate([tied((20, n), distinct, dtype) for distinct in (1, 4, n, 50 * n)])
    counts = {min(k, n) for k in (1, 2, 3, 20, 70, n // 2, n)}
    options = list(itertools.product(counts, [1], (False, True), (False, True)))
    agree(lambda lib: [lib.tensor(x).topk(*chosen) for chosen in options], 0)


def test_keys_that_defeat_partitioning():
    x = adversary(400, 8)
    agree(lambda lib: [lib.tensor(x).sort(), lib.tensor(x).topk(300, largest=False)], 0)


def test_what_is_built_on_sorting():
    def program(lib):
        x = lib.tensor(tied((4, 50), 6, "int64")).float().requires_grad_()
        results = [x.mode(), x.t().msort(), x.quantile(0.3, 1), x.median(1), x.topk(5)]
        return results, [gradients(lib, result, [x]) for result in results]

    agree(program)


def test_a_batch_packed_by_length():
    lengths = tied((64,), 6, "int64") + 1

    def program(lib):
        padded = lib.arange(6 * 64.0).view(6, 64)
        return lib.nn.utils.rnn.pack_padded_sequence(padded, lib.tensor(lengths), enforce_sorted=False)

    agree(program, 0)


def test_each_widest_gap_gets_the_whole_gradient():
    def program(lib):
        a, b = (lib.tensor(tied((n, 5), 3, "int64")).float().requires_grad_() for n in (6, 4))
        results = lib.cdist(a, b, np.inf), lib.pdist(a, np.inf)
        return results, gradients(lib, results, [a, b])

    agree(program)


def test_compiled_calls_do_not_share_the_keys_that_they_use_up():
    def orders(x):
        return x.sort(descending=True), x.topk(7), x.topk(9, sorted=False), x.argsort(descending=True)

    compiled = numbagrad.compile(orders, fullgraph=True)
    for distinct in range(3, 7):
        x = numbagrad.tensor(tied((4, 50), distinct, "float32"))
        assert_same(compiled(x), orders(x), 0)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("n", [1, 2, 3, 20, 300])
def test_kthvalue(n, dtype):
    def program(t):
        x = t.from_numpy(tied((6, n), 4, dtype))
        return [x.kthvalue(k, 1) for k in (1, (n + 1) // 2, n)], x.kthvalue(3, 0, True)

    agree(program)
