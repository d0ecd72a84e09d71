"""Looking up the rows of a table, and one-hot vectors."""

import operator

from numbagrad.core import dtypes
from numbagrad.core.graph import Needs
from numbagrad.core.plans.loop import Index
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import Expr
from numbagrad.ops.indexing import moves
from numbagrad.ops.indexing.selection import Subscripts, add_into_zeros, place


class Rows(Subscripts):
    wraps = False


ROWS = ("embedding", Rows, (0,))


@primitive(settings=2)
def lookup(plan: Plan, weight: Ref, index: Ref, padding: int | None, by_frequency: bool) -> Ref:
    plan.name, shape = "embedding", weight.shape
    if weight.ndim != 2:
        raise RuntimeError(f"'weight' must be 2-D, but has shape {list(shape)}")

    def rule(needs: Needs, grad: Tensor, index: Tensor) -> tuple[Tensor]:
        total = add_into_zeros(grad, index, *ROWS, shape)
        if by_frequency:
            total = total / place(grad.new_zeros((shape[0], 1)), 1, index, *ROWS, "add", True).clamp_min(1)
        if padding is not None:
            total[padding] = 0
        return (total,)

    plan.derive(rule, index)
    if padding is None and not by_frequency:
        plan.add_to = lambda total, grad, index: place(total, grad, index, *ROWS, "add", True)
    return Rows(plan.name, weight, [index], (0,)).read(plan, weight)


@primitive(settings=1)
def _one_hot(plan: Plan, labels: Ref, classes: int) -> Ref:
    if labels.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot is only applicable to index tensor of type LongTensor, not {labels.dtype}")
    out = plan.empty((*labels.shape, classes), dtypes.int64)
    checked = moves.locate(plan, moves.Route((), labels, 1, classes, axis=labels.ndim))
    return plan.loop(out, Expr.eq, checked.view((*checked.shape, 1)), Index((1,)))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis that is 1 at each label. By default it is just long enough for the largest."""
    if num_classes == -1:
        if not tensor.numel():
            raise RuntimeError("Can not infer total number of classes from empty tensor.")
        num_classes = max(int(tensor.max()), 0) + 1
    return _one_hot(tensor, operator.index(num_classes))
