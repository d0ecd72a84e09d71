"""PyTorch's zip format: a pickle, and beside it one uncompressed entry for each storage."""

import io
import struct
import sys
import zipfile
from typing import IO, Any

from numbagrad.runtime import storage
from numbagrad.serialization.names import CheckpointError
from numbagrad.serialization.reader import Reader, fill
from numbagrad.serialization.writer import Pickled

_ALIGNMENT = 64  # PyTorch maps entries straight into memory with `mmap=True`
_HEADER_BYTES, _ZIP64_BYTES, _FIELD_BYTES = 30, 20, 4


def write(pickled: Pickled, file: IO[bytes]) -> None:
    entries: dict[str, bytes | memoryview] = {"data.pkl": pickled.structure, "byteorder": sys.byteorder.encode()}
    entries |= {f"data/{key}": stored.data() for key, stored in pickled.storages.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (entries | {"version": b"3\n"}).items():
            entry, large = zipfile.ZipInfo(f"archive/{name}"), len(data) >= 2**30
            header = _HEADER_BYTES + len(entry.filename) + _FIELD_BYTES + _ZIP64_BYTES * large
            padding = -(archive.start_dir + header) % _ALIGNMENT
            entry.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
            with archive.open(entry, "w", force_zip64=large) as stream:
                stream.write(data)


def read(file: IO[bytes], reader: Reader) -> Any:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise CheckpointError(f"it is truncated or damaged: its zip directory cannot be read ({error})") from error
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        raise CheckpointError("it is a TorchScript archive, which numbagrad does not support")
    if "data.pkl" not in entries:
        raise CheckpointError("it is a zip file, but not a checkpoint: it has no data.pkl")
    if "byteorder" in entries and archive.read(entries["byteorder"]) != sys.byteorder.encode():
        raise CheckpointError("it was saved on a machine with the other byte order")

    def provide(key: str, nbytes: int) -> storage.Storage:
        entry = entries.get(f"data/{key}")
        if entry is None or entry.file_size != nbytes:
            raise CheckpointError(f"storage {key} should have {nbytes} bytes, but has {entry and entry.file_size}")
        with archive.open(entry) as stream:
            return fill(storage.allocate(nbytes), stream)

    return reader.unpickle(io.BytesIO(archive.read(entries["data.pkl"])), provide)
