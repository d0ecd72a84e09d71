"""The code of `runtime.shortcuts`: a class's slots for reading an attribute and for being called."""

from typing import Any

from llvmlite import ir
from numba import types

from numbagrad.runtime.jit import I8, I64, call, foreign, inline, intrinsic, record, word
from numbagrad.runtime.native.python import as_object, clear_error, decref, items, retain, swap
from numbagrad.runtime.shortcuts import CLASS, KNOWN, KNOWN_SYMBOL

as_class, _as_known = record(CLASS), record(KNOWN)
get_attribute, instance_dict = foreign("PyObject_GetAttr", 2), foreign("PyObject_GenericGetDict", 2)
lookup, call_object = foreign("PyDict_GetItemWithError", 2), foreign("PyObject_Call", 3)
tuple_size, is_true = foreign("PyTuple_Size", 1), foreign("PyObject_IsTrue", 1, types.int32)


@intrinsic
def _known_address(typing: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        symbol = builder.module.globals.get(KNOWN_SYMBOL) or ir.GlobalVariable(builder.module, I8, KNOWN_SYMBOL)
        return builder.ptrtoint(symbol, I64)

    return word(), emit


@inline
def known() -> Any:
    return _as_known(_known_address())


@inline
def may_define(cls: int, name: int) -> bool:
    """Whether the class or a base may have the name. Asking the class itself would raise when it does not."""
    bases = as_class(cls).mro
    for i in range(tuple_size(bases) - 1):  # the last is `object`, whose names no member can have
        namespace = as_class(items(bases)[i]).dict  # a built-in class may keep its own elsewhere
        if not namespace or lookup(namespace, name):
            return True
    return False


@inline
def member(attributes: int, name: int) -> int:
    """A borrowed reference to the entry in the first table that has one. 0 if none does, or one is no plain dict."""
    for i in range(tuple_size(known().tables)):
        table = lookup(attributes, items(known().tables)[i])
        if not table or (as_object(table).type != known().dict and as_object(table).type != known().ordered_dict):
            return 0
        found = lookup(table, name)
        if found:
            return found
    return 0


def attribute(module: int, name: int) -> int:
    """A member, if nothing would answer before `__getattr__`. Any other name takes Python's own way."""
    attributes = instance_dict(module, 0)
    if not attributes:
        return 0
    found = 0
    if as_object(name).type == known().str and not (
        lookup(attributes, name) or may_define(as_object(module).type, name)
    ):
        found = retain(member(attributes, name))
    decref(attributes)
    return found if found else call(known().python_attribute, (module, name))


@inline
def all_empty(namespace: int, names: int) -> bool:
    for i in range(tuple_size(names)):
        table = lookup(namespace, items(names)[i])
        if not table or is_true(table):
            return False
    return True


@inline
def inherits(module: int, attributes: int, name: int, usual: int) -> bool:
    """Whether neither the module nor its class has put something else under the name."""
    found: int = get_attribute(as_object(module).type, name)
    if not found:
        clear_error()
    decref(found)
    return found == usual and not lookup(attributes, name)


def invoke(module: int, args: int, kwargs: int) -> int:
    """Call `forward`, if that is all that `__call__` would do."""
    attributes = instance_dict(module, 0)
    if not attributes:
        return 0
    plain = all_empty(attributes, known().hooks) and all_empty(known().namespace, known().shared_hooks)
    for i in range(0, tuple_size(known().defaults), 2):
        plain = plain and inherits(module, attributes, items(known().defaults)[i], items(known().defaults)[i + 1])
    decref(attributes)
    if not plain:
        return call(known().python_call, (module, args, kwargs))
    forward = get_attribute(module, known().forward)
    return swap(forward, call_object(forward, args, kwargs)) if forward else 0
