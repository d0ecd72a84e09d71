"""docs/compatibility.md is true."""

import importlib.metadata
import operator
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import numbagrad
from numbagrad.compat import unsupported

PAGE = Path(__file__).parents[2] / "docs" / "compatibility.md"
SECTIONS = dict(section.split("\n", 1) for section in PAGE.read_text().split("\n## "))


def rows(section):
    """The code in each row of a section's table, after the first column."""
    lines = [line.split(" | ", 1)[1] for line in SECTIONS[section].splitlines() if line.startswith("| ")]
    return [re.findall(r"`([^`]+)`", line) for line in lines[1:]]


def evaluate(library, code):
    frozen = np.zeros(2)
    frozen.flags.writeable = False
    names = {"torch": library, "F": library.nn.functional, "np": np, "pd": pd, "frozen": frozen}
    names |= {"x": library.arange(6.0).view(2, 3), "w": library.ones(2, requires_grad=True)}
    statements, _, expression = code.rpartition("; ")
    exec(statements, names)
    return eval(expression, names)


def outcome(library, code):
    try:
        return repr(evaluate(library, code))
    except Exception as error:
        return type(error).__name__


@pytest.mark.parametrize("code", [code for row in rows("What is outside") for code in row])
def test_what_is_outside_says_so(code):
    with pytest.raises(NotImplementedError, match="support"):
        evaluate(numbagrad, code)


def test_the_libraries_are_listed_at_the_versions_that_are_tested():
    listed = dict(re.findall(r"^\| (\S+) \| ([\d.]+) \|", SECTIONS["Libraries"], re.MULTILINE))
    assert len(listed) > 10 and listed == {name: importlib.metadata.version(name) for name in listed}


DTYPES = {name for name, value in vars(torch).items() if isinstance(value, torch.dtype)}


def test_a_dtype_that_is_outside_is_the_same_however_it_is_reached():
    from numbagrad import complex32

    assert {complex32: "found"}[numbagrad.complex32] and operator.attrgetter("complex32")(numbagrad) == complex32


def test_what_is_outside_can_be_imported_but_not_found():
    for modules, names, attributes in unsupported.FEATURES.values():
        assert not any(hasattr(importlib.import_module(f"numbagrad.{name}"), "anything") for name in modules.split())
        assert {name for name in names.split() if hasattr(numbagrad, name)} == set(names.split()) & DTYPES
        assert not any(hasattr(numbagrad.ones(1), name) for name in attributes.split())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("code", "theirs", "ours"), rows("Deliberate differences"))
def test_a_difference_is_as_described(code, theirs, ours):
    assert (outcome(torch, code), outcome(numbagrad, code)) == (theirs, ours)
