"""Guards hold all that a call can read, and no more of it than they must."""

import dataclasses
import gc
import operator
import subprocess
import sys
import types
import warnings
import weakref

import numpy as np
import pytest

import numbagrad as ng
from numbagrad import nn, optim
from numbagrad.compiler import budget
from tests.compiler.twins import same_compiled

MADE_FOR_EACH_CALL = {
    "slice": (lambda x, part: x[part] * 2, lambda i: slice(i, i + 2)),
    "values": (lambda x, values: x * sum(values), lambda i: {"a": i}.values()),
    "proxy": (lambda x, table: x * table["a"], lambda i: types.MappingProxyType({"a": i})),
    "method": (lambda x, get: x * get(0), lambda i: [i].__getitem__),
    "getter": (lambda x, get: get(x) * 2, operator.itemgetter),
    "wrapper": (lambda x, function: function(x), lambda i: ng.no_grad()((ng.sin, ng.cos, lambda x: x + i)[i % 3])),
}


@pytest.mark.parametrize("name", MADE_FOR_EACH_CALL)
def test_an_argument_at_the_address_of_an_earlier_one(name, monkeypatch):
    # Every call may need a recording, and what that costs varies with which addresses are used again.
    monkeypatch.setattr(budget, "MAX_CREDIT", 40.0 * budget.GENERAL_COST)
    function, make = MADE_FOR_EACH_CALL[name]
    compiled, x = ng.compile(function, fullgraph=True), ng.arange(50.0)
    for i in range(40):
        assert compiled(x, make(i)).tolist() == function(x, make(i)).tolist()


def test_equal_slices_share_a_recording():
    def scenario(wrap):
        take = wrap(lambda x, part: x[part] * 2)
        return [take(ng.randn(5), part) for part in [slice(1, 3) for _ in range(4)]]

    same_compiled(scenario, recordings=1)


def test_a_view_of_a_dict_keeps_no_model_alive():
    views = [{"a": nn.Linear(2, 2)}.values()]
    apply, watched = ng.compile(lambda x: [f(x) for f in views[0]], fullgraph=True), weakref.ref(*views[0])
    for _ in range(3):
        apply(ng.ones(2))
    views.clear()
    gc.collect()
    assert watched() is None


@dataclasses.dataclass(frozen=True)
class Output:
    logits: ng.Tensor


def labelled(model, x):
    with ng.profiler.record_function("forward"):
        return model.layer0(x)


KEY, SETTINGS = "layer{}", types.SimpleNamespace(scale=2.0, steps=0, mean=np.zeros(3))
IDIOMS = {
    "frozen dataclass": lambda model, x: Output(model.layer0(x)).logits,
    "template": lambda model, x: {KEY.format(0): model.layer0(x)}["layer0"],
    "label": labelled,
    "question": lambda model, x: model.layer0(x) * (1 + ng.onnx.is_in_onnx_export()),
    "namespace": lambda model, x: model.layer0(x) * SETTINGS.scale,
    "history": lambda model, x: model.layer0(x) * (1 + (x.grad_fn is None)),
    "computed name": lambda model, x: getattr(model, f"layer{len(x) - 2}")(x),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_what_an_idiom_does_not_read_is_free(name):
    def scenario(wrap):
        model, forward = nn.Module(), IDIOMS[name]
        model.layer0, model.unread = nn.Linear(2, 2), None if name == "computed name" else iter(())
        optimizer = optim.SGD(model.parameters(), 0.1)
        step = wrap(lambda x: (optimizer.zero_grad(), forward(model, x).sum().backward(), optimizer.step()))
        for SETTINGS.steps in range(6):
            step(ng.randn(2))
        return model.layer0.weight

    same_compiled(scenario, recordings=2)


@pytest.mark.parametrize("template", ["{0.scale}", "{1[:].scale}", "{0!r}"])
def test_a_template_that_reads_attributes(template):
    def scenario(wrap):
        settings = types.SimpleNamespace(scale=1)
        function = wrap(lambda x: (x * 2, template.format(settings, {":": settings})))
        return [function(ng.ones(1)) for settings.scale in (1, 1, 1, 2, 3)]

    same_compiled(scenario)


@pytest.mark.parametrize(
    "question", ["distributed.is_available()", "jit.is_scripting()", "cuda.is_available()", "xpu.is_available()"]
)
def test_the_first_use_of_a_subpackage(question):
    program = f"""
import numbagrad as ng
function = ng.compile(lambda x: x * ng.{question}, fullgraph=True)
for _ in range(4):
    function(ng.ones(2))
assert function._built
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_values_in_containers_of_parameters():
    class Numbers(nn.ParameterList):
        pass

    def scenario(wrap):
        numbers, lists, results = Numbers([1.0]), nn.ParameterDict({"a": [1.0]}), []
        function = wrap(lambda x: x * numbers[0] + lists["a"][0])
        for numbers[0], lists["a"][0] in [(1.0, 1.0)] * 3 + [(2.0, 1.0), (2.0, 5.0)]:
            results.append(function(ng.ones(2)))
        return results

    same_compiled(scenario)


def test_a_method_that_is_already_compiled():
    def scenario(wrap):
        class Trainer:
            @wrap
            def step(self, x):
                return x * 2

        step = wrap(Trainer().step)
        return [step(ng.randn(2)) for _ in range(3)]

    same_compiled(scenario)


def test_an_objects_own_dict_is_returned():
    settings = Output(ng.ones(1))
    function = ng.compile(lambda x: (x * 2, vars(settings)), fullgraph=True)
    assert all(function(ng.ones(1))[1] is vars(settings) for _ in range(3))


def test_a_write_that_changes_nothing_at_first():
    def retain(x):
        x.retain_grad()
        return x * 2

    def assign(x):
        weight.data = x
        return weight * 2

    weight, retain, assign = ng.ones(2), ng.compile(retain), ng.compile(assign)
    with warnings.catch_warnings(action="ignore"):
        for i in range(5):
            x = ng.ones(2, requires_grad=True) * 1
            if i < 2:
                x.retain_grad()
            retain(x).sum().backward()
            assert x.grad.tolist() == [2, 2]
            assert assign(weight.data if i < 2 else ng.ones(2) * i).tolist() == [2 * (1 if i < 2 else i)] * 2


def test_the_collector_is_left_as_the_call_leaves_it():
    threshold = gc.get_threshold()
    try:
        with warnings.catch_warnings(action="ignore"):
            ng.compile(lambda: gc.disable())()
        assert not gc.isenabled() and gc.get_threshold() == threshold
    finally:
        gc.enable()
