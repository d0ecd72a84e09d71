"""Every op's record in a compiled function, on other data than it was recorded with."""

import re
import warnings

import numpy as np
import pytest

import numbagrad as ng
from numbagrad.compiler import CompileWarning
from tests.oracle import assert_same, gradients
from tests.records import SIZES, all_records

# One op that keeps tables of its own is quick. The whole sweep builds two programs for each record.
RECORDS = [
    pytest.param(record, id=record.name, marks=() if "interpolate" in record.name else pytest.mark.slow)
    for record in all_records()
]


@pytest.mark.parametrize("record", RECORDS)
def test_replay_and_its_gradients(record):
    def run(function):
        seen = []
        for seed in range(4):
            rng = np.random.default_rng(seed)
            tensors = [ng.from_numpy(spec.array(rng, "float64", *SIZES["usual"])) for spec in record.inputs]
            leaves = [x.requires_grad_() for x in tensors if record.order and x.dtype.is_floating_point]
            ng.manual_seed(seed)
            seen.append(result := function(*tensors))
            seen.append(gradients(ng, result, leaves))
        return seen

    def call(*tensors):
        return record.call(ng, *tensors)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CompileWarning)
        assert_same(run(compiled := ng.compile(call)), run(call))
    # Some ops read values to find a shape, and some records look their op up by a computed name.
    assert [refusal for refusal in compiled.refusals if not re.search("in Python|of the module", refusal.cause)] == []
