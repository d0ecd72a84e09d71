"""One record for each op. They feed the generic tests of `test_records.py`, and the operator benchmark.

Each module of this package has a list `RECORDS`, for one family of ops.
"""

import importlib
import operator
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

ROWS, COLUMNS, ELEMENTS = "rows", "columns", "elements"
SIZES = {"usual": (5, 19), "empty": (0, 3)}


@dataclass(frozen=True)
class Input:
    """A random tensor. Its shape may use ROWS and COLUMNS, which each test and benchmark sets, and their product."""

    shape: tuple = (ROWS, COLUMNS)
    low: float | str = -2.0  # of a uniform distribution
    high: float | str = 2.0
    dtype: str | None = None  # fixed, for indices and masks; otherwise the one being tested

    def array(self, rng, dtype, rows, columns):
        sizes, dtype = {ROWS: rows, COLUMNS: columns, ELEMENTS: rows * columns}, np.dtype(self.dtype or dtype)
        shape = [sizes.get(extent, extent) for extent in self.shape]
        values = rng.uniform(sizes.get(self.low, self.low), sizes.get(self.high, self.high), shape)
        if dtype.kind == "b":
            return np.array(rng.random(shape) < 0.5)
        return np.array(values if dtype.kind == "f" else np.floor(values), dtype)


MATRIX, ROW, POSITIVE = Input(), Input((COLUMNS,)), Input(low=1.0, high=4.0)
MASK = Input(dtype="bool")


@dataclass(frozen=True)
class Record:
    name: str
    call: Callable  # call(library, *tensors)
    inputs: tuple[Input, ...] = (MATRIX,)
    order: int = 2  # how many derivatives PyTorch has
    integers: bool = False  # also test int64
    empty: bool = True  # also test no rows
    mappable: bool = True  # `vmap` can run it, as it reads no value in Python
    cancelling: float = 0.0  # the size of the terms, where a second derivative is only their rounding error
    invalid: tuple[Callable, ...] = ()  # calls like `call` that must raise what PyTorch raises

    def arrays(self, dtype, rows, columns):
        rng = np.random.default_rng(list(self.name.encode()))
        return [spec.array(rng, dtype, rows, columns) for spec in self.inputs]


def function(name, *inputs, args=(), kwargs=None, label="", **options):
    """The record for `library.<name>(*inputs, *args, **kwargs)`. The name may be dotted."""

    find, kwargs = operator.attrgetter(name), kwargs or {}

    def call(library, *tensors):
        return find(library)(*tensors, *args, **kwargs)

    return Record(f"{name}-{label}" if label else name, call, inputs or (MATRIX,), **options)


def all_records():
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [record for module in modules for record in module.RECORDS]
