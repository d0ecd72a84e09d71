"""Look for speed cliffs: layers of random shapes, forward and backward, beside PyTorch.

Sizes are log-uniform, and often a power of two, 1, or a whole axis. A case is named by the code that makes it. One that
loses is timed again for longer, and is listed if it still does.
"""

import argparse
import itertools
import math
import random
import statistics
import sys
from typing import NamedTuple

from numbagrad.tools.timing import Case, Report, compare, with_backward

MOST_ELEMENTS, MOST_WORK = 6e6, 3e9


class Draw(NamedTuple):
    """A layer and its inputs as code, in which R(*shape) is noise and I(high, *shape) is indices."""

    layer: str
    inputs: str
    elements: int  # in its largest tensor
    work: int = 0  # multiplications

    def prepare(self, library):
        library.manual_seed(0)
        names = {"T": library, "nn": library.nn, "F": library.nn.functional}
        names["R"] = lambda *shape: library.randn(shape).requires_grad_()
        names["I"] = lambda high, *shape: library.randint(high, shape)
        layer, inputs = eval(self.layer, names), eval(f"[{self.inputs}]", names)
        return with_backward(library, lambda: layer(*inputs), [*inputs, *getattr(layer, "parameters", list)()])


def size(low, high):
    n = math.exp(random.uniform(math.log(low), math.log(high)))
    return max(low, round(random.choice([n, n, 2 ** round(math.log2(n)), 3 * 2 ** round(math.log2(n / 3))])))


def linear():
    m, k, n = size(1, 4096), size(4, 4096), size(1, 8192)
    return Draw(f"nn.Linear({k}, {n})", f"R({m}, {k})", max(m * k, k * n, m * n), m * k * n)


def product():
    b, m, k, n = size(1, 512), size(1, 1024), size(1, 1024), size(1, 1024)
    left, right = (random.choice([f"R({b}, {p}, {q})", f"R({b}, {q}, {p}).mT"]) for p, q in ((m, k), (k, n)))
    return Draw("T.matmul", f"{left}, {right}", b * max(m * k, k * n, m * n), b * m * k * n)


def windows():
    """An image's extents, with a window, a stride and a padding along each."""
    rank = random.choice([1, 2, 2, 2, 3])
    extents = [size(4, {1: 16384, 2: 256, 3: 48}[rank]) for _ in range(rank)]
    window = [min(n, random.choice([1, 3, 3, 3, 5, 7, size(2, 512 if rank == 1 else 16), n])) for n in extents]
    window = [min(window)] * rank if random.random() < 0.6 else window
    stride = [random.choice([1, 1, 2, max(k // 4, 1), k]) for k in window]
    stride = [min(stride)] * rank if random.random() < 0.7 else stride
    return extents, window, stride, random.choice([[0] * rank, [k // 2 if k < 16 else 0 for k in window]])


def convolution(kind="Conv"):
    extents, window, stride, padding = axes = windows()
    batch, n_in, n_out, groups = size(1, 64), size(1, 512), size(1, 512), 1
    if random.random() < 0.25:
        groups, n_in, n_out = random.choice([(n_in, 1, 1), (n_in, 1, 2), (4, n_in, n_out), (32, 4, 4)])
    grows, pixels, weights = kind != "Conv", math.prod(extents), groups * n_in * n_out * math.prod(window)
    outputs = math.prod(
        (n - 1) * s + k if grows else (n + 2 * p - k) // s + 1 for n, k, s, p in zip(*axes, strict=True)
    )
    layer = f"nn.{kind}{len(extents)}d({groups * n_in}, {groups * n_out}, {window}, {stride}, {padding}, {groups=})"
    elements = max(weights, batch * groups * max(n_in * pixels, n_out * outputs))
    work = batch * weights * (pixels if grows else outputs)
    return Draw(layer, f"R({batch}, {groups * n_in}, *{extents})", elements, work)


def transposed():
    return convolution("ConvTranspose")


def attention():
    b, h, n, d = size(1, 64), size(1, 16), size(2, 2048), size(8, 128)
    queries = random.choice([n, n, 1])
    layer = f"lambda *x: F.scaled_dot_product_attention(*x, is_causal={queries > 1 and random.random() < 0.5})"
    inputs = ", ".join(f"R({b}, {length}, {h}, {d}).transpose(1, 2)" for length in (queries, n, n))
    return Draw(layer, inputs, b * h * n * d, 2 * b * h * n * queries * d)


def recurrent():
    kind = random.choice(["LSTM", "LSTM", "GRU"])
    steps, b, k, n = size(2, 256), size(1, 512), size(1, 512), size(8, 1024)
    return Draw(f"nn.{kind}({k}, {n})", f"R({steps}, {b}, {k})", 4 * steps * b * n, 4 * steps * b * n * (k + n))


def image():
    b, c, h, w = size(1, 128), 4 * size(1, 128), size(4, 256), size(4, 256)
    layers = [f"nn.BatchNorm2d({c})", f"nn.GroupNorm(4, {c})", f"nn.InstanceNorm2d({c})", "nn.MaxPool2d(2)"]
    layers += ["nn.MaxPool2d(3, 2, 1)", "nn.AvgPool2d(3, 1, 1)", "nn.AdaptiveAvgPool2d(3)", "nn.ReflectionPad2d(2)"]
    layers += ["nn.Upsample(scale_factor=2)", "nn.Upsample(scale_factor=1.5, mode='bilinear')", "nn.Softmax(1)"]
    return Draw(random.choice(layers), f"R({b}, {c}, {h}, {w})", b * c * h * w)


def rows():
    m, n, axis = size(2, 100_000), size(2, 50_000), random.randrange(2)
    layers = [f"nn.LayerNorm({n})", f"nn.BatchNorm1d({n})", "nn.GELU()", f"nn.LogSoftmax({axis})"]
    layers += [f"lambda x: x.{name}({axis})" for name in ("sum", "max", "std", "cumsum", "logsumexp")]
    return Draw(random.choice(layers), f"R({m}, {n})", m * n)


def lookup():
    table, width, count, bag = size(10, 200_000), size(1, 512), size(8, 4096), size(1, 200)
    bags, indexed = f"I({table}, {count}, {bag})", f"R({table}, {width}), I({table}, {count * bag})"
    cases = [
        (f"nn.Embedding({table}, {width})", bags),
        (f"nn.EmbeddingBag({table}, {width}, mode='{random.choice(['sum', 'max'])}')", bags),
        ("lambda x, i: x[i]", indexed),
        ("lambda x, i, y: x.index_add(0, i, y)", f"{indexed}, R({count * bag}, {width})"),
    ]
    return Draw(*random.choice(cases), width * max(table, count * bag))


FAMILIES = (linear, product, convolution, transposed, attention, recurrent, image, rows, lookup)


def draws(family, seed):
    random.seed(f"{family.__name__} {seed}")
    while True:
        if (draw := family()).elements <= MOST_ELEMENTS and draw.work <= MOST_WORK:
            yield draw


def race(draw):
    for seconds in (0.03, 0.2):
        (result,) = compare([Case(f"{draw.layer} on {draw.inputs}", draw.prepare)], ["torch"], seconds).results
        if result.disagreements or result.speedup("torch") >= 1:
            return result
    print(f"  {result.speedup('torch'):.2f}x  {result.name}", flush=True)
    return result


def main():
    families = {family.__name__: family for family in FAMILIES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(families), help=f"any of {', '.join(families)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=30, help="cases of each family")
    args = parser.parse_args()
    if unknown := set(args.families) - set(families):
        parser.error(f"unknown: {', '.join(unknown)}")
    results = []
    for name in args.families:
        found = list(map(race, list(itertools.islice(draws(families[name], args.seed), args.count))))
        ratios = Report(found).speedups("torch").values()
        print(f"{name}: geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x", flush=True)
        results += found
    print(Report(results).summary())
    return bool(Report(results).disagreements)


if __name__ == "__main__":
    sys.exit(main())
