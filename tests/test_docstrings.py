"""Everything public has a docstring. The examples in them run, and print what they show."""

import doctest
import importlib
from pathlib import Path

import pytest

import numbagrad
from numbagrad.compat.module_paths import defined_in
from tools import api

ROOT = Path(__file__).parents[1]
NAMES = {"numbagrad": numbagrad, "nn": numbagrad.nn, "F": numbagrad.nn.functional}  # which no example needs to import
WITH_EXAMPLES = sorted(path for path in (ROOT / "numbagrad").rglob("*.py") if ">>> " in path.read_text())


@pytest.mark.parametrize("name", [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in WITH_EXAMPLES])
def test_examples(name, monkeypatch):
    monkeypatch.setattr(
        doctest.DocTestFinder, "_from_module", lambda _, module, x: defined_in(x) in (module.__name__, None)
    )
    numbagrad.manual_seed(0)
    module = importlib.import_module(name.removesuffix(".__init__"))
    failed, tried = doctest.testmod(module, globs=NAMES, optionflags=doctest.NORMALIZE_WHITESPACE, report=False)
    assert not failed and tried == Path(module.__file__).read_text().count(">>> ")


@pytest.mark.parametrize("namespace", api.NAMESPACES)
def test_everything_public_has_a_docstring(namespace):
    assert api.names_in(namespace)
    assert list(api.undocumented(namespace)) == []
