"""Public functions and methods. Native code looks their arguments over for anything that overrides them.

That takes a few nanoseconds, where a Python wrapper would take as long as a small op. If it finds nothing, the call
goes on to the Python function, or straight to a primitive. Otherwise `core.overrides` decides.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numbagrad.runtime import abi, classes
from numbagrad.runtime.jit import builtins

_MEMBERS = {
    "__vectorcalloffset__": ("entry", classes.SIZE),
    "__dictoffset__": ("attributes", classes.SIZE),
    "__weaklistoffset__": ("weak_references", classes.SIZE),
    "__dict__": ("attributes", classes.OBJECT),
    **{name: (name, classes.INTEGER) for name in ("entry", "is_factory")},
    **{name: (name, classes.OBJECT) for name in ("function", "positional")},
}


def _of_definition(name: str, function: Callable[..., object]) -> object:
    return getattr(inspect.unwrap(function), name)


def _class(name: str, slots: dict[int, int], flags: int, **methods: object) -> Any:
    slots = {classes.CALL: ctypes.cast(ctypes.pythonapi.PyVectorcall_Call, ctypes.c_void_p).value or 0, **slots}
    cls = classes.native_class(f"{__name__}.{name}", abi.OVERRIDABLE, _MEMBERS, slots, flags | classes.HAS_VECTORCALL)
    cls.__reduce__, cls.__repr__ = lambda self: self.__qualname__, lambda self: f"<function {self.__qualname__}>"
    for key in ("__defaults__", "__kwdefaults__"):  # libraries read these to see which version they have
        methods[key] = property(functools.partial(_of_definition, key))
    for key, method in methods.items():
        setattr(cls, key, method)
    classes.freeze(cls)
    return cls


if TYPE_CHECKING:

    class Function:
        __name__: str
        __qualname__: str
        __wrapped__: Callable[..., Any]
        entry: int
        function: Callable[..., Any]
        positional: Callable[..., Any]  # takes the calls that have no keywords
        is_factory: bool  # whether it takes the `device` of its result

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    class Method(Function): ...

else:
    # As with PyTorch's builtins, a function that is put in a class does not become a method.
    Function = _class("Function", {}, 0, __get__=lambda self, instance, owner=None: self)
    Method = _class("Method", {classes.BIND: builtins.native_address("overrides.bind")}, classes.IS_METHOD)

KINDS = (Function, Method)
_made: dict[tuple[type, int], Function] = {}


def overridable(function: Callable[..., Any], kind: type[Function] = Function) -> Function:
    """The public form of a function. It has only one, since overrides know it by identity."""
    if (kind, id(function)) not in _made:
        public = _made[kind, id(function)] = kind()
        attributes = getattr(function, "__dict__", {})
        public.entry, public.is_factory = builtins.native_address("overrides.invoke"), "is_factory" in attributes
        public.function, public.positional = function, attributes.get("positional", function)
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(public, name, getattr(function, name))
        public.__wrapped__ = function
    return _made[kind, id(function)]


def unwrapped(value: Any) -> Any:
    """The function behind a public one. Anything else comes back as it is."""
    return value.function if type(value) is Function or type(value) is Method else value
