"""Unpickling a checkpoint. By default it can build only tensors, plain data and what the user has allowed."""

import contextlib
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, ClassVar

from numbagrad.runtime import storage
from numbagrad.serialization import names
from numbagrad.serialization.names import CheckpointError, StorageType, Stored

_CHUNK = 1 << 20
_OPCODES: dict[int, Any] = pickle._Unpickler.dispatch
_allowed: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` use these classes and functions. An entry may be `(object, "the.name.in.the.file")`."""
    _allowed.extend(entry for entry in safe_globals if entry not in _allowed)


def get_safe_globals() -> list[Any]:
    return list(_allowed)


def clear_safe_globals() -> None:
    _allowed.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    added = [entry for entry in safe_globals if entry not in _allowed]
    add_safe_globals(added)
    try:
        yield
    finally:
        _allowed[:] = [entry for entry in _allowed if entry not in added]


def _allowed_by_name() -> dict[str, Any]:
    found = {}
    for entry in _allowed:
        value, name = entry if isinstance(entry, tuple) else (entry, f"{entry.__module__}.{entry.__qualname__}")
        found[name] = value
        if alias := names.name_in_pytorch(value):
            found[".".join(alias)] = found[name.replace("numbagrad", "torch", 1)] = value
    return found


def _latin1(text: str, encoding: str) -> bytes:
    return str.encode(text, "latin1")


def _bytearray(data: bytes = b"") -> bytearray:
    return bytearray(memoryview(data))  # given a number, the type itself would allocate that much


# What protocol 2 needs for Python's own types.
_PLAIN: dict[str, Any] = {"collections.OrderedDict": OrderedDict, "collections.Counter": Counter}
_PLAIN |= {"_codecs.encode": _latin1, "builtins.bytearray": _bytearray, "builtins.bytes": lambda: b""}
_PLAIN |= {f"builtins.{kind.__name__}": kind for kind in (set, frozenset, complex)}


class _Unpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in names.OBJECTS:
            return names.OBJECTS[module, name]
        return self.find_other(module, name)

    def find_other(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in ("torch", "torchvision"):
            return names.find_counterpart(module, name)
        return super().find_class(module, name)


class _SafeUnpickler(_Unpickler):
    """The Python unpickler, because the C one cannot be stopped from setting attributes on whatever it holds."""

    stack: list[Any]

    def find_other(self, module: str, name: str) -> Any:
        known, path = _PLAIN | _allowed_by_name(), f"{'builtins' if module == '__builtin__' else module}.{name}"
        if path not in known:
            raise CheckpointError(
                f"it refers to {path}, which could run code. If you trust the file, allow that with "
                "numbagrad.serialization.add_safe_globals, or pass weights_only=False"
            )
        return known[path]

    def build(self) -> None:
        target = self.stack[-2]
        kinds = (OrderedDict, *_allowed_by_name().values())
        if isinstance(target, type) or not any(isinstance(kind, type) and isinstance(target, kind) for kind in kinds):
            raise CheckpointError(f"it sets the state of a {type(target).__name__}, which weights_only does not allow")
        _OPCODES[pickle.BUILD[0]](self)

    def read_bytearray(self) -> None:
        _OPCODES[pickle.BINBYTES8[0]](self)
        self.stack[-1] = bytearray(self.stack[-1])

    # The usual reader of a bytearray fills as much memory as the file claims, before it reads a byte.
    dispatch: ClassVar[dict[int, Any]] = _OPCODES | {pickle.BUILD[0]: build, pickle.BYTEARRAY8[0]: read_bytearray}


class Reader:
    """Unpickles a file's structure. The storages that it refers to are filled by the format's `locate`."""

    def __init__(self, weights_only: bool, options: dict[str, Any]) -> None:
        self.kind, self.options = _SafeUnpickler if weights_only else _Unpickler, options
        self.storages: dict[str, Stored] = {}

    def unpickle(self, file: IO[bytes], provide: Callable[[str, int], storage.Storage] | None = None) -> Any:
        """`provide(key, nbytes)` gives a storage's memory, once it has checked that the file holds so much."""
        unpickler: Any = self.kind(file, **self.options)
        if provide:
            unpickler.persistent_load = lambda reference: self._resolve(provide, *reference)
        return unpickler.load()

    def _resolve(self, provide: Callable[[str, int], storage.Storage], tag: str, *details: Any) -> Any:
        if tag == "module":  # the legacy format keeps a class's source beside it
            return details[0]
        kind, key, _, numel, *view = details
        if tag != "storage" or type(kind) is not StorageType or not names.are_counts(numel) or any(view):
            raise CheckpointError(f"its reference to storage {key!r} is malformed")
        if key not in self.storages:
            self.storages[key] = Stored(provide(key, numel * kind.dtype.itemsize), kind.dtype)
        return Stored(self.storages[key].memory, kind.dtype)


def fill(memory: storage.Storage, file: Any) -> storage.Storage:
    view = memoryview(memory)
    while view:
        count = file.readinto(view[:_CHUNK])
        if not count:
            raise CheckpointError(f"it is truncated: a tensor lacks its last {len(view)} bytes")
        view = view[count:]
    return memory
