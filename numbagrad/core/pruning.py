"""Which parts of the graph a backward pass for chosen tensors can leave out."""

from numbagrad.core.graph import Edge, Needs, Node


def useful_edges(starts: list[Edge], wanted: set[Edge], stop: bool) -> dict[Node, Needs]:
    """For each node on a path to a wanted edge, which of its edges are on one. With `stop`, paths end at the first."""
    oldest = min(edge.sequence if isinstance(edge, Node) else 0 for edge in wanted)
    nodes, waiting = {}, list(starts)
    while waiting:
        edge = waiting.pop()
        if type(edge) is Node and edge.sequence > oldest and edge.sequence not in nodes:
            nodes[edge.sequence] = edge
            waiting += edge.edges
    useful: dict[Node, Needs] = {}
    for _, node in sorted(nodes.items()):
        needs = tuple([edge is not None and (edge in useful or edge in wanted) for edge in node.edges])
        if True in needs and not (stop and node in wanted):
            useful[node] = needs
    return useful
