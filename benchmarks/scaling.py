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
    alone, together = [], []
    for _ in range(6):
        alone.append(timed(lone_step, args.steps) if rank == 0 else 0)
        distributed.barrier()
        together.append(timed(shared_step, args.steps))
    if rank == 0:
        one, all_ranks = (len(lone.batch[0]) / statistics.median(times[1:]) for times in (alone, together))
        print(f"1 rank: {one:.0f} samples/s; {size} ranks: {size * all_ranks:.0f}, or {size * all_ranks / one:.2f}x")


if __name__ == "__main__":
    main()
