"""Ten more programs, small and large, beside PyTorch and torch.compile.

A step takes the next batch from a shuffling DataLoader, trains on it or infers from it, and reads the result. The race
is that of `benchmarks.steps`: a ratio above 1 means that numbagrad is faster.
"""

import itertools
import sys

from benchmarks.steps import CONTENDERS, main, training_step


def inference_step(contender, program):
    from benchmarks.library import torch

    program.model.eval()

    @torch.no_grad()
    def infer(*batch):
        return program.loss(program.model, *batch)

    return torch.compile(infer, fullgraph=True) if contender.endswith("compile") else infer


def program_step(contender, name):
    from benchmarks.library import torch
    from benchmarks.wide_programs import PROGRAMS

    torch.manual_seed(0)  # both libraries then draw the same weights, orders and noise
    program = PROGRAMS[name]()
    step = (training_step if program.optimizer else inference_step)(contender, program)
    batches = itertools.chain.from_iterable(itertools.repeat(program.loader))
    return lambda: step(*next(batches)).item()


if __name__ == "__main__":
    from benchmarks.wide_programs import PROGRAMS

    known = [contender for contender in CONTENDERS if not contender.startswith("jax")]
    sys.exit(main(__doc__, PROGRAMS, program_step, known, rounds=3, seconds=0.08))
