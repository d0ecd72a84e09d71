"""Ordinary jobs on popular libraries, written for PyTorch alone. `benchmarks.libraries` runs them on both.

A job sets itself up, and returns a function that does the work and gives its results: tensors, numbers and text.
"""

import importlib
import pkgutil

SENTENCES = [
    "The film was a delight from start to finish.",
    "I would not watch this again, even if I were paid.",
    "A quiet story, told with great care and some humour.",
    "Two hours of noise.",
    "The actors do what they can with a script that has nothing to say.",
    "Funny, warm and just long enough.",
    "It rained all day in the mountains.",
    "Interest rates are expected to fall next year.",
]


def job(pretrained=False):
    """Mark a function as a job, and say whether it downloads a model."""

    def mark(function):
        function.pretrained = pretrained
        return function

    return mark


def all_jobs():
    """By name. A job imports its libraries only when it is called."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {name: value for module in modules for name, value in vars(module).items() if hasattr(value, "pretrained")}


def import_torchvision():
    """For PyTorch. PyPI's torchvision is built for CUDA, and imports on a CPU build only if these two are defined."""
    import torch

    for name in () if torch.version.cuda else ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    return importlib.import_module("torchvision")


def train(model, optimizer, loss_of, batches):
    """The loss at each step."""
    losses = []
    model.train()
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def photograph(height=240, width=320):
    """A PIL image of waves and noise."""
    import numpy as np
    from PIL import Image

    y, x = np.mgrid[:height, :width]
    waves = np.stack([np.sin(x / 17 + k) * np.cos(y / (11 + 5 * k)) for k in range(3)], -1)
    return Image.fromarray((110 + 100 * waves + np.random.default_rng(0).integers(0, 30, waves.shape)).astype("uint8"))
