"""No kernel touches memory outside its tensors. See `fences`."""

import signal

import numpy as np
import pytest

import numbagrad as ng
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from tests.records import SIZES, all_records
from tests.runtime import layers
from tests.runtime.children import calling, finish, in_child, on_linux, start
from tests.runtime.fences import Fences

pytestmark = on_linux


def forward_and_backward(record, arrays):
    tensors = [ng.from_numpy(array) for array in arrays]
    leaves = [x.requires_grad_() for x in tensors if record.order and x.dtype.is_floating_point]
    result = record.call(ng, *tensors)
    results = [y for y in (result if isinstance(result, tuple | list) else [result]) if getattr(y, "grad_fn", None)]
    if results and leaves:
        ng.autograd.grad(results, leaves, [ng.ones(y.shape, dtype=y.dtype) for y in results], allow_unused=True)


def run_records(dtype, order):
    faults = {}
    with Fences() as fences:
        for record in all_records():
            print(record.name, flush=True)  # after a crash, the last name is the culprit
            try:
                forward_and_backward(record, [np.array(x, order=order) for x in record.arrays(dtype, *SIZES["usual"])])
            except AssertionError as error:
                faults[record.name] = str(error)
    assert not faults, faults
    assert fences.rehearsed > len(all_records())


def run_layers(dtype):
    with Fences() as fences:
        for name in layers.NAMES:
            print(name, flush=True)
            layers.outcome(ng, name, dtype)
    assert fences.rehearsed > 2 * len(layers.NAMES)


@pytest.mark.parametrize(
    "dtype, order",
    [("float32", "C"), *[pytest.param(*case, marks=pytest.mark.slow) for case in [("float32", "F"), ("float64", "C")]]],
)
def test_every_record(dtype, order):
    in_child(run_records, dtype, order)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_layers(dtype):
    in_child(run_layers, dtype)


def read_one_element_off(distance):
    @primitive()
    def shifted(plan, x):
        return plan.assign(plan.empty(x.shape, x.dtype), Ref(x.slot, 4 * distance, x.layout))

    with Fences():
        shifted(ng.zeros(21)[1:20])


@pytest.mark.parametrize("distance", [-1, 1])
def test_the_fences_catch_a_stray_read(distance, tmp_path):
    finish(start(calling(read_one_element_off, distance), cwd=tmp_path), -signal.SIGSEGV)


def test_the_fences_catch_uninitialised_memory():
    @primitive()
    def careless(plan, x):
        return plan.copy(plan.empty(x.shape, x.dtype))

    with Fences(), pytest.raises(AssertionError, match="uninitialised"):
        careless(ng.zeros(3))
