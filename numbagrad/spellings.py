"""Top-level names that are another spelling of something else, made when they are first asked for."""

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.core.tensor import Tensor
from numbagrad.nn import functional
from numbagrad.ops.registry import FUNCTIONS, METHODS

# These take the same leading arguments at the top level as in `nn.functional`.
_LAYERS = "adaptive_avg_pool1d avg_pool1d group_norm layer_norm max_pool1d max_pool2d max_pool3d rms_norm"


def _for_each(method: Callable[..., Any], inplace: bool) -> Callable[..., Any]:
    """`_foreach_add` and the like. An argument is one value for all the tensors, or a list with one for each."""

    def apply(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        columns = [arg if isinstance(arg, list | tuple) else [arg] * len(tensors) for arg in args]
        if any(len(column) != len(tensors) for column in columns):
            raise RuntimeError(f"Tensor lists must have the same length, not {[len(x) for x in (tensors, *columns)]}")
        results = tuple([method(*row, **kwargs) for row in zip(tensors, *columns, strict=True)])
        return tensors if inplace else results

    return apply


def find(name: str) -> Callable[..., Any] | None:
    if name in _LAYERS.split():
        return getattr(functional, name)
    if name.startswith("_foreach_") and (method := METHODS.get(name.removeprefix("_foreach_"))):
        return _for_each(method, name.endswith("_"))
    return METHODS.get(name) if name.endswith("_") and name[:-1] in FUNCTIONS else None
