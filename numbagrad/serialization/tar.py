"""PyTorch's first format, in which torchvision's first weights come: a tar of storages, tensors and a pickle."""

import struct
import tarfile
from typing import IO, Any

from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.ops.interop.storages import TypedStorage
from numbagrad.runtime import storage
from numbagrad.serialization import rebuilding
from numbagrad.serialization.errors import CheckpointError
from numbagrad.serialization.legacy import COUNT
from numbagrad.serialization.reader import Reader, fill

MAGIC, MAGIC_OFFSET = b"ustar", 257


def read(file: IO[bytes], reader: Reader) -> object:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        if not {"storages", "tensors", "pickle"} <= set(archive.getnames()):
            raise CheckpointError("it is a tar file, but not a checkpoint: extract the checkpoint from it")
        parts: dict[str, Any] = {name: archive.extractfile(name) for name in ("storages", "tensors", "pickle")}
        storages = _storages(parts["storages"], archive.getmember("storages").size, reader)
        objects = storages | _tensors(parts["tensors"], storages, reader)
        # A class is referred to together with its source, and anything else by its key.
        return reader.unpickle_with(parts["pickle"], lambda key: key[0] if type(key) is tuple else objects[int(key)])


def _storages(file: IO[bytes], size: int, reader: Reader) -> dict[int, TypedStorage]:
    def provide(key: str, dtype: dtypes.dtype, nbytes: int) -> storage.Storage:
        if nbytes > size:
            raise CheckpointError(f"it is truncated: storage {key} has {nbytes} bytes, but they all have {size}")
        return fill(storage.allocate(nbytes), file, dtype)

    found = {}
    for _ in range(reader.unpickle(file)):
        key, location, kind = reader.unpickle(file)
        found[key] = reader.storage(provide, kind, key, location, *COUNT.unpack(file.read(COUNT.size)))
    for key, whole, offset, numel in reader.unpickle(file):
        found[key] = rebuilding.part_of(found[whole], offset, numel)
    return found


def _tensors(file: IO[bytes], storages: dict[int, TypedStorage], reader: Reader) -> dict[int, Tensor]:
    found = {}
    for _ in range(reader.unpickle(file)):
        key, storage_key, _ = reader.unpickle(file)
        (ndim,) = struct.unpack("<I4x", file.read(8))
        *extents, offset = struct.unpack(f"<{2 * ndim + 1}q", file.read(8 * (2 * ndim + 1)))
        found[key] = rebuilding.tensor(storages[storage_key], offset, extents[:ndim], extents[ndim:])
    return found
