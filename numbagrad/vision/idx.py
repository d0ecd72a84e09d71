"""The IDX format, in which MNIST and its relatives come."""

import gzip
import math
import os
import zlib
from pathlib import Path

import numpy as np

from numbagrad.core.tensor import Tensor, from_array

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: str | os.PathLike[str]) -> Tensor:
    """The array in an IDX file, gzipped or not. A file that is damaged or of another kind raises ValueError."""
    data = Path(path).read_bytes()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is a truncated or damaged gzip file: {error}") from error
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _TYPES:
        raise ValueError(f"{path} is not an IDX file: it starts with {data[:8]!r}")
    kind, start = np.dtype(_TYPES[data[2]]), 4 + 4 * data[3]
    shape = [int.from_bytes(data[at : at + 4], "big") for at in range(4, start, 4)]
    if len(data) != (expected := start + math.prod(shape) * kind.itemsize):
        raise ValueError(f"{path} has {len(data)} bytes, but an IDX file of shape {shape} has {expected}")
    return from_array(np.frombuffer(data, kind, offset=start).reshape(shape))
