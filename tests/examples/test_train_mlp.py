"""The MLP example, and the IDX files that it reads."""

import gzip
import re
import runpy
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from numbagrad.vision.idx import read_idx

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "train_mlp.py")


def idx(array, code=0x08):
    return struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def accuracy(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *map(str, arguments)])
        runpy.run_path(EXAMPLE, run_name="__main__")
        return float(re.search(r"test accuracy: ([\d.]+)%", capsys.readouterr().out)[1])

    return run


@pytest.fixture
def directory(tmp_path):
    """Noisy images whose label is their one bright row. The images are gzipped, and the labels are not."""
    rng = np.random.default_rng(0)
    for part, count in (("train", 600), ("t10k", 100)):
        images, labels = rng.integers(0, 100, (count, 4, 5), "uint8"), rng.integers(0, 4, count, "uint8")
        images[np.arange(count), labels] = 255
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(idx(labels))
    return tmp_path


def test_digits(accuracy):
    assert accuracy() > 95


def test_idx_files(accuracy, directory):
    assert accuracy("--data", directory) == 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has neither t10k-labels"),
        (b"", "not an IDX file"),
        (b"<html>", "not an IDX file"),
        (idx(np.zeros(100, "uint8"))[:-1], r"has 107 bytes.*\[100\] has 108"),
        (gzip.compress(idx(np.zeros(100, "uint8")), mtime=0)[:-9], "damaged gzip"),
        (idx(np.zeros(99, "uint8")), "a label each"),
    ],
    ids=["missing", "empty", "foreign", "short", "short gzip", "too few"],
)
def test_bad_files(accuracy, directory, content, message):
    path = directory / "t10k-labels-idx1-ubyte"
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        accuracy("--data", directory)


def test_wider_elements_are_big_endian(tmp_path):
    (tmp_path / "values").write_bytes(idx(np.array([[1.5, -2.0]], ">f4"), 0x0D))
    assert read_idx(tmp_path / "values").tolist() == [[1.5, -2.0]]
