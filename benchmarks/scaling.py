"""Data-parallel throughput beside one rank's, at one thread a rank: mpiexec -n 2 python -m benchmarks.scaling"""

import argparse
import statistics
import time

from benchmarks.steps import torch_step
from benchmarks.workloads import WORKLOADS
from numbagrad import distributed, nn, set_num_threads, tensor


def seconds_of(step, steps, active=True):
    """The time of a step on the slowest of the ranks that are active."""
    distributed.barrier()
    start = time.perf_counter()
    for _ in range(steps * active):
        step()
    seconds = tensor((time.perf_counter() - start) / steps)
    distributed.all_reduce(seconds, distributed.ReduceOp.MAX)
    return seconds.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="resnet20", choices=WORKLOADS)
    parser.add_argument("--with", dest="contender", default="numbagrad", choices=["numbagrad", "numbagrad.compile"])
    parser.add_argument("--steps", type=int, default=4, help="in each round")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    distributed.init_process_group()
    set_num_threads(1)
    rank, size = distributed.get_rank(), distributed.get_world_size()
    lone, shared = WORKLOADS[args.workload](), WORKLOADS[args.workload]()
    _wrapper = nn.parallel.DistributedDataParallel(shared.model)  # while it lives, backward averages the gradients
    lone_step, shared_step = torch_step(args.contender, lone), torch_step(args.contender, shared)
    rounds = []
    for _ in range(args.rounds + 1):
        # Cores can differ in speed, so each has its turn alone. Ranks that exchange nothing show what they allow.
        alone = statistics.mean(seconds_of(lone_step, args.steps, rank == turn) for turn in range(size))
        rounds.append([alone, *[seconds_of(step, args.steps) / size for step in (shared_step, lone_step)]])
    for i, kind in enumerate(["one rank", f"{size} ranks", f"{size} apart"] if rank == 0 else []):
        rate = len(lone.batch[0]) / statistics.median(times[i] for times in rounds[1:])
        print(f"{kind}: {rate:.0f} samples/s, {statistics.median(times[0] / times[i] for times in rounds[1:]):.2f}x")


if __name__ == "__main__":
    main()
