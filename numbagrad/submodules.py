"""Programs import from the files that PyTorch defines things in, which are not always ours."""

import sys


def also_as(module: str, children: str) -> None:
    """Make a module answer to these paths below itself: `optim.adamw.AdamW` is `optim.AdamW`."""
    target = sys.modules[module]
    for child in children.split():
        sys.modules[f"{module}.{child}"] = target
        vars(target).setdefault(child.rpartition(".")[2], target)
