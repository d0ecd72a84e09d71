"""Which foreign code a recorded function may call. Whatever is not listed here is denied."""

import builtins
import collections
import dataclasses
import functools
import itertools
import math
import operator
import sys
import types
from typing import Any

import numpy as np

from numbagrad.core import device, dtypes
from numbagrad.core.layout import Size

# Values that cannot change, and hold nothing that can.
ATOMS = (type(None), type(...), bool, int, float, complex, str, bytes, range, Size, np.generic, np.dtype)
ATOMS += (dtypes.dtype, device.device, device.layout, device.memory_format)  # type: ignore[assignment]

# Parts of classes, with no state that a program reads.
_INERT = ("member_descriptor", "getset_descriptor", "_tuplegetter", "_abc_data")

# These can read an attribute that the bytecode does not name.
REFLECTIVE = (getattr, hasattr, setattr, delattr, vars, operator.attrgetter, operator.methodcaller)

_BUILTINS = """abs all any bool callable dict divmod enumerate filter float format frozenset int isinstance issubclass
    iter len list map max min next object pow range repr reversed round set slice sorted str sum super tuple type zip"""
_NUMPY = "arange array asarray ceil floor linspace log2 mean ones prod sum zeros"
_PURE = {
    id(value)
    for value in (
        *[getattr(builtins, name) for name in _BUILTINS.split()],
        *[getattr(np, name) for name in _NUMPY.split()],
        *[value for module in (math, operator, itertools) for value in vars(module).values() if callable(value)],
        *REFLECTIVE,
        *(collections.OrderedDict, collections.defaultdict, functools.partial, functools.reduce),
        *(types.GenericAlias, types.SimpleNamespace, types.UnionType, tuple.__new__, object.__new__, NotImplemented),
    )
}
# The parts of this library whose every effect is a plan, or a change that guards can see.
_TRUSTED = """amp autograd backends compiler core cpu cuda custom distributed distributions func hints jit kernels
    linalg nn ops optim random return_types runtime.abi special spellings utils._foreach_utils utils._pytree
    utils.checkpoint utils.hooks vision.models"""
_TRUSTED_MODULES = tuple(f"numbagrad.{name}." for name in _TRUSTED.split())
SCHEDULERS = "numbagrad.optim.lr_scheduler"
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_UNTRUSTED = """all_gather_object broadcast_object_list destroy_process_group init_process_group seed set_default_dtype
    set_printoptions"""


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_ours(value: Any) -> bool:
    """Whether a function or class is defined by this library. A wrapper is, whatever name it has taken."""
    module = (
        value.__globals__.get("__name__") if isinstance(value, types.FunctionType) else getattr(value, "__module__", "")
    )
    return package_of(module) == "numbagrad"


def is_trusted(value: Any) -> bool:
    value = type(value) if is_ours(type(value)) else value  # as for `FloatTensor`, which names no module
    module = value.__globals__["__name__"] if isinstance(value, types.FunctionType) else value.__module__
    return f"{module}.".startswith(_TRUSTED_MODULES) and getattr(value, "__name__", "") not in _UNTRUSTED.split()


def is_pure(value: Any) -> bool:
    """Whether a foreign function's or class's results depend on its arguments alone."""
    if isinstance(value, type) and not is_python_class(value) and issubclass(value, BaseException | np.generic):
        return True
    if isinstance(value, types.BuiltinFunctionType) and value.__name__ == "get":
        return getattr(value.__self__, "name", None) == "grad_mode"  # `is_grad_enabled`, which is part of every key
    if (value if isinstance(value, type | types.FunctionType) else type(value)).__module__ == "typing":
        return True  # annotations, which an inner `def` evaluates at each call
    return id(value) in _PURE or isinstance(value, np.ufunc | dataclasses.Field) or type(value).__name__ in _INERT


def is_scheduler(value: object) -> bool:
    return any(cls.__module__.startswith(SCHEDULERS) for cls in type(value).__mro__)


def is_infrastructure(module: object) -> bool:
    """Whether code that the library calls is its own plumbing, rather than a callback of the user's."""
    package = package_of(module)
    return (
        package in sys.stdlib_module_names
        or package in ("numba", "llvmlite", "mpi4py")
        or package.startswith("namedtuple_")
    )


@functools.lru_cache(maxsize=1024)
def is_python_class(cls: type) -> bool:
    """Whether it adds no native methods, and so no state that Python cannot see."""
    native = (types.MethodDescriptorType, types.WrapperDescriptorType)
    methods = any(isinstance(member, native) and member.__objclass__ is cls for member in vars(cls).values())
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not methods
