"""`numbagrad.benchmark`: time a function or an op over sizes, dtypes and thread counts."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

import numbagrad
from numbagrad.compat.module_paths import defined_in
from numbagrad.core.layout import Shape
from numbagrad.tools.agreement import leaves, outputs
from numbagrad.tools.timing import OURS, PEERS, Case, Report, compare, installed, operands, with_backward

Size: TypeAlias = int | Shape | list[Shape]


def benchmark(
    function: str | Callable[..., object],
    sizes: Sequence[Size] = (100, 10_000, 1_000_000),
    *,
    inputs: int = 1,
    dtypes: Sequence[numbagrad.dtype | DTypeLike] = ("float32",),
    threads: Sequence[int | None] = (None,),
    backward: bool = True,
    peers: Sequence[str] | Mapping[str, Callable[..., object]] = PEERS,
    flops: Callable[..., float] | None = None,
    seconds: float = 0.1,
) -> Report:
    """Time a function of tensors, or the op with that name, on random inputs between 0.1 and 0.9.

    A size is the length or shape of each of the `inputs`, or a list with a shape for each. `backward` adds a row for
    forward and backward together. A peer ("torch" or "numpy") runs the same function if it can, unless `peers` maps
    it to its own. One whose results or gradients differ gets a warning and no time. `flops(*shapes)` counts the forward
    arithmetic, and GB/s the bytes of the inputs and the results. Each figure takes about `seconds`.
    """
    own = peers if isinstance(peers, Mapping) else {}
    results = []
    for count in threads:
        cases, forwards = [], {}
        for dtype, size in itertools.product(dtypes, sizes):
            shapes = size if isinstance(size, list) else [size if isinstance(size, tuple) else (size,)] * inputs
            kind = np.dtype(getattr(dtype, "name", dtype))
            name = f"{kind} " + ", ".join("x".join(map(str, shape)) or "scalar" for shape in shapes)
            name += f" threads={count}" * (count is not None)
            prepare = functools.partial(_prepare, function, own, shapes, kind)
            work = flops(*shapes) if flops else 0, sum(map(math.prod, shapes)) * kind.itemsize
            forwards[name] = functools.partial(prepare, False)
            cases.append(Case(name, forwards[name], *work))
            if backward:
                cases.append(Case(name + " +backward", functools.partial(prepare, True)))
        # NumPy has no way to set its BLAS's threads.
        racing = [peer for peer in peers if count is None or peer != "numpy"]
        with _using_threads(count, [OURS, *racing]):
            for result in compare(cases, racing, seconds).results:
                if result.name in forwards:
                    result.nbytes += sum(getattr(x, "nbytes", 0) for x in outputs(forwards[result.name], numbagrad))
                results.append(result)
    return Report(results)


def find_op(library: ModuleType, name: str) -> Callable[..., object] | None:
    """The function with a name, which may be dotted, at a library's top level or in `nn.functional`; or None."""
    for path in (name, f"nn.functional.{name}"):
        found: object = library
        for part in path.split("."):
            found = getattr(found, part, None)
        if callable(found):
            return found
    return None


def _prepare(
    function: str | Callable[..., object],
    own: Mapping[str, Callable[..., object]],
    shapes: list[Shape],
    dtype: np.dtype[np.generic],
    backward: bool,
    library: ModuleType,
) -> Callable[[], object] | None:
    chosen = own.get(library.__name__) or (find_op(library, function) if isinstance(function, str) else function)
    if chosen is None and library.__name__ == OURS:
        raise ValueError(f"numbagrad has no op named {function!r}")
    rng = np.random.default_rng(0)
    low, high = (0.1, 0.9) if dtype.kind == "f" else (1, 10)
    arrays = [np.array(rng.uniform(low, high, shape), dtype) for shape in shapes]
    trusted = library.__name__ in (OURS, *own)
    if chosen is None or not (trusted or _runs_in(library, chosen, operands(library, arrays, backward))):
        return None
    tensors = operands(library, arrays, backward)
    forward = functools.partial(chosen, *tensors)
    return with_backward(library, forward, tensors) if backward else forward


def _runs_in(library: ModuleType, function: Callable[..., object], tensors: list[object]) -> bool:
    """A function that names numbagrad's ops fails on a peer's tensors, or would only time numbagrad again."""
    try:
        result = function(*tensors)
    except (TypeError, AttributeError):
        return False
    packages = {str(defined_in(type(x))).partition(".")[0] for x in leaves(result)}
    return library.__name__ in packages and OURS not in packages


@contextlib.contextmanager
def _using_threads(count: int | None, names: list[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for library in installed(names).values() if count is not None else ():
            stack.callback(library.set_num_threads, library.get_num_threads())
            library.set_num_threads(count)
        yield
