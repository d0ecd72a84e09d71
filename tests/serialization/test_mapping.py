"""Files that are mapped into memory."""

import pytest

import numbagrad
from numbagrad.runtime import abi
from tests.oracle import LIBRARIES, agree, both_raise


@pytest.mark.parametrize("writer", LIBRARIES)
def test_a_mapped_checkpoint_takes_no_memory_and_is_never_changed(writer, tmp_path):
    whole, path = writer.arange(1 << 20), tmp_path / "model.pt"
    writer.save({"whole": whole, "part": whole[5:7], "none": whole[:0].clone()}, path)
    before, contents = abi.state.live_bytes, path.read_bytes()
    loaded = numbagrad.load(path, mmap=True)
    assert abi.state.live_bytes - before < 10_000
    loaded["whole"].neg_()
    assert loaded["part"].tolist() == [-5, -6] and path.read_bytes() == contents


def test_saving_over_a_mapped_file_leaves_its_tensors_alone(tmp_path):
    numbagrad.save(numbagrad.ones(100_000), path := tmp_path / "model.pt")
    path.chmod(0o640)
    loaded = numbagrad.load(path, mmap=True)
    numbagrad.save(numbagrad.zeros(3), path)
    assert loaded.sum() == 100_000 and numbagrad.load(path).tolist() == [0] * 3 and path.stat().st_mode & 0o777 == 0o640


def test_storages_on_files(tmp_path):
    def program(t):
        path = str(tmp_path / t.__name__)
        t.from_file(path, shared=True, size=4, dtype=t.int32).copy_(t.arange(4))
        private = t.UntypedStorage.from_file(path, False, 16)
        middle = t.asarray(private[4:12], dtype=t.uint8).view(t.int32).add_(10)
        return middle, t.empty(0, dtype=t.int32).set_(private), t.from_file(path, size=3, dtype=t.int32)

    agree(program)
    both_raise(lambda t: t.UntypedStorage.from_file(str(tmp_path / t.__name__), False, 17))


def test_storages_are_made_and_copied():
    def program(t):
        given = t.UntypedStorage([1, 2, 3])
        return (
            t.UntypedStorage(3).copy_(given).tolist(),
            given.clone().fill_(7).tolist(),
            list(given),
            t.is_storage(given),
        )

    agree(program)
