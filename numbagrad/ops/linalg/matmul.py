"""Matrix products."""

import math

import numpy as np

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Shape, broadcast_shapes, layout_following, layout_of
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import Primitive, holomorphic, primitive, reverse_of
from numbagrad.core.plans.product import Product
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor, from_array
from numbagrad.ir import expr
from numbagrad.ir.expr import cast, imag, pair
from numbagrad.ops.registry import method, op
from numbagrad.ops.shape.views import reshaped
from numbagrad.runtime import host

_SLICE_DEPTH = 4096
_TINY_PRODUCT = 32  # multiplications. A batch of these is quicker with a matrix in each lane than one after another


def multiply(plan: Plan, a: Ref, b: Ref, bias: Ref | None = None) -> Ref:
    """bias + a @ b as a new contiguous buffer, for planners. `a` and `b` have at least two axes, and one dtype."""
    if a.shape[-1] != b.shape[-2]:
        raise RuntimeError(
            f"mat1 and mat2 shapes cannot be multiplied: of {list(a.shape)} and {list(b.shape)}, "
            f"the first has {a.shape[-1]} columns, and the second {b.shape[-2]} rows"
        )
    if a.dtype is not b.dtype or (bias and bias.dtype is not a.dtype):
        found = " and ".join(str(x.dtype) for x in (a, b, bias) if x)
        raise RuntimeError(f"a product needs operands of the same dtype, not {found}")
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if bias and broadcast_shapes(bias.shape, shape) != shape:
        raise RuntimeError(f"a bias of shape {list(bias.shape)} cannot be added to a product of shape {list(shape)}")
    if a.dtype is not a.dtype.arithmetic:
        return _multiply_narrow(plan, shape, a, b, bias)
    out = plan.empty(shape, a.dtype)
    multiply_into(plan, out, a, b, bias)
    return out


def _multiply_narrow(plan: Plan, shape: Shape, a: Ref, b: Ref, bias: Ref | None) -> Ref:
    """16-bit floats are multiplied in float32. The kernel widens B as it reads it, so a large weight should be B."""
    wide, flips = a.dtype.arithmetic, a.numel > 8 * (b.numel + math.prod(shape))
    bias = bias and plan.copy(bias, wide)
    if flips:
        a, b, bias = transposed(b), transposed(a), bias and transposed(bias.expand(shape))
    out = plan.empty((*shape[:-2], a.shape[-2], b.shape[-1]), wide)
    if _suits_pairs(a, b, out):
        multiply_into(plan, out, _in_pairs(plan, a), transposed(_in_pairs(plan, transposed(b))), bias, paired=True)
    else:
        multiply_into(plan, out, plan.copy(a, wide), b, bias)
    return plan.assign(plan.empty(shape, b.dtype), transposed(out) if flips else out)


def _suits_pairs(a: Ref, b: Ref, out: Ref) -> bool:
    """Whether the CPU has a bfloat16 dot product, and there are rows enough to pay for arranging B."""
    (k, n), rows = b.shape[-2:], math.prod(out.shape[:-1]) if b.ndim == 2 else out.shape[-2]
    is_possible = host.MULTIPLIES_BFLOAT16 and b.dtype is dtypes.bfloat16 and k % 2 == 0
    return is_possible and min(k, n) >= 16 and rows >= (4 if b.strides[-2] == 1 else 48)


def _in_pairs(plan: Plan, x: Ref) -> Ref:
    """Each two neighbours along the last axis, as the bits of one float32."""
    shape, (*outer, step) = (*x.shape[:-1], x.shape[-1] // 2), x.strides
    if step == 1 and not any(stride % 2 for stride in outer):
        return x._replace(layout=layout_of(shape, dtypes.float32, (*[stride // 2 for stride in outer], 1)))
    halves = layout_of(shape, dtypes.uint16, (*outer, 2 * step))
    even, odd = Ref(x.slot, x.offset, halves), Ref(x.slot, x.offset + 2 * step, halves)
    bits = plan.allocate(layout_following(shape, dtypes.int32, [halves]))
    plan.loop(bits, lambda low, high: cast(low, "int32") | cast(high, "int32") << 16, even, odd)
    return bits._replace(layout=layout_of(shape, dtypes.float32, bits.strides))


def _multiply_by_loop(plan: Plan, out: Ref, a: Ref, b: Ref, bias: Ref | None) -> None:
    if a.dtype.name == "bool":
        raise NotImplementedError("a matrix product is not implemented for torch.bool")
    left, right = a.with_ones((*a.shape, 1)), b.with_ones((*b.shape[:-2], 1, *b.shape[-2:]))
    plan.loop(out.view((*out.shape[:-1], 1, out.shape[-1])), lambda x, y: x * y, left, right, reduction="sum")
    if bias:
        plan.loop(out, lambda x, y: x + y, out, bias)


def multiply_into(plan: Plan, out: Ref, a: Ref, b: Ref, bias: Ref | None, paired: bool = False) -> None:
    """`multiply` with no checks, into a contiguous `out`. The dtypes are those that `Product` takes."""
    m, n, k = *out.shape[-2:], a.shape[-1]
    tiny = m * n * k <= _TINY_PRODUCT and b.ndim > 2 and out.numel >= 16 * m * n
    if out.dtype.is_complex and not tiny and m * n > 1:
        return _multiply_complex(plan, out, a, b, bias)
    if tiny or m == n == 1 or not out.dtype.is_floating_point:
        return _multiply_by_loop(plan, out, a, b if b.dtype is a.dtype else plan.copy(b, a.dtype), bias)
    if bias and n > 1 and bias.expand(out.shape).strides[-1] > 1:
        bias = plan.assign(out, bias)
    if a.ndim > 2 and b.ndim == 2 and (not bias or bias.ndim <= 1) and a.numel:
        rows = math.prod(a.shape[:-1])
        out, a = out.view((rows, n)), reshaped(plan, a, (rows, k))
    if out.ndim == 2 and n == 1 and a.strides[0] == 1 and a.strides[1] != 1 and not bias and a.dtype is b.dtype:
        out, a, b = out.view((1, out.shape[0])), transposed(b), transposed(a)  # so SIMD runs along the result
    if out.ndim == 2 and not paired and (depth := _slice_depth(a, b, bias)):
        return _multiply_in_slices(plan, out, a, b, bias, depth)
    plan.steps.append(Product(*_with_two_batch_axes(plan, out, a, b, bias), plan.name, paired))
    return None


def _multiply_complex(plan: Plan, out: Ref, a: Ref, b: Ref, bias: Ref | None) -> None:
    """One real product. One operand is read as it lies, as rows of pairs, and the cheaper one is laid out to suit."""
    (m, n), k, real = out.shape[-2:], a.shape[-1], out.dtype.to_real()

    def as_rows(z: Ref) -> Ref:
        return reshaped(plan, z.as_real(), (*z.shape[:-1], 2 * z.shape[-1]))

    if b.numel <= a.numel + 2 * out.numel:  # each row of B is followed by i times that row
        doubled = plan.empty((*b.shape[:-1], 2, n), b.dtype)
        source, first, second = b.with_ones((*b.shape[:-1], 1, n)), *[doubled.narrow(b.ndim - 1, i, 1) for i in (0, 1)]
        plan.assign(first, source)
        plan.loop(second, lambda z: pair(-imag(z), expr.real(z)), source)
        multiply_into(plan, as_rows(out), as_rows(a), as_rows(doubled.view((*b.shape[:-2], 2 * k, n))), None)
    else:  # the real parts of A, above the imaginary ones
        stacked, halves = (
            plan.empty((*a.shape[:-2], 2 * m, k), real),
            plan.empty((*out.shape[:-2], 2 * m, n), out.dtype),
        )
        for i in (0, 1):
            plan.assign(stacked.narrow(a.ndim - 2, i * m, m), a.part(i))
        multiply_into(plan, as_rows(halves), stacked, as_rows(b), None)
        top, bottom = (halves.narrow(out.ndim - 2, i * m, m) for i in (0, 1))
        plan.loop(out, lambda x, y: x + pair(-imag(y), expr.real(y)), top, bottom)
    if bias:
        plan.loop(out, lambda x, y: x + y, out, bias)


def _slice_depth(a: Ref, b: Ref, bias: Ref | None) -> int:
    """The length of the slices in which a small result's long inner axis is summed, or 0."""
    (m, k), n = a.shape, b.shape[1]
    if k >= 2 * _SLICE_DEPTH and m * n <= 1024:
        return _SLICE_DEPTH  # threads share these, and they round less
    # A weight's gradient sums over a batch. In halves, a core reads the rows that it has written, and packs them once.
    is_gradient = a.strides[0] == b.strides[1] == 1 and not bias and min(m, n) > 1
    return k // 2 if is_gradient and k >= 512 and 256 <= m * n <= 128 * k else 0


def _multiply_in_slices(plan: Plan, out: Ref, a: Ref, b: Ref, bias: Ref | None, depth: int) -> None:
    (m, n), (count, rest) = out.shape, divmod(a.shape[1], depth)
    partial, done = plan.empty((count + bool(rest or bias), m, n), out.dtype), count * depth
    left = a.view((count, m, depth), (depth * a.strides[1], *a.strides))
    right = b.view((count, depth, n), (depth * b.strides[0], *b.strides))
    plan.steps.append(Product(partial.narrow(0, 0, count), left, right, None, plan.name))
    if rest or bias:
        last = a.narrow(1, done, rest), b.narrow(0, done, rest)
        plan.steps.append(Product(partial.narrow(0, count, 1), *last, bias, plan.name))
    plan.loop(out, lambda x: x, partial, reduction="sum")


def _with_two_batch_axes(plan: Plan, out: Ref, a: Ref, b: Ref, bias: Ref | None) -> tuple[Ref, Ref, Ref, Ref | None]:
    if out.ndim <= 4:
        return out, a, b, bias
    batch = out.shape[:-2]

    def folded(x: Ref) -> Ref:
        return reshaped(plan, x.expand(batch + x.shape[-2:]), (math.prod(batch[:-1]), batch[-1], *x.shape[-2:]))

    return folded(out), folded(a), folded(b), bias and folded(bias.expand(out.shape))


def transposed(x: Ref) -> Ref:
    """A view with the last two axes swapped."""
    return x.permute(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def _plan_product(plan: Plan, a: Ref, b: Ref, transpose_a: bool, transpose_b: bool) -> Ref:
    """Products of matrices, either of them transposed, which are closed under differentiation."""
    plan.name = "matmul"
    out = multiply(plan, transposed(a) if transpose_a else a, transposed(b) if transpose_b else b)
    saved = _saved(plan, a, out) if plan.needs[1] else None, _saved(plan, b, out) if plan.needs[0] else None
    plan.save(*saved, transpose_a=transpose_a, transpose_b=transpose_b, b_ndim=b.ndim)
    return out


def _saved(plan: Plan, x: Ref, product: Ref) -> Ref:
    """PyTorch copies a batch that it broadcasts, so programs may overwrite one before backward."""
    return plan.snapshot(x) if 1 < math.prod(x.shape[:-2]) < math.prod(product.shape[:-2]) else x


matrix_product = Primitive(_plan_product, settings=2).call


@primitive()
def _batched_product(plan: Plan, a: Ref, b: Ref) -> Ref:
    plan.pin(*([a] if b.ndim == 2 else [a, b]))
    return _plan_product(plan, a, b, False, False)


@reverse_of(matrix_product, _batched_product)
@holomorphic
def _product_reverse(
    needs: Needs, grad: Tensor, x: Tensor, y: Tensor, *, transpose_a: bool, transpose_b: bool, b_ndim: int
) -> Gradients:
    return (
        _left_gradient(grad, y, transpose_a, transpose_b) if needs[0] else None,
        _right_gradient(grad, x, transpose_a, transpose_b, b_ndim) if needs[1] else None,
    )


def _left_gradient(grad: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    return (
        matrix_product(b, grad, transpose_b, True) if transpose_a else matrix_product(grad, b, False, not transpose_b)
    )


def _right_gradient(grad: Tensor, a: Tensor, transpose_a: bool, transpose_b: bool, ndim: int) -> Tensor:
    if ndim == 2 and a._layout.ndim > 2 and not transpose_a:
        a, grad = _rows(a), _rows(grad)  # one deep product, rather than a sum of one for each matrix
    return (
        matrix_product(grad, a, True, transpose_a) if transpose_b else matrix_product(a, grad, not transpose_a, False)
    )


def _rows(x: Tensor) -> Tensor:
    shape = x._layout.shape
    return x if len(shape) == 2 else x.reshape(math.prod(shape[:-1]), shape[-1])


@primitive()
def _vector_product(plan: Plan, a: Ref, b: Ref) -> Ref:
    """A vector on the left is one row, and on the right one column. The result does not have that axis."""
    if not a.ndim or not b.ndim:
        raise RuntimeError(f"matmul cannot take a scalar, but got shapes {list(a.shape)} and {list(b.shape)}")
    left, right = a if a.ndim > 1 else a.with_ones((1, a.numel)), b if b.ndim > 1 else b.with_ones((b.numel, 1))
    out = multiply(plan, left, right)

    plan.name = "matmul"
    plan.pin(*[x for x, reshapes in ((a, a.ndim > 2 or (a.ndim, b.ndim) == (1, 2)), (b, b.ndim > 2)) if reshapes])
    plan.save(a if plan.needs[1] else None, b if plan.needs[0] else None, shape=out.shape, column=b.ndim == 1)
    return out.view(out.shape[:-2] + a.shape[-2:-1] + b.shape[1:][-1:])


@reverse_of(_vector_product)
@holomorphic
def _vector_product_reverse(
    needs: Needs, grad: Tensor, x: Tensor, y: Tensor, *, shape: Shape, column: bool
) -> Gradients:
    """`shape` is the product's with both of its matrix axes. Unless `y` is a `column`, `x` is a row."""
    grad, of_a, of_b = grad.view(shape), None, None
    if needs[0]:
        of_a = matrix_product(grad, y.view(y._layout.numel, 1) if column else y, False, True)
    if needs[1] and column:
        of_b = _vector_product(grad.reshape(grad._layout.numel), _rows(x))
    elif needs[1]:
        of_b = matrix_product(x.view(1, x._layout.numel), grad, True, False)
    return of_a, of_b


@op()
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, `input @ other`: (..., n, k) and (..., k, m) give (..., n, m), and the batch axes broadcast.

    A vector is one row on the left, or one column on the right, and the result lacks that axis. So two vectors give
    their dot product. The dtypes must be the same.

    >>> numbagrad.tensor([[1.0, 2.0], [3.0, 4.0]]) @ numbagrad.tensor([1.0, 10.0])
    tensor([21., 43.])
    """
    left, right = input._layout.ndim, other._layout.ndim
    if left == right == 2:
        return matrix_product(input, other, False, False)
    return _batched_product(input, other) if left > 1 and right > 1 else _vector_product(input, other)


@method()
def __matmul__(self: Tensor, other: object) -> Tensor:
    """`matmul(self, other)`"""
    if not isinstance(other, Tensor):
        return self @ from_array(other) if isinstance(other, np.ndarray) else NotImplemented
    if self._layout.ndim == other._layout.ndim == 2:
        return matrix_product(self, other, False, False)
    return (_batched_product if self._layout.ndim > 1 and other._layout.ndim > 1 else _vector_product)(self, other)


@primitive()
def _linear(plan: Plan, x: Ref, weight: Ref, bias: Ref | None) -> Ref:
    """x @ weight.T + bias, for an x of at least two axes and a weight of two."""
    fused = bias is None or bias.shape == weight.shape[:1]  # the only biases that `_linear_backward` handles
    plan.pin(*([weight] if x.ndim == 2 else [x, weight]))
    plan.save(x if plan.needs[1] else None, weight if plan.needs[0] else None, fused=fused)
    return multiply(plan, x, transposed(weight), bias)


@reverse_of(_linear)
@holomorphic
def _linear_reverse(needs: Needs, grad: Tensor, x: Tensor, weight: Tensor, *, fused: bool) -> Gradients:
    if not is_grad_enabled() and fused:
        found: tuple[Tensor, ...] = _linear_backward(grad, x, weight, needs)
        if not needs[1]:
            return found[0] if needs[0] else None, None, found[-1] if needs[2] else None
        return found if needs[0] else (None, *found)
    return (
        matrix_product(grad, weight, False, False) if needs[0] else None,
        matrix_product(_rows(grad), _rows(x), True, False) if needs[1] else None,
        grad,
    )


@primitive(settings=1)
def _linear_backward(plan: Plan, grad: Ref, x: Ref, weight: Ref, needs: Needs) -> list[Ref]:
    """The gradients that are needed, in one call."""
    grad = plan.contiguous(grad) if grad.layout.expanded else grad
    rows = reshaped(plan, grad, (math.prod(grad.shape[:-1]), grad.shape[-1]))
    found = [multiply(plan, grad, weight)] if needs[0] else []
    if needs[1]:
        found.append(multiply(plan, transposed(rows), reshaped(plan, x, (rows.shape[0], x.shape[-1]))))
    if needs[2]:
        found.append(plan.loop(plan.empty(rows.shape[1:], rows.dtype), lambda g: g, rows, reduction="sum"))
    return found


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias: an input of (..., in), a weight of (out, in) and a bias of (out,) give (..., out).

    >>> F.linear(numbagrad.ones(5, 3), numbagrad.ones(2, 3)).shape
    torch.Size([5, 2])
    """
    if input._layout.ndim > 1 and weight._layout.ndim == 2:
        return _linear(input, weight, bias)
    if input._layout.ndim == 1 and weight._layout.ndim == 2:
        return _linear(input.view(1, input._layout.numel), weight, bias).view(weight._layout.shape[0])
    if weight._layout.ndim != 1:
        raise RuntimeError(
            f"linear(): got an input of shape {list(input.shape)} and a weight of shape {list(weight.shape)}"
        )
    return matmul(input, weight) if bias is None else matmul(input, weight) + bias
