"""Buffers are reused only when nothing else holds them, however the interpreter counts references."""

import sys

import pytest

import numbagrad
from numbagrad.core import ownership
from numbagrad.core.backward import has_targets, in_backward


@pytest.fixture(params=[0, -1, 1])
def miscount(request, monkeypatch):
    """An interpreter whose counts are off by this much."""
    with monkeypatch.context() as patch:
        if request.param:
            extra = (lambda value: sys.getrefcount(value))(object()) - 2  # what a call in between adds
            patch.setattr(ownership, "getrefcount", lambda value: sys.getrefcount(value) - extra - 1 + request.param)
        assert ownership.check_counts() == (not request.param)
        yield request.param
    ownership.check_counts()


def test_a_gradient_is_copied_unless_it_is_known_to_be_private(miscount):
    x, addresses = numbagrad.ones(3, requires_grad=True), []
    x.register_hook(lambda grad: addresses.append(grad.data_ptr()))
    (x * x.detach()).sum().backward()
    assert (x.grad.data_ptr() == addresses[0]) == (not miscount)


@pytest.mark.parametrize("keep", [lambda grad: grad, numbagrad.Tensor.detach, numbagrad.Tensor.numpy])
def test_a_gradient_that_a_hook_keeps_is_not_added_to(miscount, keep):
    x, kept = numbagrad.ones(3, requires_grad=True), []
    x.register_hook(lambda grad: kept.append(keep(grad)))
    for _ in range(2):
        (x * x.detach()).sum().backward()
    assert (kept[0].tolist(), x.grad.tolist()) == ([1, 1, 1], [2, 2, 2])


def test_an_alias_follows_a_storage_that_grows(miscount):
    x = numbagrad.ones(2)
    alias = x.detach()
    x.resize_(100).fill_(3)
    assert alias.tolist() == [3, 3]


def test_a_pass_knows_its_own_targets_after_an_inner_one():
    x, y, seen = numbagrad.ones((), requires_grad=True), numbagrad.ones((), requires_grad=True), []
    y.register_hook(lambda _: seen.append((in_backward(), has_targets())))

    def hook(_):
        numbagrad.autograd.grad(y, y)
        seen.append((in_backward(), has_targets()))
        raise KeyError

    x.register_hook(hook)
    with pytest.raises(KeyError):
        x.backward()
    assert seen == [(True, True), (True, False)] and not in_backward()
