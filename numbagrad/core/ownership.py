"""Which buffers nothing else can see, so that they may be overwritten or handed on with no copy.

Within a backward pass that is tracked, as a set of edges. But a gradient that reaches a leaf may have been through
users' code, which can keep it, and only reference counts tell. What those count is up to the interpreter, so they are
tried on known cases at import. If any answer is wrong, every buffer is taken to be shared.
"""

from sys import getrefcount
from types import SimpleNamespace
from typing import Any, TypeVar

from numbagrad.core.graph import Derivative, Edge, Gradients, Needs, Node
from numbagrad.core.tensor import Tensor, root_of

Key = TypeVar("Key")

# The count of an object with one holder. It is always read from a container or an attribute, which adds a reference.
# A local variable would not do: from Python 3.14, passing one may add none.
_ALONE = 2
_counts_are_trusted = False


def step_in_place(
    node: Node,
    needs: Needs,
    grad: Tensor,
    saved: tuple[object, ...],
    derivative: Derivative,
    totals: dict[Edge, Tensor],
    owned: set[Edge],
    is_result: bool,
) -> Gradients:
    """Run a rule that has an `add_to` or a `consume`, using those wherever the pass owns the buffer.

    `owned` has the edges whose totals nothing else can see. `is_result` says that the pass will return `grad`.
    """
    edge = node.edges[0]
    if derivative.add_to and edge in totals:
        total = totals[edge]
        if edge not in owned or not total._layout.contiguous:
            total = totals[edge] = total.new_empty(total._layout.shape).copy_(total)
            owned.add(edge)
        derivative.add_to(total, grad, *saved)
        return ()
    owned.add(edge)  # either rule gives it a gradient in new memory
    if derivative.consume and node in owned and not node.hooks and not is_result:
        return derivative.consume(needs, grad, *saved)
    return derivative.rule(needs, grad, *saved)


def is_private(holder: dict[Key, Tensor], key: Key) -> bool:
    """Whether `holder[key]` is the only way to reach that tensor and its memory. False if in doubt."""
    if not _counts_are_trusted or getrefcount(holder[key]) != _ALONE:
        return False
    tensor = holder[key]
    if tensor._base is None:
        return getrefcount(tensor._storage) == _ALONE and tensor._storage.owner is None
    # A view's base holds the storage too, and must itself have no holder but the view.
    return (
        getrefcount(tensor._base) == _ALONE
        and getrefcount(tensor._storage) <= _ALONE + 1
        and tensor._storage.owner is None
    )


def is_sole_holder(tensor: Tensor) -> bool:
    """Whether no other tensor or array is on this tensor's memory. False if in doubt."""
    return (
        _counts_are_trusted
        and getrefcount(tensor._storage) == _ALONE
        and getrefcount(root_of(tensor._storage)) == _ALONE
    )


def check_counts() -> bool:
    """Decide whether to trust reference counts, by whether they notice one more holder of each part of a tensor."""
    global _counts_are_trusted
    _counts_are_trusted = True
    _counts_are_trusted = _notices_holders(is_view=False) and _notices_holders(is_view=True)
    return _counts_are_trusted


def _imitation(memory: Any, base: Tensor | None) -> Tensor:
    """A tensor with only what is counted. A real storage would load kernels."""
    tensor = object.__new__(Tensor)
    tensor._storage, tensor._base = memory, base
    return tensor


def _notices_holders(is_view: bool) -> bool:
    holder: dict[int, Any] = {0: _imitation(SimpleNamespace(owner=None), None)}
    if is_view:
        holder[0] = _imitation(holder[0]._storage, holder[0])
    right = is_private(holder, 0) and is_sole_holder(holder[0]) != is_view
    holder[1] = holder[0]
    right &= not is_private(holder, 0)
    holder[1] = holder[0]._storage
    right &= not is_private(holder, 0) and not is_sole_holder(holder[0])
    holder[1] = holder[0]._base
    return right and is_private(holder, 0) != is_view


check_counts()
