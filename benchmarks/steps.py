"""Whole training steps beside PyTorch, torch.compile and JAX. A ratio above 1 means that numbagrad is faster.

A step is zero_grad, forward, backward, the optimizer and reading the loss, on two batches in turn. Each contender has
its own process, and they take turns, so that a drifting machine affects all alike. A contender is timed only if its
first losses are PyTorch's.
"""

import argparse
import contextlib
import importlib.util
import itertools
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from numbagrad.tools.timing import OURS, Report, Result, Timing, measure, settle

# Either way of dispatching can be JAX's faster one, so both race.
CONTENDERS = ("numbagrad", "numbagrad.compile", "torch", "torch.compile", "jax.jit", "jax.jit.sync")
CHECKED_STEPS, LOSS_TOLERANCE = 5, 2e-3


def batches(work, convert):
    """The workload's batch and one with a quarter of its rows repeated, in turn."""
    rows = np.arange(len(work.batch[0]))
    rows[: len(rows) // 4] = rows[::-1][: len(rows) // 4]
    return itertools.cycle([[convert(a) for a in work.batch], [convert(a[rows]) for a in work.batch]])


def jax_step(contender, name, work):
    import jax
    import jax.numpy as jnp

    from benchmarks import jax_workloads

    jax.config.update("jax_cpu_enable_async_dispatch", contender == "jax.jit")
    p = {k: jnp.array(v.detach().numpy()) for k, v in work.model.named_parameters()}
    moments = [{k: jnp.zeros_like(v) for k, v in p.items() if work.optimizer == "Adam"} for _ in "mv"]
    state, data = (p, *moments, jnp.float32(0)), batches(work, jnp.asarray)
    jitted = jax_workloads.training_step(getattr(jax_workloads, name), work.optimizer, work.lr)

    def step():
        nonlocal state
        state, loss = jitted(state, *next(data))
        return loss.item()

    return step


def torch_step(contender, work):
    from benchmarks.library import torch

    # PyTorch's fastest recipe: a compiled loss and a fused optimizer. It cannot compile a double backward.
    tuned = contender == "torch.compile"
    loss_of = torch.compile(work.loss) if tuned and not work.double_backward else work.loss
    options = {"fused": True} if tuned else {}
    optimizer = getattr(torch.optim, work.optimizer)(work.model.parameters(), lr=work.lr, **options)
    data = batches(work, torch.from_numpy)

    def train(*batch):
        optimizer.zero_grad()
        loss = loss_of(work.model, *batch)
        loss.backward()
        optimizer.step()
        return loss

    if contender == "numbagrad.compile":
        train = torch.compile(train, fullgraph=True)
    return lambda: train(*next(data)).item()


def serve(pipe, contender, name):
    """Send the first step's time and the first losses. Then time a round for each number of seconds that arrives."""
    from benchmarks.workloads import WORKLOADS, seed_parameters

    work = WORKLOADS[name]()
    seed_parameters(work.model)
    step = jax_step(contender, name, work) if contender.startswith("jax") else torch_step(contender, work)
    start = time.perf_counter()
    losses = [step()]
    pipe.send((time.perf_counter() - start, losses + [step() for _ in range(CHECKED_STEPS - 1)]))
    while seconds := pipe.recv():
        median = measure(step, seconds).median
        if not math.isfinite(loss := step()):
            sys.exit(f"{contender}'s loss became {loss}")
        settle()
        pipe.send(median)


@contextlib.contextmanager
def started(contender, name, cold):
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["BENCHMARK_LIBRARY"] = "torch" if contender.startswith("torch") else "numbagrad"
        if cold:
            os.environ["NUMBAGRAD_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty
        pipe, far_end = context.Pipe()
        worker = context.Process(target=serve, args=(far_end, contender, name))
        worker.start()
        far_end.close()
        try:
            yield pipe
        finally:
            with contextlib.suppress(OSError):
                pipe.send(0)
            worker.join()


def race(name, contenders, args):
    """The timing of each contender that runs, and agrees with PyTorch."""
    with contextlib.ExitStack() as stack:
        pipes, firsts, losses = {}, {}, {}
        for contender in dict.fromkeys(["torch", *contenders]):
            pipe = stack.enter_context(started(contender, name, args.cold))
            with contextlib.suppress(EOFError):  # the worker has printed why
                firsts[contender], losses[contender] = pipe.recv()
                if np.allclose(losses[contender], losses["torch"], rtol=LOSS_TOLERANCE, atol=1e-5):
                    pipes[contender] = pipe
                else:
                    print(f"{name}: {contender}'s losses {losses[contender]} are not PyTorch's {losses['torch']}")
        rounds = {contender: [] for contender in pipes}
        for _, (contender, pipe) in itertools.product(range(args.rounds), pipes.items()):
            pipe.send(args.seconds)
            rounds[contender].append(pipe.recv())
    quartiles = {contender: statistics.quantiles(times, method="inclusive") for contender, times in rounds.items()}
    return {contender: Timing(mid, high - low, firsts[contender]) for contender, (low, mid, high) in quartiles.items()}


def report(races, ours):
    results = []
    for name, timings in races.items():
        peers = {contender: timing for contender, timing in timings.items() if not contender.startswith(OURS)}
        if len(peers) > 1:
            peers["fastest"] = min(peers.values())
        if ours in timings:
            results.append(Result(name, timings={OURS: timings[ours], **peers}))
    return Report(results)


def main():
    from benchmarks.workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--with", dest="contenders", default=",".join(CONTENDERS))
    parser.add_argument("--cold", action="store_true", help="start each contender from an empty cache")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each round")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    if unknown := (set(args.workloads) - set(WORKLOADS)) | (set(args.contenders.split(",")) - set(CONTENDERS)):
        parser.error(f"unknown: {', '.join(unknown)}")
    contenders = [name for name in args.contenders.split(",") if importlib.util.find_spec(name.partition(".")[0])]
    races, results = {name: race(name, contenders, args) for name in args.workloads or WORKLOADS}, []
    for ours in filter(lambda contender: contender.startswith(OURS), contenders):
        print(f"\n{ours}\n{(own := report(races, ours))}")
        results += [Result(f"{result.name} ({ours})", timings=result.timings) for result in own.results]
    Report(results).json(args.json)
    if args.plot:
        Report(results).plot(args.plot)
    return any(contender not in timings for timings in races.values() for contender in contenders)


if __name__ == "__main__":
    sys.exit(main())
