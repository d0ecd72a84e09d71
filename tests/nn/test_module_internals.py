"""How a Module keeps its members and hooks, which subclasses and libraries read and edit. Each case is a program."""

import collections
import copy
import gc
import inspect
import pickle
import weakref

import pytest
import torch

import numbagrad
from tests.oracle import both_raise

CASES = []


def case(program):
    CASES.append(program)
    return program


def doubling(module, args, output):
    return output * 2


def unit(lib):
    """A layer that adds 1."""
    layer = lib.nn.Linear(1, 1)
    layer.load_state_dict({"weight": lib.ones(1, 1), "bias": lib.ones(1)})
    return layer


@case
def getattr_sees_members(lib):
    class Doubled(lib.nn.Linear):
        def __getattr__(self, name):
            return lib.full_like(super().__getattr__(name), 2)

    class Child(Doubled):
        pass

    return Child(1, 1)(lib.ones(1)).item()


@case
def getattribute_does_not_see_members(lib):
    class Fallback(lib.nn.Module):
        def __getattribute__(self, name):
            try:
                return super().__getattribute__(name)
            except AttributeError:
                if name == "w":
                    return "missed"
                raise

    module = Fallback()
    module._parameters["w"] = None
    return module.w


@case
def methods_assigned_to_a_class_later(lib):
    class Base(lib.nn.Linear):
        pass

    layer, seen = type("Leaf", (Base,), {})(1, 1), []
    layer(lib.ones(1))
    for name, method in {"__getattr__": lambda *_: 5, "_call_impl": lambda *_: 6, "__call__": lambda *_: 7}.items():
        setattr(Base, name, method)
        seen.append(layer.weight if name == "__getattr__" else lib.nn.Sequential(layer)(0))
        delattr(Base, name)
    Base.weight = 8
    return seen, layer.weight, layer.bias.shape


@case
def what_comes_before_a_member(lib):
    class Shadowed(lib.nn.Module):
        @property
        def fails(self):
            raise AttributeError

        answers = property(lambda self: "property")

    class Shouting(dict):
        def __getitem__(self, name):
            return super().__getitem__(name).upper()

    module = Shadowed()
    module._parameters.update(fails="member", answers="member", own="member", twice="parameter")
    module._buffers = collections.OrderedDict(twice="buffer", ordered="buffer")
    module._modules = Shouting(child="module")
    vars(module)["own"] = "attribute"
    return module.fails, module.answers, module.own, module.twice, module.ordered, module.child


@case
def a_module_that_is_also_a_dict(lib):
    module = type("Both", (lib.nn.Module, dict), {})()
    module._parameters.update(w=1, get=2)
    return module.w, callable(module.get), hasattr(object.__new__(lib.nn.Linear), "weight")


@case
def setstate_replaces_the_dict(lib):
    class Kept(lib.nn.Linear):
        def __setstate__(self, state):
            self.__dict__ = state

    twin = copy.deepcopy(Kept(1, 2))
    twin.extra = lib.nn.Parameter(lib.ones(1))
    return list(twin.state_dict()), twin(lib.ones(1)).shape


@case
def private_names_are_free(lib):
    module = lib.nn.Module()
    module._table, module._persistent, module._hooked = lib.nn.Embedding(3, 2), {}, lib.nn.ReLU()
    return module._table(lib.tensor(0)).shape, list(module.state_dict()), [n for n in dir(module) if "_tab" in n]


@case
def tables_of_hooks_are_shared_and_replaced(lib):
    first, second, x = unit(lib), unit(lib), lib.ones(1)
    second._forward_hooks = first._forward_hooks
    first.register_forward_hook(doubling)
    shared = second(x).item()
    second._forward_hooks = {}
    second._forward_pre_hooks["key"] = lambda module, args: args[0] + 10
    return shared, second(x).item(), first(x).item()


@case
def tables_of_global_hooks_are_replaced(lib):
    home, layer = lib.nn.modules.module, unit(lib)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(home, "_global_forward_hooks", collections.OrderedDict(key=doubling))
        with home.register_module_forward_hook(lambda m, args, kwargs, y: y + len(kwargs), with_kwargs=True):
            hooked = layer(input=lib.ones(1)).item()
    home._global_forward_hooks_with_kwargs.clear()
    return hooked, layer(lib.ones(1)).item()


@case
def registration_hooks(lib):
    home, seen = lib.nn.modules.module, []
    with (
        home.register_module_parameter_registration_hook(lambda m, name, p: lib.nn.Parameter(lib.full((1,), 3.0))),
        home.register_module_buffer_registration_hook(lambda m, name, buffer: seen.append(name)),
        home.register_module_module_registration_hook(lambda m, name, child: lib.nn.Tanh()),
    ):
        module = lib.nn.Module()
        module.w, module.child = lib.nn.Parameter(lib.ones(1)), lib.nn.ReLU()
        module.register_buffer("b", None)
        module.b = lib.ones(1)
    return module.w.item(), repr(module), seen


@case
def a_hook_that_an_earlier_one_adds_runs(lib):
    layer = unit(lib)
    layer.register_forward_pre_hook(lambda module, args: module.register_forward_hook(doubling) and None)
    return layer(lib.ones(1)).item()


@case
def call_impl_is_overridden(lib):
    class Counted(lib.nn.Identity):
        def _call_impl(self, *args):
            return super()._call_impl(*args) + 1

    patched = lib.nn.Identity()
    patched._call_impl = lambda x: x * 10
    return lib.nn.Sequential(Counted(), patched)(1), str(inspect.signature(patched)).startswith("(*args")


@case
def every_kind_of_forward(lib):
    def echo(*args, **kwargs):
        return len(args), kwargs

    kinds = [echo, staticmethod(echo), classmethod(echo), property(lambda self: echo)]
    modules = [type("Kind", (lib.nn.Module,), {"forward": kind})() for kind in kinds] + [lib.nn.ReLU()]
    modules[-1].forward = echo
    return [module(*range(count), key=1) for module in modules for count in (0, 7, 8, 30)]


@case
def a_childs_walk_is_overridden(lib):
    class Closed(lib.nn.Sequential):
        def named_modules(self, memo=None, prefix="", remove_duplicate=True):
            yield prefix, self

    model = lib.nn.Sequential(Closed(unit(lib)), unit(lib))
    later = model.parameters()
    model.append(unit(lib))
    return len(list(later)), [name for name, _ in model.named_parameters()]


@case
def an_older_register_buffer(lib):
    class Older(lib.nn.Module):
        def register_buffer(self, name, tensor):
            super().register_buffer(name, tensor * 2)

    module = Older()
    module.register_buffer("b", lib.ones(1))
    module.b = lib.full((1,), 2.0)
    return module.b.item()


@case
def init_goes_on_when_asked(lib):
    class Named:
        def __init__(self, name):
            self.name = name

    return type("Both", (lib.nn.Module, Named), {"call_super_init": True})("given").name


@case
def state_hooks(lib):
    layer, seen = unit(lib), []
    layer._register_state_dict_hook(lambda module, state, prefix, _: {"x." + key: x for key, x in state.items()})
    layer._load_state_dict_pre_hooks["key"] = lambda state, prefix, metadata, *_: seen.append(dict(metadata))
    layer.register_load_state_dict_pre_hook(lambda module, *_: seen.append(module is layer))
    keys = layer.load_state_dict(layer.state_dict(), strict=False)
    copy.deepcopy(layer).load_state_dict(unit(lib).state_dict())
    layer._load_from_state_dict({"other": 0}, "", {}, False, seen, seen, seen)
    return keys, seen


@case
def a_load_hook_does_not_keep_its_module(lib):
    gc.disable()
    try:
        layer = unit(lib)
        layer.register_load_state_dict_pre_hook(print)
        reference = weakref.ref(layer)
        del layer
        return reference()
    finally:
        gc.enable()


@case
def assigning_keeps_a_parameter(lib):
    layer, state = unit(lib), unit(lib).state_dict(keep_vars=True)
    layer.load_state_dict(state, assign=True)
    return layer.weight is state["weight"]


@case
def conversions(lib):
    layer = lib.nn.Conv3d(2, 2, 2)
    layer.weight.grad = grad = lib.ones(2, 2, 2, 2, 2)
    layer.to(lib.ones(1).double(), memory_format=lib.channels_last_3d)
    return layer.weight.stride(), layer.weight.grad is grad, str(grad.dtype)


@case
def a_compiled_module_lends_its_attributes(lib):
    model = lib.nn.Sequential(unit(lib), lib.nn.Dropout())
    model.rate, model.gone = 1, 2
    compiled = lib.compile(model, backend="eager")
    compiled.rate, compiled.extra = 3, lib.nn.Parameter(lib.ones(1))
    del compiled.gone
    model.eval()
    modes = [compiled.training, compiled.train().training, model[1].training]
    compiled.training = False
    names = list(compiled.state_dict()), "rate" in dir(compiled), hasattr(model, "gone")
    return modes, model.training, model.rate, names, len(compiled)


def assert_copies_run_their_own_parameters(compiled):
    x = numbagrad.ones(1)
    assert [compiled(x).item() for _ in range(3)] == [4] * 3
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        twin.bias.data.fill_(5)
        assert [twin(x).item() for _ in range(3)] == [12] * 3 and compiled(x).item() == 4


def test_copies_of_a_compiled_module():
    compiled = numbagrad.compile(unit(numbagrad))
    compiled.register_forward_hook(doubling)
    assert_copies_run_their_own_parameters(compiled)


def test_copies_of_a_module_that_was_compiled_in_place():
    layer = unit(numbagrad)
    layer.compile(fullgraph=True)
    layer.register_forward_hook(doubling)
    assert_copies_run_their_own_parameters(layer)
    assert layer._compiled_call_impl.programs and copy.copy(layer)._compiled_call_impl is None


@pytest.mark.parametrize("program", CASES)
def test_as_in_pytorch(program):
    assert repr(program(numbagrad)) == repr(program(torch))


@pytest.mark.parametrize(
    "program",
    [
        lambda lib, m: m.to(lib.bool),
        lambda lib, m: lib.nn.Module(1),
        lambda lib, m: (m.register_backward_hook(print), m.register_full_backward_hook(print)),
        lambda lib, m: (m.register_state_dict_post_hook(lambda *_: {}), m.state_dict()),
        lambda lib, m: (m.register_load_state_dict_post_hook(lambda *_: 1), m.load_state_dict(m.state_dict())),
        lambda lib, m: object.__new__(lib.nn.Identity)(1),
        lambda lib, m: object.__getattribute__(m, "weight"),
        lambda lib, m: (setattr(m, "forward", lambda: m()), m()),
    ],
)
def test_errors(program):
    both_raise(lambda lib: program(lib, unit(lib)))


def test_reading_members_and_calling_run_no_python_of_the_librarys():
    class Mine(numbagrad.nn.Module):
        def forward(self):
            return self.child, inspect.currentframe().f_back

    module = Mine()
    module.child = child = numbagrad.nn.Identity()
    assert module() == (child, inspect.currentframe())
