"""What lies behind classes and wrappers, which Python or the library may use without any line naming it."""

import functools
import gc
import types
import weakref
from typing import Any

from numbagrad.compiler import bytecode, purity


def functions_in(member: Any) -> list[Any]:
    """The functions behind an entry of a class."""
    if isinstance(member, property):
        return [function for function in (member.fget, member.fset) if function]
    if isinstance(member, staticmethod | classmethod):
        return [member.__func__]
    if isinstance(member, functools.cached_property):
        return [member.func]
    return [member] if isinstance(member, types.FunctionType) else []


def wrapped_by(value: Any) -> list[Any] | None:
    """For an object that only passes a call on to others, those others."""
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, types.BuiltinFunctionType):
        is_primitive = value.__name__ == "dispatch" and isinstance(value.__self__, tuple)
        return [] if is_primitive else [value.__self__] if isinstance(value.__self__, list | dict) else None
    if purity.is_ours(type(value)) and "uncompiled" in getattr(value, "__dict__", ()):
        return [value.uncompiled]
    return functions_in(value) or None


def class_dict(cls: type) -> dict[str, Any]:
    (namespace,) = gc.get_referents(vars(cls))
    return namespace


@functools.lru_cache(maxsize=256)
def library_names(cls: type) -> frozenset[str]:
    """The attributes that the library's own methods may read on an instance of a user's subclass."""
    members = [member for base in cls.__mro__ if purity.is_ours(base) for member in vars(base).values()]
    codes = [
        function.__code__ for member in members for function in functions_in(member) if hasattr(function, "__code__")
    ]
    codes += [inner for code in codes for inner in bytecode.nested_code(code)]
    return frozenset(name for code in codes for name in (*code.co_names, *code.co_consts) if isinstance(name, str))
