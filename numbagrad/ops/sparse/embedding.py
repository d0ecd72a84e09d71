"""Lookups whose table gets a sparse gradient, which holds only the rows that were read."""

from typing import Any

from numbagrad.core import observer
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, primitive_of, reverse_of
from numbagrad.core.tensor import Tensor
from numbagrad.ops.nn import embedding, embedding_bag
from numbagrad.ops.sparse.pattern import Pattern
from numbagrad.ops.sparse.tensor import sparse


def suits(weight: Tensor) -> bool:
    """Whether its gradient can be sparse: rules take dense ones, so it must be a leaf."""
    return weight._node is None and not observer.is_mapping()


def _of_rows(rows: int, index: Tensor, entries: Tensor, padding: int | None) -> Tensor:
    if padding is not None:
        kept = index != padding
        index, entries = index[kept], entries[kept]
    gradient = sparse(Pattern(index.long().view(1, -1).clone(), (rows,)), entries)
    return gradient.to_dense() if observer.is_mapping() else gradient


@primitive(settings=2)
def lookup(plan: Plan, *args: Any) -> Any:
    result, plan.add_to = primitive_of(embedding.lookup).planner(plan, *args), None
    return result


@reverse_of(lookup)
def _lookup_reverse(
    needs: Needs, grad: Tensor, index: Tensor, *, shape: Shape, padding: int | None, by_frequency: bool
) -> Gradients:
    return (_of_rows(shape[0], index.reshape(-1), grad.reshape(index.numel(), shape[1]), padding),)


@primitive(settings=4)
def bag_sums(plan: Plan, *args: Any) -> Any:
    return primitive_of(embedding_bag.bag_sums).planner(plan, *args)


@reverse_of(bag_sums)
def _bag_sums_reverse(
    needs: Needs,
    grad: Tensor,
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    factors: Tensor | None,
    *,
    rows: int,
    settings: tuple[int | None, bool, bool],
) -> Gradients:
    (padding, mean, _), total = settings, None
    if needs[0]:
        bags, flat = embedding_bag.bag_of_each(index, offsets).view(-1), index.reshape(-1)
        used = ((bags < len(grad)) & (flat != (-1 if padding is None else padding))).nonzero().view(-1)
        bags = bags[used]
        entries = (grad / bags.bincount(minlength=len(grad)).clamp_min(1)[:, None] if mean else grad)[bags]
        total = _of_rows(rows, flat[used], entries if factors is None else entries * factors.reshape(-1, 1)[used], None)
    return (
        total,
        None,
        None,
        embedding_bag.factors_gradient(weight, grad, index, offsets, padding) if needs[3] else None,
    )
