"""Programs tell errors apart by phrases of PyTorch's messages, so ours hold those for the same causes."""

import argparse
import io
import pickle
import re

import pytest
import torch

import numbagrad


def load_state(lib, **state):
    lib.nn.Linear(2, 3, bias=False).load_state_dict(state)


def load_unknown_class(lib):
    file = io.BytesIO()
    lib.save(argparse.Namespace(), file)
    lib.load(io.BytesIO(file.getvalue()))


def leaf(lib):
    return lib.ones((), requires_grad=True)


def backward_twice(lib):
    y = leaf(lib).exp()
    y.backward()
    y.backward()


def overwrite_saved(lib):
    leaf(lib).exp().zero_().backward()


CAUSES = {
    "Error(s) in loading state_dict for Linear": load_state,
    "Missing key(s) in state_dict": load_state,
    "Unexpected key(s) in state_dict": lambda lib: load_state(lib, other=lib.ones(1)),
    "size mismatch for weight": lambda lib: load_state(lib, weight=lib.ones(4, 2)),
    "copying a param with shape torch.Size([4, 2])": lambda lib: load_state(lib, weight=lib.ones(4, 2)),
    "Weights only load failed": load_unknown_class,
    "mat1 and mat2 shapes cannot be multiplied": lambda lib: lib.ones(2, 3) @ lib.ones(2, 3),
    "size of tensor a (2) must match the size of tensor b (3)": lambda lib: lib.ones(2) + lib.ones(3),
    "is invalid for input of size 6": lambda lib: lib.ones(6).view(4),
    "view size is not compatible": lambda lib: lib.ones(2, 3).t().view(6),
    "more than 1 value per channel": lambda lib: lib.nn.BatchNorm1d(2)(lib.ones(1, 2)),
    "input is not positive-definite": lambda lib: lib.linalg.cholesky(lib.zeros(2, 2)),
    "singular": lambda lib: lib.linalg.inv(lib.zeros(2, 2)),
    "DefaultCPUAllocator: can't allocate memory": lambda lib: lib.empty(2**50),
    "does not require grad": lambda lib: lib.ones(()).backward(),
    "not have been used in the graph": lambda lib: lib.autograd.grad(leaf(lib).exp(), leaf(lib)),
    "backward through the graph a second time": backward_twice,
    "modified by an inplace operation": overwrite_saved,
    "a leaf Variable that requires grad": lambda lib: leaf(lib).zero_(),
}


@pytest.mark.parametrize("lib", [torch, numbagrad], ids=lambda lib: lib.__name__)
@pytest.mark.parametrize("phrase", CAUSES)
def test_an_error_holds_the_phrase_that_programs_look_for(phrase, lib):
    with pytest.raises((RuntimeError, ValueError, pickle.UnpicklingError), match=re.escape(phrase)):
        CAUSES[phrase](lib)
