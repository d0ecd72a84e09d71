"""Reverse mode: `backward` and `grad`."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from numbagrad.autograd.hooks import unexpanded
from numbagrad.core.backward import backpropagate, propagate
from numbagrad.core.tensor import Tensor, edge_to
from numbagrad.ops.creation.factories import filled
from numbagrad.ops.registry import publish_as

Tensors = Tensor | Iterable[Tensor] | Mapping[str, Tensor]


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _seeds(outputs: list[Tensor], grads: Any) -> list[Tensor]:
    grads = [None] * len(outputs) if grads is None else _listed(grads)
    if len(grads) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors and {len(grads)} gradients")
    for i, output in enumerate(outputs):
        seed, layout = grads[i], output._layout
        if not output.requires_grad:
            raise RuntimeError(f"element {i} of tensors does not require grad and does not have a grad_fn")
        if seed is None and layout.numel != 1:
            raise RuntimeError(f"grad can be implicitly created only for scalar outputs, not {list(output.shape)}")
        if seed is not None and seed.shape != output.shape:
            raise RuntimeError(f"Mismatch in shape: grad_output[{i}] has {seed.shape}, output[{i}] has {output.shape}")
        grads[i] = filled(1, layout.shape, layout.dtype, None) if seed is None else seed.to(layout.dtype)
    return grads


def _targets(inputs: Tensors) -> list[Tensor]:
    targets = _listed(inputs.values() if isinstance(inputs, Mapping) else inputs)
    if not targets:
        raise RuntimeError("`inputs` argument cannot be empty")
    if not all(target.requires_grad for target in targets):
        raise RuntimeError("One of the differentiated Tensors does not require grad")
    return targets


def backward(
    tensors: Tensors,
    grad_tensors: Tensors | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf, or of just `inputs`."""
    outputs, targets = _listed(tensors), None if inputs is None else _targets(inputs)
    retain = create_graph if retain_graph is None else retain_graph
    backpropagate(outputs, _seeds(outputs, grad_tensors), targets, retain, create_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Tensors | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`: a tuple, or a dict if they are one."""
    if not only_inputs:
        warnings.warn(
            "only_inputs is ignored: to fill in other leaves' .grad, use backward", FutureWarning, stacklevel=2
        )
    if is_grads_batched:
        raise NotImplementedError("numbagrad does not support vmap, which is_grads_batched needs")
    roots, targets = _listed(outputs), _targets(inputs)
    retain = create_graph if retain_graph is None else retain_graph
    found = propagate(roots, _seeds(roots, grad_outputs), targets, retain, create_graph)
    grads = [found.get(edge_to(target)) for target in targets]
    for i, (target, result) in enumerate(zip(targets, grads, strict=True)):
        if result is not None:
            grads[i] = unexpanded(result)
        elif materialize_grads:
            grads[i] = target.new_zeros(target.shape).requires_grad_(create_graph)
        elif not allow_unused:
            raise RuntimeError(
                f"The differentiated Tensor at index {i} appears to not have been used in the graph. "
                "Set allow_unused=True if this is the desired behavior."
            )
    return dict(zip(inputs, grads, strict=True)) if isinstance(inputs, Mapping) else tuple(grads)


def _tensor_backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf that it depends on."""
    backward(self, gradient, retain_graph, create_graph, inputs)


publish_as("backward", _tensor_backward, function=False)
