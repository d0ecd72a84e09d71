"""PyTorch's format before 1.6, in which many published weights still come: five pickles, then the storages."""

import os
import pickle
import struct
import sys
from typing import IO, Any

from numbagrad.runtime import storage
from numbagrad.serialization.names import CheckpointError
from numbagrad.serialization.reader import Reader, fill
from numbagrad.serialization.writer import Pickled

_MAGIC, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_COUNT = struct.Struct("<q")


def write(pickled: Pickled, file: IO[bytes]) -> None:
    for value in (_MAGIC, _VERSION, {"protocol_version": _VERSION, "little_endian": sys.byteorder == "little"}):
        pickle.dump(value, file, 2)
    file.write(pickled.structure)
    pickle.dump(list(pickled.storages), file, 2)
    for stored in pickled.storages.values():
        file.write(_COUNT.pack(stored.numel))
        file.write(stored.data())


def read(file: IO[bytes], reader: Reader) -> Any:
    start, head = file.tell(), file.read(32)
    if _MAGIC.to_bytes(10, "little") not in head:
        raise CheckpointError(f"it is not a checkpoint: it starts with {head!r}" if head else "it is empty")
    size = file.seek(0, os.SEEK_END) - file.seek(start)
    for _ in range(3):  # the magic number, the version, and a description of the machine
        reader.unpickle(file)

    def provide(key: str, nbytes: int) -> storage.Storage:
        if nbytes > size:
            raise CheckpointError(f"it is truncated: storage {key} has {nbytes} bytes, but the whole file has {size}")
        return storage.allocate(nbytes)

    result, keys = reader.unpickle(file, provide), reader.unpickle(file)
    if sorted(keys) != sorted(reader.storages):
        raise CheckpointError("its list of storages does not match those that its tensors use")
    for key in keys:
        if file.read(_COUNT.size) != _COUNT.pack(reader.storages[key].numel):
            raise CheckpointError(f"it is truncated or damaged: storage {key} has the wrong length")
        fill(reader.storages[key].memory, file)
    return result
