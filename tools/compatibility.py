"""Rewrite the lists of names at the end of docs/compatibility.md: python -m tools.compatibility"""

import functools
import inspect
import textwrap
from pathlib import Path

import torch

import numbagrad

PAGE = Path(__file__).parent.parent / "docs" / "compatibility.md"
HEADING = "## What exists\n"
NAMESPACES = """
torch torch.Tensor torch.autograd torch.autograd.functional torch.func torch.linalg torch.special torch.nn
torch.nn.functional torch.nn.init torch.nn.utils torch.nn.utils.rnn torch.nn.utils.parametrize
torch.nn.utils.parametrizations torch.optim torch.optim.lr_scheduler
torch.optim.swa_utils torch.distributions torch.utils.data torch.distributed torch.cuda torch.jit torch.testing"""


def namespace(library, dotted):
    return functools.reduce(getattr, dotted.split(".")[1:], library)


def is_own(value):
    """Whether PyTorch defines it, rather than having imported it."""
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or "torch"
    return home.startswith("torch")


def shared_names(dotted):
    ours, theirs = namespace(numbagrad, dotted), namespace(torch, dotted)
    public = [name for name in dir(theirs) if name[0] != "_" and hasattr(ours, name)]
    values = {name: getattr(theirs, name) for name in public}
    names = [name for name, value in values.items() if is_own(value) and not inspect.ismodule(value)]
    return [name + "(_)" * (name + "_" in names) for name in names if not (name[-1] == "_" and name[:-1] in names)]


def listing():
    sections = [
        f"### `{dotted}`\n\n```text\n{textwrap.fill(' '.join(shared_names(dotted)), 120)}\n```\n"
        for dotted in NAMESPACES.split()
    ]
    note = "`name(_)` also has an in-place form. `python -m tools.compatibility` writes these lists.\n"
    return "\n".join([HEADING, note, *sections])


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + listing())
