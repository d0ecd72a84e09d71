"""What is public: the namespaces, the names in each, and the members of their classes."""

import functools
import importlib
import inspect

from numbagrad.compat import unsupported
from numbagrad.compat.module_paths import defined_in
from numbagrad.ops.registry import METHODS

_BELOW_THE_TOP = """
    linalg fft signal.windows sparse special random func testing serialization compiler custom
    hub library overrides profiler quasirandom
    autograd autograd.function autograd.functional autograd.forward_ad autograd.graph
    nn nn.functional nn.init nn.attention nn.parallel nn.parameter
    nn.utils nn.utils.rnn nn.utils.parametrize nn.utils.parametrizations
    optim optim.lr_scheduler optim.swa_utils
    distributions distributions.constraints
    utils.data utils.checkpoint utils.tensorboard distributed multiprocessing
    vision.datasets vision.io vision.models vision.ops
    vision.transforms vision.transforms.functional vision.transforms.v2 vision.utils
    amp cuda jit
"""
NAMESPACES = ["numbagrad", *[f"numbagrad.{name}" for name in _BELOW_THE_TOP.split()]]

# The top level makes these when they are first asked for.
_ON_DEMAND = {
    "numbagrad": """benchmark compile draw elementwise load primitive profile save
        adaptive_avg_pool1d avg_pool1d batch_norm channel_shuffle embedding max_pool1d max_pool2d max_pool3d"""
}
# Names with no underscore that only the library itself uses, in the namespaces that have no `__all__`.
_INTERNAL = {
    "numbagrad.serialization": "Reader Sink check_device",
    "numbagrad.nn.functional": "Tensor",
    "numbagrad.nn.init": "uniform_by_fan_in",
    "numbagrad.nn.utils": "fork_rng",
    "numbagrad.optim.lr_scheduler": "Optimizer",
    "numbagrad.distributions.constraints": "Range ViolatedError",
    "numbagrad.utils.tensorboard": "needing",
    "numbagrad.vision.transforms.functional": """Tensor channels_first four_sides height_and_width in_floats
        interpolation_mode pair pillow_colour pillow_filter resized_shape white""",
    "numbagrad.vision.transforms.v2": "Tensor",
}


def is_definition(value):
    """Whether it is a function or a class, and so has a signature and a docstring of its own."""
    return inspect.isroutine(value) or inspect.isclass(value)


def home_of(value):
    return str(defined_in(value if is_definition(value) else type(value)))


def is_ours(value):
    return home_of(value).partition(".")[0] == "numbagrad"


def _is_offered(module, value):
    """A package offers what it imports from the library. A single module offers only what it defines."""
    if inspect.ismodule(value) or home_of(value) == unsupported.__name__:
        return False
    if hasattr(module, "__all__") or hasattr(module, "__path__"):
        return is_ours(value) or (module.__name__ == "numbagrad" and isinstance(value, float | None))
    return home_of(value) in (module.__name__, "numbagrad.compat.hints")


@functools.cache
def names_in(namespace):
    """The public values of a namespace, by name."""
    module = importlib.import_module(namespace)
    names = {*getattr(module, "__all__", vars(module)), *_ON_DEMAND.get(namespace, "").split()}
    names -= set(_INTERNAL.get(namespace, "").split())
    values = {name: getattr(module, name) for name in sorted(names, key=lambda x: (x.lower(), x)) if name[0] != "_"}
    return {name: value for name, value in values.items() if _is_offered(module, value)}


@functools.cache
def public_classes():
    return {value for namespace in NAMESPACES for value in names_in(namespace).values() if inspect.isclass(value)}


def public_bases(cls):
    return [base for base in cls.__mro__[1:] if base in public_classes()]


def members_of(cls):
    """A class's public methods and properties, with those of its bases that are not public themselves."""
    inherited = {base for public in public_bases(cls) for base in public.__mro__}
    members = {}
    for base in reversed([base for base in cls.__mro__ if is_ours(base) and base not in inherited]):
        for name, value in vars(base).items():
            is_operator = name.endswith("__") and name in METHODS and METHODS[name] is value
            if is_operator or (name[0] != "_" and (inspect.isroutine(value) or isinstance(value, property))):
                members[name] = getattr(value, "__func__", value)
    return dict(sorted(members.items(), key=lambda item: (item[0][0] == "_", item[0].lower(), item[0])))


def inherited_doc(cls, name):
    """The docstring of a method, or else of one that it overrides."""
    members = [getattr(base, name) for base in cls.__mro__ if name in vars(base)]
    return next((member.__doc__ for member in members if member.__doc__), None)


def undocumented(namespace):
    """The names of its functions, classes and methods that have no docstring."""
    for name, value in names_in(namespace).items():
        if is_definition(value) and not value.__doc__:
            yield name
        for member, method in members_of(value).items() if inspect.isclass(value) else ():
            if callable(method) and not inherited_doc(value, member):
                yield f"{name}.{member}"
