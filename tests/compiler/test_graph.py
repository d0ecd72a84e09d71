"""A compiled model or loss sits in an ordinary graph."""

import copy

import pytest

import numbagrad as ng
from numbagrad import nn
from tests.compiler.twins import batch, network, same_compiled, state_of
from tests.oracle import assert_same


def test_module_between_uncompiled_layers():
    def scenario(wrap):
        first, model = nn.Linear(6, 6), network(nn.BatchNorm1d(8), nn.Dropout(0.2))
        compiled, outputs = wrap(model), []
        for i in range(8):
            compiled.train(i < 5)
            outputs.append(compiled(first(batch()[0])) + compiled(batch()[0]))
            outputs[-1].square().sum().backward()
        with ng.no_grad():
            outputs += [compiled(batch()[0]) for _ in range(2)]
        assert not outputs[-1].requires_grad
        return outputs, state_of(model), state_of(first)

    same_compiled(scenario)


def test_compiled_module_has_pytorchs_keys_and_copies():
    model = network()
    compiled, x = ng.compile(model), batch()[0]
    assert list(compiled.state_dict()) == ["_orig_mod." + key for key in model.state_dict()]
    twin, expected = copy.deepcopy(compiled), model(x)
    nn.init.zeros_(model[0].weight)
    assert_same([twin(x) for _ in range(3)], [expected] * 3)


def test_argument_computed_from_a_weight_that_is_also_used_inside():
    def scenario(wrap):
        w = ng.randn(4, requires_grad=True)
        function = wrap(lambda h: (h * w).sin().sum())
        return [ng.autograd.grad(function(w.exp() * i), w) for i in range(4)]

    same_compiled(scenario)


def test_unused_result_leaves_its_weights_without_gradient():
    def scenario(wrap):
        a, b = nn.Linear(6, 2), nn.Linear(6, 2)
        function = wrap(lambda x: (nn.functional.dropout(a(x)), b(x).log()))
        for _ in range(6):
            function(batch()[0])[0].sum().backward()
        assert b.weight.grad is None
        return a.weight.grad, ng.rand(2)

    same_compiled(scenario)


def test_gradient_penalty_through_a_compiled_model():
    def scenario(wrap):
        model = network(nn.BatchNorm1d(8), nn.Dropout(0.2))
        function = wrap(lambda x: model(x))
        for _ in range(4):
            x = batch()[0].requires_grad_()
            (slope,) = ng.autograd.grad(function(x).square().sum(), x, create_graph=True)
            slope.square().sum().backward()
        return state_of(model), ng.rand(2)

    same_compiled(scenario, scale=1.0)  # the gradient of a bias before a batch norm is what is left of such terms


def test_value_and_gradient():
    def scenario(wrap):
        def value_and_gradient(x):
            x = x.detach().requires_grad_()
            value = (x.sin() * x).sum()
            return value.detach(), ng.autograd.grad(value, x)[0]

        function = wrap(value_and_gradient)
        return [function(ng.randn(5)) for _ in range(3)]

    same_compiled(scenario)


def test_leaf_argument_receives_its_gradient():
    def scenario(wrap):
        function = wrap(lambda x: (x * x).sum().backward())
        leaves = [ng.randn(3, requires_grad=True) for _ in range(3)]
        for x in leaves * 3:
            function(x)
        return [x.grad for x in leaves]

    same_compiled(scenario)


def test_custom_function():
    class Reverse(ng.autograd.Function):
        scale = 2.0

        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return -Reverse.scale * grad * ctx.saved_tensors[0]

    def scenario(wrap):
        function, grads = wrap(lambda x: Reverse.apply(x.exp()).sum()), []
        for i in range(6):
            Reverse.scale = 2.0 + i // 3
            x = ng.randn(4, requires_grad=True)
            grads.append(ng.autograd.grad(function(x), x))
        return grads

    same_compiled(scenario)


def test_errors_of_the_graph():
    model, x = network(), batch()[0]
    compiled = ng.compile(model, fullgraph=True)
    for _ in range(2):
        loss = compiled(x).sum()
        loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    loss = compiled(x).sum()
    x.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_short_rows_are_fused_when_they_would_leave_the_cache():
    def distances(x):
        return (x[:, None] - x[None]).pow(2).sum(-1)

    compiled, x = ng.compile(distances, fullgraph=True), ng.randn(400, 4, dtype=ng.float64)
    assert_same([compiled(x) for _ in range(3)], [distances(x)] * 3)
    assert compiled.programs[0].arena_bytes < x.nbytes


@pytest.mark.parametrize("dtype", [ng.float32, ng.float64, ng.int64, ng.bool])
def test_arithmetic_on_many_single_numbers(dtype):
    def scenario(wrap):
        def mix(state, numbers):
            total = state.clone()
            for a, b in zip(numbers[:6], numbers[6:], strict=True):
                total = ng.where(a > b, total.sin(), total * 0.5 + a) + (b * 1e6).cos()
            state.copy_(total)
            return total > 0, total.exp().sum()

        compiled, state = wrap(mix), ng.zeros((), dtype=ng.float64)
        return [compiled(state, (2 * ng.randn(12)).to(dtype)) for _ in range(5)], state

    same_compiled(scenario)


def heads(shared):
    trunk, first, second = nn.Linear(6, 6) if shared else nn.Identity(), nn.Linear(6, 2), nn.Linear(6, 2)
    return nn.ModuleList([trunk, first, second]), lambda x: (first(hidden := trunk(x)).tanh(), second(hidden).exp())


@pytest.mark.parametrize("shared", [False, True])
def test_each_head_is_differentiated_and_updated_in_turn(shared):
    def scenario(wrap):
        model, function = heads(shared)
        function = wrap(function)
        for _ in range(5):
            for head, result in zip(model[1:], function(batch()[0]), strict=True):
                result.sum().backward(retain_graph=shared and head is model[1])
                head.weight.detach().sub_(0.01 * head.weight.grad)
        return state_of(model)

    same_compiled(scenario, recordings=1)


def test_a_shared_trunk_is_freed_by_the_first_head():
    function = ng.compile(heads(shared=True)[1], fullgraph=True)
    for _ in range(4):
        first, second = function(batch()[0])
        first.sum().backward()
        with pytest.raises(RuntimeError, match="second time"):
            second.sum().backward()


def test_a_pass_frees_and_checks_only_what_it_uses():
    def scenario(wrap):
        a, b, grads = ng.randn(4, requires_grad=True), ng.randn(4, requires_grad=True), []
        function = wrap(lambda x: (a * a * x) + (b * b))
        for _ in range(5):
            total, seed = function(ng.randn(4)), ng.ones(4)
            grads.append(ng.autograd.grad(total, a, seed))
            a.detach().mul_(0.5)
            grads.append(ng.autograd.grad(total, b, seed))
            with pytest.raises(RuntimeError, match="second time"):
                ng.autograd.grad(total, b, seed)
        return grads

    same_compiled(scenario, recordings=1)


def test_state_may_change_between_a_call_and_its_second_derivative():
    def scenario(wrap):
        model, settings, seen = network(nn.Dropout(0.3)), {"scale": 2.0}, []
        function = wrap(lambda x: (model(x) * settings["scale"]).tanh())
        for _ in range(4):
            y = function(x := batch()[0].requires_grad_())
            y.retain_grad()
            settings["scale"] = model.eval() and 5.0
            (slope,) = ng.autograd.grad(y.sum(), x, create_graph=True)
            slope.square().sum().backward()
            seen += [x.grad, y.grad]
            settings["scale"] = model.train() and 2.0
        return seen, state_of(model)

    same_compiled(scenario, recordings=1)


def test_data_set_between_the_passes():
    def scenario(wrap):
        layer, scale, grads = nn.Linear(6, 3), ng.randn(3, requires_grad=True), []
        function = wrap(lambda x: layer(x) * scale)
        for i in range(6):
            y = function(x := batch()[0].requires_grad_())
            if i == 4:
                layer.weight.data, scale.data = layer.weight.data - 5, scale.data + 1
            grads.append(ng.autograd.grad(y.sum(), x))
        return grads

    same_compiled(scenario)


def test_a_loss_with_derivatives_inside_is_differentiated_from_outside():
    def scenario(wrap):
        model = network()

        @wrap
        def residual(x):
            x = x.detach().requires_grad_()
            (slope,) = ng.autograd.grad(model(x).square().sum(), x, create_graph=True)
            return slope.square().mean()

        for _ in range(5):
            residual(batch()[0]).backward()
        return state_of(model)

    same_compiled(scenario)
