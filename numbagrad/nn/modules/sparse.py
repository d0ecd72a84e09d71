"""Embedding layers."""

from typing import Any, Self

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.device import DeviceLike
from numbagrad.core.tensor import Parameter, Tensor
from numbagrad.nn import functional as F
from numbagrad.nn import init
from numbagrad.nn.functional.sparse import padding_row
from numbagrad.nn.modules.module import Module
from numbagrad.nn.modules.utils import unusual

__all__ = ["Embedding", "EmbeddingBag"]


class _Rows(Module):
    """The base of both layers: a table, `weight`, with one row for each index."""

    weight: Parameter

    def reset_parameters(self) -> None:
        """Draw the table from the standard normal distribution, and zero the row `padding_idx`."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def extra_repr(self) -> str:
        changed = unusual(self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False)
        return ", ".join([str(self.num_embeddings), str(self.embedding_dim), *changed])


def _add_table(
    layer: _Rows, given: Tensor | None, trained: bool, device: DeviceLike, dtype: dtypes.dtype | None
) -> None:
    shape = layer.num_embeddings, layer.embedding_dim
    if given is not None and given.shape != shape:
        raise AssertionError(f"the table must have the shape {list(shape)}, but _weight has {list(given.shape)}")
    layer.weight = Parameter(numbagrad.empty(shape, device=device, dtype=dtype) if given is None else given, trained)
    if given is None:
        layer.reset_parameters()


def _given(embeddings: Tensor) -> dict[str, Any]:
    """The constructor's arguments for a layer on the memory of a matrix."""
    if embeddings.ndim != 2:
        raise AssertionError(f"from_pretrained takes a matrix, but got a tensor of shape {list(embeddings.shape)}")
    return {"num_embeddings": len(embeddings), "embedding_dim": embeddings.shape[1], "_weight": embeddings}


class Embedding(_Rows):
    """Looks up rows of a table: `weight[input]`, from integers of shape (*) to (*, embedding_dim).

    `weight` is (num_embeddings, embedding_dim), and starts standard normal. The row `padding_idx` starts at zero and
    gets no gradient. A row that is looked up is first shrunk, in place, to a `norm_type`-norm of at most `max_norm`.
    `scale_grad_by_freq` divides a row's gradient by the number of times that the input names it. With `sparse`, the
    gradient is a sparse tensor, and a step of SGD, Adagrad or SparseAdam costs only what its rows cost.

    >>> table = nn.Embedding.from_pretrained(numbagrad.tensor([[0.0, 1.0], [2.0, 3.0]]))
    >>> table(numbagrad.tensor([1, 1, 0])).tolist()
    [[2.0, 3.0], [2.0, 3.0], [0.0, 1.0]]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        _add_table(self, _weight, not _freeze, device, dtype)

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, max_norm: float | None = None,
        norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
    ) -> Self:  # fmt: skip
        """A layer whose table shares the memory of the matrix `embeddings`. With `freeze`, it is not trained."""
        return cls(
            **_given(embeddings), _freeze=freeze, padding_idx=padding_idx, max_norm=max_norm, norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq, sparse=sparse,
        )  # fmt: skip

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )


class EmbeddingBag(_Rows):
    """Looks up bags of rows, and reduces each by `mode`: "sum", "mean" or "max". The result is (bags, embedding_dim).

    Each row of a 2-D input is a bag. A 1-D input needs `offsets`, where each bag starts; with `include_last_offset`,
    one more gives the end of the last. Indices equal to `padding_idx` are left out. `per_sample_weights`, in the
    input's shape, scale the rows of a sum. `weight` is (num_embeddings, embedding_dim), and the other options are
    `Embedding`'s.

    >>> bag = nn.EmbeddingBag.from_pretrained(numbagrad.tensor([[1.0], [10.0]]), mode="sum")
    >>> bag(numbagrad.tensor([0, 1, 1]), offsets=numbagrad.tensor([0, 2])).tolist()
    [[11.0], [10.0]]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx, self.max_norm, self.norm_type = padding_row(padding_idx, num_embeddings), max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.mode, self.include_last_offset = mode, include_last_offset
        _add_table(self, _weight, True, device, dtype)

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, max_norm: float | None = None, norm_type: float = 2.0,
        scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False, include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:  # fmt: skip
        """A layer whose table shares the memory of the matrix `embeddings`. With `freeze`, it is not trained."""
        layer = cls(
            **_given(embeddings), max_norm=max_norm, norm_type=norm_type, scale_grad_by_freq=scale_grad_by_freq,
            mode=mode, sparse=sparse, include_last_offset=include_last_offset, padding_idx=padding_idx,
        )  # fmt: skip
        layer.weight.requires_grad_(not freeze)
        return layer

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        options = (self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse)
        return F.embedding_bag(
            input, self.weight, offsets, *options, per_sample_weights, self.include_last_offset, self.padding_idx
        )
