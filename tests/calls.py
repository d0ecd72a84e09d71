"""The calls that a record makes, as data, so that tests can vary their arguments."""

import operator
from dataclasses import dataclass

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name

from tests.oracle import flatten, gradients


@dataclass(frozen=True)
class Call:
    """A call of `torch.<name>`. Its arguments are PyTorch's objects, which `run` translates."""

    name: str
    args: tuple
    kwargs: dict

    def __str__(self):
        described = mapped(lambda x: f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else x, (self.args, self.kwargs))
        return f"{self.name}{described}"

    def numbers(self):
        return [x for x in flatten((self.args, self.kwargs)) if type(x) in (int, float)]

    def run(self, library, position=None, convert=None):
        """Its results, then their gradients. The number at the position is given as `convert(library, number)`."""
        leaves, positions = [], iter(range(len(self.numbers())))

        def translated(x):
            if type(x) in (int, float):
                return convert(library, x) if next(positions) == position else x
            if isinstance(x, torch.dtype | torch.memory_format | torch.layout):
                return getattr(library, str(x).removeprefix("torch."))
            if not torch.is_tensor(x):
                return str(x) if isinstance(x, torch.device) else x
            tensor = library.from_numpy(np.array(x.detach().numpy()))
            if x.requires_grad:
                leaves.append(tensor.requires_grad_())
            return tensor.clone()

        args, kwargs = mapped(translated, (self.args, self.kwargs))
        library.manual_seed(0)
        result = operator.attrgetter(self.name)(library)(*args, **kwargs)
        result = args[0] if result is None else result
        return result, gradients(library, result, leaves) if leaves else []


def mapped(function, tree):
    if isinstance(tree, dict):
        return {key: mapped(function, part) for key, part in tree.items()}
    if isinstance(tree, tuple | list):
        return (list if isinstance(tree, list) else tuple)([mapped(function, part) for part in tree])
    return function(tree)


class _Listening(TorchFunctionMode):
    def __init__(self):
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        arguments = mapped(lambda x: x.clone() if torch.is_tensor(x) else x, (args, kwargs or {}))
        name = resolve_name(func) or f"torch.{func.__name__}"
        self.calls.append(Call(name.removeprefix("torch."), *arguments))
        return func(*args, **kwargs or {})


def calls_of(program):
    """The outermost calls that `program()` makes of PyTorch. Functions in Python have their defaults filled in."""
    with _Listening() as listening:
        program()
    return listening.calls
