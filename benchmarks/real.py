"""Twelve models of real sizes, uncompiled, beside PyTorch. The race is that of `benchmarks.steps`."""

import sys

from benchmarks.steps import main


def built(name):
    from benchmarks.library import torch
    from benchmarks.real_models import JOBS

    torch.manual_seed(0)  # both libraries then draw the same weights, inputs and dropout
    return JOBS[name]()


def job_step(contender, name):
    from benchmarks.library import F, torch

    model, x, labels, optimizer, lr = built(name)
    if labels is None:
        model.eval()
        return torch.no_grad()(lambda: model(x).float().abs().mean().item())
    optimizer = getattr(torch.optim, optimizer)(model.parameters(), lr=lr)

    def train():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.item()

    return train


if __name__ == "__main__":
    from benchmarks.real_models import JOBS

    # The tolerance is about one unit in the last place of a bfloat16.
    sys.exit(main(__doc__, JOBS, job_step, ("numbagrad", "torch"), rounds=3, seconds=0.2, tolerance=1e-2))
