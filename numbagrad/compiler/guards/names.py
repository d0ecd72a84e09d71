"""The attributes that the running code has named. One that nothing names cannot have been read, and needs no guard."""

import types
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

Follow = Callable[[str, str | None], None]  # takes a name, and the user's line that names it
ANY_SCOPE = "*"

# Native methods that read or write the attributes that they are told to, or all of them.
_REFLECTIVE = frozenset(
    [
        "__delattr__",
        "__dict__",
        "__dir__",
        "__getattribute__",
        "__getstate__",
        "__reduce__",
        "__reduce_ex__",
        "__setattr__",
        "__setstate__",
        "format",
        "format_map",
    ]
)
# Python's own objects lead by their attributes to frames, to globals and to every class. Only these few do not.
_HARMLESS = """__annotations__ __base__ __bases__ __class__ __class_getitem__ __code__ __defaults__ __doc__ __format__
    __func__ __init_subclass__ __instancecheck__ __kwdefaults__ __module__ __mro__ __name__ __new__ __prepare__
    __qualname__ __self__ __subclasscheck__ __subclasshook__ add_note args close mro send throw with_traceback"""
_INTROSPECTIVE = (
    *(object, type, BaseException, types.FunctionType, types.MethodType, types.BuiltinFunctionType),
    *(types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType, types.TracebackType),
)
_INTERNALS = {
    name
    for cls in _INTROSPECTIVE
    for name, member in vars(cls).items()
    if type(member) is not types.WrapperDescriptorType and "_" in name
}
_OF_ARRAYS = {"ctypes", "dump", "tofile"}  # an array that the call has made still reaches memory and files by these
# What differs between two tensors that have the same key or pass the same guard.
_OF_TENSORS = {"_base", "_version", "data_ptr", "grad_fn", "is_set_to", "is_shared", "retains_grad", "share_memory_"}
UNGUARDABLE = frozenset((_INTERNALS | _OF_ARRAYS | _OF_TENSORS) - _REFLECTIVE - set(_HARMLESS.split()))


def is_special(name: str) -> bool:
    """Whether Python or NumPy may look it up with no code naming it. `keys` is how `dict` and `**` know a mapping."""
    return name[:2] == name[-2:] == "__" or name == "keys"


class Names:
    """The user's code may read an attribute of anything. The library's reads only those of its own classes.

    So a name in the library has a scope, the subpackage whose code it is in, and counts for a user's subclass only if
    a base comes from there. A `self.step` in a Module is then not held still because an optimizer has a `step`.
    """

    def __init__(self, refuse: Callable[[str, str | None], None]) -> None:
        self.refuse = refuse
        self.lines: dict[str, str] = {}  # where the user's code first names each
        self.reflection: str | None = None  # where it names something that can read any attribute
        self._scopes: dict[str, set[str]] = defaultdict(set)
        self._waiting: dict[str, list[tuple[Collection[str], Follow]]] = defaultdict(list)
        self._listeners: list[Follow] = []
        self._strings: set[str] = set()  # unguardable names that the code holds as text

    def __contains__(self, name: str) -> bool:
        return self.by_user(name) or name in self._scopes

    def by_user(self, name: str) -> bool:
        return name in self.lines or self.reflection is not None

    def by_library(self, scope: str, name: str) -> bool:
        return scope in self._scopes.get(name, ())

    def watch(self, names: Iterable[str], scopes: Collection[str], follow: Follow) -> None:
        """Follow each of an object's attributes as soon as it is named. It may be followed more than once."""
        for name in names:
            if line := self.lines.get(name) or self.reflection:
                follow(name, line)
                continue
            self._waiting[name].append((scopes, follow))
            if name in self._scopes and not self._scopes[name].isdisjoint(scopes):
                follow(name, None)

    def listen(self, follow: Follow) -> None:
        """Follow every name in the user's code, for an object that has too many attributes to list."""
        self._listeners.append(follow)
        for name, line in list(self.lines.items()):
            follow(name, line)

    def add(self, name: str, line: str, only_tested: bool = False) -> None:
        if name in UNGUARDABLE and not only_tested:
            self.refuse(f"reads `{name}`, which no guard can hold still", line)
        if name in self.lines:
            return
        self.lines[name] = line
        if name in _REFLECTIVE:
            self.add_all(line)
        for follow in [*[follow for _, follow in self._waiting.pop(name, ())], *self._listeners]:
            follow(name, line)

    def add_in(self, scope: str, name: str) -> None:
        if scope not in self._scopes[name]:
            self._scopes[name] |= {scope, ANY_SCOPE}
            for scopes, follow in list(self._waiting.get(name, ())):
                if scope in scopes or ANY_SCOPE in scopes:
                    follow(name, None)

    def add_all(self, line: str) -> None:
        if self.reflection is None:
            self.reflection = line
            for name in [*self._waiting, *self._strings]:
                if name in self._strings:
                    self.add(name, line)
                for _, follow in self._waiting.pop(name, ()):
                    follow(name, line)

    def add_string(self, text: str) -> None:
        """Reflection could take it for a name."""
        if text in UNGUARDABLE:
            self._strings.add(text)
            if self.reflection:
                self.add(text, self.reflection)
