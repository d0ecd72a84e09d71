"""Compiled inference keeps images channels-last between convolutions, and nothing outside can tell."""

import pytest

import numbagrad as ng
import numbagrad.nn.functional as F
from numbagrad import nn
from numbagrad.compiler.passes import channels
from numbagrad.vision import models
from tests.compiler.twins import same_compiled


@pytest.fixture
def turned(monkeypatch):
    """The buffers whose order the pass has changed."""
    slots, choose = [], channels._to_turn

    def noting(draft):
        slots.extend(chosen := choose(draft))
        return chosen

    monkeypatch.setattr(channels, "_to_turn", noting)
    return slots


def infers_the_same(make, *shape):
    """The weights change between calls, by a way that no version counter sees."""

    def scenario(wrap):
        model, function = make()
        run, results = wrap(function), []
        for _ in range(4):
            with ng.no_grad():
                outputs = run(ng.randn(shape))
            results += [(y, y.stride()) for y in outputs]
            for tensor in model.state_dict().values():
                tensor.numpy()[...] *= 2
        return results

    same_compiled(scenario)


def between_pointwise(middle):
    def make():
        first, norm, last = nn.Conv2d(5, 37, 1), nn.BatchNorm2d(37).eval(), nn.Conv2d(37, 7, 1)
        layers = nn.ModuleList([first, norm, nn.Conv2d(37, 37, 3, 2, 1, groups=37), nn.Conv2d(37, 37, 3, padding=1)])

        def function(x):
            y, *others = middle(norm(first(x)).relu_(), *layers[2:])
            return last(y), *others

        return nn.ModuleList([layers, last]), function

    return make


def write_a_corner(x, depthwise, dense):
    x[:, 3:9, 1:, :4] += x[:, 10:16, :-1, 2:6]
    return (x,)


def through_a_flat_view(x, depthwise, dense):
    x.view(-1)[::3] = 0
    return (x,)


FREE = {
    "depthwise": lambda x, depthwise, dense: [F.relu6(depthwise(x))],
    "residual": lambda x, depthwise, dense: [x + dense(x).relu()],
    "squeeze and excite": lambda x, depthwise, dense: [x * x.mean((2, 3), keepdim=True).sigmoid()],
    "padding": lambda x, depthwise, dense: [depthwise(F.pad(x, (0, 1, 0, 1)))],
    "concatenation": lambda x, depthwise, dense: [ng.cat([x[:, 20:], -x[:, :20]], 1)],
}
OTHERS = {
    "a corner written": write_a_corner,
    "returned": lambda x, depthwise, dense: [depthwise(x), x],
    "a flat view": through_a_flat_view,
    "transposed": lambda x, depthwise, dense: [x.mT.contiguous()],
    "pooled": lambda x, depthwise, dense: [F.max_pool2d(x, 2)],
    "dropout": lambda x, depthwise, dense: [F.dropout(x)],
    "positions": lambda x, depthwise, dense: [x.tril() + x.flip(1), x.argmax(1)],
    "statistics": lambda x, depthwise, dense: [F.group_norm(x, 1).softmax(1)],
}


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("name", FREE | OTHERS)
def test_steps_between_pointwise_convolutions(name, batch, turned):
    infers_the_same(between_pointwise((FREE | OTHERS)[name]), batch, 5, 23, 22)
    assert turned or name in OTHERS


def test_a_whole_network(turned):
    def scenario(wrap):
        model = models.resnet50(num_classes=5)
        with ng.no_grad():
            for _ in range(3):  # so that the running statistics keep activations from vanishing
                model(ng.randn(2, 3, 64, 64))
            run = wrap(model.eval())
            return [run(ng.randn(1, 3, 64, 64)) for _ in range(3)]

    same_compiled(scenario)
    assert turned
