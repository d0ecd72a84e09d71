"""Indexing: random subscripts against PyTorch, and what the records cannot say."""

import random

import numpy as np
import pytest

import numbagrad
from numbagrad.core.plans import primitive
from tests.oracle import LIBRARIES, agree, assert_same, both_raise, gradients, normal


def random_item(rng, extents):
    """A function of the library that gives one subscript, and how many axes it is meant to use."""
    n, kind = extents[0] if extents else 2, rng.choices(range(10), (5, 6, 2, 2, 5, 1, 1, 3, 1, 1))[0]
    arrays = np.random.default_rng(rng.getrandbits(32))
    reach = n + (rng.random() < 0.05) or 1
    if kind == 0:
        item = rng.randrange(-reach, reach)
    elif kind == 1:
        item = slice(*[rng.choice([None, rng.randint(-6, 6)]) for _ in range(2)], rng.choice([None, None, 1, 2, 3]))
    elif kind in (2, 3, 8):
        item = {2: None, 3: ..., 8: rng.random() < 0.8}[kind]
        return lambda t: item, 0
    elif kind == 7:
        mask = arrays.random(extents[: rng.randint(1, 2)]) < 0.6
        return lambda t: t.tensor(mask), np.ndim(mask)
    else:
        index = arrays.integers(
            -reach, reach, rng.choice([(2,), (2,), (1,), (3, 1), (3, 2), (0,)] if kind != 9 else [()])
        )
        if kind in (4, 9):
            return lambda t: t.tensor(index), 1
        item = index.tolist() if kind == 5 else index
    return lambda t: item, 1


def random_case(seed):
    rng = random.Random(seed)
    shape = [rng.choice([0, *[1, 2, 3, 4, 5] * 4, 19]) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4]))]
    order, items, used = rng.sample(range(len(shape)), len(shape)), [], 0
    for _ in range(rng.randint(0, len(shape) + 1)):
        item, width = random_item(rng, shape[used:])
        if item(numbagrad) is not ... or all(other(numbagrad) is not ... for other in items):
            items.append(item)
            used += width
    order = order if rng.random() < 0.4 else sorted(order)

    def make(t):
        leaf = normal(t, *[shape[axis] for axis in order], requires_grad=True)
        return leaf, (leaf * 1).permute(np.argsort(order).tolist()), tuple(item(t) for item in items)

    return make


def outcomes_agree(program):
    try:
        expected = program(LIBRARIES[1])
    except (IndexError, RuntimeError):
        both_raise(program)
    else:
        assert_same(program(numbagrad), expected)


@pytest.mark.parametrize("batch", range(4))
def test_random_subscripts(batch):
    for seed in range(150 * batch, 150 * (batch + 1)):
        make = random_case(seed)

        def read(t, make=make):
            leaf, x, index = make(t)
            y = x[index]
            view = (y._base is not None or y is x) and y.numel() and (y.stride(), y.storage_offset())
            return y, view, gradients(t, y, [leaf])

        def write(t, make=make, seed=seed):
            leaf, x, index = make(t)
            source = normal(t, *x[index].shape[seed % 3 :], seed=1, requires_grad=True)
            x[index] = source if seed % 5 else -7
            return x, gradients(t, x, [leaf, source])

        try:
            outcomes_agree(read)
            outcomes_agree(write)
        except Exception as error:
            error.add_note(f"seed {seed}: {make(numbagrad)[1].shape} at {make(numbagrad)[2]}")
            raise


def test_subscripts_of_other_types():
    def program(t):
        x, labels = normal(t, 4, 5), t.tensor([4, 0, 0, 2])
        mask = np.array([True, False, True, True])
        plain = x[np.int64(1)], x[t.tensor(1) : np.int32(3)], x[[]], x[mask], x[mask.tolist()], x[labels.int() % 4]
        return plain, x[range(4), labels], x[(0, 1), (2, 3)], x[np.arange(3, -1, -1)], x[..., labels], x[::7]

    agree(program)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16"])
def test_other_dtypes(dtype):
    def program(t):
        x, i = (normal(t, 3, 70).abs() * 2).floor().to(getattr(t, dtype)), t.tensor([2, 0, 2])
        x[1, i] = 1
        return [y.double() for y in (x[i], x[:, i], x.index_add(0, i, x), x[x > 0])]

    agree(program)


def test_no_index_fits_an_empty_axis():
    both_raise(lambda t: t.zeros(0, 0)[t.tensor([0])])


def test_numbers_that_do_not_fit_are_refused():
    for index in (0, [0], [True]):
        both_raise(lambda t, index=index: t.zeros(1, dtype=t.uint8).__setitem__(index, 300))


def test_positions_share_a_plan_and_keep_their_gradients():
    x = normal(numbagrad, 200, 3, requires_grad=True)
    (x[0].sum() + x[:64].sum()).backward()
    before, x.grad = list(primitive._cached)[-1:], None
    for i in range(100):
        (x[i].sum() + x[i : i + 64].sum()).backward()
    assert len(primitive._cached) - 1 - list(primitive._cached).index(before[0]) <= 1  # adding to .grad is new
    assert x.grad[:, 0].tolist() == [(row < 100) + sum(i <= row < i + 64 for i in range(100)) for row in range(200)]


def test_a_view_serves_many_backward_passes():
    def program(t):
        x = normal(t, 3, 2, requires_grad=True)
        row = x[1]
        for _ in range(2):
            (row * row).sum().backward()
        return x.grad

    agree(program)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, i: x.__setitem__(i, 1),
        lambda x, i: x.scatter_(0, i, 1),
        lambda x, i: x.index_add_(0, i, x.new_ones(i.shape)),
        lambda x, i: x.index_fill_(0, i, 1),
    ],
)
def test_a_failed_write_names_the_index_and_changes_nothing(write):
    x, index = numbagrad.zeros(9), numbagrad.arange(50_000) % 9
    index[-2] = -12345
    with pytest.raises(IndexError, match="index -12345 is out of bounds: dim 0 has size 9"):
        write(x, index)
    assert not x.any()


def test_an_index_may_be_the_tensor_that_is_written():
    x = numbagrad.tensor([1, 2, 0])
    x[x] = numbagrad.tensor([10**9, 10**12, -(10**12)])
    assert x.tolist() == [-(10**12), 10**9, 10**12]


def test_large_results_are_the_same_on_any_number_of_threads():
    def program(t):
        t.manual_seed(0)
        x, rows, elements = t.randn(700, 300), t.randint(50, (700,)), t.randint(300, (700, 300))
        written = x.index_add(0, rows, x), x.scatter_add(1, elements, x), x.scatter_add(0, elements, x)
        return (
            *written,
            x.scatter(1, elements, x),
            x[rows],
            x[:, rows],
            x.gather(0, elements),
            x[x > 1],
            (x > 2).nonzero(),
        )

    threads, results = numbagrad.get_num_threads(), []
    try:
        for count in (1, 3):
            numbagrad.set_num_threads(count)
            results.append(program(numbagrad))
    finally:
        numbagrad.set_num_threads(threads)
    assert all(map(numbagrad.equal, *results))
    assert_same(results[0], program(LIBRARIES[1]))


@pytest.mark.parametrize("reduce", ["prod", "amax"])
def test_scatter_reduce_with_zeros_and_ties(reduce):
    def program(t):
        x, source = t.tensor([2.0, 0, 3], requires_grad=True), t.tensor([0.0, 2, 5, 5, 0, 0], requires_grad=True)
        result = x.scatter_reduce(0, t.tensor([0, 0, 1, 1, 2, 2]), source, reduce)
        return result, gradients(t, result, [x, source])

    agree(program)


def test_embedding_layer():
    def program(t):
        t.manual_seed(0)
        layer, words = (
            t.nn.Embedding(7, 20, padding_idx=-1, max_norm=4.0, scale_grad_by_freq=True),
            t.tensor([[1, 6, 1], [0, 3, 1]]),
        )
        frozen = t.nn.Embedding.from_pretrained(t.randn(7, 2), padding_idx=2)
        result = layer(words)
        return result, layer.weight, gradients(t, result, [layer.weight]), frozen(words), frozen.weight.requires_grad

    agree(program)
    assert len({repr(t.nn.Embedding(3, 2, padding_idx=0)) for t in LIBRARIES}) == 1
    for bad in (3, -1):
        assert str(bad) in both_raise(lambda t, bad=bad: t.nn.Embedding(3, 2)(t.tensor([0, bad])))


def test_a_list_takes_tensors_of_one_element_as_numbers():
    def program(t):
        x, one = t.arange(25).view(5, 5), t.tensor([1])
        return x[:, [0, t.tensor(2), one]], x[:, [one, one + 1]], x[[0, one] * 20], x[[[0, one], [2, 3]], 0]

    agree(program)
