"""Tensors beside NumPy, DLPack, pickle, copy and matplotlib, and as a base class."""

import copy
import multiprocessing
import pickle
import weakref

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import numbagrad
from numbagrad.testing import assert_close
from tests.oracle import agree, assert_same, both_raise, normal


class Metres(numbagrad.Tensor):
    pass


def test_numpy_sees_tensors():
    x = numbagrad.arange(6.0).view(2, 3)
    assert np.shares_memory(np.asarray(x.T), x.numpy())
    assert not np.shares_memory(np.array(x), x.numpy())
    agree(lambda lib: [np.asarray(lib.ones(2), "int8"), np.array([lib.tensor(1.0), lib.tensor(2.0)])])
    agree(lambda lib: [np.stack([lib.ones(2)] * 2), np.allclose(lib.ones(2), 1), np.arange(5)[lib.tensor([1, 3])]])
    both_raise(lambda lib: np.asarray(lib.ones(2, requires_grad=True)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_arrays_mix_with_tensors():
    def program(lib):
        x = normal(lib, 3)
        results = [x * np.ones(3), np.float32(2) * x, np.float64(2) - x, x / np.int64(2), np.exp(x), x > np.float64(0)]
        assert all(isinstance(y, lib.Tensor) for y in results)
        return results

    agree(program)


def test_dlpack_shares_memory_both_ways():
    ours = numbagrad.zeros(2, 3).T
    torch.from_dlpack(ours).add_(1)
    torch.from_dlpack(numbagrad.to_dlpack(ours)).add_(1)
    assert_same(np.from_dlpack(ours), np.full((3, 2), 2, "float32"))
    theirs = torch.zeros(4, dtype=torch.int16)
    numbagrad.from_dlpack(theirs[::2]).add_(1)
    numbagrad.from_dlpack(torch.to_dlpack(theirs)).add_(1)
    assert theirs.tolist() == [2, 1, 2, 1]
    both_raise(lambda lib: np.from_dlpack(lib.ones(1, requires_grad=True)))


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickle(protocol):
    x = numbagrad.arange(12.0).view(3, 4)
    tagged = x.as_subclass(Metres)
    tagged.note = "long"
    kinds = [x.T, x[1:, ::2], x[:0], x.sum(), x.bfloat16(), x.expand(2, 3, 4), numbagrad.nn.Parameter(x), tagged]
    for original, loaded in zip(kinds, pickle.loads(pickle.dumps(kinds, protocol)), strict=True):
        assert_close(loaded, original, check_stride=True, allow_subclasses=False)
        assert (loaded.requires_grad, vars(loaded)) == (original.requires_grad, vars(original))
    others = [x.dtype, x.shape, x.device, numbagrad.channels_last, numbagrad.FloatTensor]
    assert pickle.loads(pickle.dumps(others, protocol)) == others


def test_a_damaged_pickle_cannot_reach_past_its_bytes():
    rebuild, (cls, memory, *rest), _ = numbagrad.ones(4).__reduce_ex__(2)
    with pytest.raises(RuntimeError, match="out of bounds"):
        rebuild(cls, memory[:-1], *rest)


def test_copies_share_what_pytorchs_share():
    def program(lib):
        x, leaf = lib.zeros(4), lib.ones(2, requires_grad=True)
        leaf.sum().backward()
        whole, part, weight, twin = copy.deepcopy([x, x[2:], lib.nn.Parameter(x), leaf])
        part += 1
        copy.copy(x).add_(5)
        return x, whole, weight, twin.grad, isinstance(weight, lib.nn.Parameter), twin.requires_grad

    agree(program)
    both_raise(lambda lib: copy.deepcopy(lib.ones(1, requires_grad=True) * 2))


def test_a_forked_process_writes_to_shared_memory():
    shared, private = numbagrad.zeros(3).share_memory_(), numbagrad.zeros(3)
    shared.add_(1)
    process = multiprocessing.get_context("fork").Process(target=lambda: (shared.add_(1), private.add_(1)))
    process.start()
    process.join()
    assert (shared.tolist(), private.tolist(), shared[1:].is_shared()) == ([2] * 3, [0] * 3, True)


def test_matplotlib_plots_tensors():
    axes, x = Figure().subplots(), numbagrad.linspace(0, 1, 5)
    (line,) = axes.plot(x, x * x)
    (losses,) = axes.plot(list(x))
    assert_same([line.get_xydata()[:, 1], losses.get_xydata()[:, 1]], [(x * x).double(), x.double()])
    assert axes.imshow(numbagrad.eye(3)).get_array().shape == (3, 3)
    assert axes.hist(x, bins=2)[0].sum() == len(axes.scatter(x, x).get_offsets())


def test_subclasses_and_attributes():
    x = Metres([1.0, 2.0])
    assert {type(y) for y in (x * 2, x[0], x.view(2, 1), numbagrad.cat([x, x]), x.detach(), copy.deepcopy(x))} == {
        Metres
    }
    assert weakref.ref(x)() is x
    assert {x: 1}[x] == 1


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda lib: (lib.ones(2), lib.ones(2) + 1e-6), {}),
        (lambda lib: (lib.ones(2), lib.ones(2) + 1e-3), {}),
        (lambda lib: (lib.ones(2), lib.ones(2) + 1e-3), {"rtol": 0, "atol": 1e-2}),
        (lambda lib: (lib.ones(2), lib.ones(2)), {"rtol": 0}),
        (lambda lib: (lib.ones(2), lib.ones(1)), {}),
        (lambda lib: (lib.ones(2), lib.ones(2).double()), {}),
        (lambda lib: (lib.ones(2), lib.ones(2).long()), {"check_dtype": False}),
        (lambda lib: (lib.eye(2), lib.eye(2).T), {"check_stride": True}),
        (lambda lib: (lib.tensor(lib.nan), lib.tensor(lib.nan)), {}),
        (lambda lib: (lib.tensor([lib.nan, lib.inf]), lib.tensor([lib.nan, lib.inf])), {"equal_nan": True}),
        (lambda lib: (lib.tensor(2**60), lib.tensor(2**60 + 1)), {}),
        (lambda lib: ({"a": [lib.ones(1), 1.0, None]}, {"a": (lib.ones(1), 1.0 + 1e-9, None)}), {}),
        (lambda lib: ([lib.ones(1)], [lib.ones(1)] * 2), {}),
        (lambda lib: (lib.ones(1), np.ones(1)), {}),
        (lambda lib: (np.ones(2), np.ones(2)), {}),
        (lambda lib: (1, 1.0), {}),
    ],
)
def test_assert_close_judges_as_pytorch_does(make, options):
    def verdict(lib):
        try:
            lib.testing.assert_close(*make(lib), **options)
        except (AssertionError, TypeError, ValueError) as error:
            return type(error)

    assert verdict(numbagrad) is verdict(torch)
