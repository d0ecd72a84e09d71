"""What the Jacobian products, the function transforms and `gradcheck` are built from."""

from collections.abc import Iterable, Iterator, Sequence

from numbagrad.autograd.reverse import grad
from numbagrad.core.graph import Edge, Node
from numbagrad.core.tensor import Tensor, edge_to
from numbagrad.ops.shape.concatenate import stack


def pull_back(
    outputs: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    create_graph: bool,
    retain: bool = True,
) -> tuple[Tensor | None, ...]:
    """Each input's gradient, or None if the outputs do not depend on it."""
    live = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y is not None and y.requires_grad]
    if not live or not inputs:
        return (None,) * len(inputs)
    roots, used = [y for y, _ in live], [seed for _, seed in live]
    return tuple(grad(roots, inputs, used, retain, create_graph, allow_unused=True))


def or_zeros(values: Sequence[Tensor | None], examples: Sequence[Tensor]) -> list[Tensor]:
    """The values, with zeros like its example in place of each None."""
    return [x.new_zeros(x.shape) if value is None else value for value, x in zip(values, examples, strict=True)]


def basis(example: Tensor) -> Iterator[Tensor]:
    """Tensors like this one that hold a single 1, in each place in turn."""
    for i in range(example.numel()):
        unit = example.new_zeros((example.numel(),))
        unit.narrow(0, i, 1).fill_(1)
        yield unit.view(example.shape)


def assemble(slices: Sequence[Tensor], dim: int, output: Tensor, input: Tensor) -> Tensor:
    """A Jacobian from its rows (`dim` 0) or its columns (`dim` -1)."""
    shape = output.shape + input.shape
    return stack(list(slices), dim).view(shape) if slices else input.new_zeros(shape)


def by_rows(output: Tensor, inputs: Sequence[Tensor], create_graph: bool) -> list[Tensor]:
    """An output's Jacobian with respect to each input, from one backward pass for each of its elements."""
    rows = [or_zeros(pull_back([output], inputs, [unit], create_graph), inputs) for unit in basis(output)]
    return [assemble([row[i] for row in rows], 0, output, x) for i, x in enumerate(inputs)]


def history(tensors: Iterable[Tensor], after: int = 0) -> Iterator[Node | Tensor]:
    """The nodes and leaves behind some tensors, once each. It goes no further than a node from `after` or before."""
    waiting: list[Edge] = [edge_to(tensor) for tensor in tensors]
    seen = set()
    while waiting:
        edge = waiting.pop()
        if edge is not None and id(edge) not in seen:
            seen.add(id(edge))
            yield edge
            if isinstance(edge, Node) and edge.sequence > after:
                waiting += edge.edges
