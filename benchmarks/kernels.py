"""Kernel microbenchmarks beside PyTorch and NumPy. A ratio above 1 means that numbagrad is faster."""

import argparse
import functools
import math
import operator
from pathlib import Path

import numpy as np

from numbagrad.tools.timing import Case, Report, compare, operands, with_backward

NOISE = np.random.default_rng(0).uniform(0.1, 0.9, 100_003)


def case(name, call, shapes, dtype="float32", *, orders="CCC", backward=False, flops=0, elements=0):
    """`call(library, *tensors)` on operands of these shapes, each in C or Fortran order."""

    def prepare(library):
        noise = NOISE.astype(dtype)
        arrays = [np.resize(noise, math.prod(s)).reshape(s, order=o) for s, o in zip(shapes, orders, strict=False)]
        tensors = operands(library, arrays, backward)
        forward = functools.partial(call, library, *tensors)
        return with_backward(library, forward, tensors) if backward else forward

    return Case(name, prepare, flops, elements * np.dtype(dtype).itemsize)


def products(quick):
    sides = (8, 31, 64, 127, 256, 1024) if quick else (8, 16, 31, 32, 64, 100, 127, 256, 383, 512, 1000, 1024, 2048)
    skinny = [(64, 256, 784), (1024, 32, 32), (1, 1024, 1024), (1024, 1, 1024), (32, 32, 4096)]
    for dtype in ("float32", "float64"):
        for m, n, k in [(side,) * 3 for side in sides] + skinny:
            for orders, label in {"CC": "a@b", "FC": "a.T@b", "CF": "a@b.T", "FF": "a.T@b.T"}.items():
                if not quick or orders == "CC" or (orders != "FF" and m in (31, 256)):
                    name, shapes = f"{label} {dtype} {m}x{n}x{k}", [(m, k), (k, n)]
                    yield case(name, lambda _, a, b: a @ b, shapes, dtype, orders=orders, flops=2 * m * n * k)


def matrices(quick):
    """A dtype and a shape, for 1e2 to 1e7 elements."""
    shapes = {2: (10, 10), 3: (40, 25), 4: (100, 100), 5: (400, 250), 6: (1000, 1000), 7: (4000, 2500)}
    for dtype, powers in {"float32": (2, 4, 6, 7), "float64": (5,)}.items():
        for power in powers if quick else shapes:
            yield f"{dtype} 1e{power}", dtype, shapes[power]


def elementwise(quick):
    for label, dtype, shape in matrices(quick):
        size = math.prod(shape)
        for name, other in {"a + b": shape, "a + row": shape[1:], "a + column": (shape[0], 1)}.items():
            moved = 2 * size + math.prod(other)
            yield case(f"{name} {label}", lambda _, a, b: a + b, [shape, other], dtype, elements=moved)
        yield case(f"a * b.T {label}", lambda _, a, b: a * b, [shape] * 2, dtype, orders="CF", elements=3 * size)
        yield case(f"a * 2 {label}", lambda _, a: a * 2, [shape], dtype, elements=2 * size)
        yield case(f"a += b {label}", lambda _, a, b: operator.iadd(a, b), [shape] * 2, dtype, elements=3 * size)
        for name in ("exp", "tanh") if quick else ("exp", "log", "tanh", "sin", "sqrt"):
            yield case(f"{name} {label}", lambda t, a, f=name: getattr(t, f)(a), [shape], dtype, elements=2 * size)


def reductions(quick):
    calls = {
        "sum()": lambda _, a: a.sum(),
        "sum(0)": lambda _, a: a.sum(0),
        "sum(1)": lambda _, a: a.sum(1),
        "mean(1)": lambda _, a: a.mean(1),
        "amax(0)": lambda t, a: t.amax(a, 0),
        "amax(1)": lambda t, a: t.amax(a, 1),
    }
    for label, dtype, shape in matrices(quick):
        for name, call in calls.items():
            yield case(f"{name} {label}", call, [shape], dtype, elements=math.prod(shape))


def broadcast_backward(quick):
    for label, dtype, shape in matrices(quick):
        for name, other in {"b": shape, "row": shape[1:], "column": (shape[0], 1), "scalar": ()}.items():
            moved = 5 * math.prod(shape) + 3 * math.prod(other)
            name = f"a * {name} +backward {label}"
            yield case(name, lambda _, a, b: a * b, [shape, other], dtype, backward=True, elements=moved)


def overhead(quick):
    def small_op(library):
        a, b = operands(library, [np.ones(8, "float32")] * 2, requires_grad=True)
        return lambda: a * b

    def chain(library):
        a, b = operands(library, [np.ones(8, "float32")] * 2, requires_grad=True)

        def run():
            x = a
            for _ in range(50):
                x = x * b + a
            x.sum().backward()
            return a.grad, b.grad

        return None if library is np else run

    return [Case("a * b with its node", small_op), Case("100 ops and backward", chain)]


SECTIONS = {
    "matmul": products,
    "elementwise": elementwise,
    "reductions": reductions,
    "backward": broadcast_backward,
    "overhead": overhead,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="fewer cases, each timed more briefly")
    parser.add_argument("--match", default="", help="only the cases whose names contain this")
    parser.add_argument("--peers", default="torch,numpy")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section is called {', '.join(unknown)}")
    results = []
    for section in args.sections or SECTIONS:
        cases = [case for case in SECTIONS[section](args.quick) if args.match in case.name]
        report = compare(cases, filter(None, args.peers.split(",")), 0.025 if args.quick else 0.15)
        print(f"\n{section}\n{report}", flush=True)
        results += report.results
    Report(results).json(args.json)


if __name__ == "__main__":
    main()
