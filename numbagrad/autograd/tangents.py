"""The tangents of one op's results, from the derivative that was written for reverse mode."""

from collections.abc import Sequence
from typing import Any

from numbagrad.core.backward import propagate, stand_in
from numbagrad.core.tensor import Tensor, root_of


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
