"""Jacobians, Hessians and their products with vectors, for functions of a tensor or a tuple of them.

`create_graph` makes the results differentiable. `strict` raises where a result would be zero because an output does
not depend on an input. `vectorize` finds all the rows of a Jacobian in one pass, with `vmap`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numbagrad.autograd import jacobians, transforms, trees
from numbagrad.autograd.jacobians import or_zeros, pull_back
from numbagrad.autograd.trees import as_tuple
from numbagrad.core.backward import stand_in
from numbagrad.core.modes import enable_grad, set_grad_enabled
from numbagrad.core.tensor import Tensor

T = TypeVar("T")

Function = Callable[..., Any]
Tensors = Tensor | tuple[Tensor, ...]


def _tensors(value: object, what: str) -> tuple[Tensor, ...]:
    for part in as_tuple(value):
        if not isinstance(part, Tensor):
            raise TypeError(f"expected one Tensor, or several in a tuple, as the {what}, but got {type(part).__name__}")
    return as_tuple(value)


def _variables(inputs: Tensors, create_graph: bool) -> tuple[Tensor, ...]:
    tensors = _tensors(inputs, "inputs")
    return tuple([x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in tensors])


def _outputs(func: Function, variables: Sequence[Tensor]) -> tuple[Tensor | tuple[Tensor, ...], tuple[Tensor, ...]]:
    result = func(*variables)
    return result, _tensors(result, "function's result")


def _vectors(v: Tensors | None, examples: Sequence[Tensor]) -> Sequence[Tensor]:
    if v is None:
        if len(examples) != 1 or examples[0].numel() != 1:
            raise RuntimeError("v can be left out only where it would be one tensor of one element")
        return [examples[0].new_ones(examples[0].shape)]
    given, expected = [list(x.shape) for x in _tensors(v, "v")], [list(x.shape) for x in examples]
    if given != expected:
        raise RuntimeError(f"v must have the shapes {expected}, but has {given}")
    return as_tuple(v)


def _filled(values: Sequence[Tensor | None], examples: Sequence[Tensor], strict: bool) -> list[Tensor]:
    for i, value in enumerate(values):
        if strict and value is None:
            raise RuntimeError(
                f"result {i} is zero because an output is independent of an input, which strict=True forbids"
            )
    return or_zeros(values, examples)


def _finished(tree: T, create_graph: bool) -> T:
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
        raise RuntimeError("a Hessian needs a function that returns one tensor of one element")
    return value, _filled(pull_back([value], variables, _vectors(None, [value]), True), variables, strict)


@enable_grad()
def vjp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times the Jacobian. `v` has the outputs' shapes, and the product the inputs'."""
    variables = _variables(inputs, create_graph)
    result, outputs = _outputs(func, variables)
    products = _filled(pull_back(outputs, variables, _vectors(v, outputs), create_graph), variables, strict)
    return _finished((result, trees.rebuilt(inputs, products)), create_graph)


@enable_grad()
def jvp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the Jacobian times `v`. `v` is shaped as the inputs are, and the product as the outputs are.

    It takes two backward passes. `numbagrad.func.jvp` finds the same in forward mode.
    """
    variables = _variables(inputs, create_graph)
    result, outputs = _outputs(func, variables)
    products = _filled(_push_forward(outputs, variables, _vectors(v, variables), create_graph), outputs, strict)
    return _finished((result, trees.rebuilt(result, products)), create_graph)


@enable_grad()
def jacobian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Item [i][j] is the Jacobian of output i with respect to input j. Its shape is their two shapes, joined.

    A lone tensor takes no index. It takes a pass for each element of the outputs, or of the inputs if `strategy` is
    "forward-mode".

    >>> numbagrad.autograd.functional.jacobian(lambda x: x * x, numbagrad.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"strategy is 'reverse-mode' or 'forward-mode', not {strategy!r}")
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
    chunk_size = None if vectorize else 1
    blocks = [trees.rebuilt(inputs, jacobians.by_rows(y, variables, create_graph, chunk_size)) for y in outputs]
    return _finished(trees.rebuilt(result, blocks), create_graph)


def hessian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Item [i][j] holds a scalar function's second derivatives with respect to inputs i and j.

    Its shape is that of input i and then that of input j. A lone tensor takes no indices.
    """

    @enable_grad()
    def gradient(*variables: Tensor) -> Tensors:
        return trees.rebuilt(inputs, _gradient(func, [stand_in(x) for x in variables], strict)[1])

    return _finished(jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy), create_graph)


@enable_grad()
def vhp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times the Hessian."""
    variables = _variables(inputs, create_graph)
    value, gradient = _gradient(func, variables, strict)
    products = _filled(pull_back(gradient, variables, _vectors(v, variables), create_graph), variables, strict)
    return _finished((value, trees.rebuilt(inputs, products)), create_graph)


@enable_grad()
def hvp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the Hessian times `v`. Where the Hessian is symmetric, `vhp` is the same and faster."""
    variables = _variables(inputs, create_graph)
    value, gradient = _gradient(func, variables, strict)
    products = _filled(_push_forward(gradient, variables, _vectors(v, variables), create_graph), variables, strict)
    return _finished((value, trees.rebuilt(inputs, products)), create_graph)
