"""Lazy layers, averaged models, grid sampling and other names that scripts reach for."""

import collections
import importlib
import typing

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
@pytest.mark.parametrize(
    ("mode", "sizes"), [("bilinear", (4, 5)), ("nearest", (4, 5)), ("bicubic", (4, 5)), ("bilinear", (2, 4, 3))]
)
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


LAYERS = {
    "lp_pool": lambda nn, x: nn.LPPool2d(2, (2, 3), 2, ceil_mode=True)(x.relu()),
    "lp_pool_infinite": lambda nn, x: nn.LPPool1d(float("inf"), 2)(x[0]),
    "unpool": lambda nn, x: nn.MaxUnpool2d(2)(*nn.MaxPool2d(2, return_indices=True)(x), output_size=x.shape),
    "shuffle": lambda nn, x: nn.ChannelShuffle(2)(x),
    "lazy_transposed": lambda nn, x: nn.LazyConvTranspose2d(2, 3, 2)(x, output_size=(10, 11)),
    "synchronised": lambda nn, x: nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.BatchNorm2d(6)))(x),
    "adaptive": lambda nn, x: nn.AdaptiveLogSoftmaxWithLoss(5, 5, [1, 3], 2.0)(x[0, 0], x[1, 0].argmax(1)),
    "adaptive_all": lambda nn, x: nn.AdaptiveLogSoftmaxWithLoss(5, 9, [2, 5], 2.0, True).log_prob(x[0, 0]),
    "base_class": lambda nn, x: (
        nn.modules.conv._ConvNd(5, 2, (1,), (1,), (0,), (1,), False, (0,), 1, True, "zeros").bias
    ),
    "skipped": lambda nn, x: nn.utils.skip_init(nn.Linear, 2, 2).bias.numel() * x.clone().normal_(),
}


@pytest.mark.parametrize("name", LAYERS)
def test_rarer_layers(name):
    def program(lib):
        lib.manual_seed(0)
        x = normal(lib, 2, 6, 4, 5, requires_grad=True)
        y = LAYERS[name](lib.nn, x)
        return y, gradients(lib, y, [x])

    agree(program)


def test_what_is_computed_from_a_buffer_is_no_buffer():
    def program(lib):
        module = lib.nn.Module()
        module.kept, module.unsaved = lib.nn.Buffer(lib.ones(2)), lib.nn.Buffer(lib.ones(2), persistent=False)
        module.kept, module.plain = module.kept + 1, module.unsaved * 2
        return list(module.state_dict()), list(module.double().buffers()), repr(module.unsaved)

    agree(program)


@pytest.mark.filterwarnings("ignore:This overload")
def test_the_older_order_of_arguments():
    def program(lib):
        x, y = normal(lib, 3, 3), normal(lib, 3, 3, seed=1)
        return x.add(2, y).add_(-0.1, y).sub_(3, y).addcmul_(0.5, y, x).addcdiv_(0.1, x, y).addmm_(2, -3, x, y)

    agree(program)


def test_foreach_with_numbers():
    def program(lib):
        xs = [normal(lib, 2), normal(lib, 3)]
        lib._foreach_maximum_(xs, [x * 2 for x in xs])
        lib._foreach_addcmul_(xs, xs, xs, lib.tensor([2.0, 3.0]))
        return lib._foreach_addcdiv(xs, xs, xs, [1, 2]), lib._foreach_minimum(xs, 0.5), lib._foreach_pow(2.0, xs)

    agree(program)


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_storage():
    def program(lib):
        x = normal(lib, 2, 3)
        memory = x[1].storage()
        memory[0] = 7
        return x, memory.size(), memory.tolist(), memory[2], memory.data_ptr() == x.data_ptr(), x.is_set_to(x[:])

    agree(program)


def test_trees():
    def program(lib):
        trees = importlib.import_module(f"{lib.__name__}.utils._pytree")
        tree = {"b": [1, (2, None)], "a": collections.namedtuple("Pair", "x y")(3, collections.OrderedDict(z=4))}
        leaves, spec = trees.tree_flatten(tree)
        summed = trees.tree_map(lambda x, y: x and x + y, tree, dict(reversed(tree.items())))
        return repr([leaves, trees.tree_unflatten(leaves[::-1], spec), summed, trees.tree_map_only(int, str, tree)])

    agree(program)


def test_programs_can_import_what_they_do_not_use():
    from numbagrad.distributed.fsdp import FullyShardedDataParallel
    from numbagrad.nested import nested_tensor
    from numbagrad.nn.utils.weight_norm import WeightNorm, weight_norm
    from numbagrad.optim.adamw import AdamW

    assert (AdamW, weight_norm) == (numbagrad.optim.AdamW, numbagrad.nn.utils.weight_norm)
    assert not isinstance(WeightNorm, FullyShardedDataParallel)
    assert not hasattr(numbagrad.nested, "nested_tensor")
    with numbagrad.profiler.record_function("label"):
        for function in (nested_tensor, numbagrad.cuda.FloatTensor):
            with pytest.raises(NotImplementedError, match=function.__name__):
                function(numbagrad.ones(2))


@pytest.mark.slow
def test_grid_sample_far_outside_and_to_second_order():
    grid = [[[[float("inf"), 0.0], [0.0, -1e30], [1.25, 0.1], [-1.0, 1.0]]]]
    agree(
        lambda lib: lib.nn.functional.grid_sample(normal(lib, 1, 2, 3, 4), lib.tensor(grid), align_corners=False)[
            ..., 1:
        ]
    )
    inputs = [normal(numbagrad, *shape, dtype="float64", requires_grad=True) for shape in [(1, 2, 3, 4), (1, 1, 3, 2)]]
    assert numbagrad.autograd.gradgradcheck(numbagrad.nn.functional.grid_sample, inputs)


def test_results_have_the_strides_that_view_and_dropout_rely_on():
    def program(lib):
        x = normal(lib, 2, 3, 4)
        return lib.nn.BatchNorm1d(4)(x.mT).stride(), lib.einsum("bts,bcs->bct", x, x[:, :2]).stride()

    agree(program)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("padding", [[0, 1, 1], [1, 0, 0]])
def test_an_encoder_in_inference_zeroes_trailing_padding(padding):
    def program(lib):
        lib.manual_seed(0)
        encoder = lib.nn.TransformerEncoder(lib.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
        with lib.no_grad():
            return encoder(normal(lib, 2, 3, 4), src_key_padding_mask=lib.tensor([padding, [0, 0, 0]]).bool())

    agree(program)


def test_a_subclass_may_have_slots():
    def program(t):
        tagged, w = type("Tagged", (t.Tensor,), {"__slots__": ("tag",)}), t.ones(2, requires_grad=True)
        x = (w * 2).as_subclass(tagged)
        x.tag = 3
        (x * tagged([1.0, 2.0])).sum().backward()
        return x.tag, type(x + 1) is tagged, w.grad

    agree(program)


def test_flags_set_a_backend_for_a_block():
    def program(t):
        cudnn = t.backends.cudnn
        with cudnn.flags(benchmark=True), t.backends.mkldnn.flags():
            inside = cudnn.enabled, cudnn.benchmark, cudnn.deterministic, t.backends.mkldnn.enabled
        return inside, cudnn.enabled, cudnn.benchmark, t.backends.mkldnn.enabled

    agree(program)


def test_what_libraries_introspect():
    x = numbagrad.ones(1)
    assert x.float()._cdata == x._cdata != x.detach()._cdata
    assert "indexing" in numbagrad.meshgrid.__kwdefaults__
    assert typing.get_type_hints(numbagrad.nn.MSELoss(), globalns={})["training"] is bool
