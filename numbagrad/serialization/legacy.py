"""PyTorch's format before 1.6, in which many published weights still come: five pickles, then the storages."""

import pickle
import struct
import sys
from typing import IO

from numbagrad.core import dtypes
from numbagrad.runtime import storage
from numbagrad.serialization.errors import CheckpointError
from numbagrad.serialization.reader import Reader, fill
from numbagrad.serialization.streams import Sink, length_of
from numbagrad.serialization.writer import Pickled

_NUMBER, _VERSION = 0x1950A86A20F9469CFC6C, 1001
MAGICS = _NUMBER.to_bytes(10, "little"), str(_NUMBER).encode()  # as binary and as text pickles have it
COUNT = struct.Struct("<q")


def write(pickled: Pickled, file: Sink) -> None:
    for value in (_NUMBER, _VERSION, {"protocol_version": _VERSION, "little_endian": sys.byteorder == "little"}):
        pickle.dump(value, file, 2)
    file.write(pickled.structure)
    pickle.dump(list(pickled.storages), file, 2)
    for stored in pickled.storages.values():
        file.write(COUNT.pack(len(stored.data) // stored.dtype.itemsize))
        file.write(stored.data)


def read(file: IO[bytes], reader: Reader) -> object:
    size = length_of(file) - file.tell()
    for _ in range(3):  # the magic number, the version, and a description of the machine
        reader.unpickle(file)

    def provide(key: str, dtype: dtypes.dtype, nbytes: int) -> storage.Storage:
        if nbytes > size:
            raise CheckpointError(f"it is truncated: storage {key} has {nbytes} bytes, but the whole file has {size}")
        return storage.allocate(nbytes)

    result, keys = reader.unpickle(file, provide), reader.unpickle(file)
    if sorted(keys) != sorted(reader.storages):
        raise CheckpointError("its list of storages does not match those that its tensors use")
    for key in keys:
        stored = reader.storages[key]
        if file.read(COUNT.size) != COUNT.pack(len(stored)):
            raise CheckpointError(f"it is truncated or damaged: storage {key} has the wrong length")
        fill(stored._memory, file, stored.dtype)
    return result
