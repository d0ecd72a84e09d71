"""Embeddings."""

from numbagrad.core.modes import no_grad
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.factories import arange
from numbagrad.ops.nn.embedding import lookup, one_hot
from numbagrad.ops.nn.embedding_bag import bag_maxima, bag_sums
from numbagrad.ops.sparse import embedding as with_sparse_gradient

__all__ = ["embedding", "embedding_bag", "one_hot"]


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx`, checked and made non-negative."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise AssertionError(f"padding_idx={padding_idx} is not a row of a table of {rows} embeddings")
    return None if padding_idx is None else padding_idx % rows


def _renormalise(weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    with no_grad():
        rows = lookup(weight, index, None, False)
        norms = rows.norm(norm_type, -1, keepdim=True)
        weight.index_put_((index,), (rows * (max_norm / (norms + 1e-7))).where(norms > max_norm, rows))


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names: indices of any shape and a table of (rows, D) give (*shape, D).

    The row `padding_idx` gets no gradient, and `scale_grad_by_freq` divides each row's by how often it is named. Named
    rows whose `norm_type`-norm is over `max_norm` are first shrunk to that, in `weight` itself. With `sparse`, a
    weight that is a leaf gets a sparse gradient.

    >>> F.embedding(numbagrad.tensor([2, 0]), numbagrad.arange(6.0).view(3, 2))
    tensor([[4., 5.],
            [0., 1.]])
    """
    if padding_idx is not None:
        padding_idx = padding_row(padding_idx, len(weight))
    if max_norm is not None:
        _renormalise(weight, input, max_norm, norm_type)
    is_sparse = sparse and not scale_grad_by_freq and with_sparse_gradient.suits(weight)
    return (with_sparse_gradient.lookup if is_sparse else lookup)(weight, input, padding_idx, scale_grad_by_freq)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag, as (bags, D). An empty bag gives zeros.

    A bag is a row of a 2-D input, or the stretch of a 1-D one from each of `offsets` to the next. With
    `include_last_offset`, the last offset only ends a bag. `per_sample_weights` scales each term of a sum, and indices
    equal to `padding_idx` are left out. The other options are those of `embedding`.

    >>> table = numbagrad.tensor([[1.0], [10.0], [100.0]])
    >>> F.embedding_bag(numbagrad.tensor([0, 1, 2]), table, numbagrad.tensor([0, 2]), mode="sum").flatten()
    tensor([ 11., 100.])
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode must be 'sum', 'mean' or 'max', but is {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("embedding_bag: mode='max' takes neither scale_grad_by_freq nor sparse")
    if per_sample_weights is not None:
        if mode != "sum":
            raise NotImplementedError(f"embedding_bag: per_sample_weights needs mode='sum', not {mode!r}")
        if per_sample_weights.shape != input.shape:
            raise ValueError(
                f"per_sample_weights {list(per_sample_weights.shape)} must match input {list(input.shape)}"
            )
    offsets, count = _bags(input, offsets, include_last_offset)
    padding = None if padding_idx is None else padding_row(padding_idx, len(weight))
    if max_norm is not None:
        _renormalise(weight, input, max_norm, norm_type)
    if mode == "max":
        return bag_maxima(weight, input, offsets, count, padding)
    is_sparse = sparse and not scale_grad_by_freq and with_sparse_gradient.suits(weight)
    sums = with_sparse_gradient.bag_sums if is_sparse else bag_sums
    return sums(weight, input, offsets, per_sample_weights, count, padding, mode == "mean", scale_grad_by_freq)


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """Where each bag begins, and how many there are."""
    if input.ndim == 2 and offsets is None:
        count, length = input.shape
        return arange(0, count * length, length) if length else input.new_zeros((count,)), count
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(
            f"embedding_bag takes a 2D input alone, or a 1D input with 1D offsets, not {list(input.shape)}"
        )
    if include_last_offset and not offsets.shape[0]:
        raise RuntimeError("embedding_bag: include_last_offset needs at least one offset")
    return offsets, offsets.shape[0] - include_last_offset
