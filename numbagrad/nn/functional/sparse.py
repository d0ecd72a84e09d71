"""Embeddings."""

from numbagrad.core.modes import no_grad
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.factories import arange
from numbagrad.ops.nn.embedding import lookup, one_hot

__all__ = ["embedding", "embedding_bag", "one_hot"]


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx`, checked and made non-negative."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise AssertionError(f"padding_idx={padding_idx} is not a row of a table of {rows} embeddings")
    return None if padding_idx is None else padding_idx % rows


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
    rows whose `norm_type`-norm is over `max_norm` are first shrunk to that, in `weight` itself. With `sparse`, the
    gradient has the same values but is still stored densely.

    >>> F.embedding(numbagrad.tensor([2, 0]), numbagrad.arange(6.0).view(3, 2))
    tensor([[4., 5.],
            [0., 1.]])
    """
    if padding_idx is not None:
        padding_idx = padding_row(padding_idx, len(weight))
    if max_norm is not None:
        with no_grad():
            rows = lookup(weight, input, None, False)
            norms = rows.norm(norm_type, -1, keepdim=True)
            weight.index_put_((input,), (rows * (max_norm / (norms + 1e-7))).where(norms > max_norm, rows))
    return lookup(weight, input, padding_idx, scale_grad_by_freq)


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
    bags, count = _bags(input, offsets, include_last_offset)
    rows = embedding(input.reshape(-1), weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        if mode != "sum":
            raise NotImplementedError(f"embedding_bag: per_sample_weights needs mode='sum', not {mode!r}")
        if per_sample_weights.shape != input.shape:
            raise ValueError(
                f"per_sample_weights {list(per_sample_weights.shape)} must match input {list(input.shape)}"
            )
        rows = rows * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:  # padding goes into one more bag, which is thrown away
        bags = bags.masked_fill(input.reshape(-1) == padding_row(padding_idx, len(weight)), count)
    totals = weight.new_zeros((count + 1, weight.shape[1]))
    return totals.index_reduce(0, bags, rows, mode, include_self=mode == "sum")[:count]


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each element, and the number of bags."""
    if input.ndim == 2 and offsets is None:
        return arange(len(input))[:, None].expand(input.shape).reshape(-1), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(
            f"embedding_bag takes a 2D input alone, or a 1D input with 1D offsets, not {list(input.shape)}"
        )
    starts = input.new_zeros((len(input) + 1,))
    starts.index_add_(0, offsets, starts.new_ones(offsets.shape))
    return starts[:-1].cumsum(0) - 1, len(offsets) - include_last_offset
