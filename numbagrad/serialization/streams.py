"""Adapters that let the formats ask very little of a user's file object."""

import io
import os
from typing import IO


class Sink:
    """A stream that is only ever added to, and counts from where it stood.

    Going back would fail in a pipe or a compressor, and damage a file in append mode.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.position = file, 0

    def write(self, data: bytes | memoryview) -> int:
        rest = memoryview(data)
        while rest:
            taken = self.file.write(data if len(rest) == len(data) else rest)
            if not isinstance(self.file, io.RawIOBase):  # only an unbuffered file may take a part
                break
            if taken is None:
                raise BlockingIOError("cannot save to a non-blocking stream that is full")
            rest = rest[taken:]
        self.position += len(data)
        return len(data)

    def tell(self) -> int:
        return self.position

    def flush(self) -> None:
        if hasattr(self.file, "flush"):
            self.file.flush()


class Prefix:
    """A stream that seems to stop at `end`."""

    def __init__(self, file: IO[bytes], end: int) -> None:
        self.file, self.end, self.tell = file, end, file.tell

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.tell(), self.end)[whence]
        self.file.seek(max(position, 0))
        return self.tell()

    def read(self, size: int = -1) -> bytes:
        left = max(self.end - self.tell(), 0)
        return self.file.read(left if size < 0 else min(size, left))


def length_of(file: IO[bytes]) -> int:
    """Where a stream ends. Its position is kept."""
    position = file.tell()
    file.seek(0, os.SEEK_END)
    end = file.tell()
    file.seek(position)
    return end
