"""Checkpoints, in the formats that PyTorch reads and writes."""

import contextlib
import os
import pickle
from typing import Any

from numbagrad.core.device import check_device
from numbagrad.serialization import archive, legacy, safetensors
from numbagrad.serialization.atomic import replacing
from numbagrad.serialization.reader import (
    CheckpointError,
    Reader,
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from numbagrad.serialization.writer import Writer


def _is_path(f: Any) -> bool:
    return isinstance(f, str | os.PathLike)


def _is_safetensors(f: Any) -> bool:
    return _is_path(f) and os.fsdecode(f).endswith(".safetensors")


def save(
    obj: Any, f: Any, pickle_module: Any = pickle, pickle_protocol: int = 2, _use_new_zipfile_serialization: bool = True
) -> None:
    """Write an object and its tensors to an open binary file, or atomically to a path."""
    _check_pickle_module(pickle_module)
    with replacing(f) if _is_path(f) else contextlib.nullcontext(f) as file:
        if _is_safetensors(f):
            safetensors.write(obj, file)
        elif _use_new_zipfile_serialization:
            archive.write(Writer(pickle_protocol).dumps(obj), file)
        else:
            legacy.write(Writer(pickle_protocol, legacy=True).dumps(obj), file)


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save` wrote, in either library. No code from the file runs unless `weights_only=False`."""
    _check_pickle_module(pickle_module)
    if not callable(map_location):
        for target in map_location.values() if isinstance(map_location, dict) else [map_location]:
            check_device(target)
    reader = Reader(weights_only is None or bool(weights_only), {"encoding": "utf-8"} | pickle_load_args)
    with open(f, "rb") if _is_path(f) else contextlib.nullcontext(f) as file:
        start = file.tell()
        magic = file.read(4)
        file.seek(start)
        try:
            if _is_safetensors(f):
                return safetensors.read(file)
            return (archive if magic == b"PK\3\4" else legacy).read(file, reader)
        except ImportError:
            raise
        except Exception as error:  # a damaged pickle can fail in almost any way
            cause = str(error) if isinstance(error, CheckpointError) else f"it is damaged ({error!r})"
            raise CheckpointError(f"cannot load {getattr(file, 'name', 'the file')}: {cause}") from error


def _check_pickle_module(module: Any) -> None:
    if module not in (None, pickle):
        raise NotImplementedError(f"pickle_module={module!r} is not supported: only the standard pickle is")
