"""Checkpoints, in the formats that PyTorch reads and writes."""

import contextlib
import io
import os
import pickle
import warnings
from collections.abc import Callable
from typing import IO, Any, TypeAlias, TypeGuard

from numbagrad.core.device import META, DeviceLike, device_of
from numbagrad.serialization import archive, atomic, legacy, safetensors, tar, writer
from numbagrad.serialization.errors import CheckpointError, EmptyCheckpointError, SaveError
from numbagrad.serialization.reader import (
    Reader,
    add_safe_globals,
    clear_safe_globals,
    default_restore_location,
    get_safe_globals,
    safe_globals,
)
from numbagrad.serialization.streams import Sink

DEFAULT_PROTOCOL = 2
MAP_LOCATION: TypeAlias = Callable[..., Any] | dict[str, str] | DeviceLike
_FORCE_SAFE, _FORCE_UNSAFE = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


def _is_path(f: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(f, str | os.PathLike)


def _is_safetensors(f: object) -> bool:
    return _is_path(f) and os.fsdecode(f).endswith(".safetensors")


def save(
    obj: object,
    f: Any,
    pickle_module: object = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Write an object and its tensors to a stream or a path. A failure leaves a path's earlier file whole."""
    if not (_is_path(f) or hasattr(f, "write")):
        raise AttributeError(f"save needs a path or an object with a 'write' method, but got a {type(f).__name__}")
    if _is_safetensors(f):
        return _write(f, lambda sink: safetensors.write(obj, sink))
    pickled = writer.dumps(obj, pickle_module or pickle, pickle_protocol, legacy=not _use_new_zipfile_serialization)
    if _use_new_zipfile_serialization:
        return _write(f, lambda sink: archive.write(pickled, sink, note_byteorder=not _disable_byteorder_record))
    return _write(f, lambda sink: legacy.write(pickled, sink))


def _write(f: Any, write: Callable[[Sink], None]) -> None:
    try:
        with atomic.writing(f) if _is_path(f) else contextlib.nullcontext(f) as file:
            write(sink := Sink(file))
            sink.flush()
    except OSError as error:
        if _is_path(f):
            raise SaveError(error.errno, error.strerror, os.fspath(f)) from error
        raise


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: object,
) -> Any:
    """Read what `save` wrote, in either library. By default no code from the file runs.

    An open file is read from its position, and is left at the end of the checkpoint. With `mmap`, a path in the zip
    format is mapped into memory, so that a tensor is read only when it is used. Writing to one leaves the file alone.
    """
    is_meta = not (callable(map_location) or isinstance(map_location, dict)) and device_of(map_location) is META
    if mmap and not _is_path(f):
        raise ValueError("mmap=True needs a file path, not an open file")
    module = _trusted_module(weights_only, pickle_module)
    reader = Reader(
        module,
        META if is_meta else map_location,
        {"encoding": "utf-8"} | pickle_load_args,
        bool(mmap or (is_meta and _is_path(f))),
    )
    with atomic.reading(f) if _is_path(f) else contextlib.nullcontext(f) as file:
        name = getattr(file, "name", "the file")
        stream = io.BytesIO(file.read()) if hasattr(file, "seekable") and not file.seekable() else file
        start, head = stream.tell(), stream.read(512)
        stream.seek(start)
        if not head:
            raise EmptyCheckpointError(f"cannot load {name}: it is empty")
        try:
            return _format_of(head, _is_safetensors(f))(stream, reader)
        except Exception as error:  # a damaged pickle can fail in almost any way
            if isinstance(error, ImportError) or error is reader.callers_error:
                raise
            cause = (
                str(error) if isinstance(error, CheckpointError | NotImplementedError) else f"it is damaged ({error!r})"
            )
            raise CheckpointError(f"cannot load {name}: {cause}") from error


def _format_of(head: bytes, named_safetensors: bool) -> Callable[[IO[bytes], Reader], object]:
    """How to read a file that starts with these bytes."""
    if head.startswith(archive.MAGIC):
        return archive.read
    if any(magic in head[:32] for magic in legacy.MAGICS):
        return legacy.read
    if named_safetensors:
        return safetensors.read
    if head.startswith(tar.MAGIC, tar.MAGIC_OFFSET):
        return tar.read
    raise CheckpointError(f"it is not a checkpoint: it starts with {head[:32]!r}")


def _trusted_module(weights_only: bool | None, pickle_module: object) -> object:
    """The module that may run a file's code, or None if the file is not trusted."""
    safe, unsafe = (os.getenv(name, "").lower() in ("1", "y", "yes", "true") for name in (_FORCE_SAFE, _FORCE_UNSAFE))
    if safe and unsafe:
        raise RuntimeError(f"only one of {_FORCE_SAFE} and {_FORCE_UNSAFE} may be set")
    if safe or weights_only:
        if pickle_module is not None:
            raise RuntimeError("a pickle_module can run any code, so it needs weights_only=False")
        return None
    if weights_only is None and unsafe:
        warnings.warn(f"{_FORCE_UNSAFE} is set, so this file is loaded with weights_only=False", stacklevel=3)
    return pickle_module or (pickle if unsafe or weights_only is not None else None)
