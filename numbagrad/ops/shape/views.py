"""Views: other layouts of the same memory. Their plans have no steps."""

import math
from collections.abc import Sequence
from typing import Any

from numbagrad.core import dtypes
from numbagrad.core import layout as layouts
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import Dims, Shape, Size, layout_of, reshaped_strides, wrap_dim, wrap_dims
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.registry import method, op, publish_as


def sizes_from(args: Sequence[object]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return args[0] if len(args) == 1 and isinstance(args[0], (tuple, list)) else args


def without(values: Shape, *axes: int) -> Shape:
    """A shape, or strides, with some axes left out."""
    return tuple([value for axis, value in enumerate(values) if axis not in axes])


def _inferred(shape: Shape, numel: int) -> Shape:
    known = math.prod([extent for extent in shape if extent != -1])
    if shape.count(-1) > 1:
        raise RuntimeError(f"the shape {list(shape)} has more than one -1")
    if -1 in shape and not known and not numel:
        raise RuntimeError(f"the -1 in {list(shape)} is ambiguous: any size gives an empty tensor")
    result = tuple([numel // (known or 1) if extent == -1 else extent for extent in shape])
    if math.prod(result) != numel or any(extent < -1 for extent in shape):
        raise RuntimeError(f"the shape {list(shape)} is invalid for input of size {numel}")
    return result


def reshaped(plan: Plan, x: Ref, shape: Shape) -> Ref:
    """A view if there is one, or else a copy, for use inside a planner."""
    strides = None if x.layout.contiguous else reshaped_strides(x.layout, shape)
    return x.view(shape, strides) if strides else plan.contiguous(x).view(shape)


def _in_new_shape(plan: Plan, x: Ref, result: Ref) -> Ref:
    plan.save(shape=x.shape)
    return result


@primitive(settings=2)
def _reshape(plan: Plan, x: Ref, shape: Shape, may_copy: bool) -> Ref:
    result = reshaped(plan, x, _inferred(shape, x.numel))
    if plan.steps and not may_copy:
        raise RuntimeError(
            f"view size is not compatible: no strides show {x.layout} as {list(shape)}, but reshape() would copy it"
        )
    return _in_new_shape(plan, x, result)


@primitive(settings=1)
def _reinterpret(plan: Plan, x: Ref, dtype: dtypes.dtype) -> Ref:
    old, new, shape, strides = x.dtype.itemsize, dtype.itemsize, x.shape, x.strides
    if old != new:
        if not x.ndim or strides[-1] != 1 or any(n * old % new for n in (shape[-1], *strides[:-1])):
            raise RuntimeError(f"cannot view {x.layout} as {dtype}: its rows are not whole, adjacent elements of that")
        shape, strides = (*shape[:-1], shape[-1] * old // new), (*[n * old // new for n in strides[:-1]], 1)
    result = Ref(x.slot, x.offset, layout_of(shape, dtype, strides))
    plan.constant(result)
    return result


@method()
def view(
    self: Tensor,
    *shape: int | Sequence[int] | dtypes.dtype,
    size: Sequence[int] | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The same memory in another shape, or the same bytes as another dtype. It never copies.

    One size may be -1, to be worked out from the rest. If the strides do not allow the shape it raises, where `reshape`
    would copy. A dtype of another width scales the last dim, and no gradient passes through a change of dtype.

    >>> numbagrad.arange(6).view(2, -1)
    tensor([[0, 1, 2],
            [3, 4, 5]])
    """
    if len(shape) == 1:
        if type(shape[0]) is dtypes.dtype:
            dtype = shape[0]
        elif isinstance(shape[0], (tuple, list)):
            size = shape[0]
    if dtype is None:
        return _reshape(self, shape if size is None else size, False)
    if self._offset % dtype.itemsize:
        raise RuntimeError(f"cannot view a tensor that starts {self._offset} bytes into its storage as {dtype}")
    return _reinterpret(self, dtype).detach()


@method()
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """`view` in the shape of another tensor."""
    return _reshape(self, other._layout.shape, False)


def reshape(input: Tensor, *sizes: int | Sequence[int], shape: Sequence[int] | None = None) -> Tensor:
    """The same elements, in row-major order, in another shape: a view if the strides allow it, and otherwise a copy.

    One size may be -1, to be worked out from the rest.
    """
    return _reshape(input, sizes_from(sizes) if shape is None else shape, True)


@method()
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of another tensor."""
    return _reshape(self, other._layout.shape, True)


@primitive(settings=2)
def _flatten(plan: Plan, x: Ref, start_dim: int, end_dim: int) -> Ref:
    start, stop = wrap_dim(start_dim, x.ndim), wrap_dim(end_dim, x.ndim) + 1
    if start >= stop:
        raise RuntimeError(f"flatten(): start_dim {start_dim} is later than end_dim {end_dim} in shape {list(x.shape)}")
    shape = (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])
    return _in_new_shape(plan, x, x if shape == x.shape else reshaped(plan, x, shape))


@op()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dims from `start_dim` to `end_dim`, both included, into one. Like `reshape`, it copies only if it must.

    >>> numbagrad.empty(2, 3, 4).flatten(1).shape
    torch.Size([2, 12])
    """
    return _flatten(input, start_dim, end_dim)


@op()
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector, in row-major order. It is a view if the input is contiguous."""
    return _flatten(input.contiguous(), 0, -1)


@primitive(settings=2)
def _unflatten(plan: Plan, x: Ref, dim: int, sizes: Shape) -> Ref:
    axis = wrap_dim(dim, x.ndim)
    if not sizes or not x.ndim:
        raise RuntimeError(f"cannot unflatten dimension {dim} of shape {list(x.shape)} into {list(sizes)}")
    shape = x.shape[:axis] + _inferred(sizes, x.shape[axis]) + x.shape[axis + 1 :]
    return _in_new_shape(plan, x, reshaped(plan, x, shape))


@op()
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one dim divided into several of the given sizes, one of which may be -1.

    >>> numbagrad.empty(2, 12).unflatten(1, (3, -1)).shape
    torch.Size([2, 3, 4])
    """
    return _unflatten(input, dim, sizes)


@primitive(settings=1)
def _squeeze(plan: Plan, x: Ref, dim: Dims) -> Ref:
    axes = [axis for axis in wrap_dims(dim, x.ndim) if x.shape[axis] == 1 and dim != ()]
    return _in_new_shape(plan, x, x.view(without(x.shape, *axes), without(x.strides, *axes)))


@op()
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """A view without the dims of size 1: all of them, or those among the given dims. Other sizes are left alone."""
    return _squeeze(input, (dim, *more) if more else dim)


def with_axis(x: Ref, axis: int) -> Ref:
    """`unsqueeze`, for use inside a planner."""
    stride = x.shape[axis] * x.strides[axis] if axis < x.ndim else 1
    return x.view((*x.shape[:axis], 1, *x.shape[axis:]), (*x.strides[:axis], stride, *x.strides[axis:]))


@primitive(settings=1)
def _unsqueeze(plan: Plan, x: Ref, dim: int) -> Ref:
    return _in_new_shape(plan, x, with_axis(x, wrap_dim(dim, x.ndim + 1)))


@reverse_of(_reshape, _flatten, _unflatten, _squeeze, _unsqueeze)
def _reshape_reverse(needs: Needs, grad: Tensor, *, shape: Shape) -> Gradients:
    return (_reshape(grad, shape, True),)


@op()
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dim of size 1, which is `dim` of the result. So -1 adds it at the end."""
    return _unsqueeze(input, dim)


def _grown(x: Tensor, rank: int) -> Tensor:
    for dim in (0, 0, -1)[x.ndim : rank]:
        x = _unsqueeze(x, dim)
    return x


def at_least(rank: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Each tensor with at least `rank` dims, which is at most 3. See `atleast_3d` for where they are added."""
    return [x if x.ndim >= rank else _grown(x, rank) for x in tensors]


def _one_or_all(rank: int, tensors: Sequence[Tensor | Sequence[Tensor]]) -> Tensor | tuple[Tensor, ...]:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return _grown(tensors[0], rank)
    return tuple(at_least(rank, sizes_from(tensors)))


@op(method=False)
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """The tensor, viewed with shape (1,) if it is 0-d. Several tensors, or a list of them, give a tuple."""
    return _one_or_all(1, tensors)


@op(method=False)
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """The tensor, with dims of size 1 put in front until it has two. Several tensors, or a list, give a tuple."""
    return _one_or_all(2, tensors)


@op(method=False)
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """The tensor with at least three dims: () becomes (1, 1, 1), (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1).

    Several tensors, or a list of them, give a tuple.
    """
    return _one_or_all(3, tensors)


def _permuted(plan: Plan, x: Ref, axes: Sequence[int]) -> Ref:
    plan.save(inverse=tuple(sorted(range(x.ndim), key=axes.__getitem__)))
    return x.permute(*axes)


@primitive(settings=1)
def _permute(plan: Plan, x: Ref, dims: Shape) -> Ref:
    if len(dims) != x.ndim:
        raise RuntimeError(f"permute: the ordering {list(dims)} does not match the dimensions of shape {list(x.shape)}")
    return _permuted(plan, x, wrap_dims(dims, x.ndim))


def permute(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A view with the dims in another order: dim i of the result is dim `dims[i]` of the input.

    >>> numbagrad.empty(2, 3, 4).permute(2, 0, 1).shape
    torch.Size([4, 2, 3])
    """
    return _permute(input, sizes_from(order) if dims is None else dims)


@primitive(settings=2)
def _transpose(plan: Plan, x: Ref, dim0: int, dim1: int) -> Ref:
    a, b = wrap_dim(dim0, x.ndim), wrap_dim(dim1, x.ndim)
    return _permuted(plan, x, [b if axis == a else a if axis == b else axis for axis in range(x.ndim)])


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dims swapped."""
    return _transpose(input, dim0, dim1)


@op()
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, under NumPy's name."""
    return _transpose(input, axis0, axis1)


@primitive()
def _reverse_axes(plan: Plan, x: Ref) -> Ref:
    return _permuted(plan, x, range(x.ndim)[::-1])


def t(input: Tensor) -> Tensor:
    """A matrix's transpose, as a view. A vector or a 0-d tensor keeps its shape, and more dims are an error."""
    if input._layout.ndim > 2:
        raise RuntimeError(f"t() cannot tell which dims of {list(input.shape)} to swap: use transpose()")
    return _reverse_axes(input)


def _transposed(input: Tensor) -> Tensor:
    """A view with the last two dims swapped, which transposes each matrix of a batch."""
    if input._layout.ndim == 1:
        raise RuntimeError(f"mT, mH and adjoint() swap the last two dims, but the shape is {list(input.shape)}")
    return _transpose(input, -2, -1) if input._layout.ndim else _reverse_axes(input)


def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix of a batch. For a real tensor it is a view."""
    return _transposed(input).conj() if input._layout.dtype.is_complex else _transposed(input)


def _hermitian(input: Tensor) -> Tensor:
    """The conjugate of `T`."""
    return _reverse_axes(input).conj()


@primitive(settings=2)
def _movedim(plan: Plan, x: Ref, source: Dims, destination: Dims) -> Ref:
    old, new = (() if dims == () else wrap_dims(dims, x.ndim) for dims in (source, destination))
    if len(old) != len(new):
        raise RuntimeError(f"movedim: source {source} and destination {destination} must have as many dims")
    axes = [axis for axis in range(x.ndim) if axis not in old]
    for position, axis in sorted(zip(new, old, strict=True)):
        axes.insert(position, axis)
    return _permuted(plan, x, axes)


@reverse_of(_permute, _transpose, _reverse_axes, _movedim)
def _permute_reverse(needs: Needs, grad: Tensor, *, inverse: Shape) -> Gradients:
    return (_permute(grad, inverse),)


@op("moveaxis")
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view in which the dims at `source` have moved to `destination`. The others keep their order.

    >>> numbagrad.empty(2, 3, 4).movedim(0, -1).shape
    torch.Size([3, 4, 2])
    """
    return _movedim(input, source, destination)


@primitive(settings=1)
def _expand(plan: Plan, x: Ref, sizes: Shape) -> Ref:
    extra = len(sizes) - x.ndim
    if extra < 0 or any(size not in (-1, n) and n != 1 for size, n in zip(sizes[extra:], x.shape, strict=True)):
        raise RuntimeError(
            f"cannot expand {list(x.shape)} to {list(sizes)}: every dim needs a size, and only a 1 can change"
        )
    return x.expand(
        sizes[:extra] + tuple([n if size == -1 else size for size, n in zip(sizes[extra:], x.shape, strict=True)])
    )


@reverse_of(_expand)
def _expand_reverse(needs: Needs, grad: Tensor) -> Gradients:
    return (grad,)  # the backward pass sums it over the broadcast axes


@method()
def expand(self: Tensor, *sizes: int | Sequence[int], size: Sequence[int] | None = None) -> Tensor:
    """A view that repeats dims of size 1 to the given sizes, by a stride of 0, and so takes no memory.

    A size of -1 keeps a dim as it is. Extra sizes add dims at the front.

    >>> numbagrad.tensor([[1], [2]]).expand(-1, 3)
    tensor([[1, 1, 1],
            [2, 2, 2]])
    """
    return _expand(self, sizes_from(sizes) if size is None else size)


@method()
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of another tensor."""
    return _expand(self, other._layout.shape)


@op(method=False)
def broadcast_tensors(*tensors: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Each of the tensors, expanded to the shape that they broadcast to together. Nothing is copied."""
    listed: Sequence[Tensor] = sizes_from(tensors)
    shape = layouts.broadcast_shapes(*[x._layout.shape for x in listed])
    return tuple([x if x._layout.shape == shape else _expand(x, shape) for x in listed])


@op(method=False)
def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that tensors of these shapes broadcast to. They align at the last dim, and a size of 1 fits any.

    >>> numbagrad.broadcast_shapes((2, 1), (3,))
    torch.Size([2, 3])
    """
    listed = [tuple(shape) if isinstance(shape, Sequence) else (shape,) for shape in shapes]
    if any(n < 0 for shape in listed for n in shape):
        raise ValueError(f"broadcast_shapes(): a size is negative in {listed}")
    return Size(layouts.broadcast_shapes(*listed))


# These are called too often to pay for `op`'s keywords, which they do not take.
for _function in (reshape, permute, transpose, t, adjoint):
    publish_as(_function.__name__, _function)
publish_as("swapdims", transpose)
publish_as("broadcast_to", expand)
publish_as(
    "T", property(_reverse_axes, doc="A view with the dims in reverse order: a matrix's transpose."), function=False
)
publish_as("H", property(_hermitian), function=False)
publish_as("mT", property(_transposed), function=False)
publish_as("mH", property(adjoint), function=False)
