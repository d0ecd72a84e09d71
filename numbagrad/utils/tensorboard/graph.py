"""A model's differentiable ops as a `GraphDef`, grouped by the layers that ran them."""

import contextlib
import functools
from collections.abc import Iterable

from tensorboard.compat.proto.graph_pb2 import GraphDef

from numbagrad.autograd import trees
from numbagrad.autograd.hooks import producer
from numbagrad.core.graph import Node
from numbagrad.core.modes import enable_grad
from numbagrad.core.tensor import Tensor, edge_to
from numbagrad.nn.modules.module import Module

_PRODUCER = 22  # the version of the format. TensorBoard reads older ones by other rules


class _Drawing:
    """A slash in a node's name puts it in a box, which TensorBoard can fold."""

    def __init__(self) -> None:
        self.graph = GraphDef(versions={"producer": _PRODUCER})
        self.names: dict[int, tuple[str, object]] = {}  # by id, so each holds on to what it names
        self.scopes: list[str] = []

    def add(self, source: object, name: str, op: str, inputs: list[object]) -> None:
        self.graph.node.add(name=name, op=op, input=[self.names[id(edge)][0] for edge in inputs])
        self.names[id(source)] = name, source

    def add_history(self, tree: object) -> None:
        """Whatever led to these tensors, and is not yet drawn, belongs to the layer that is running."""
        waiting = _sources([edge_to(x) for x in trees.leaves(tree) if isinstance(x, Tensor)])
        while waiting:
            edge = waiting.pop()
            inputs = _sources(edge.edges) if isinstance(edge, Node) else []
            if missing := [source for source in inputs if id(source) not in self.names]:
                waiting += [edge, *missing]
            elif id(edge) not in self.names:
                op = edge.derivative.name.removesuffix("Backward") if isinstance(edge, Node) else "Tensor"
                self.add(edge, "/".join([*self.scopes[-1:], f"{op}_{len(self.names)}"]), op, inputs)

    def enter(self, scope: str, module: Module, args: object, kwargs: object) -> None:
        self.add_history((args, kwargs))
        self.scopes.append(scope)

    def leave(self, module: Module, args: object, output: object) -> None:
        self.add_history(output)
        self.scopes.pop()


def _sources(edges: Iterable[object]) -> list[object]:
    return [producer(edge)[0] if isinstance(edge, Node) else edge for edge in edges if edge is not None]


def _tracked(value: object) -> object:
    return value.detach().requires_grad_() if isinstance(value, Tensor) and value.is_floating_point() else value


def graph_of(model: Module, inputs: object) -> GraphDef:
    """Run a model once in evaluation mode, which leaves its statistics and the random generator alone."""
    drawing, root = _Drawing(), type(model).__name__
    args = trees.mapped(_tracked, tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,))
    for number, leaf in enumerate(trees.leaves(args)):
        if isinstance(leaf, Tensor) and leaf.requires_grad:
            drawing.add(leaf, f"input/{number}", "Input", [])
    for name, parameter in model.named_parameters(root):
        drawing.add(parameter, name.replace(".", "/"), "Parameter", [])
    with contextlib.ExitStack() as undo, enable_grad():
        for name, module in model.named_modules(prefix=root):
            enter = functools.partial(drawing.enter, name.replace(".", "/"))
            undo.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            undo.enter_context(module.register_forward_hook(drawing.leave))
            undo.callback(setattr, module, "training", module.training)
        result = model.eval()(*trees.mapped(lambda x: x.clone() if isinstance(x, Tensor) else x, args))
    for number, output in enumerate(x for x in trees.leaves(result) if isinstance(x, Tensor)):
        drawing.add(object(), f"output/{number}", "Output", _sources([edge_to(output)]))
    return drawing.graph
