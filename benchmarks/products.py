"""Large matrix products in each layout, as a share of the machine's peak, which is measured beside each of them.

The peak is that of independent multiply-adds on registers, in the vectors that numbagrad uses, on all its threads.
A figure is the best of its rounds.
"""

import argparse
import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

import numbagrad
from numbagrad.codegen.simd import fma, splat, sum_lanes
from numbagrad.runtime.host import VECTOR_BYTES
from numbagrad.tools import text
from numbagrad.tools.timing import installed, settle

SIZES = "1000x1000x1000 1024x1024x1024 2048x2048x2048 512x768x3072 512x3072x768 512x3080x768 3072x512x768 4096x1024x256"
CHAINS, TURNS = 12, 4_000_000


@numba.njit(nogil=True)
def multiply_add(values, turns):
    """Twelve chains keep every unit busy. They start from different values, or the compiler would join them."""
    x = splat(values, values[0])
    a, b, c, d, e, f = x + 1, x + 2, x + 3, x + 4, x + 5, x + 6
    g, h, i, j, k, m = x + 7, x + 8, x + 9, x + 10, x + 11, x + 12
    for _ in range(turns):
        a, b, c, d, e, f = fma(a, x, x), fma(b, x, x), fma(c, x, x), fma(d, x, x), fma(e, x, x), fma(f, x, x)
        g, h, i, j, k, m = fma(g, x, x), fma(h, x, x), fma(i, x, x), fma(j, x, x), fma(k, x, x), fma(m, x, x)
    return sum_lanes(a + b + c + d + e + f + g + h + i + j + k + m)


def rate(call, flops):
    """The GFLOP/s of the better of two calls."""
    settle()
    times = []
    for _ in range(2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return flops / min(times) / 1e9


def peak(dtype):
    threads, values = numbagrad.get_num_threads(), np.full(1, 0.5, dtype)
    with ThreadPoolExecutor(threads) as pool:
        flops = 2 * CHAINS * TURNS * threads * VECTOR_BYTES // values.itemsize
        return rate(lambda: list(pool.map(multiply_add, [values] * threads, [TURNS] * threads)), flops)


def operand(library, rows, columns, layout, dtype):
    """N is by rows, and T by columns."""
    if layout == "T":
        return operand(library, columns, rows, "N", dtype).T
    return library.rand(rows, columns, dtype=getattr(library, dtype))


def race(size, layout, libraries, args):
    """The best rate of each library, and then the peak."""
    m, k, n = map(int, size.split("x"))
    pairs = [(operand(x, m, k, layout[0], args.dtype), operand(x, k, n, layout[1], args.dtype)) for x in libraries]
    rounds = [
        [*[rate(lambda a=a, b=b: a @ b, 2 * m * k * n) for a, b in pairs], peak(args.dtype)] for _ in range(args.rounds)
    ]
    return np.max(rounds, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES.split(), help="each is rows x depth x columns")
    parser.add_argument("--layouts", default="NN,NT,TN,TT")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    libraries, rows, shares = installed(["numbagrad", "torch"]), [], []
    for size, layout in itertools.product(args.sizes, args.layouts.split(",")):
        rates = race(size, layout, libraries.values(), args)
        shares.append(rates[0] / rates[-1])
        rows.append([size, layout, *[f"{gflops:.0f}" for gflops in rates], f"{shares[-1]:.0%}"])
    print(text.table(["size", "layout", *libraries, "peak", "share"], rows, 2))
    print(f"GFLOP/s. Of the peak: median {statistics.median(shares):.0%}, least {min(shares):.0%}")


if __name__ == "__main__":
    main()
