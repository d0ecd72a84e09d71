"""The products that are forms of `matmul` or of a contraction."""

from typing import Any

from numbagrad.core.dtypes import promote_types
from numbagrad.core.graph import Needs
from numbagrad.core.layout import broadcast_shapes, padded, wrap_dim
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.contraction import contract, tensordot
from numbagrad.ops.matmul import _product, linear, matmul, multiply
from numbagrad.ops.registry import method, op


def _mismatch(name: str, expected: str, *tensors: Tensor) -> RuntimeError:
    return RuntimeError(f"{name}: expected {expected}, but got shapes {[list(x.shape) for x in tensors]}")


def _check_matrices(name: str, ndim: int, a: Tensor, b: Tensor) -> None:
    left, right = a._layout, b._layout
    if left.ndim != ndim or right.ndim != ndim or (ndim == 3 and left.shape[0] != right.shape[0]):
        raise _mismatch(name, "two matrices" if ndim == 2 else "two equally long batches of matrices", a, b)


@op()
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_matrices("mm", 2, input, mat2)
    return _product(input, mat2, False, False)


@op()
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_matrices("bmm", 3, input, mat2)
    return _product(input, mat2, False, False)


@op()
def mv(input: Tensor, vec: Tensor) -> Tensor:
    if input._layout.ndim != 2 or vec._layout.ndim != 1:
        raise _mismatch("mv", "a matrix and a vector", input, vec)
    return contract(input, vec, (0, 1), (1,), (0,))


@op("vdot")
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    if input._layout.ndim != 1 or tensor._layout.ndim != 1:
        raise _mismatch("dot", "1D tensors", input, tensor)
    return contract(input, tensor, (0,), (0,), ())


@op()
def inner(input: Tensor, other: Tensor) -> Tensor:
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise _mismatch("inner", "the last dimensions to match", input, other)
    return tensordot(input, other, ([-1], [-1]))


@op("ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    if input._layout.ndim != 1 or vec2._layout.ndim != 1:
        raise _mismatch("outer", "1D tensors", input, vec2)
    return input.unsqueeze(1) * vec2


@method()
def __rmatmul__(self: Tensor, other: Tensor, **unknown: object) -> Tensor:
    return matmul(other, self) if isinstance(other, Tensor) and not unknown else NotImplemented


@primitive()
def _addmm(plan: Plan, bias: Ref, a: Ref, b: Ref) -> Ref:
    def rule(needs: Needs, grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor | None, ...]:
        return (
            grad,
            _product(grad, y, False, True) if needs[1] else None,
            _product(x, grad, True, False) if needs[2] else None,
        )

    plan.derive(rule, a if plan.needs[2] else None, b if plan.needs[1] else None)
    return multiply(plan, a, b, bias)


def _scaled_sum(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    """beta * input + alpha * product, where a factor of 0 also hides a NaN."""
    if input.dtype is not product.dtype or broadcast_shapes(input.shape, product.shape) != product.shape:
        raise RuntimeError(f"cannot add a tensor of {input._layout} to a product of {product._layout}")
    if not input.dtype.is_floating_point:
        beta, alpha = map(int if input.dtype.category else bool, (beta, alpha))
    return (input * beta if beta else input.clone().zero_()).add(product, alpha=alpha)


def _add_product(input: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    if beta == 1 and alpha == 1:
        return _addmm(input, a, b)
    return _scaled_sum(input, _product(a, b, False, False), beta, alpha)


@op(inplace=True)
def addmm(input: Tensor, mat1: Any, mat2: Any, *last: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    if last:  # the older form, `addmm(input, beta, alpha, mat1, mat2)`
        beta, alpha, (mat1, mat2) = mat1, mat2, last
    _check_matrices("addmm", 2, mat1, mat2)
    return _add_product(input, mat1, mat2, beta, alpha)


@op(inplace=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    _check_matrices("baddbmm", 3, batch1, batch2)
    return _add_product(input, batch1, batch2, beta, alpha)


@op(inplace=True)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    _check_matrices("addbmm", 3, batch1, batch2)
    return _scaled_sum(input, contract(batch1, batch2, (0, 1, 2), (0, 2, 3), (1, 3)), beta, alpha)


@op(inplace=True)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _scaled_sum(input, mv(mat, vec), beta, alpha)


@op(inplace=True)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = outer(vec1, vec2)
    dtype = promote_types(input.dtype, product.dtype)
    return _scaled_sum(input.to(dtype), product.to(dtype), beta, alpha)


@op()
def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.ndim, other.ndim)
    left, right = padded(input._layout.shape, rank), padded(other._layout.shape, rank)
    a = input.reshape([n for extent in left for n in (extent, 1)])
    b = other.reshape([n for extent in right for n in (1, extent)])
    return (a * b).reshape([m * n for m, n in zip(left, right, strict=True)])


@primitive(settings=1)
def _cross(plan: Plan, a: Ref, b: Ref, dim: int) -> Ref:
    def rule(needs: Needs, grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor | None, Tensor | None]:
        return _cross(y, grad, dim) if needs[0] else None, _cross(grad, x, dim) if needs[1] else None

    axis = wrap_dim(dim, a.ndim)
    if a.ndim != b.ndim or not a.ndim or a.shape[axis] != 3 or b.shape[axis] != 3 or a.dtype is not b.dtype:
        raise RuntimeError(
            f"cross: expected one rank and dtype, and length 3 in dimension {dim}, but got {a.layout} and {b.layout}"
        )
    plan.derive(rule, a if plan.needs[1] else None, b if plan.needs[0] else None)
    out, working = plan.empty(broadcast_shapes(a.shape, b.shape), a.dtype), a.dtype.arithmetic
    wide = [x if x.dtype is working else plan.copy(x, working) for x in (a, b)]
    for i in range(3):
        parts = [x.narrow(axis, (i + step) % 3, 1) for x in wide for step in (1, 2)]
        plan.loop(out.narrow(axis, i, 1), lambda a1, a2, b1, b2: a1 * b2 - a2 * b1, *parts)
    return out


@op()
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """With no `dim`, along the first axis of length 3."""
    if dim is None and 3 not in input.shape:
        raise _mismatch("cross", "a dimension of size 3", input, other)
    return _cross(input, other, input.shape.index(3) if dim is None else dim)


def _checked_weights(weights: Tensor | None, name: str, count: int, floating: bool) -> Tensor | None:
    if weights is None:
        return None
    if weights.ndim > 1 or weights.numel() != count or weights.dtype.category != 1 + floating:
        kind = "floating point" if floating else "integral"
        raise RuntimeError(f"cov(): expected {name} to be {count} {kind} values, but got {weights._layout}")
    if (weights < 0).any():
        raise RuntimeError(f"cov(): {name} cannot be negative")
    return weights


@op()
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of the rows. `fweights` count the observations, and `aweights` rate them."""
    if input.ndim > 2 or input.dtype.name == "bool":
        raise RuntimeError(f"cov(): expected numbers in two or fewer dimensions, but got {input._layout}")
    x = input if input.ndim == 2 else input.reshape(1, input.numel())
    count = x.shape[1]
    weights = _checked_weights(fweights, "fweights", count, False)
    if _checked_weights(aweights, "aweights", count, True) is not None:
        weights = aweights if weights is None or aweights is None else weights * aweights
    if weights is None:
        centred = x - x.sum(1, True) / count
        return (_product(centred, centred, False, True) / max(count - correction, 0)).squeeze()
    total = weights.sum()
    if count and not total:
        raise RuntimeError("cov(): weights sum to zero, can't be normalized")
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    centred = x - (x * weights).sum(1, True) / total
    return (_product(centred, centred * weights, False, True) / (total - lost).clamp(min=0)).squeeze()


@op()
def corrcoef(input: Tensor) -> Tensor:
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviation = covariance.diagonal().sqrt()
    return (covariance / deviation.unsqueeze(1) / deviation).clamp(-1, 1)


@op(method=False)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 @ weight[k] @ input2 + bias[k], for each output feature k."""
    batch = input1.shape[:-1]
    if weight.ndim != 3 or input1.shape != (*batch, weight.shape[1]) or input2.shape != (*batch, weight.shape[2]):
        raise _mismatch("bilinear", "inputs (*, m) and (*, n), and a weight (k, m, n)", input1, input2, weight)
    (k, m, n), rows = weight.shape, batch.numel()
    if bias is not None and bias.shape != (k,):
        raise _mismatch("bilinear", "a bias for each output of the weight", bias, weight)
    halfway = linear(input2.reshape(rows, n), weight.reshape(k * m, n)).view(rows, k, m)
    result = contract(halfway, input1.reshape(rows, m), (0, 1, 2), (0, 2), (0, 1)).reshape(*batch, k)
    return result if bias is None else result + bias
