"""What users' code sees and changes in the middle of a backward pass, on one thread or several."""

import concurrent.futures
import os
import signal
import threading

import pytest

import numbagrad
from numbagrad.core import accumulation
from numbagrad.utils.checkpoint import checkpoint
from tests.autograd.test_function import define, leaf
from tests.oracle import agree, normal
from tests.runtime.children import in_child, on_linux


def triple(grad):
    grad.mul_(3)


def through_hook(t, y):
    y.register_hook(triple)
    return y


def through_function(t, y):
    return define(t, forward=lambda ctx, x: x * 1, backward=lambda ctx, grad: grad.mul_(3))(y)


def through_module(t, y):
    module = t.nn.Identity()
    module.register_full_backward_pre_hook(lambda _, grads: triple(grads[0]))
    return module(y)


AFTERWARDS = {
    "scaled": lambda y, w: (y * 3).sum() + w.sum(),
    "mean": lambda y, w: y.mean() + w.sum(),
    "beside a leaf": lambda y, w: (y + w).square().sum(),
    "beside a later result": lambda y, w: (y + w.sin()).square().sum(),
    "joined": lambda y, w: (y.new_zeros(8).slice_scatter(y, 0, 0, 4).slice_scatter(w, 0, 4, 8) * 2).sum(),
    "indexed twice": lambda y, w: y[0] + y[:2].sum() + w[0],
}


@pytest.mark.parametrize("edit", [through_hook, through_function, through_module])
@pytest.mark.parametrize("afterwards", AFTERWARDS)
def test_an_edit_in_place_reaches_what_it_does_in_pytorch(edit, afterwards):
    def program(t):
        x, w = leaf(t, 4), leaf(t, 4, seed=1)
        AFTERWARDS[afterwards](edit(t, x.exp()), w).backward()
        return x.grad, w.grad

    agree(program)


@pytest.mark.parametrize("edit", [through_hook, through_function])
def test_an_edit_in_place_reaches_the_seed_and_the_results_of_grad(edit):
    def program(t):
        x, w, seed = leaf(t, 4), leaf(t, 4, seed=1), normal(t, 4, dtype="float64")
        return t.autograd.grad(edit(t, x.exp()) + w, [x, w], seed), seed

    agree(program)


@pytest.mark.parametrize("hooked", [0, 1, 2])
def test_a_leaf_hook_edits_a_gradient_that_others_share(hooked):
    def program(t):
        leaves = [leaf(t, 4, seed=i) for i in range(3)]
        leaves[hooked].register_hook(triple)
        (leaves[0] + leaves[1] + leaves[2]).square().sum().backward()
        return [x.grad for x in leaves]

    agree(program)


def test_later_hooks_and_retain_grad_see_an_edit():
    def program(t):
        x, seen = leaf(t, 4), []
        y = through_hook(t, x * 2)
        y.retain_grad()
        y.register_hook(lambda grad: seen.append(grad.clone()))
        (y * 3).sum().backward()
        return x.grad, y.grad, seen

    agree(program)


def test_a_module_hook_finds_its_weights_gradients():
    def program(t):
        first, second, seen = t.nn.Linear(3, 3), t.nn.Linear(3, 3), []
        for weight in (*first.parameters(), *second.parameters()):
            weight.data = normal(t, *weight.shape)
        second.register_full_backward_hook(lambda *_: seen.extend([second.weight.grad * 1, first.weight.grad is None]))
        second(first(normal(t, 2, 3))).square().sum().backward()
        return seen, second.weight.grad, first.weight.grad

    agree(program)


def test_a_leaf_is_hooked_once_however_many_hooks_run_between_its_uses():
    def program(t):
        w, seen = leaf(t, 4), []
        w.register_hook(lambda grad: seen.append(grad.clone()))
        through_hook(t, through_hook(t, w.sin()) * w).mul(w).sum().backward(inputs=[w])
        return w.grad, seen

    agree(program)


def test_hooks_may_run_backward():
    def program(t):
        w, other = leaf(t, 4), leaf(t, 4, seed=1)
        inner, last = (w * other).sum(), other.exp().sum()
        y = w.sin()
        y.register_hook(lambda _: inner.backward())
        w.register_post_accumulate_grad_hook(lambda _: last.backward(retain_graph=True))
        (y * other).sum().backward()
        return w.grad, other.grad

    agree(program)


def on_threads(work, count=4):
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        for future in [pool.submit(work) for _ in range(count)]:
            future.result()


@pytest.mark.parametrize("create_graph", [False, True])
def test_threads_lose_no_gradient(create_graph):
    """Large enough that each sum, and the copy that starts it, lets other threads run."""
    w, seed = numbagrad.zeros(300_000, requires_grad=True), numbagrad.ones(300_000)
    y = w.clone()
    y.retain_grad()
    for _ in range(10):
        w.grad = y.grad = None
        on_threads(lambda: [y.backward(seed, True, create_graph) for _ in range(5)])
        assert (w.grad == 20).all() and (y.grad == 20).all()


def test_threads_share_a_function_and_a_checkpoint():
    barrier = threading.Barrier(2, timeout=60)

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    def backward(ctx, grad):
        barrier.wait()
        return 2 * grad * ctx.saved_tensors[0]

    x, square = numbagrad.ones(3, requires_grad=True), define(numbagrad, forward=forward, backward=backward)
    y = checkpoint(lambda x: square(square(x)), square(x), use_reentrant=False).sum()
    on_threads(lambda: [y.backward(retain_graph=True) for _ in range(20)], 2)
    assert x.grad.tolist() == [8 * 40] * 3


def fork_beside_a_sum():
    x = numbagrad.ones(1, requires_grad=True)
    x.backward()
    holder = threading.Thread(target=accumulation.lock.acquire)
    holder.start()
    holder.join()
    if not (child := os.fork()):
        signal.alarm(120)
        x.backward()
        os._exit(x.grad.item() != 2)
    assert os.waitpid(child, 0)[1] == 0


@on_linux
def test_a_child_forked_while_another_thread_accumulates():
    in_child(fork_beside_a_sum)
