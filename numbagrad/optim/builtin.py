"""What the optimizers that come with the library share, and users' own subclasses of `Optimizer` must not inherit."""

from typing import Any, NoReturn

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor
from numbagrad.optim.optimizer import Optimizer


class BuiltinOptimizer(Optimizer):
    """Brings the state that older versions of PyTorch saved up to date."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group.update({key: value for key, value in self.defaults.items() if key not in group})
        for kept in (kept for kept in self.state.values() if isinstance(kept, dict)):
            for name in ("step", "mu_product", "eta", "mu"):
                if isinstance(kept.get(name), int | float):
                    kept[name] = counter(kept[name])
            if kept.get("momentum_buffer", ...) is None:
                del kept["momentum_buffer"]


def counter(value: float | Tensor) -> Tensor:
    """State that is one number for a whole parameter."""
    return numbagrad.full((), float(value), dtype=dtypes.get_default_dtype().arithmetic)


def refuse_init_group(optimizer: Optimizer) -> NoReturn:
    """PyTorch's steps gather their tensors through `_init_group`. Ours have no such stage to override."""
    raise NotImplementedError(f"{type(optimizer).__name__} cannot override _init_group: override step")
