"""Jacobians, Hessians and their products with vectors, for functions of a tensor or a tuple of them.

`create_graph` makes the results differentiable. `strict` raises where a result would be zero because an output does
not depend on an input. `vectorize` changes no result, and has no effect.
"""

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.autograd import jacobians, transforms, trees
from numbagrad.autograd.jacobians import or_zeros, pull_back
from numbagrad.autograd.trees import as_tuple
from numbagrad.core.backward import stand_in
from numbagrad.core.modes import enable_grad, set_grad_enabled
from numbagrad.core.tensor import Tensor

Function = Callable[..., Any]


def _tensors(value: Any, what: str) -> tuple[Tensor, ...]:
    for part in as_tuple(value):
        if not isinstance(part, Tensor):
            raise TypeError(f"The {what} must be either a Tensor or a tuple of Tensors, but got {type(part).__name__}")
    return as_tuple(value)


def _variables(inputs: Any, create_graph: bool) -> tuple[Tensor, ...]:
    tensors = _tensors(inputs, "inputs")
    return tuple([x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in tensors])


def _outputs(func: Function, variables: Sequence[Tensor]) -> tuple[Any, tuple[Tensor, ...]]:
    result = func(*variables)
    return result, _tensors(result, "outputs of the user-provided function")


def _vectors(v: Any, examples: Sequence[Tensor]) -> Sequence[Tensor]:
    if v is None:
        if len(examples) != 1 or examples[0].numel() != 1:
            raise RuntimeError("The vector v can only be None if it stands for a single Tensor with a single element.")
        return [examples[0].new_ones(examples[0].shape)]
    given, expected = [list(x.shape) for x in _tensors(v, "v")], [list(x.shape) for x in examples]
    if given != expected:
        raise RuntimeError(f"v has invalid size: should be {expected} but got {given}.")
    return as_tuple(v)


def _filled(values: Sequence[Tensor | None], examples: Sequence[Tensor], strict: bool) -> list[Tensor]:
    for i, value in enumerate(values):
        if strict and value is None:
            raise RuntimeError(
                f"Result {i} is zero, as an output is independent of an input. This is not allowed in strict mode."
            )
    return or_zeros(values, examples)


def _finished(tree: Any, create_graph: bool) -> Any:
    return tree if create_graph else trees.mapped(Tensor.detach, tree)


def _push_forward(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], vectors: Sequence[Tensor], create_graph: bool
) -> Sequence[Tensor | None]:
    """The transpose of the backward pass, which asks no `Function` for a `jvp`."""
    seeds = [stand_in(y.new_zeros(y.shape)) for y in outputs]
    return pull_back(pull_back(outputs, inputs, seeds, True), seeds, vectors, create_graph)


def _gradient(func: Function, variables: Sequence[Tensor], strict: bool) -> tuple[Tensor, list[Tensor]]:
    value, _ = _outputs(func, variables)
    if isinstance(value, tuple) or value.numel() != 1:
        raise RuntimeError("The function should return a single Tensor that contains a single element")
    return value, _filled(pull_back([value], variables, _vectors(None, [value]), True), variables, strict)


@enable_grad()
def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """`func(*inputs)`, and `v` times the Jacobian."""
    variables = _variables(inputs, create_graph)
    result, outputs = _outputs(func, variables)
    products = _filled(pull_back(outputs, variables, _vectors(v, outputs), create_graph), variables, strict)
    return _finished((result, trees.rebuilt(inputs, products)), create_graph)


@enable_grad()
def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """`func(*inputs)`, and the Jacobian times `v`. `func.jvp` finds the same with no graph."""
    variables = _variables(inputs, create_graph)
    result, outputs = _outputs(func, variables)
    products = _filled(_push_forward(outputs, variables, _vectors(v, variables), create_graph), outputs, strict)
    return _finished((result, trees.rebuilt(result, products)), create_graph)


@enable_grad()
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Item [i][j] is the Jacobian of output i with respect to input j. A lone tensor takes no index."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f'Expected strategy to be either "forward-mode" or "reverse-mode", but got {strategy!r}')
    variables = _variables(inputs, create_graph)
    if strategy == "forward-mode":
        if strict:
            raise RuntimeError('strict=True is not supported with strategy="forward-mode"')
        argnums = tuple(range(len(variables))) if isinstance(inputs, tuple) else 0
        with set_grad_enabled(create_graph):
            return transforms.jacfwd(func, argnums)(*variables)
    result, outputs = _outputs(func, variables)
    for y in outputs if strict else ():
        _filled(pull_back([y], variables, [y.new_ones(y.shape)], False), variables, strict)
    blocks = [trees.rebuilt(inputs, jacobians.by_rows(y, variables, create_graph)) for y in outputs]
    return _finished(trees.rebuilt(result, blocks), create_graph)


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Item [i][j] holds a scalar function's second derivatives with respect to inputs i and j."""

    @enable_grad()
    def gradient(*variables: Tensor) -> Any:
        return trees.rebuilt(inputs, _gradient(func, [stand_in(x) for x in variables], strict)[1])

    return _finished(jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy), create_graph)


@enable_grad()
def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """`func(*inputs)`, and `v` times the Hessian."""
    variables = _variables(inputs, create_graph)
    value, gradient = _gradient(func, variables, strict)
    products = _filled(pull_back(gradient, variables, _vectors(v, variables), create_graph), variables, strict)
    return _finished((value, trees.rebuilt(inputs, products)), create_graph)


@enable_grad()
def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """`func(*inputs)`, and the Hessian times `v`. Where the Hessian is symmetric, `vhp` is the same and faster."""
    variables = _variables(inputs, create_graph)
    value, gradient = _gradient(func, variables, strict)
    products = _filled(_push_forward(gradient, variables, _vectors(v, variables), create_graph), variables, strict)
    return _finished((value, trees.rebuilt(inputs, products)), create_graph)
