"""Storage that moves, storage that processes share, and `.data` set between the two passes."""

import multiprocessing
import random
import resource
import weakref

import numpy as np
import pytest

import numbagrad
from numbagrad.runtime import abi
from tests.oracle import agree, both_raise, flatten, gradients, normal
from tests.runtime.children import in_child, on_linux

MOVES = {
    "share_memory_": lambda lib, x: x.share_memory_(),
    "share .data": lambda lib, x: x.data.share_memory_(),
    "share a view": lambda lib, x: x[1].share_memory_(),
    "share the storage": lambda lib, x: x.untyped_storage().share_memory_(),
    "resize_": lambda lib, x: x.resize_(99),
    "resize_ twice": lambda lib, x: x.resize_(7).resize_(9).resize_(999),
    "resize .data": lambda lib, x: x.data.resize_(99),
    "resize a view": lambda lib, x: x[1].resize_(99),
    "resize the storage": lambda lib, x: x.untyped_storage().resize_(400),
    "empty and refill": lambda lib, x: x.untyped_storage().resize_(0).resize_(24),
    "out": lambda lib, x: lib.add(lib.ones(50), 1, out=x),
    "set_": lambda lib, x: lib.empty(0).set_(x.untyped_storage(), 2, (5, 5)),
}


@pytest.mark.filterwarnings("ignore:An output with one or more elements")
@pytest.mark.parametrize("move", MOVES)
def test_every_tensor_follows_its_storage(move):
    def program(lib):
        x = lib.arange(6.0).view(2, 3).clone()
        others = [x[1], x.t(), x.detach(), x.data, x.data[0].data, lib.nn.Parameter(x), lib.empty(0).set_(x)]
        MOVES[move](lib, x)
        x.fill_(7)
        others[0].add_(1)
        return others, x, [(y.is_shared(), y.untyped_storage().nbytes()) for y in others]

    agree(program)


def test_a_state_dict_follows_a_module_into_shared_memory():
    model = numbagrad.nn.Linear(1, 1).double()
    state = model.state_dict()
    model.share_memory().weight.data.fill_(9)
    assert state["weight"].item() == 9 and state["bias"].is_shared()


def test_sharing_between_the_passes_changes_no_gradient():
    def program(lib):
        x = normal(lib, 3, requires_grad=True)
        y = (x * x[:1]).exp()
        x.share_memory_(), y.share_memory_()
        return gradients(lib, y, [x])

    agree(program)


def test_set_is_no_write_to_its_source():
    def program(lib):
        x = normal(lib, 3, requires_grad=True)
        y = x.exp()
        lib.empty(0).set_(y.detach())
        return gradients(lib, y, [x])

    agree(program)


def test_aliases_come_and_go_in_any_order():
    rng, x, aliases = random.Random(0), numbagrad.zeros(1), []
    for step in range(200):
        aliases.append(rng.choice([x, *aliases]).data)
        if rng.random() < 0.6:
            del aliases[rng.randrange(len(aliases))]
        rng.choice([x, *aliases]).data.resize_(step + 2).fill_(step)
        assert {alias.item() for alias in (x, *aliases)} == {step}


@pytest.mark.parametrize("move", ["share_memory_", "resize_"])
def test_arrays_keep_the_memory_that_a_storage_left(move):
    x = numbagrad.ones(2, 3).resize_(8).fill_(1)
    array = x.numpy()
    MOVES[move](numbagrad, x).zero_()
    del x
    clutter = [numbagrad.zeros(8) for _ in range(20)]
    assert array.tolist() == [1] * len(clutter[0])


def test_memory_that_nothing_else_holds_is_freed_by_a_move():
    array = np.ones(3)
    x, watch = numbagrad.from_numpy(array), weakref.ref(array)
    del array
    assert x.share_memory_().tolist() == [1, 1, 1] and watch() is None


def test_growing_bit_by_bit_takes_linear_memory():
    x = numbagrad.zeros(1000)
    view, before = x[:1], abi.state.live_bytes
    for length in range(2000, 200_000, 1000):
        x.resize_(length)
    assert abi.state.live_bytes - before < 5 * x.nbytes and view.data_ptr() == x.data_ptr()


def test_a_tensor_that_has_lost_its_memory_raises():
    x = numbagrad.ones(100)
    x.untyped_storage().resize_(8)
    with pytest.raises(RuntimeError, match="no longer"):
        x.sum()
    with pytest.raises(RuntimeError, match="not resizable"):
        numbagrad.ones(1).share_memory_().resize_(2)


def send_and_exit(queue):
    queue.put(numbagrad.arange(6.0)[2::2])


@on_linux
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_tensor_that_is_sent_becomes_shared():
    x, y = numbagrad.zeros(3), numbagrad.zeros(3)
    process = multiprocessing.get_context("spawn").Process(target=numbagrad.zero_, args=(x.add_(1)[1:],))
    process.start()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(numbagrad.zero_, (y.add_(1)[:1],))
    process.join()
    assert (x.tolist(), y.tolist()) == ([1, 0, 0], [0, 1, 1])


@on_linux
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_tensor_arrives_after_its_sender_has_gone():
    context = multiprocessing.get_context("fork")
    process = context.Process(target=send_and_exit, args=(queue := context.SimpleQueue(),))
    process.start()
    process.join()
    assert queue.get().tolist() == [2, 4]


def receive_many():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    receiver, sender = multiprocessing.Pipe()
    received = []
    for i in range(100):
        sender.send(numbagrad.tensor(i))
        received.append(receiver.recv())
    assert [x.item() for x in received] == list(range(100))
    assert received[0].is_shared() and not received[-1].is_shared()


@on_linux
def test_sending_does_not_use_up_the_descriptors():
    in_child(receive_many)


def functional(name, *args, **kwargs):
    return lambda lib, *tensors: getattr(lib.nn.functional, name)(*tensors, *args, **kwargs)


def saving_its_inputs(lib, x, w):
    class Product(lib.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, grad):
            a, b = ctx.saved_tensors
            return grad * b, grad * a

    return Product.apply(x, w)


RANKS = [(3,), (3, 3), (2, 3, 3)]
PRODUCTS = {
    "mul": (lambda lib, x, w: x * w, (3, 3), (3, 3)),
    "function": (saving_its_inputs, (3, 3), (3, 3)),
    "bmm": (lambda lib, x, w: x.bmm(w), (2, 3, 3), (2, 3, 3)),
    "mv": (lambda lib, x, w: x.mv(w), (3, 3), (3,)),
    "einsum": (lambda lib, x, w: lib.einsum("ij,kj", x, w), (3, 3), (3, 3)),
    "tensordot": (lambda lib, x, w: lib.tensordot(x, w, 1), (3, 3), (3, 3)),
    "inner": (lambda lib, x, w: x.inner(w), (3, 3), (3, 3)),
    "kron": (lambda lib, x, w: x.kron(w), (3, 3), (3, 3)),
    "conv2d": (functional("conv2d"), (1, 2, 4, 4), (2, 2, 3, 3)),
    **{f"linear {len(a)}": (functional("linear"), a, (3, 3)) for a in RANKS},
    **{f"matmul {len(a)} {len(b)}": (lambda lib, x, w: x @ w, a, b) for a in RANKS for b in RANKS},
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("position", [0, 1])
def test_data_is_set_between_the_passes(name, position):
    def program(lib):
        function, *shapes = PRODUCTS[name]
        inputs = [normal(lib, *shape, requires_grad=True, seed=i) for i, shape in enumerate(shapes)]
        result = function(lib, *inputs)
        inputs[position].data = inputs[position].data - 5
        first = gradients(lib, result, inputs, create_graph=True)
        return first, gradients(lib, first, inputs) if name.startswith("linear") else ()

    agree(program)


def there_and_back(w):
    data, w.data = w.data, w.data.new_empty(0)
    w.data = data * 10


CHANGES = {
    "strides": lambda w: setattr(w, "data", (w.data * 10).t()),
    "transposed": lambda w: setattr(w, "data", w.data.t()),
    "there and back": there_and_back,
    "set_ of .data": lambda w: w.data.set_(w.data * 10),
    "resize_ of .data": lambda w: w.data.resize_(50).zero_(),
}


@pytest.mark.parametrize("name", ["mul", "function", "linear 2", "matmul 2 2"])
@pytest.mark.parametrize("change", CHANGES)
def test_data_is_given_another_layout_between_the_passes(name, change):
    def program(lib):
        x, w = (normal(lib, 3, 3, seed=i).clone().requires_grad_() for i in range(2))
        result = PRODUCTS[name][0](lib, x, w)
        CHANGES[change](w)
        (result * normal(lib, 3, 3)).sum().backward()
        return x.grad, w.grad

    agree(program)


@pytest.mark.parametrize("first", [0, 1])
def test_another_layout_hides_no_write(first):
    def program(lib):
        x, w = normal(lib, 3, 3, requires_grad=True), normal(lib, 3, 3)
        result, steps = x * w, [lambda w: w.add_(1), CHANGES["strides"]]
        steps[first](w), steps[1 - first](w)
        result.sum().backward()

    assert "inplace" in both_raise(program)


MODULES = {
    "RNN": ((3, 4), (5, 2, 3)),
    "GRU": ((3, 4), (5, 2, 3)),
    "LSTM": ((3, 4), (5, 2, 3)),
    "RNNCell": ((3, 4), (2, 3)),
    "GRUCell": ((3, 4), (2, 3)),
    "LSTMCell": ((3, 4), (2, 3)),
    "Conv1d": ((2, 2, 2), (2, 2, 5)),
    "ConvTranspose2d": ((2, 2, 2), (2, 2, 3, 3)),
    "BatchNorm1d": ((3,), (4, 3)),
    "LayerNorm": ((3,), (4, 3)),
    "RMSNorm": ((3,), (4, 3)),
    "GroupNorm": ((1, 3), (4, 3, 2)),
    "InstanceNorm1d": ((3, 1e-5, 0.1, True), (2, 3, 4)),
    "PReLU": ((3,), (4, 3)),
    "MultiheadAttention": ((4, 2), (3, 2, 4), (5, 2, 4), (5, 2, 4)),
}


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weights_are_replaced_between_the_passes(name, dtype):
    def program(lib):
        arguments, *shapes = MODULES[name]
        module = getattr(lib.nn, name)(*arguments).to(getattr(lib, dtype))
        inputs = [normal(lib, *shape, dtype=dtype, requires_grad=True, seed=i) for i, shape in enumerate(shapes)]
        for weight in module.parameters():
            weight.data = normal(lib, *weight.shape, dtype=dtype)
        result = flatten(module(*inputs))
        for weight in module.parameters():
            weight.data = weight.data * 0.5
        return gradients(lib, result, [*inputs, *module.parameters()])

    agree(program)
