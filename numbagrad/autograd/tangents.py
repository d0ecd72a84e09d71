"""The tangents of one op's results, from the derivative that was written for reverse mode."""

from collections.abc import Sequence
from typing import Any

from numbagrad.core.backward import propagate, stand_in
from numbagrad.core.plans.formula import compute
from numbagrad.core.plans.loop import Store, dtype_name
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor, root_of
from numbagrad.ir import calculus
from numbagrad.ir.expr import cast, constant, substitute, variable


def by_transposing(
    inputs: Sequence[Any], tangents: Sequence[Tensor | None], results: Sequence[Tensor], create_graph: bool
) -> list[Tensor | None]:
    """For any op, whose results have a node that leads to the inputs.

    Its rule is linear in the upstream gradients, or seeds. So the derivative of `<rule(seeds), tangents>` with respect
    to the seeds is the rule's transpose, applied to the tangents.
    """
    seeds = {i: stand_in(y.new_zeros(y.shape)) for i, y in enumerate(results) if y._node}
    if not seeds:
        return [None] * len(results)
    moving = [(x, tangent) for x, tangent in zip(inputs, tangents, strict=True) if tangent is not None]
    grads = propagate([results[i] for i in seeds], list(seeds.values()), [x for x, _ in moving], True, True)
    pairs = [(grads[x._node], tangent) for x, tangent in moving if x._node in grads and grads[x._node].requires_grad]
    roots, directions = [grad for grad, _ in pairs], [tangent for _, tangent in pairs]
    found = propagate(roots, directions, list(seeds.values()), create_graph, create_graph)
    pushed: list[Tensor | None] = []
    for i in range(len(results)):
        tangent = found.get(seeds[i]._node) if i in seeds else None
        if tangent is not None and shares_memory(tangent, [*tangents, *pushed]):
            tangent = tangent.clone()
        pushed.append(tangent)
    return pushed


def shares_memory(value: object, others: Sequence[Tensor | None]) -> bool:
    return isinstance(value, Tensor) and any(
        other is not None and root_of(other._storage) is root_of(value._storage) for other in others
    )


def is_formula(plan: Plan) -> bool:
    """Whether a plan is nothing but one differentiable loop from its operands into a new tensor."""
    if plan.formula is None or len(plan.steps) != 1 or len(plan.results) != 1 or plan.constants:
        return False
    _, inputs, store = plan.formula
    return len(inputs) >= len(plan.operands) and plan.results[0].slot == store.target.slot >= len(plan.operands)


@primitive(settings=1)
def of_formula(plan: Plan, *args: Any) -> Ref:
    """The same in one loop. It takes the operands, a tangent of the same layout or None for each, and their plan."""
    original, count = args[-1], len(args) // 2
    shape, sources, (target, value, reduction) = original.formula
    fixed = enumerate(sources[count:], count)
    (value,) = substitute([value], {variable(i, dtype_name(x)): variable(count + i, dtype_name(x)) for i, x in fixed})
    moving, terms = [], []
    for i, (source, tangent) in enumerate(zip(sources[:count], args[count:-1], strict=True)):
        moving.append(source and tangent and source._replace(slot=count + i))
        if moving[-1]:
            seed = cast(variable(count + i, source.dtype.name), value.dtype)
            (term,) = calculus.gradients([(value, seed)], [variable(i, source.dtype.name)])
            terms.append(cast(term, target.dtype.arithmetic.name))
    total = cast(sum(terms[1:], terms[0]) if terms else constant(0, value.dtype), value.dtype)
    slot, plan.name = plan.allocate(original.buffers[target.slot - count]).slot, original.name + "_tangent"
    inputs = [*sources[:count], *moving, *sources[count:]]
    compute(plan, shape, inputs, Store(target._replace(slot=slot), total, reduction))
    return original.results[0]._replace(slot=slot)
