"""`save` writes to whatever PyTorch's does, and a save that fails leaves a whole checkpoint."""

import bz2
import contextlib
import errno
import gzip
import io
import itertools
import lzma
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import numbagrad
from numbagrad.serialization import atomic

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's links, limits and permissions")
both_formats = pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}], ids=["zip", "old"])


def weights(count):
    return {"x": numbagrad.arange(count)}


def count_in(source, library=numbagrad):
    x = library.load(source)["x"]
    assert x.tolist() == list(range(len(x)))
    return len(x)


@both_formats
@pytest.mark.parametrize(
    ("opener", "mode"), [(open, "ab"), (open, "a+b"), (gzip.open, "wb"), (bz2.open, "wb"), (lzma.open, "wb")]
)
def test_streams_that_cannot_go_back(opener, mode, options, tmp_path):
    with opener(tmp_path / "a", mode) as file:
        numbagrad.save(weights(500), file, **options)
    with opener(tmp_path / "a", "rb") as file:
        assert count_in(io.BytesIO(file.read()), torch) == 500
        file.seek(0)
        assert count_in(file) == 500


class OnlyWrites:
    data = b""

    def write(self, data):
        self.data += data


class TakesLittle(io.RawIOBase):
    data = b""

    def write(self, data):
        self.data += data[:7]
        return len(data[:7])


@both_formats
@pytest.mark.parametrize("kind", [OnlyWrites, TakesLittle])
def test_bare_streams(kind, options):
    numbagrad.save(weights(50), stream := kind(), **options)
    assert count_in(io.BytesIO(stream.data)) == 50


@both_formats
@pytest.mark.parametrize("writer", [numbagrad, torch])
def test_several_checkpoints_in_one_stream(writer, options):
    (file := io.BytesIO()).write(b"header")
    for count in (3, 20_000, 5):
        last = file.tell()
        writer.save({"x": writer.arange(count)}, file, **options)
    file.seek(6)
    assert [count_in(file) for _ in range(3)] == [3, 20_000, 5]
    with pytest.raises(EOFError):
        numbagrad.load(file)
    file.seek(last)
    assert count_in(file, torch) == 5


def test_pipes_and_devices(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (writer := threading.Thread(target=numbagrad.save, args=(weights(20_000), pipe))).start()
    assert count_in(pipe) == 20_000 and pipe.is_fifo()
    writer.join()
    numbagrad.save(1, os.devnull)
    assert Path(os.devnull).is_char_device()


@pytest.mark.parametrize("make", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_a_path_to_a_descriptor(make):
    with make() as file:
        numbagrad.save(weights(3), f"/dev/fd/{file.fileno()}")
        assert count_in(file) == 3


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors", "模" * 85])
def test_a_file_stays_the_same_file(name, tmp_path):
    numbagrad.save(weights(100), path := tmp_path / name)
    hard, soft = (tmp_path / f"{kind}{path.suffix}" for kind in ("hard", "soft"))
    hard.hardlink_to(path)
    soft.symlink_to(path)
    path.chmod(0o640)
    before = path.stat()
    for count, target in ((300_000, path), (2, soft)):
        with open(path, "rb") as opened:
            numbagrad.save(weights(count), target)
            assert opened.read() == path.read_bytes() and count_in(hard) == count_in(soft) == count
    assert path.stat()[:6] == before[:6] and soft.is_symlink() and len(os.listdir(tmp_path)) == 3


@pytest.fixture
def folder():
    """A folder whose permissions count, which they do not for root."""
    numbagrad.save(weights(1), io.BytesIO())  # another user could not import or compile what this needs
    with contextlib.ExitStack() as undo:
        if os.geteuid() == 0:
            os.seteuid(65534)
            undo.callback(os.seteuid, 0)
        yield Path(undo.enter_context(tempfile.TemporaryDirectory()))


def test_permissions(folder):
    numbagrad.save("earlier", path := folder / "best.pt")
    path.chmod(0o444)
    with pytest.raises(RuntimeError, match=r"Permission denied.*best\.pt"):
        numbagrad.save("refused", path)
    assert numbagrad.load(path) == "earlier"
    path.chmod(0o644)
    folder.chmod(0o555)
    numbagrad.save("later", path)
    assert numbagrad.load(path) == "later"


def test_an_error_while_pickling_leaves_everything(tmp_path):
    numbagrad.save("earlier", path := tmp_path / "model.pt")
    for target in (path, tmp_path / "new.pt"):
        with pytest.raises(TypeError):
            numbagrad.save(threading.Lock(), target)
    assert numbagrad.load(path) == "earlier" and list(tmp_path.iterdir()) == [path]


LIMITED = """
import resource, signal, sys, numbagrad
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
x, save = numbagrad.zeros(100_000), numbagrad.save
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
save(x, sys.argv[1])
"""


@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["no room", "killed"])
def test_an_unfinished_draft_leaves_the_earlier_file(handler, tmp_path):
    numbagrad.save("earlier", path := tmp_path / "model.pt")
    process = subprocess.run([sys.executable, "-c", LIMITED, path, handler], capture_output=True, text=True)
    assert numbagrad.load(path) == "earlier"
    if handler == "SIG_IGN":
        assert "File too large" in process.stderr and list(tmp_path.iterdir()) == [path]
    else:
        assert process.returncode < 0


@pytest.mark.parametrize("links", [True, False], ids=["hard links", "none"])
@pytest.mark.parametrize(
    ("failing", "error", "left"),
    [(0, OSError(errno.ENOSPC, "full"), 100), (0, KeyboardInterrupt(), 100), (1, KeyboardInterrupt(), 900)],
)
def test_a_failure_while_copying_leaves_one_whole_file(failing, error, left, links, tmp_path, monkeypatch):
    numbagrad.save(weights(100), path := tmp_path / "model.pt")
    copy, calls, inode = atomic._copy, itertools.count(), path.stat().st_ino

    def halfway(source, file, start, stop):
        if next(calls) == failing:
            copy(source, file, start, (start + stop) // 2)
            raise error
        copy(source, file, start, stop)

    monkeypatch.setattr(atomic, "_copy", halfway)
    if not links:
        monkeypatch.setattr(os, "link", lambda *_: os.mkdir(tmp_path))  # any OSError will do
    with pytest.raises(type(error)):
        numbagrad.save(weights(900), path)
    assert count_in(path) == left and path.stat().st_ino == inode and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("old", "new"), [(100, 900), (900, 100)])
def test_a_kill_at_any_line_would_leave_a_whole_file(old, new, tmp_path, monkeypatch):
    numbagrad.save(weights(old), path := tmp_path / "model.pt")
    monkeypatch.setattr(atomic, "_CHUNK", 500)
    seen, earlier = set(), sys.gettrace()

    def look(frame, *_):
        if frame.f_code.co_filename == atomic.__file__:
            seen.add(path.read_bytes())
            return look

    sys.settrace(look)
    try:
        numbagrad.save(weights(new), path)
    finally:
        sys.settrace(earlier)
    assert sorted(count_in(io.BytesIO(data)) for data in seen) == [100, 900]


RIVAL = """
import sys, numbagrad
x = numbagrad.full((100_000 * int(sys.argv[2]),), int(sys.argv[2]))
print(flush=True), input()
for _ in range(25):
    numbagrad.save(x, sys.argv[1])
    found = numbagrad.load(sys.argv[1]).numpy()
    assert (found == len(found) // 100_000).all()
"""


def test_processes_that_share_a_path_see_whole_files(tmp_path):
    numbagrad.save(0, path := tmp_path / "model.pt")
    inode, pipes = path.stat().st_ino, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    rivals = [subprocess.Popen([sys.executable, "-c", RIVAL, path, number], **pipes) for number in "123"]
    for rival in rivals:
        rival.stdout.readline()
    for rival in rivals:
        os.write(rival.stdin.fileno(), b"\n")
    assert [(rival.communicate(), rival.returncode)[1] for rival in rivals] == [0, 0, 0]
    assert path.stat().st_ino == inode and list(tmp_path.iterdir()) == [path]


def test_threads_that_share_a_path_see_whole_files(tmp_path):
    def save_and_load(count):
        for _ in range(15):
            numbagrad.save(weights(count), path)
            assert count_in(path) in counts

    counts, path = (1, 20_000, 90_000), tmp_path / "model.pt"
    numbagrad.save(weights(1), path)
    with ThreadPoolExecutor(len(counts)) as pool:
        list(pool.map(save_and_load, counts))
    assert list(tmp_path.iterdir()) == [path]
