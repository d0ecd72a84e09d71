"""Whole processes beside PyTorch: starting warm and cold, peak memory, changing batch sizes, and sharing the cores."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from numbagrad.tools import text

LIBRARIES = ("numbagrad", "torch")


def start(library, program, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "benchmarks.program", program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[1],
        env=os.environ | environment | {"BENCHMARK_LIBRARY": library},
    )


def figure(process):
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{' '.join(process.args)} failed")
    return float(output)


def whole_process(library, **environment):
    """Seconds, and peak MiB, to import the library, build an MLP and take ten Adam steps."""
    began = time.perf_counter()
    memory = figure(start(library, "ten_steps", **environment))
    return time.perf_counter() - began, memory


def at_once(library, count):
    """Seconds a step for the slowest of some trainings that run together."""
    processes = [start(library, "steady") for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    return max(map(figure, processes))


def row(name, figures, show=text.duration):
    ours, theirs = figures
    return [name, show(ours), show(theirs), f"{theirs / ours:.2f}x"]


def starting(repeats):
    whole_process("numbagrad")  # fills the cache
    runs = [[whole_process(library) for _ in range(repeats)] for library in LIBRARIES]
    seconds, memory = ([statistics.median(run[i] for run in own) for own in runs] for i in range(2))
    with tempfile.TemporaryDirectory() as empty:
        cold, _ = whole_process("numbagrad", NUMBAGRAD_CACHE_DIR=empty)
    yield row("import, build an MLP, ten Adam steps", seconds)
    yield row("the same with an empty cache", (cold, seconds[1]))
    yield row("peak memory, warm", memory, "{:.0f} MiB".format)


def batch_sizes(repeats):
    figure(start("numbagrad", "new_batch_sizes"))
    runs = [[figure(start(library, "new_batch_sizes")) for _ in range(repeats)] for library in LIBRARIES]
    yield row("a step at a new batch size", map(statistics.median, runs))


def sharing(repeats):
    alone, together = (
        [statistics.median(at_once(library, count) for _ in range(repeats)) for library in LIBRARIES]
        for count in (1, 2)
    )
    yield row("a step, alone", alone)
    yield row("a step, beside a second training", together)
    yield ["share of its lone speed", *[f"{a / b:.0%}" for a, b in zip(alone, together, strict=True)], ""]


SECTIONS = {"starting": starting, "batch-sizes": batch_sizes, "sharing": sharing}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no section is called {', '.join(unknown)}")
    rows = [line for section in args.sections or SECTIONS for line in SECTIONS[section](args.repeats)]
    print(text.table(["measure", *LIBRARIES, "ratio"], rows))


if __name__ == "__main__":
    main()
