"""What planning costs: an op at a size that is new, memory over a million shapes, and building a long loop."""

import argparse
import random
import resource
import statistics
import time

import numbagrad as torch
import numbagrad.nn.functional as F
from numbagrad.tools import text

WARM_UP = 500  # sizes, in which the templates are made


def peak_memory():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB"


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def new_sizes():
    """The median time of each op, with its node, at a size that has come often, and how much more it takes at first."""
    weight, bias = torch.randn(16, 16, requires_grad=True), torch.randn(16, requires_grad=True)
    ops = {
        "x + x": lambda x: x + x,
        "x * bias": lambda x: x * bias,
        "sum": lambda x: x.sum(1),
        "max": lambda x: x.max(1),
        "view": lambda x: x.view(-1),
        "x[:, 1:]": lambda x: x[:, 1:],
        "cat": lambda x: torch.cat([x, x], 1),
        "linear": lambda x: F.linear(x, weight, bias),
        "einsum": lambda x: torch.einsum("abc,dc->abd", x, weight),
        "softmax": lambda x: x.softmax(-1),
        "layer_norm": lambda x: F.layer_norm(x, (16,), bias, bias),
        "attention": lambda x: F.scaled_dot_product_attention(x, x, x),
    }
    shapes, noise, rows = [(a, b, 16) for a in range(2, 60) for b in range(2, 60) if a * b < 400], torch.randn(6400), []
    random.Random(0).shuffle(shapes)
    for name, op in ops.items():
        inputs = (noise[: a * b * c].view(a, b, c).requires_grad_() for a, b, c in shapes)
        times = [[seconds(op, x) for _ in range(8)] for x in inputs][WARM_UP:]
        cached, more = zip(*[(statistics.median(t[5:]), t[0] - statistics.median(t[5:])) for t in times], strict=True)
        rows.append([name, *[text.duration(statistics.median(column)) for column in (cached, more)]])
    print(text.table(["op", "cached size", "new size, more"], rows))


def million_shapes():
    base, scale = torch.ones(1001, 1001), torch.ones((), requires_grad=True)
    for n in range(1_000_000):
        (base[: n % 1000 + 2, : n // 1000 + 2].T[:2] * scale).sum().backward()
        if (n + 1) % 250_000 == 0:
            print(f"after {n + 1:,} shapes: {peak_memory()}")


def long_loop(days=3650):
    """A rainfall and runoff model on scalars, with some 50 ops for each day, forward and backward."""
    rain, heat, observed = torch.rand(3, days, dtype=torch.float64).unbind()
    parameters = torch.tensor([0.5, 0.3, 0.2, 1.5, 0.1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([parameters], 0.01)

    @torch.compile(fullgraph=True)
    def step():
        optimizer.zero_grad()
        drying, seeping, sinking, capacity, draining = parameters.unbind()
        soil = ground = torch.zeros((), dtype=torch.float64)
        flows = []
        for day in range(days):
            soil = soil + rain[day]
            soil = soil - torch.minimum(soil, drying * heat[day] * soil / capacity)
            excess = torch.where(soil > capacity, soil - capacity, 0.0)
            seeped = seeping * (soil - excess)
            soil, ground = soil - excess - seeped, ground + seeped + sinking * excess
            drained = draining * ground
            ground = ground - drained
            flows.append(drained + (1 - sinking) * excess)
        (torch.stack(flows) - observed).square().mean().backward()
        optimizer.step()

    *first, replay = [text.duration(seconds(step)) for _ in range(4)]
    print(f"{days:,} days: two recordings and the build take {', '.join(first)}; a replay {replay}; {peak_memory()}")


if __name__ == "__main__":
    measures = {function.__name__: function for function in (new_sizes, million_shapes, long_loop)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures, help="one in each process, as two of them report its peak memory")
    parser.add_argument("--days", type=int, help="of the long loop")
    args = parser.parse_args()
    measures[args.measure](*[args.days] * bool(args.days))
