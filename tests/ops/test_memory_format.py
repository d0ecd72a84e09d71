"""Results lie in memory as PyTorch's do, so that `view` works where it does there, and dropout draws the same masks."""

import pytest

from tests.oracle import LIBRARIES, agree, assert_same, gradients, normal


def channels_last(x):
    return x.movedim(1, -1).clone(memory_format=library_of(x).contiguous_format).movedim(-1, 1)


def library_of(x):
    return next(library for library in LIBRARIES if isinstance(x, library.Tensor))


FORMS = {
    "contiguous": lambda x: x,
    "channels_last": channels_last,
    "with gaps": lambda x: channels_last(x)[..., 2:],
    "transposed": lambda x: x.mT,
    "one photograph": lambda x: channels_last(x)[0].unsqueeze(0),
}


def spacing(x):
    return [stride for stride, extent in zip(x.stride(), x.shape, strict=True) if extent > 1]


def assert_same_order(program):
    ours, theirs = map(program, LIBRARIES)
    assert list(map(spacing, ours)) == list(map(spacing, theirs))
    assert_same(ours, theirs)


@pytest.mark.parametrize("orders", ["input", "weight", "upstream"])
@pytest.mark.parametrize("transposed", ["", "_transpose"])
@pytest.mark.parametrize(
    ("x", "kernel", "groups", "dtype"),
    [
        ((2, 8, 9), 3, 1, "float32"),
        ((2, 8, 9), 1, 1, "float32"),
        ((2, 8, 5, 6), 1, 1, "float32"),
        ((2, 8, 5, 6), 3, 2, "float32"),
        ((2, 8, 5, 6), 3, 8, "float32"),
        ((2, 8, 5, 6), 2, 1, "float64"),
        ((3, 24, 18, 17), 3, 1, "float32"),
        ((2, 8, 4, 5, 6), 3, 1, "float32"),
        ((1, 8, 4, 5, 6), 3, 1, "float32"),
        ((1, 8, 4, 5, 6), 4, 1, "float32"),
        ((1, 8, 51, 51, 3), 3, 1, "float32"),
        ((2, 8, 4, 5, 6), 3, 1, "float64"),
    ],
)
def test_convolutions(x, kernel, groups, dtype, transposed, orders):
    def program(library):
        def tensor(name, *shape):
            values = normal(library, *shape, dtype=dtype)
            return (channels_last(values) if name == orders else values).requires_grad_()

        leaves = tensor("input", *x), tensor("weight", x[1], x[1] // groups, *[kernel] * len(x[2:]))
        y = getattr(library, f"conv{transposed}{len(x) - 2}d")(*leaves, groups=groups)
        return y, *library.autograd.grad(y, leaves, tensor("upstream", *y.shape))

    assert_same_order(program)


WITH_GRADIENTS = [
    lambda F, x: F.max_pool2d(x, 2),
    lambda F, x: F.avg_pool2d(x, 2),
    lambda F, x: F.adaptive_avg_pool2d(x, (2, 3)),
    lambda F, x: F.group_norm(x, 2),
    lambda F, x: F.batch_norm(x, None, None, training=True),
    lambda F, x: F.interpolate(x, scale_factor=2),
    lambda F, x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    lambda F, x: F.interpolate(x, scale_factor=2, mode="bicubic"),
    lambda F, x: F.pad(x, (1, 1, 1, 1), "reflect"),
    lambda F, x: F.pad(x, (1, 1, 1, 1), "circular"),
    lambda F, x: F.pixel_shuffle(x, 2),
    lambda F, x: F.pixel_unshuffle(x, 2),
]
OTHERS = [
    lambda F, x: F.interpolate(F.adaptive_avg_pool2d(x, 1), (3, 4)),
    lambda F, x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    lambda F, x: F.batch_norm(x, x.new_zeros(8), x.new_ones(8)),
    lambda F, x: F.instance_norm(x),
    lambda F, x: F.rms_norm(x, x.shape[2:]),
    lambda F, x: F.pad(x, (1, 1)),
    lambda F, x: F.pad(x, (-1, 0)),
    lambda F, x: F.pad(x, (1,) * 6, "replicate"),
    lambda F, x: F.channel_shuffle(x, 2),
    lambda F, x: F.rrelu(x.abs() + 1, training=True),
    lambda F, x: library_of(x).cat([x[:, :3], x], 1),
    lambda F, x: library_of(x).stack([x, x], 1),
    lambda F, x: x.roll(1, 2),
    lambda F, x: x.to(memory_format=library_of(x).channels_last),
    lambda F, x: x.to(memory_format=library_of(x).contiguous_format),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("function", WITH_GRADIENTS + OTHERS)
def test_other_layers(function, form):
    assert_same_order(lambda library: [function(library.nn.functional, FORMS[form](normal(library, 2, 8, 4, 6)))])


@pytest.mark.parametrize("forms", [("contiguous", "channels_last"), ("channels_last", "contiguous")])
@pytest.mark.parametrize("function", WITH_GRADIENTS)
def test_gradients_of_other_layers(function, forms):
    def program(library):
        x = FORMS[forms[0]](normal(library, 2, 8, 4, 6)).requires_grad_()
        y = function(library.nn.functional, x)
        return library.autograd.grad(y, x, FORMS[forms[1]](normal(library, *y.shape, seed=1)))

    assert_same_order(program)


@pytest.mark.parametrize("first", [(1, 8, 3), (3, 8, 1)])
def test_a_converted_model_drops_the_same_elements(first):
    def program(library):
        library.manual_seed(0)
        nn = library.nn
        model = nn.Sequential(nn.Conv2d(*first), nn.Dropout(), nn.Conv2d(8, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
        y = model.to(memory_format=library.channels_last)(normal(library, 2, first[0], 9, 8))
        assert y.is_contiguous(memory_format=library.channels_last)
        return y, gradients(library, y, [model[0].weight, model[2].weight])

    agree(program)


@pytest.mark.parametrize("shape", [(2, 5, 4, 1), (2, 1, 1, 3), (1, 5, 1, 3), (2, 5, 1, 3)])
@pytest.mark.parametrize(
    "step",
    [
        lambda x: x / 255,
        lambda x: 1 - x,
        lambda x: x - x[0],
        lambda x: x + x,
        lambda x: x.clamp(0, 1),
        lambda x: x * (x > 0),
        lambda x: x[[1, 0] if len(x) > 1 else [0]],
        lambda x: x[:, [0]],
    ],
)
def test_axes_of_size_one_decide_a_later_mask(shape, step):
    def program(t):
        t.manual_seed(0)
        x = step(normal(t, *shape).permute(0, 3, 1, 2))
        return x.stride(), t.nn.functional.dropout(t.conv2d(x, normal(t, 4, x.shape[1], 1, 1)))

    agree(program)
