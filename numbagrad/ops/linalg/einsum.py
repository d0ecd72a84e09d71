"""Sums of products over labelled axes: `einsum` and `tensordot`, on the matrix product."""

import functools
import itertools
import math
import string
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from numbagrad import symbols
from numbagrad.core.dtypes import promote_types
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape, wrap_dim
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import Primitive, holomorphic, primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ir.expr import cast
from numbagrad.ops.linalg.matmul import multiply
from numbagrad.ops.registry import op
from numbagrad.ops.shape.views import reshaped

Labels: TypeAlias = tuple[int, ...]  # one for each axis
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _contract(plan: Plan, a: Ref, b: Ref, left: Labels, right: Labels, result: Labels) -> Ref:
    """Multiply along the labels that `a` and `b` share, and sum over those that `result` lacks.

    Each label is in at least two of the three lists, so that the gradients are contractions too.
    """
    plan.save(a if plan.needs[1] else None, b if plan.needs[0] else None, left=left, right=right, result=result)
    if a.dtype is not b.dtype:
        raise RuntimeError(f"a product needs operands of the same dtype, not {a.dtype} and {b.dtype}")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    if tuple([sizes[label] for label in left]) != a.shape:
        raise RuntimeError(f"the contracted axes of shapes {list(a.shape)} and {list(b.shape)} do not match")
    batch = [label for label in result if label in left and label in right]
    rows, columns = ([label for label in result if label not in other] for other in (right, left))
    depth = [label for label in left if label not in result]
    m, n, k = (math.prod([sizes[label] for label in group]) for group in (rows, columns, depth))
    stack = tuple([sizes[label] for label in batch])
    many_tiny = min(m, n) == 1 and 0 < m * n * k <= 64 and math.prod(stack) >= 16  # a loop vectorises over the batch
    if k == 1 or m == n == 1 or many_tiny:
        return _contract_by_loop(plan, a, b, left, right, result, sizes)
    a = reshaped(plan, a.permute(*map(left.index, batch + rows + depth)), (*stack, m, k))
    b = reshaped(plan, b.permute(*map(right.index, batch + depth + columns)), (*stack, k, n))
    if rows and columns and result.index(columns[-1]) < result.index(rows[0]):  # the transpose is then contiguous
        axes = (*range(len(stack)), len(stack) + 1, len(stack))
        a, b, rows, columns = b.permute(*axes), a.permute(*axes), columns, rows
    out, order = multiply(plan, a, b), batch + rows + columns
    return out.view(tuple([sizes[label] for label in order])).permute(*map(order.index, result))


contract = Primitive(_contract, settings=3).call


@primitive(settings=3)
def contract_pinned(plan: Plan, a: Ref, b: Ref, left: Labels, right: Labels, result: Labels) -> Ref:
    """`contract` whose gradient survives a later change of an operand's `.data`, as PyTorch's does: see `Plan.pin`."""
    plan.name = "contract"
    plan.pin(a, b)
    return _contract(plan, a, b, left, right, result)


@reverse_of(contract, contract_pinned)
@holomorphic
def _contract_reverse(
    needs: Needs, grad: Tensor, x: Tensor, y: Tensor, *, left: Labels, right: Labels, result: Labels
) -> Gradients:
    return (
        contract(grad, y, result, right, left) if needs[0] else None,
        contract(x, grad, left, result, right) if needs[1] else None,
    )


def _contract_by_loop(
    plan: Plan, a: Ref, b: Ref, left: Labels, right: Labels, result: Labels, sizes: dict[int, int]
) -> Ref:
    order = [*result, *[label for label in left if label not in result]]

    def aligned(x: Ref, labels: Labels) -> Ref:
        strides = dict(zip(labels, x.strides, strict=True))
        shape = tuple([sizes[label] if label in labels else 1 for label in order])
        return x.view(shape, tuple([strides.get(label, 0) for label in order]))

    out, working = plan.empty(tuple([sizes[label] for label in result]), a.dtype), a.dtype.arithmetic.name
    summed = len(order) > len(result)
    if a.dtype.name == "bool" and summed:
        raise NotImplementedError("a sum of products is not implemented for torch.bool")
    plan.loop(
        aligned(out, result),
        lambda x, y: x & y if working == "bool" else cast(x, working) * cast(y, working),
        aligned(a, left),
        aligned(b, right),
        reduction="sum" if summed else None,
    )
    return out


class _Operand(NamedTuple):
    """What is done to an operand before any product, in this order."""

    diagonals: list[tuple[int, int]]
    shape: Shape | None  # without the axes of extent 1 that broadcast
    summed: Labels


class _Recipe(NamedTuple):
    operands: list[_Operand]
    products: list[tuple[int, int, Labels, Labels, Labels]]  # each result replaces the first of its two operands
    order: Labels | None  # of the axes, where there is no product to arrange them


def _labels(term: str, ndim: int | None, broadcast: int, name: str) -> list[int]:
    """Letters count from 0, and the axes of an ellipsis back from -1."""
    before, dots, after = (part.replace(" ", "") for part in term.partition("..."))
    for letter in before + after:
        if letter not in _LETTERS:
            raise RuntimeError(f"einsum(): invalid subscript {letter!r} for {name}: use a-z, A-Z and one ellipsis")
    hidden = broadcast * bool(dots) if ndim is None else ndim - len(before + after)
    if hidden < 0 or (hidden and not dots):
        raise RuntimeError(f"einsum(): the subscripts {term!r} do not match the {ndim} dimensions of {name}")
    return [*map(_LETTERS.index, before), *range(-hidden, 0), *map(_LETTERS.index, after)]


def _parse(equation: str, shapes: Sequence[Shape]) -> tuple[list[list[int]], list[int]]:
    inputs, arrow, output = equation.partition("->")
    terms = inputs.split(",")
    if len(terms) != len(shapes):
        raise RuntimeError(f"einsum(): the equation {equation!r} has {len(terms)} operands, but got {len(shapes)}")
    operands = [_labels(term, len(shapes[i]), 0, f"operand {i}") for i, term in enumerate(terms)]
    seen = [label for labels in operands for label in labels]
    if not arrow:
        return operands, sorted({label for label in seen if label < 0 or seen.count(label) == 1})
    result = _labels(output, None, -min([0, *seen]), "the output")
    for label in result:
        if label not in seen or result.count(label) > 1:
            fault = "appears more than once" if label in seen else "does not appear in any operand"
            raise RuntimeError(f"einsum(): output subscript {_LETTERS[label]} {fault}")
    return operands, result


def _sizes(operands: list[list[int]], shapes: Sequence[Shape]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for labels, shape in zip(operands, shapes, strict=True):
        for label, extent in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if shape[labels.index(label)] != extent or (known != extent and 1 not in (known, extent)):
                name = "..." if label < 0 else _LETTERS[label]
                raise RuntimeError(f"einsum(): the sizes for subscript {name} differ in {list(map(list, shapes))}")
            sizes[label] = extent if known == 1 else known
    return sizes


def _take_diagonals(labels: list[int]) -> list[tuple[int, int]]:
    """Each diagonal moves its label to the end of `labels`."""
    diagonals = []
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            diagonals.append((first, labels.index(label, first + 1)))
            del labels[diagonals[-1][1]], labels[first]
            labels.append(label)
    return diagonals


def _needed(labels: Sequence[int], operands: list[list[int]], skipped: Labels, result: list[int]) -> list[int]:
    """Those of `labels` that the result has, or any operand but the `skipped` ones."""
    others = set(result).union(*[others for i, others in enumerate(operands) if i not in skipped])
    return [label for label in dict.fromkeys(labels) if label in others]


@symbols.cached(1024)
def _recipe(equation: str, *shapes: Shape) -> _Recipe:
    """The usual recipe is the same for all sizes but 1. Its product then checks that they match."""
    if len(shapes) <= 2:
        usual = _usual_recipe(equation, *[tuple([1 if n == 1 else 2 for n in shape]) for shape in shapes])
        if usual:
            return usual
    return _new_recipe(equation, shapes)


@functools.lru_cache(maxsize=1024)
def _usual_recipe(equation: str, *shapes: Shape) -> _Recipe | None:
    try:
        recipe = _new_recipe(equation, shapes)
    except RuntimeError:  # which is to name the real shapes
        return None
    return None if any(x.diagonals or x.shape is not None for x in recipe.operands) else recipe


def _new_recipe(equation: str, shapes: Sequence[Shape]) -> _Recipe:
    operands, result = _parse(equation, shapes)
    sizes, steps = _sizes(operands, shapes), []
    for labels, shape in zip(operands, shapes, strict=True):
        extents = dict(zip(labels, shape, strict=True))
        diagonals = _take_diagonals(labels)
        labels[:] = [label for label in labels if extents[label] == sizes[label]]
        steps.append((diagonals, tuple([sizes[label] for label in labels]) if len(labels) < len(extents) else None))
    prepared = []
    for i, labels in enumerate(operands):
        kept = _needed(labels, operands, (i,), result)
        prepared.append(_Operand(*steps[i], tuple([axis for axis, label in enumerate(labels) if label not in kept])))
        labels[:] = kept
    if len(operands) == 1:
        return _Recipe(prepared, [], tuple(map(operands[0].index, result)))
    products = []
    while len(operands) > 1:  # the cheapest pair first
        i, j = min(
            itertools.combinations(range(len(operands)), 2),
            key=lambda pair: math.prod([sizes[label] for label in {*operands[pair[0]], *operands[pair[1]]}]),
        )
        kept = _needed(operands[i] + operands[j], operands, (i, j), result) if len(operands) > 2 else result
        products.append((i, j, tuple(operands[i]), tuple(operands.pop(j)), tuple(kept)))
        operands[i] = kept
    return _Recipe(prepared, products, None)


def _from_sublists(args: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    def term(sublist: Sequence[int | EllipsisType]) -> str:
        if not all(label is ... or (isinstance(label, int) and 0 <= label < len(_LETTERS)) for label in sublist):
            raise ValueError(f"einsum(): a label must be ... or an int from 0 to 51, but got {sublist}")
        return "".join("..." if label is ... else _LETTERS[label] for label in sublist)

    equation = ",".join(map(term, args[1::2]))
    return (equation + "->" + term(args[-1]), args[:-1:2]) if len(args) % 2 else (equation, args[::2])


@op(method=False)
def einsum(*args: Any) -> Tensor:
    """A sum of products, written as an equation with a letter for each axis: `einsum("bij,bjk->bik", a, b)`.

    Axes with the same letter are matched, and a size of 1 broadcasts. Letters that the output lacks are summed over,
    and one that repeats within an operand takes a diagonal. "..." stands for any other axes. With no "->", the output
    has those axes and then the letters that occur once, sorted. Several operands are multiplied cheapest pair first.

    The labels may also be lists of ints from 0 to 51: `einsum(a, [0, 1], b, [1, 2], [0, 2])`.

    >>> x = numbagrad.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> numbagrad.einsum("ij,ij->i", x, x)
    tensor([ 5., 25.])
    >>> numbagrad.einsum("ii", x)
    tensor(5.)
    """
    if len(args) < 2:
        raise ValueError(f"einsum(): needs subscripts and at least one tensor, but got {len(args)} arguments")
    equation, operands = _from_sublists(args) if isinstance(args[0], Tensor) else (args[0], args[1:])
    tensors: list[Tensor] = list(operands[0] if isinstance(operands[0], list | tuple) else operands)
    if not isinstance(equation, str) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"einsum(): expected a string and tensors, but got {[type(x).__name__ for x in args]}")
    recipe = _recipe(equation, *[x._layout.shape for x in tensors])
    for i, (diagonals, shape, summed) in enumerate(recipe.operands):
        x = tensors[i]
        for first, second in diagonals:
            x = x.diagonal(0, first, second)
        x = x if shape is None else x.view(shape)
        tensors[i] = x.sum(summed, dtype=x.dtype if recipe.products else None) if summed else x
    for i, j, left, right, result in recipe.products:
        a, b = tensors[i], tensors.pop(j)
        if a._layout.dtype is not b._layout.dtype and {*left, *right} == {*result}:  # a plain product promotes
            a, b = (x.to(promote_types(a.dtype, b.dtype)) for x in (a, b))
        tensors[i] = contract_pinned(a, b, left, right, result)
    return tensors[0] if recipe.order is None else tensors[0].permute(recipe.order)


@symbols.cached(1024)
def _pairing(a: Shape, b: Shape, *dims: Labels) -> tuple[tuple[Labels, Labels, Labels], list[tuple[int, int]]]:
    """The labels that contract two lists of dims, and the pairs of them in which an extent of 1 broadcasts."""
    first, second = ([wrap_dim(dim, len(shape)) for dim in listed] for listed, shape in zip(dims, (a, b), strict=True))
    if not len({*first}) == len(first) == len(second) == len({*second}):
        raise RuntimeError(f"tensordot expects two equally long lists of distinct dims, but got {first} and {second}")
    left = tuple(range(len(a)))
    right = tuple([first[second.index(i)] if i in second else len(a) + i for i in range(len(b))])
    uneven = [(i, j) for i, j in zip(first, second, strict=True) if a[i] != b[j] and 1 in (a[i], b[j])]
    return (left, right, tuple([label for label in left + right if label not in first])), uneven


@op(method=False)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sum the products over the last `dims` axes of `a` and the first of `b`, or over a pair of lists of axes.

    The result has the other axes of `a`, and then those of `b`.

    >>> numbagrad.tensordot(numbagrad.ones(2, 3, 4), numbagrad.ones(4, 5, 3), ([1, 2], [2, 0])).shape
    torch.Size([2, 5])
    """
    if isinstance(dims, Tensor):
        dims = dims.tolist() if dims.numel() > 1 else dims.item()
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot expects dims from 0 to {min(a.ndim, b.ndim)}, but got {dims}")
        dims = range(-dims, 0), range(dims)
    labels, uneven = _pairing(a._layout.shape, b._layout.shape, *map(tuple, dims))
    for i, j in uneven:
        a, b = a.sum(i, True, dtype=a.dtype), b.sum(j, True, dtype=b.dtype)
    if (a.requires_grad or b.requires_grad) and is_grad_enabled():
        a, b = (x.clone() if _is_scattered(x, listed) else x for x, listed in zip((a, b), dims, strict=True))
    return contract_pinned(a, b, *labels)


def _is_scattered(x: Tensor, dims: Sequence[int]) -> bool:
    """Whether these dims are not simply the first or the last, in order.

    PyTorch then saves a rearranged copy for backward, so programs may overwrite the operand.
    """
    axes, every = [wrap_dim(dim, x.ndim) for dim in dims], list(range(x.ndim))
    return axes not in (every[: len(axes)], every[x.ndim - len(axes) :])
