"""Normalisation against PyTorch, on each of its paths."""

import numpy as np
import pytest

import numbagrad
from tests.oracle import LIBRARIES, agree, assert_same, both_raise, gradients, normal

LAYERS = {
    "batch, planes": (lambda nn: nn.BatchNorm2d(3), (5, 3, 7, 5)),
    "batch, planes longer than a block": (lambda nn: nn.BatchNorm1d(2), (3, 2, 9001)),
    "batch, no planes": (lambda nn: nn.BatchNorm1d(19), (33, 19)),
    "batch, cumulative": (lambda nn: nn.BatchNorm1d(3, momentum=None, bias=False), (4, 3, 16)),
    "batch, untracked": (lambda nn: nn.BatchNorm3d(3, affine=False, track_running_stats=False), (1, 3, 2, 3, 4)),
    "batch, tiny planes": (lambda nn: nn.BatchNorm2d(9), (8, 9, 2, 3)),
    "batch, centred by a sample": (lambda nn: nn.BatchNorm1d(19), (3500, 19)),
    "group, tiny planes": (lambda nn: nn.GroupNorm(2, 6), (3, 6, 5)),
    "layer": (lambda nn: nn.LayerNorm(37), (9, 41, 37)),
    "layer, two dims": (lambda nn: nn.LayerNorm((4, 8), bias=False), (3, 4, 8)),
    "layer, one huge row": (lambda nn: nn.LayerNorm(270_000), (1, 270_000)),
    "layer, empty": (lambda nn: nn.LayerNorm(3), (0, 3)),
    "rms": (lambda nn: nn.RMSNorm(21), (6, 21)),
    "group": (lambda nn: nn.GroupNorm(2, 6), (3, 6, 5, 7)),
    "instance": (lambda nn: nn.InstanceNorm2d(4, affine=True, track_running_stats=True), (3, 4, 5, 4)),
    "instance, unbatched": (lambda nn: nn.InstanceNorm1d(4), (4, 18)),
    "local response": (lambda nn: nn.LocalResponseNorm(4, alpha=0.5), (2, 7, 5)),
}


def built(library, make, dtype):
    layer = make(library.nn).to(getattr(library, dtype))
    for i, parameter in enumerate(layer.parameters()):
        parameter.data.copy_(normal(library, *parameter.shape, dtype=dtype, seed=i + 1))
    return layer


@pytest.mark.parametrize("name", LAYERS)
def test_training_then_evaluation(name):
    make, shape = LAYERS[name]

    def program(library):
        layer, seen = built(library, make, "float32"), []
        for step, training in enumerate((True, True, False)):
            x = normal(library, *shape, seed=step, requires_grad=True)
            y = layer.train(training)(x)
            seen += [y, gradients(library, y, [x, *layer.parameters()])]
        with library.no_grad():
            return seen, layer(x), layer.state_dict()

    agree(program)
    ours, theirs = [make(library.nn) for library in LIBRARIES]
    assert (repr(ours), list(ours.state_dict())) == (repr(theirs), list(theirs.state_dict()))


@pytest.mark.parametrize("name", ["batch, planes", "layer", "rms", "group"])
def test_second_order(name):
    make, shape = LAYERS[name]

    def program(library):
        layer, x = built(library, make, "float64"), normal(library, *shape, dtype="float64", requires_grad=True)
        leaves = [x, *layer.parameters()]
        first = gradients(library, layer(x).square(), leaves, create_graph=True)
        return first, gradients(library, first, leaves)

    agree(program)


@pytest.mark.parametrize("name", ["batch, planes", "batch, no planes", "layer", "group"])
def test_far_from_zero(name):
    make, shape = LAYERS[name]
    far = normal(numbagrad, *shape) + 1e5

    def results(x):
        y = make(numbagrad.nn)(x.requires_grad_())
        return y, gradients(numbagrad, y, [x])

    assert_same(results(far.clone()), results(far - 1e5))


def test_channels_last_is_kept():
    def program(library):
        x = normal(library, 4, 5, 6, 19).permute(0, 3, 1, 2).requires_grad_()
        y = library.nn.BatchNorm2d(19)(x)
        return y, np.array(y.stride()), gradients(library, y, [x])

    agree(program)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.BatchNorm1d(8), (3, 10, 8)),
        (lambda nn: nn.BatchNorm1d(8), (3, 8)),
        (lambda nn: nn.GroupNorm(2, 8), (3, 10, 8)),
        (lambda nn: nn.InstanceNorm2d(8, track_running_stats=True), (3, 4, 5, 8)),
    ],
)
def test_other_orders_become_contiguous(make, shape, training):
    """Programs go on to take a view of the result."""

    def program(library):
        x = normal(library, *shape).movedim(-1, 1) if len(shape) > 2 else normal(library, *shape[::-1]).t()
        return make(library.nn).train(training)(x).view(-1)

    agree(program)


def test_half_input_with_float_parameters():
    agree(lambda library: library.nn.LayerNorm(19)(normal(library, 4, 19, dtype="float16")))


def test_training_may_follow_evaluation_before_backward():
    def program(library):
        layer, x = library.nn.BatchNorm1d(3), normal(library, 4, 3, requires_grad=True)
        y = layer.train()(x) + layer.eval()(x)
        layer.train()(x)
        return y, gradients(library, y, [x])[0].isfinite()

    agree(program)


def test_checkpoint_without_a_batch_count_loads():
    layer = numbagrad.nn.BatchNorm1d(3)
    old = {name: value + 1 for name, value in layer.state_dict().items() if name != "num_batches_tracked"}
    layer.load_state_dict(old)
    assert layer.running_var.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.BatchNorm1d(3), (1, 3)),
        (lambda nn: nn.BatchNorm1d(3), (2, 4)),
        (lambda nn: nn.BatchNorm1d(3).eval(), (2, 4)),
        (lambda nn: nn.BatchNorm1d(3).double(), (2, 3)),
        (lambda nn: nn.BatchNorm2d(3), (2, 3)),
        (lambda nn: nn.LayerNorm(3), (2, 4)),
        (lambda nn: nn.GroupNorm(2, 4), (2, 6)),
        (lambda nn: nn.GroupNorm(3, 4), (2, 4)),
        (lambda nn: nn.InstanceNorm1d(3), (2, 3, 1)),
        (lambda nn: nn.InstanceNorm1d(3, affine=True), (2, 4, 5)),
    ],
)
def test_invalid_input(make, shape):
    assert both_raise(lambda library: make(library.nn)(normal(library, *shape)))


@pytest.mark.parametrize("name", ["batch, planes longer than a block", "layer"])
def test_any_thread_count_gives_the_same_bits(name):
    (make, shape), usual, seen = LAYERS[name], numbagrad.get_num_threads(), []
    try:
        for threads in (1, 3):
            numbagrad.set_num_threads(threads)
            layer, x = built(numbagrad, make, "float32"), normal(numbagrad, *shape, requires_grad=True)
            y = layer(x)
            seen.append([part.tolist() for part in (y, *gradients(numbagrad, y, [x, *layer.parameters()]))])
    finally:
        numbagrad.set_num_threads(usual)
    assert seen[0] == seen[1]
