"""uint16 holds 16-bit images and tokens. PyTorch has few ops for it, so the others must agree with int32's."""

import io

import numpy as np
import pytest
import torch

import numbagrad
from tests.oracle import agree, assert_same

VALUES = np.random.default_rng(0).integers(0, 2**16, (3, 37), "uint16")
VALUES[0, :3] = 0, 2**15, 2**16 - 1


def test_what_pytorch_can_do():
    def run(library):
        x = library.from_numpy(VALUES)
        converted = [x.to(dtype) for dtype in (library.float32, library.int64, library.uint8, library.bool)]
        return x, converted, x / 65535, x * 2, x.float().to(library.uint16), library.tensor(VALUES).t().contiguous()

    agree(run)
    ours, theirs = numbagrad.from_numpy(VALUES), torch.from_numpy(VALUES)
    assert (repr(ours[0, :3]), ours.type(), ours[0, 2].item()) == (repr(theirs[0, :3]), theirs.type(), 65535)
    assert numbagrad.iinfo(numbagrad.uint16).max == 65535


@pytest.mark.parametrize(
    "op",
    [
        lambda x: (x.amin(1), x.amax(0), x.argmax(1), x.sum(), x.cumsum(1)),
        lambda x: (x > 40000, x // 7, x % 7, x >> 3, x.clamp(5, 50000), x.abs(), x.sign()),
        lambda x: (*x.sort(), *x.topk(2), x.unique(), x.flip(1)[:, [0, 5]]),
        lambda x: (x + x.new_ones(1, dtype=numbagrad.int16), x.maximum(x.new_full((1,), -1, dtype=numbagrad.int8))),
    ],
)
def test_other_ops(op):
    x = numbagrad.from_numpy(VALUES)
    assert [y.tolist() for y in op(x)] == [y.tolist() for y in op(x.int())]


@pytest.mark.parametrize(("writer", "reader"), [(numbagrad, torch), (torch, numbagrad)])
def test_checkpoints(writer, reader):
    file = io.BytesIO()
    writer.save(writer.from_numpy(VALUES)[1:, ::2], file)
    file.seek(0)
    assert_same(reader.load(file), VALUES[1:, ::2])
