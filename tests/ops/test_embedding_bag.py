"""Sums, means and maxima over bags of a table's rows."""

import pytest

import numbagrad
from tests.oracle import agree, assert_same, both_raise, gradients, normal

MODES = ["sum", "mean", "max"]


def bagged(library, *args, **kwargs):
    return library.nn.functional.embedding_bag(*args, **kwargs)


@pytest.mark.parametrize("mode", MODES)
def test_the_layer(mode):
    def program(t):
        t.manual_seed(0)
        layer, words = t.nn.EmbeddingBag(7, 4, mode=mode, padding_idx=3), t.tensor([1, 6, 3, 0, 3, 2])
        weights = t.rand(6) if mode == "sum" else None
        results = layer(words, t.tensor([0, 3, 3, 6]), weights), layer(words.view(2, 3))
        return results, gradients(t, results, [layer.weight])

    agree(program)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 19, 150])
@pytest.mark.parametrize("options", [{}, {"include_last_offset": True, "padding_idx": -2}, {"max_norm": 1.0}], ids=str)
def test_ragged_bags(options, width, dtype, mode):
    def program(t):
        t.manual_seed(0)
        table, index = normal(t, 40, width, dtype=dtype, requires_grad=True), t.randint(40, (3000,)).int()
        offsets = t.cat([t.tensor([0, 0]), t.randint(3000, (200,)).sort().values, t.tensor([3000])]).int()
        result = bagged(t, index, table, offsets, mode=mode, **options)
        return result, gradients(t, result, [table])

    agree(program)


def test_the_first_of_equal_maxima_gets_the_gradient():
    def program(t):
        table = normal(t, 6, 21).round().requires_grad_()
        result = bagged(t, t.tensor([[5, 1, 2, 1], [0, 3, 4, 5]]), table, mode="max")
        return result, gradients(t, result, [table])

    agree(program)


def test_weights_have_gradients_of_every_order():
    """PyTorch's bags have no second derivative, so this compares with its plain indexing."""

    def program(t):
        table, weights = (normal(t, *shape, dtype="float64", requires_grad=True) for shape in [(6, 5), (2, 3)])
        index = t.tensor([[5, 1, 1], [0, 3, 5]])
        if t is numbagrad:
            result = bagged(t, index, table, mode="sum", per_sample_weights=weights, padding_idx=3)
        else:
            result = (table[index] * (weights * (index != 3))[..., None]).sum(1)
        first = gradients(t, result.square(), [table, weights], create_graph=True)
        return result, first, gradients(t, first, [table, weights])

    agree(program)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [numbagrad.bfloat16, numbagrad.float16], ids=str)
def test_a_16_bit_table_is_summed_in_float32(dtype, mode):
    table, index = normal(numbagrad, 9, 37).to(dtype), numbagrad.arange(900).view(3, 300) % 7
    expected = bagged(numbagrad, index, table.float(), mode=mode).to(dtype)
    assert_same(bagged(numbagrad, index, table, mode=mode).float(), expected.float(), 0)


@pytest.mark.parametrize("mode", MODES)
def test_bad_indices_and_offsets(mode):
    def program(t, index, offsets):
        return bagged(t, t.tensor(index), normal(t, 3, 2), t.tensor(offsets), mode=mode)

    for bad in (3, -1):
        assert str(bad) in both_raise(lambda t, bad=bad: program(t, [0, bad], [0]))
    assert "offsets" in both_raise(lambda t: program(t, [0, 1], [1]))
    assert "offsets" in both_raise(lambda t: program(t, [0, 1], [0, 3]))
    for offsets in ([0, 2, 1], [0, -1], [0, 5, 1]):
        with pytest.raises(RuntimeError, match="offsets must rise"):
            program(numbagrad, [0, 1], offsets)
