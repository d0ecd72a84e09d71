"""Looking up the rows of a table, and one-hot vectors."""

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.plans.loop import Index
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr
from numbagrad.ops.indexing import moves
from numbagrad.ops.indexing.selection import Subscripts, add_into_zeros, place
from numbagrad.symbols import as_index


class Rows(Subscripts):
    """Indices into a table, where a negative one is an error."""

    wraps = False


ROWS = ("embedding", Rows, (0,))


@primitive(settings=2)
def lookup(plan: Plan, weight: Ref, index: Ref, padding: int | None, by_frequency: bool) -> Ref:
    """weight[index]. The `padding` row gets no gradient, and `by_frequency` divides each row's by its count."""
    plan.name, shape = "embedding", weight.shape
    if weight.ndim != 2:
        raise RuntimeError(f"an embedding's weight must be a matrix, but has shape {list(shape)}")
    plan.save(index, shape=shape, padding=padding, by_frequency=by_frequency)
    if padding is None and not by_frequency:
        plan.add_to = _lookup_add_to
    return Rows(plan.name, weight, [index], (0,)).read(plan, weight)


@reverse_of(lookup)
def _lookup_reverse(
    needs: Needs, grad: Tensor, index: Tensor, *, shape: Shape, padding: int | None, by_frequency: bool
) -> Gradients:
    total = add_into_zeros(grad, index, *ROWS, shape)
    if by_frequency:
        total = over_frequency(total, index)
    if padding is not None:
        total[padding] = 0
    return (total,)


def over_frequency(table: Tensor, index: Tensor) -> Tensor:
    """Each row, divided by how often it is named."""
    return table / place(table.new_zeros((len(table), 1)), 1, index, *ROWS, "add", True).clamp_min(1)


def _lookup_add_to(total: Tensor, grad: Tensor, index: Tensor) -> None:
    place(total, grad, index, *ROWS, "add", True)


@primitive(settings=1)
def _one_hot(plan: Plan, labels: Ref, classes: int) -> Ref:
    if labels.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot needs int64 labels, but got {labels.dtype}")
    out = plan.empty((*labels.shape, classes), dtypes.int64)
    checked = moves.locate(plan, moves.Route((), labels, 1, classes, axis=labels.ndim))
    return plan.loop(out, Expr.eq, checked.view((*checked.shape, 1)), Index((1,)))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis of `num_classes` int64s: 1 at each label, and 0 elsewhere. -1 makes it just long enough.

    >>> F.one_hot(numbagrad.tensor([2, 0]))
    tensor([[0, 0, 1],
            [1, 0, 0]])
    """
    if num_classes == -1:
        if not tensor.numel():
            raise RuntimeError("one_hot needs num_classes, since an empty tensor has no largest label")
        num_classes = max(int(tensor.max()), 0) + 1
    return _one_hot(tensor, as_index(num_classes))
