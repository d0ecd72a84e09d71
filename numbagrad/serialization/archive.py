"""PyTorch's zip format: a pickle, and beside it one uncompressed entry for each storage."""

import io
import struct
import sys
import zipfile
from typing import IO, Any

from numbagrad.core import dtypes
from numbagrad.ops.interop import storages
from numbagrad.runtime import storage
from numbagrad.serialization.errors import CheckpointError
from numbagrad.serialization.reader import Reader, fill
from numbagrad.serialization.streams import Prefix, length_of
from numbagrad.serialization.writer import Pickled

MAGIC = b"PK\3\4"
_ALIGNMENT = 64  # PyTorch maps entries straight into memory with `mmap=True`
_HEADER_BYTES, _ZIP64_BYTES, _FIELD_BYTES = 30, 20, 4


def write(pickled: Pickled, file: Any, note_byteorder: bool) -> None:
    entries: dict[str, bytes | memoryview] = {"data.pkl": pickled.structure}
    if note_byteorder:
        entries["byteorder"] = sys.byteorder.encode()
    entries |= {f"data/{key}": stored.data for key, stored in pickled.storages.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (entries | {"version": b"3\n"}).items():
            entry, large = zipfile.ZipInfo(f"archive/{name}"), len(data) >= 2**30
            header = _HEADER_BYTES + len(entry.filename) + _FIELD_BYTES + _ZIP64_BYTES * large
            padding = -(archive.start_dir + header) % _ALIGNMENT
            entry.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
            with archive.open(entry, "w", force_zip64=large) as stream:
                stream.write(data)


def read(file: IO[bytes], reader: Reader) -> object:
    archive, end = _archive_here(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        raise CheckpointError("it is a TorchScript archive, which numbagrad does not support")
    if "data.pkl" not in entries:
        raise CheckpointError("it is a zip file, but not a checkpoint: it has no data.pkl")
    for unchecked in (entry for entry in archive.infolist() if entry.CRC == 0):
        del unchecked.CRC  # PyTorch can be told to skip checksums, and zipfile checks only those that it is given
    order = archive.read(entries["byteorder"]).decode() if "byteorder" in entries else "little"
    if order not in ("little", "big"):
        raise CheckpointError(f"its byte order is {order!r}")

    whole = storages.mapped(file, end) if reader.maps and order == sys.byteorder else None

    def provide(key: str, dtype: dtypes.dtype, nbytes: int) -> storage.Storage:
        entry = entries.get(f"data/{key}")
        if entry is None or entry.file_size != nbytes:
            raise CheckpointError(f"storage {key} should have {nbytes} bytes, but has {entry and entry.file_size}")
        with archive.open(entry) as stream:  # which has now read the entry's header
            if whole and entry.compress_type == zipfile.ZIP_STORED and file.tell() % dtype.itemsize == 0:
                if file.tell() + nbytes > whole.nbytes:
                    raise CheckpointError(f"it is truncated: storage {key} runs past its end")
                return storages.part_of(whole, file.tell(), nbytes)
            return fill(storage.allocate(nbytes), stream, dtype, order)

    result = reader.unpickle(io.BytesIO(archive.read(entries["data.pkl"])), provide)
    file.seek(end)
    return result


def _archive_here(file: IO[bytes]) -> tuple[zipfile.ZipFile, int]:
    """The archive at the stream's position, and its end. A zip is read from its end, so later ones are met first."""
    start, end = file.tell(), length_of(file)
    source: IO[bytes] | Prefix = file
    while True:
        try:
            archive = zipfile.ZipFile(source)
        except zipfile.BadZipFile as error:
            raise CheckpointError(f"it is truncated or damaged: its zip directory cannot be read ({error})") from error
        first = min(entry.header_offset for entry in archive.infolist())
        if first == start:
            return archive, end
        if not start < first < end:
            raise CheckpointError("it is truncated or damaged: it has no zip directory of its own")
        source, end = Prefix(file, first), first
