"""Checkpoints: exchanged with PyTorch, saved atomically, and safe to load when damaged."""

import argparse
import io
import os
import pickle
import random
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

import numbagrad
from numbagrad.serialization import CheckpointError, safe_globals
from tests.oracle import assert_same, normal

DIRECTIONS = [(numbagrad, torch), (torch, numbagrad), (numbagrad, numbagrad)]
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def saved(library, value, **options):
    file = io.BytesIO()
    library.save(value, file, **options)
    return file.getvalue()


def loaded(data, library=numbagrad, **options):
    return library.load(io.BytesIO(data), **options)


def every_dtype(library):
    return {name: library.arange(6).view(2, 3).t().to(getattr(library, name)) for name in DTYPES}


def described(tensors):
    return {name: (str(x.dtype), x.tolist()) for name, x in tensors.items()}


def sample(library):
    base, tagged = normal(library, 4, 6), library.nn.Parameter(library.ones(2))
    tagged.note = base.note = "kept"
    views = [base, base[1:, ::2], base[0].expand(3, 6), base[2, 2], base[4:], library.empty(0, 2), tagged]
    plain = [library.Size([2]), library.float16, library.device("cpu"), {1}, b"\xff", bytearray(b"a"), 2**70, "é"]
    return {"views": views, "dtypes": every_dtype(library), "plain": plain, "leaf": library.ones(1, requires_grad=True)}


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
@pytest.mark.parametrize("zipped", [True, False])
def test_values_layouts_and_sharing(writer, reader, zipped):
    got, expected = loaded(saved(writer, sample(writer), _use_new_zipfile_serialization=zipped), reader), sample(reader)
    assert_same(got["views"], expected["views"])
    assert [x.stride() for x in got["views"]] == [x.stride() for x in expected["views"]]
    assert described(got["dtypes"]) == described(expected["dtypes"]) and got["plain"] == expected["plain"]
    base, part, *_, tagged = got["views"]
    assert base.zero_().note == tagged.note == "kept" and not part.any()
    assert type(tagged) is reader.nn.Parameter and tagged.requires_grad and got["leaf"].requires_grad


def network(library):
    nn = library.nn
    library.manual_seed(0)
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(8)
    return nn.Sequential(*layers, nn.Dropout(0.0), nn.Linear(8, 3))


def train(library, model, optimizer):
    for _ in range(2):
        optimizer.zero_grad()
        (model(normal(library, 4, 1, 6, 6)) * normal(library, 4, 3)).sum().backward()
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_training_resumes(writer, reader, tmp_path):
    models = network(writer), network(reader)
    first, second = (t.optim.Adam(m.parameters(), eps=0.1) for t, m in zip((writer, reader), models, strict=True))
    writer.save([train(writer, models[0], first), first.state_dict()], tmp_path / "run.pt")
    weights, state = reader.load(tmp_path / "run.pt", map_location="cpu", mmap=True)
    models[1].load_state_dict(weights)
    second.load_state_dict(state)
    assert_same(train(reader, models[1], second), train(writer, models[0], first))


@pytest.mark.parametrize(("writer", "reader"), DIRECTIONS)
def test_whole_modules(writer, reader):
    data = saved(writer, network(writer))
    with pytest.raises(pickle.UnpicklingError, match="Sequential"):
        loaded(data, reader)
    model = loaded(data, reader, weights_only=False)
    assert type(model) is reader.nn.Sequential
    assert_same(model(normal(reader, 4, 1, 6, 6)), network(writer)(normal(writer, 4, 1, 6, 6)))


@pytest.mark.parametrize("writer", [numbagrad, torch])
def test_allowed_classes(writer):
    data = saved(writer, [argparse.Namespace(lr=0.1), writer.nn.Linear(2, 3)])
    with safe_globals([argparse.Namespace, numbagrad.nn.Linear]):
        options, layer = loaded(data)
    assert options.lr == 0.1 and layer.weight.shape == (3, 2)
    with pytest.raises(CheckpointError, match=r"argparse\.Namespace"):
        loaded(data)


def test_safetensors(tmp_path):
    path = tmp_path / "weights.safetensors"
    numbagrad.save(every_dtype(numbagrad) | {"empty": numbagrad.empty(0)}, path)
    assert described(safetensors.torch.load_file(path)) == described(every_dtype(torch) | {"empty": torch.empty(0)})
    safetensors.torch.save_file({name: x.contiguous() for name, x in every_dtype(torch).items()}, path)
    assert described(numbagrad.load(path)) == described(every_dtype(torch))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(CheckpointError, match=r"weights\.safetensors"):
        numbagrad.load(path)
    with pytest.raises(TypeError, match="flat dict"):
        numbagrad.save({"nested": {}}, path)


INTERRUPTED = """
import os, resource, signal, sys, numbagrad
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
x, save = numbagrad.zeros(100_000), numbagrad.save
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
save(x, sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["no room", "killed"])
def test_an_interrupted_save_leaves_the_earlier_file(handler, tmp_path):
    numbagrad.save("earlier", path := tmp_path / "model.pt")
    process = subprocess.run([sys.executable, "-c", INTERRUPTED, path, handler], capture_output=True, text=True)
    assert numbagrad.load(path) == "earlier"
    if handler == "SIG_IGN":
        assert "File too large" in process.stderr and list(tmp_path.iterdir()) == [path]
    else:
        assert process.returncode < 0


def test_saving_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "model.pt", tmp_path / "latest.pt"
    path.touch(0o600)
    link.symlink_to(path)
    numbagrad.save(1, link)
    assert link.is_symlink() and numbagrad.load(path) == 1 and path.stat().st_mode & 0o777 == 0o600


def repacked(data, change):
    """The archive with each entry changed, and with checksums that match."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name.partition("/")[2], source.read(name)))
    return file.getvalue()


def with_pickle(change):
    data = saved(numbagrad, numbagrad.arange(77.0).view(7, 11))
    return repacked(data, lambda name, content: change(content) if name == "data.pkl" else content)


SET_ITEMSIZE = b"N}X\x08\0\0\0itemsizeK\x01s\x86b."


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<!DOCTYPE html>", "not a checkpoint.*DOCTYPE"),
        (lambda: saved(numbagrad, numbagrad.ones(99))[:-40], "truncated"),
        (lambda: saved(numbagrad, numbagrad.ones(99), _use_new_zipfile_serialization=False)[:-4], "truncated"),
        (lambda: saved(numbagrad, numbagrad.ones(99)).replace(b"\x80?", b"\x81?", 1), "CRC"),
        (lambda: saved(numbagrad, 1).replace(b"data.pkl", b"data.npy"), "no data.pkl"),
        (lambda: with_pickle(lambda p: p.replace(b"K\x07", b"K\x08")), r"size \(8, 11\).*77 stored"),
        (lambda: with_pickle(lambda p: p.replace(b"K\x0bK\x01", b"K\x0bJ\xff\xff\xff\xff")), r"stride \(11, -1\)"),
        (lambda: with_pickle(lambda p: p.replace(b"K\x4d", b"K\x4e")), "should have 312 bytes"),
        (lambda: with_pickle(lambda p: b"cos\ngetpid\n)R."), "os.getpid"),
        (lambda: with_pickle(lambda p: b"ctorch\nfloat32\n" + SET_ITEMSIZE), "state of a dtype"),
        (lambda: with_pickle(lambda p: p[:-1] + SET_ITEMSIZE), "state of a Tensor"),
    ],
)
def test_a_bad_file_names_its_fault(make, cause):
    with pytest.raises(CheckpointError, match=cause):
        loaded(make())


def corrupted(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.choice([rng.randbytes(1), bytes([data[at] ^ 1]), b"\xff"])
    return bytes(data)


@pytest.mark.parametrize("target", ["archive", "pickle", "legacy"])
def test_corrupted_files_load_within_bounds_or_raise(target):
    rng, refused = random.Random(0), 0
    data = saved(numbagrad, sample(numbagrad)["views"], _use_new_zipfile_serialization=target != "legacy")
    for _ in range(400):
        if target == "pickle":
            damaged = repacked(data, lambda name, content: corrupted(content, rng) if name == "data.pkl" else content)
        else:
            damaged = corrupted(data, rng)
        try:
            result = loaded(damaged)
        except CheckpointError:
            refused += 1
            continue
        for x in result if isinstance(result, list) else [result]:
            assert not isinstance(x, numbagrad.Tensor) or x._offset + x._layout.span <= x._storage.nbytes
    assert 200 < refused < 400


def test_the_documented_code_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parent.parent / "docs" / "checkpoints.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["checkpoint"]["epoch"] == 3 and names["options"].lr == 0.1
