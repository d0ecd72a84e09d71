"""Data-parallel throughput beside one rank's, at one thread a rank: mpiexec -n 2 python -m benchmarks.scaling"""

import argparse
import statistics
import time

from benchmarks.steps import torch_step
from benchmarks.workloads import WORKLOADS
from numbagrad import distributed, nn, set_num_threads


def timed(step, steps):
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - start) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="resnet20", choices=WORKLOADS)
    parser.add_argument("--with", dest="contender", default="numbagrad", choices=["numbagrad", "numbagrad.compile"])
    parser.add_argument("--steps", type=int, default=5, help="in each round")
    args = parser.parse_args()
    distributed.init_process_group()
    set_num_threads(1)
    rank, size = distributed.get_rank(), distributed.get_world_size()
    lone, shared = WORKLOADS[args.workload](), WORKLOADS[args.workload]()
    _wrapper = nn.parallel.DistributedDataParallel(shared.model)  # while it lives, backward averages the gradients
    lone_step, shared_step = torch_step(args.contender, lone), torch_step(args.contender, shared)
    # Ranks that exchange nothing show what the cores allow: two may be threads of one, or share a memory bus.
    kinds = {"one rank": (1, lone_step), f"{size} ranks": (size, shared_step), f"{size} apart": (size, lone_step)}
    rates = {kind: [] for kind in kinds}
    for _ in range(6):
        for kind, (ranks, step) in kinds.items():
            distributed.barrier()
            if rank < ranks:
                rates[kind].append(ranks * len(lone.batch[0]) / timed(step, args.steps))
    for kind in kinds if rank == 0 else ():
        rate, base = statistics.median(rates[kind][1:]), statistics.median(rates["one rank"][1:])
        print(f"{kind}: {rate:.0f} samples/s, {rate / base:.2f}x")


if __name__ == "__main__":
    main()
