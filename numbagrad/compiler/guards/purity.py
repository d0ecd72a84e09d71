"""What is known of code and values that cannot be traced. Whatever is not known here runs uncompiled."""

import builtins
import collections
import functools
import itertools
import math
import operator
import re
import sys
import types
import typing
from typing import Any

import numpy as np

from numbagrad.compat.module_paths import DEFINED_IN
from numbagrad.core import device, dtypes
from numbagrad.core.layout import Size
from numbagrad.core.modes import is_grad_enabled
from numbagrad.runtime.overridable import unwrapped

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
PYTHON_CALLABLES = (types.FunctionType, types.MethodType)
_FOUNDATIONS = ("numbagrad", "numpy", "numba", "llvmlite", "mpi4py")
_CACHED = type(functools.cache(len))
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)

# The exact types whose values cannot change, and hold nothing that can. They go by id, as a class may define `==`.
_ATOMS = {
    id(cls)
    for cls in (
        *(types.NoneType, types.EllipsisType, types.NotImplementedType, bool, int, float, complex, str, bytes, range),
        *(types.CodeType, re.Pattern, Size, dtypes.dtype, device.device, device.layout, device.memory_format),
        getattr(builtins, "sentinel", types.NoneType),  # from Python 3.15
        *[kind for code in np.typecodes["All"] for kind in (np.dtype(code).type, type(np.dtype(code)))],
    )
    if cls is not np.void  # which can be a view of an array
}

# These read attributes that they are given the names of.
REFLECTIVE = (getattr, hasattr, setattr, delattr, vars, dir, operator.attrgetter, operator.methodcaller)

_BUILTINS = """abs all any ascii bin bool bytes callable chr classmethod complex dict divmod enumerate filter float
    format frozenset hex int isinstance issubclass iter len list map max min next object oct ord pow property range repr
    reversed round set slice sorted staticmethod str sum super tuple type zip"""
_NUMPY = "arange array asarray ceil floor linspace log2 mean ndarray ones prod sum zeros"
_PURE = {
    id(value)
    for value in (
        *[getattr(builtins, name) for name in _BUILTINS.split()],
        *[getattr(np, name) for name in _NUMPY.split()],
        *[value for module in (math, operator, itertools) for name, value in vars(module).items() if name[0] != "_"],
        *(collections.OrderedDict, collections.defaultdict, collections.deque, functools.partial, functools.reduce),
        *(types.GenericAlias, types.SimpleNamespace, types.UnionType),
        is_grad_enabled,  # the grad mode is part of every key
    )
}


def attribute_of_class(cls: type, name: str) -> Any:
    """One that every class has, such as `__mro__`, read without running any code of a metaclass."""
    return vars(type)[name].__get__(cls)


def member_of(cls: type, name: str) -> Any:
    """What a class or its bases define under a name, or None. This too runs no code of the user's."""
    namespaces = (attribute_of_class(base, "__dict__") for base in attribute_of_class(cls, "__mro__"))
    return next((namespace[name] for namespace in namespaces if name in namespace), None)


def name_of(cls: type) -> str:
    return attribute_of_class(cls, "__name__")


def is_python_class(cls: type) -> bool:
    """Whether it adds no native methods, and so no state that Python cannot see."""
    if attribute_of_class(cls, "__flags__") & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return False
    members = attribute_of_class(cls, "__dict__").values()
    return not any(issubclass(type(member), _NATIVE_METHODS) and member.__objclass__ is cls for member in members)


def is_plain_class(cls: type) -> bool:
    """Whether all that an instance has is in its `__dict__`."""
    bases = [base for base in attribute_of_class(cls, "__mro__")[:-1] if not is_annotation(base)]
    slots = any(attribute_of_class(base, "__dict__").get("__slots__") for base in bases)
    return attribute_of_class(cls, "__dictoffset__") != 0 and not slots and all(map(is_python_class, bases))


def is_named_tuple(cls: type) -> bool:
    """Whether it is one, and its items are all that an instance has."""
    return issubclass(cls, tuple) and not attribute_of_class(cls, "__dictoffset__") and bool(member_of(cls, "_fields"))


def is_atom(value: object) -> bool:
    return id(type(value)) in _ATOMS


def is_constant(value: object) -> bool:
    """An atom, or a tuple of constants."""
    return is_atom(value) or (type(value) is tuple and all(map(is_constant, value)))


def is_pure(value: Any) -> bool:
    """Whether a function's or a class's results depend on its arguments alone, and calling it changes only those."""
    if type(value) is np.ufunc:
        return any("O" not in kinds for kinds in value.types)  # one from `frompyfunc` calls what it likes
    if issubclass(type(value), type) and not is_python_class(value):
        return id(value) in _PURE or id(value) in _ATOMS or issubclass(value, BaseException | np.generic)
    return id(value) in _PURE


def is_annotation(value: object) -> bool:
    """An inner `def` evaluates these at each call. Their caches and their methods mean nothing to a program."""
    return module_of(value) == typing.__name__ or issubclass(type(value), types.GenericAlias | types.UnionType)


def is_module_class(cls: type) -> bool:
    """Python's own, or the library's stand-in for a module that it leaves out."""
    return cls is types.ModuleType or (issubclass(cls, types.ModuleType) and is_ours(module_of(cls)))


def module_of(value: Any) -> Any:
    """The name of the module whose code a function, a class or an instance runs, whatever name a wrapper has taken."""
    value = unwrapped(value)
    if type(value) is types.FunctionType:
        return value.__globals__.get("__name__")
    if type(value) is types.BuiltinFunctionType:
        return value.__module__
    cls = value if issubclass(type(value), type) else type(value)
    return attribute_of_class(cls, "__dict__").get(DEFINED_IN) or attribute_of_class(cls, "__module__")


def declared_effects(module: object) -> str | None:
    """The `__effects__` of one of the library's modules, or else of its package. `core.observer` defines them."""
    return _declared_effects(module) if type(module) is str else None


@functools.cache
def _declared_effects(module: str) -> str | None:
    if not is_ours(module) or module not in sys.modules:
        return None
    package = module.rpartition(".")[0]
    return vars(sys.modules[module]).get("__effects__") or (_declared_effects(package) if "." in package else None)


def effects_of_function(value: object) -> str | None:
    """None unless it is one of the library's functions. Its caches never change a result."""
    function = value.__wrapped__ if type(value) is _CACHED else unwrapped(value)
    is_function = type(function) is types.FunctionType or type(function) is types.BuiltinFunctionType
    return declared_effects(module_of(function)) if is_function else None


def is_machinery(value: object) -> bool:
    """Whether it is a class, or an object, of the part of the library that tells the observer of its effects."""
    return type(unwrapped(value)) is not types.FunctionType and declared_effects(module_of(value)) == "observed"


def is_ours(module: object) -> bool:
    return type(module) is str and module.partition(".")[0] == "numbagrad"


def scope_of(module: str) -> str:
    """The subpackage that one of the library's modules is in."""
    return ".".join(module.split(".")[:2])


def is_plumbing(module: object) -> bool:
    """Whether code there is Python's, the library's or that of what it stands on, and so no callback of the user's."""
    package = module.partition(".")[0] if type(module) is str else ""
    return package in sys.stdlib_module_names or package in _FOUNDATIONS or package.startswith("namedtuple_")
