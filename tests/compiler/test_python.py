"""What a compiled function reads from Python, and does to it."""

import dataclasses
import math
import random
import sys
import time
import types
from collections import namedtuple

import numpy as np
import pytest

import numbagrad as ng
from numbagrad import nn
from numbagrad.compiler import Unsupported
from tests.compiler.twins import same_compiled

SCALE = 1.0


def calls(function, change=None, count=6):
    results = []
    for i in range(count):
        if change and i == 3:
            change()
        results.append(function(ng.randn(4)))
    return results


def scaled(x):
    return x * SCALE


def test_global_read_by_a_helper(monkeypatch):
    def scenario(wrap):
        monkeypatch.setitem(globals(), "SCALE", 0.0)
        return calls(wrap(lambda x: 1 / scaled(x)), lambda: globals().update(SCALE=-0.0))

    same_compiled(scenario, recordings=2)


def test_closure_cell_read_by_an_inner_function():
    def scenario(wrap):
        scale = 1

        def change():
            nonlocal scale
            scale = 3

        return calls(wrap(lambda x: sum([x * scale * i for i in range(3)])), change)

    same_compiled(scenario, recordings=2)


class Settings:
    shared = 1.0

    def __init__(self):
        self.rate, self.items, self.table, self.unread = 2.0, [1.0, 2.0], {"a": 1.0}, 0
        self.space, self.slotted = types.SimpleNamespace(k=1), Slotted()
        self.extras, self.flags = {}, set()

    @property
    def doubled(self):
        return 2 * self.space.k

    def __call__(self, x, offset=1.0):
        offset += len(self.extras) + len(self.flags)
        return x * self.rate + self.items[1] * self.table["a"] + self.shared + self.doubled + self.slotted.s + offset


class Slotted:
    __slots__ = ("s",)

    def __init__(self):
        self.s = 1


CHANGES = {
    "attribute": lambda s, _: setattr(s, "rate", 5.0),
    "list item": lambda s, _: s.items.__setitem__(1, 7.0),
    "dict item": lambda s, _: s.table.update(a=3.0),
    "first dict item": lambda s, _: s.extras.update(a=3.0),
    "first set member": lambda s, _: s.flags.add("a"),
    "class attribute": lambda _, patch: patch.setattr(Settings, "shared", 9.0),
    "shadowed class attribute": lambda s, _: setattr(s, "shared", 9.0),
    "behind a property": lambda s, _: setattr(s.space, "k", 4),
    "slot": lambda s, _: setattr(s.slotted, "s", 4),
    "method": lambda _, patch: patch.setattr(Settings, "__call__", lambda self, x: -x),
    "default": lambda _, patch: patch.setattr(Settings.__call__, "__defaults__", (4.0,)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_state_of_an_object(change, monkeypatch):
    def scenario(wrap):
        settings = Settings()
        with monkeypatch.context() as patch:
            return calls(wrap(lambda x: settings(x)), lambda: CHANGES[change](settings, patch))

    same_compiled(scenario, recordings=2)


def test_what_is_not_read_may_change():
    def scenario(wrap):
        settings, results = Settings(), []
        function = wrap(settings)
        for i in range(5):
            settings.unread, settings.rate = i, math.sqrt(4)
            results.append(function(ng.randn(4)))
        return results

    same_compiled(scenario, recordings=1)


def test_attribute_in_a_submodules_forward_and_by_getattr():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.factor, self.hidden0 = 2.0, 1.0

        def forward(self, x):
            return x * self.factor + getattr(self, f"hidden{0}")

    for name in ("factor", "hidden0"):

        def scenario(wrap, name=name):
            model = nn.Sequential(nn.ReLU(), Scale())
            return calls(wrap(model), lambda: setattr(model[1], name, 5.0))

        same_compiled(scenario, recordings=2)


Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Batch:
    x: ng.Tensor
    power: int


def test_nested_arguments_and_results():
    def scenario(wrap):
        function = wrap(lambda data, *, b: Pair({"y": data["p"].left * data["q"][0]}, Batch(b.x**b.power, b.power)))
        inputs = [
            ({"p": Pair(ng.randn(3), None), "q": [ng.randn(3)]}, Batch(ng.randn(2), 2 + i // 3)) for i in range(6)
        ]
        results = [function(data, b=b) for data, b in inputs]
        return [(r.left["y"], r.right.x, r.right.power) for r in results]

    same_compiled(scenario, recordings=2)


def test_scalar_arguments_of_equal_value_and_other_type():
    same_compiled(lambda wrap: [f(ng.arange(3), n) for f in [wrap(lambda x, n: x * n)] for n in (1, 1.0, True, 2) * 2])


def test_strided_repeated_and_written_arguments():
    def scenario(wrap):
        def update(a, b):
            a += 1
            return a * b

        function, results = wrap(update), []
        for _ in range(3):
            x, y = ng.randn(3, 3), ng.randn(6, 3)
            results += [function(x, y[:3]), function(x.t(), y[::2]), function(x, x), function(y[:3], y[3:]), x, y]
        return results

    same_compiled(scenario)


def test_arguments_that_overlap_at_a_later_call():
    def scenario(wrap):
        function, x = wrap(lambda a, b: a.mul_(2) + b), ng.randn(8)
        return [function(x[:4], x[4:]), function(x[:4], x[4:]), function(x[:4], x[2:6]), x]

    same_compiled(scenario, falls_back="shares memory")


def test_argument_that_is_also_reached_by_name():
    def scenario(wrap):
        w = ng.randn(4)
        function = wrap(lambda x: x - w * 2)
        return [function(x) for x in (w, w, ng.randn(4), ng.randn(4), w)]

    same_compiled(scenario)


def test_argument_that_becomes_one_reached_by_name():
    def scenario(wrap):
        w = ng.randn(4)
        function = wrap(lambda x: x * (2 if x is w else 3))
        return calls(function), function(w)

    same_compiled(scenario)


def test_attribute_that_a_later_argument_has():
    def scenario(wrap):
        function, x = wrap(lambda x: x * getattr(x, "scale", 1)), ng.ones(4)
        x.scale = 3
        return calls(function), function(x)

    same_compiled(scenario, falls_back="attribute")


def test_patched_function_of_the_library(monkeypatch):
    def scenario(wrap):
        with monkeypatch.context() as patch:
            return calls(wrap(lambda x: ng.tanh(x)), lambda: patch.setattr(ng, "tanh", ng.exp))

    same_compiled(scenario, recordings=2)


def test_constants_and_random_numbers_are_fresh_at_each_call():
    def scenario(wrap):
        results = calls(wrap(lambda x: (ng.tensor([1.0, 2.0]).add_(x[0]), ng.rand(3), ng.rand(3), ng.LongTensor([1]))))
        results[1][3].add_(1)
        return results, ng.rand(2)

    same_compiled(scenario)


def appending(log):
    return lambda x: (log.append(len(log)), x * len(log))[1]


def counting(state):
    def function(x):
        state.calls += "."
        return x * len(state.calls)

    return function


def counting_in_a_dict(table):
    def function(x):
        table["n"] += "."
        return x * len(table["n"])

    return function


def drawing(iterator):
    return lambda x: x * next(iterator)


def reading(array):
    return lambda x: x * float(array[0])


UNSAFE = {
    "branch": (lambda: lambda x: x if x.sum() > 0 else -x, "value in Python"),
    "item": (lambda: lambda x: x * x[0].item(), "value in Python"),
    "item in arithmetic": (lambda: lambda x: ng.tensor(x[0].item() * 2), "value in Python"),
    "shape": (lambda: lambda x: x[x > 0], "in Python"),
    "to numpy": (lambda: lambda x: ng.tensor(x.numpy() * 2), "in Python"),
    "numpy random": (lambda: lambda x: x * np.random.rand(), "np.random.rand"),
    "random": (lambda: lambda x: x * random.gauss(0, 1), "random.gauss"),
    "clock": (lambda: lambda x: x * (time.time() > 0), "time.time"),
    "print": (lambda: lambda x: print(end="") or x + 1, "print"),
    "append": (lambda: appending([]), "log"),
    "attribute": (lambda: counting(types.SimpleNamespace(calls="")), "state.calls"),
    "dict": (lambda: counting_in_a_dict({"n": ""}), "table"),
    "address": (lambda: lambda x: x + x.data_ptr() % 2, "data_ptr"),
    "float in arithmetic": (lambda: lambda x: float(x[0]) * 2, "value in Python"),
    "float in a builtin": (lambda: lambda x: math.exp(x[0]), "value in Python"),
    "item for a builtin": (lambda: lambda x: x[max(0, 1, key=lambda i: x[i].item())], "value in Python"),
    "item times a tensor": (lambda: lambda x: x[0].item() * x, "value in Python"),
    "tensor over an item": (lambda: lambda x: (x / x[0].item(), x ** x[1].ceil().item()), "value in Python"),
    "item times a list": (lambda: lambda x: [1] * x.argmax().item(), "value in Python"),
    "iterator": (lambda: drawing(iter(range(100))), "iterator"),
    "array": (lambda: reading(np.ones(2)), "array"),
}


@pytest.mark.parametrize("kind", UNSAFE)
def test_unsafe_code_runs_uncompiled(kind):
    make, cause = UNSAFE[kind]

    def scenario(wrap):
        np.random.seed(0)
        random.seed(0)
        return calls(wrap(make()))

    same_compiled(scenario, falls_back=cause)
    with pytest.raises(Unsupported, match=cause):
        ng.compile(make(), fullgraph=True)(ng.ones(4))


def test_unsafe_branch_counts_only_once_it_is_taken(capsys):
    def scenario(wrap):
        options = {"verbose": False}

        def function(x):
            if options["verbose"]:
                print("called")
            return x + 1

        return calls(wrap(function), lambda: options.update(verbose=True))

    assert same_compiled(scenario, falls_back="print")._built
    assert capsys.readouterr().out.count("called") == 6


def test_a_value_that_never_settles_stops_being_recorded():
    def scenario(wrap):
        function = wrap(lambda x, i: x * len(str(i)))
        return [function(ng.ones(2), i) for i in range(200)]

    compiled = same_compiled(scenario, falls_back="keeps changing")
    assert compiled.recordings < 60 and len(compiled.replays) <= 32


def test_a_tracer_is_put_back():
    earlier, tracer = sys.gettrace(), lambda *_: None
    sys.settrace(tracer)
    try:
        ng.compile(lambda x: x + 1)(ng.ones(2))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)


def test_compiled_functions_nest():
    def scenario(wrap):
        inner = wrap(lambda x: x.exp())
        return calls(wrap(lambda x: inner(x) * 2))

    same_compiled(scenario, recordings=1)
