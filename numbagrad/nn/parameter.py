"""The tensors that a Module registers when they are assigned as attributes."""

from typing import Self

from numbagrad.core.tensor import Parameter, Tensor, wrap

__all__ = ["Buffer", "Parameter"]


class Buffer(Tensor):
    """State that is not trained. Only a persistent buffer goes into `state_dict()`."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = Tensor() if data is None else data
        buffer = wrap(data._storage, data._offset, data._layout, cls).requires_grad_(data.requires_grad)
        buffer.persistent = persistent
        return buffer

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        pass
