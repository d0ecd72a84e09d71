import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import numbagrad
from tests.oracle import LIBRARIES

OPTIONS = [{}, {}, {"precision": 2}, {"sci_mode": False}, {"sci_mode": True}, {"threshold": 5, "edgeitems": 1}]
OPTIONS += [{"linewidth": 30}, {"profile": "short"}]


@settings(max_examples=300)
@given(
    shape=st.lists(st.sampled_from([0, 1, 2, 3, 7, 12, 30]), max_size=3),
    dtype=st.sampled_from(["float32", "float32", "float64", "float16", "bfloat16", "int64", "int32", "bool"]),
    scale=st.sampled_from([1e-6, 1, 30, 1e4, 1e10]),
    whole=st.booleans(),
    special=st.sampled_from([1.0, 0.0, np.nan, -np.inf]),
    options=st.sampled_from(OPTIONS),
    tracked=st.booleans(),
)
def test_repr_is_pytorchs(shape, dtype, scale, whole, special, options, tracked):
    values = np.array(np.random.default_rng(shape).standard_normal(shape) * scale)
    values = np.array(values.round() if whole else values)
    if special != 1:
        values.reshape(-1)[::3] = special
    if "float" not in dtype:
        values = np.array(np.nan_to_num(values).clip(-1e9, 1e9))
    texts = []
    for lib in LIBRARIES:
        lib.set_printoptions(**options)
        x = lib.from_numpy(values).to(getattr(lib, dtype))
        texts.append(repr(x.requires_grad_(tracked and "float" in dtype)))
        lib.set_printoptions(profile="default")
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.nn.Parameter(lib.ones(2, 9)),
        lambda lib: lib.ones(2, 12, requires_grad=True) * 2,
        lambda lib: lib.ones(2, 2).as_subclass(type("Metres", (lib.Tensor,), {})),
        lambda lib: (lib.ones(2).shape, lib.long, lib.channels_last, lib.strided, lib.ones(1).device),
    ],
)
def test_other_reprs(make):
    assert repr(make(numbagrad)) == repr(make(torch))


def test_only_the_edges_of_a_huge_tensor_are_read():
    assert repr(numbagrad.ones(1).expand(2**40)) == "tensor([1., 1., 1.,  ..., 1., 1., 1.])"


def test_an_unknown_profile_is_refused():
    with pytest.raises(ValueError, match="'long'"):
        numbagrad.set_printoptions(profile="long")
