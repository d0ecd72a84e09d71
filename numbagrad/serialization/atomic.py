"""Writing a file so that its path leads to the whole of the old contents or of the new, whatever happens."""

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from numbagrad.ops.interop.storages import is_mapped

_CHUNK = 1 << 20


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """As `open(path, "rb")`, but no `writing` changes the file while it is open."""
    with open(path, "rb") as file, _lock(file, shared=True):
        yield file


def writing(path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[BinaryIO]:
    """As `open(path, "wb")`, but what is written takes effect only if the block ends without an error."""
    if os.path.isfile(path):
        _open_existing(path).close()  # a file that may not be written is refused before any work
        return replacing(path) if is_mapped(path) else _rewriting(path)  # mapped tensors must keep the old contents
    return open(path, "wb") if os.path.exists(path) else replacing(path)  # a device or a pipe has nothing to lose


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A temporary file beside `path`, which takes its place once it is complete and on the disk."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise RuntimeError(f"Parent directory {target.parent} does not exist.")
    temporary = target.with_name(f"{_hidden(target)}{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            _sync(file)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def _rewriting(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A draft that is then copied into the file, so that its open handles, links, owner and permissions all last.

    The draft stands in at the path while the copy is made.
    """
    target = Path(path).resolve()
    beside = target.exists() and os.access(target.parent, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
    with tempfile.TemporaryDirectory(".tmp", _hidden(target), target.parent if beside else None) as folder:
        new, earlier = Path(folder, "new"), Path(folder, "earlier")
        with open(new, "x+b") as draft:
            yield draft
            _sync(draft)
            with _lock(draft), _locked(path) as file:
                _transfer(draft, file, target, new, earlier)


def _transfer(draft: BinaryIO, file: io.FileIO, target: Path, new: Path, earlier: Path) -> None:
    """The part past the file's end goes first, so that a full disk shows before any of the old bytes are lost."""
    old_size, size = file.seek(0, os.SEEK_END), draft.seek(0, os.SEEK_END)
    swapped = _swap(target, new, earlier)

    def swap_back() -> None:
        if swapped and earlier.exists():
            earlier.replace(target)

    def overwrite() -> None:
        file.truncate(size)
        _copy(draft, file, 0, min(old_size, size))
        swap_back()

    try:
        _copy(draft, file, old_size, size)
    except BaseException:
        file.truncate(old_size)
        swap_back()
        raise
    try:
        overwrite()
    except (KeyboardInterrupt, SystemExit):  # there is no way back from here, so finish first
        overwrite()
        raise


def _swap(target: Path, new: Path, earlier: Path) -> bool:
    """Put `new` at `target`, whose file is kept as `earlier`. Not every folder or file system allows that."""
    try:
        os.link(target, earlier)
        shutil.copymode(target, new)
        new.replace(target)
    except OSError:
        return False
    return True


def _copy(source: BinaryIO, file: io.FileIO, start: int, stop: int) -> None:
    while start < stop:
        source.seek(start)
        file.seek(start)
        start += file.write(source.read(min(_CHUNK, stop - start)))
    _sync(file)


@contextlib.contextmanager
def _locked(path: str | os.PathLike[str]) -> Iterator[io.FileIO]:
    """The file at `path`, once nothing else is reading or rewriting it."""
    while True:
        with _open_existing(path) as file, _lock(file):
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):  # or else it was the other's draft
                yield file
                return


@contextlib.contextmanager
def _lock(file: BinaryIO, shared: bool = False) -> Iterator[None]:
    """Keeps out other threads as well as other processes."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):  # Windows and some network file systems have no such locks
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing it would leave a forked child's copy locked
        yield


def _open_existing(path: str | os.PathLike[str]) -> io.FileIO:
    return io.FileIO(path, "w", opener=lambda name, flags: os.open(name, flags & ~(os.O_CREAT | os.O_TRUNC)))


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _hidden(target: Path) -> str:
    """How the names of a file's drafts start. It is cut short to stay within the limit on a name's length."""
    return f".{target.name[:40]}."
