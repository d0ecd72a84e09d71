"""Lazy layers, averaged models, grid sampling and other names that scripts reach for."""

import pytest
import torch.nn.attention

import numbagrad
from tests.oracle import agree, both_raise, gradients, normal


def lazy_network(nn):
    return nn.Sequential(nn.LazyConv2d(4, 3, groups=2), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(3))


def test_lazy_layers_train_and_load():
    def program(lib):
        lib.manual_seed(0)
        model, restored, x = lazy_network(lib.nn), lazy_network(lib.nn), normal(lib, 5, 2, 4, 4)
        optimizer = lib.optim.SGD(model.parameters(), 0.1)
        model(x).square().mean().backward()
        optimizer.step()
        restored.load_state_dict(model.state_dict())
        return model.state_dict(), repr(model), restored(x), lib.rand(1)

    agree(program)


@pytest.mark.parametrize("ema", [False, True])
def test_averaged_model(ema):
    def program(lib):
        lib.manual_seed(0)
        swa, model = lib.optim.swa_utils, lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.BatchNorm1d(2))
        averaged = swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.7) if ema else None)
        for seed in range(3):
            model(normal(lib, 4, 3, seed=seed))
            model[0].weight.data.add_(seed)
            averaged.update_parameters(model)
        before = [x.clone() for x in averaged.state_dict().values()]
        swa.update_bn([normal(lib, 4, 3), [normal(lib, 5, 3)]], averaged)
        return before, averaged.state_dict()

    agree(program)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "sizes"), [("bilinear", (4, 5)), ("nearest", (4, 5)), ("bilinear", (2, 4, 3))])
def test_grid_sample(mode, sizes, padding, aligned):
    def program(lib):
        image = normal(lib, 2, 3, *sizes, dtype="float64", requires_grad=True)
        theta = normal(lib, 2, len(sizes), len(sizes) + 1, dtype="float64", requires_grad=True)
        grid = lib.nn.functional.affine_grid(theta, (2, 3, *sizes[::-1]), aligned)
        warped = lib.nn.functional.grid_sample(image, grid, mode, padding, aligned)
        return grid, warped, gradients(lib, warped, [image, theta])

    agree(program)


def test_other_spellings():
    def program(lib):
        x, y = normal(lib, 2, 4), normal(lib, 3)
        lib._foreach_mul_([x, y], 0.5)
        lib._foreach_add_([x, y], [x.clone(), y.clone()], alpha=2)
        with lib.nn.attention.sdpa_kernel(lib.nn.attention.SDPBackend.MATH):
            return lib._foreach_norm([x, y]), lib.layer_norm(x, (4,)), lib.exp_(x), y

    agree(program)
    both_raise(lambda lib: lib._foreach_add([lib.ones(1)], [lib.ones(1)] * 2))


def test_data_parallel_only_wraps():
    ours, theirs = (lib.nn.DataParallel(lib.nn.Linear(2, 1)) for lib in (numbagrad, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert ours(numbagrad.ones(2)).equal(ours.module(numbagrad.ones(2)))
