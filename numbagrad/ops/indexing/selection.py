"""Reading and writing the elements that index tensors select. The ops differ only in their kind of `Selection`."""

from typing import Any, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import (
    Layout,
    Shape,
    broadcast_shapes,
    has_unclear_order,
    layout_by_strides,
    layout_following,
    layout_of,
    padded,
    wrap_dim,
)
from numbagrad.core.plans.loop import Immediate
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref, Scalar
from numbagrad.core.tensor import Tensor
from numbagrad.ops.creation.factories import check_fits
from numbagrad.ops.indexing import moves


class Selection:
    """Some elements of x, arranged in `shape`.

    Each axis of that shape `walks` along an axis of x, or along none. The rest of x's axes get their positions from
    `indices`: pairs of an axis and a tensor that broadcasts to the shape. A 0-d x counts as a vector.
    """

    shape: Shape
    walks: list[int | None]
    indices: list[tuple[int, Ref]]
    wraps = False  # whether a negative index counts from the end
    keeps_order = False  # whether a written copy of x has its axes in x's order, or is contiguous
    spares_indices = False  # whether backward gets a copy of the indices, so that the caller may overwrite them

    def __init__(self, name: str, x: Ref, indices: list[Ref], where: int | Shape) -> None:
        self.name = name
        for index in indices:
            if index.dtype not in (dtypes.int64, dtypes.int32) and index.numel:
                raise moves.OutOfRange(f"{name}(): an index must be int32 or int64, not {index.dtype}")
        self.arrange(x, indices, where)

    def arrange(self, x: Ref, indices: list[Ref], where: Any) -> None:
        """Check the indices against x, and set `shape`, `walks` and `indices`. `where` names the indexed axes."""
        raise NotImplementedError

    def fit(self, source: Ref) -> Ref:
        """Check what is to be written, and return it in a shape that broadcasts to the selection's."""
        shape = padded(self.shape, source.ndim)
        if any(n not in (1, wanted) for n, wanted in zip(source.shape[::-1], shape[::-1], strict=False)):
            raise RuntimeError(
                f"shape mismatch: values of {list(source.shape)} do not fit a selection of {list(self.shape)}"
            )
        return source.with_ones(source.shape[len(shape) - len(self.shape) :])

    def route(self, plan: Plan, x: Ref, check_first: bool = False) -> moves.Route:
        """The way to the elements, in a tensor of x's shape."""
        x = x if x.ndim else x.view((1,))
        strides = tuple([0 if axis is None else x.strides[axis] for axis in self.walks])
        routes = [
            moves.Route(strides, index, x.strides[axis], x.shape[axis], self.wraps, axis)
            for axis, index in self.indices
        ]
        return moves.joined(plan, x, routes) if (check_first or len(routes) > 1) and 0 not in self.shape else routes[0]

    def read(self, plan: Plan, x: Ref) -> Ref:
        """Add the steps that copy the selected elements into a new buffer."""
        return moves.read(plan, plan.allocate(self.layout_read(x)), x, self.route(plan, x))

    def layout_read(self, x: Ref) -> Layout:
        """The layout of what `read` returns."""
        return layout_of(self.shape, x.dtype)


class Elements(Selection):
    """As in `gather`: the index has x's rank, and replaces the position along one axis."""

    def arrange(self, x: Ref, indices: list[Ref], where: int) -> None:
        (index,), axis = indices, wrap_dim(where, x.ndim)
        self.shape, self.indices = index.shape, [(axis, index)]
        self.walks = [None if i == axis or not index.numel else i for i in range(index.ndim)]
        self.check_within(x, "self", axis)

    def check_within(self, other: Ref, role: str, apart_from: int | None = None) -> None:
        """Raise unless the index has the other tensor's rank and is no larger, along any axis but `apart_from`."""
        ours, theirs = self.shape or (1,), other.shape or (1,)
        if 0 not in ours and (
            len(ours) != len(theirs) or any(ours[i] > theirs[i] for i in range(len(ours)) if i != apart_from)
        ):
            raise RuntimeError(
                f"{self.name}(): expected index {list(self.shape)} to have as many dimensions as {role} "
                f"{list(other.shape)}, and to be no larger"
                + ("" if apart_from is None else f" apart from dimension {apart_from}")
            )

    def fit(self, source: Ref) -> Ref:
        self.check_within(source, "src")
        return source.view(self.shape, source.strides if source.ndim == len(self.shape) else None)


class Slices(Selection):
    """As in `index_select`: a vector of positions along one axis."""

    def arrange(self, x: Ref, indices: list[Ref], where: int) -> None:
        (index,), axis = indices, wrap_dim(where, x.ndim)
        if index.ndim > 1:
            raise moves.OutOfRange(
                f"{self.name}(): the index must have at most one dim, but has shape {list(index.shape)}"
            )
        scalar = not x.ndim and index.numel == 1
        self.shape = () if scalar else (*x.shape[:axis], index.numel, *x.shape[axis + 1 :])
        self.walks = [None if i == axis else i for i in range(len(self.shape))]
        self.indices = [(axis, index.with_ones((index.numel, *[1] * (x.ndim - axis - 1)) if not scalar else ()))]

    def fit(self, source: Ref) -> Ref:
        if (source.shape or (1,)) != (self.shape or (1,)):
            raise moves.OutOfRange(
                f"{self.name}(): expected a source of shape {list(self.shape)}, but got {list(source.shape)}"
            )
        return source.with_ones(self.shape)


class Subscripts(Selection):
    """As in `x[i, :, j]`: indices for several axes, which broadcast together.

    Their shape takes the place of those axes if these are adjacent, and otherwise comes first.
    """

    wraps = keeps_order = True

    def arrange(self, x: Ref, indices: list[Ref], where: Shape) -> None:
        if where[-1] >= x.ndim:
            raise IndexError(f"too many indices: the tensor's shape is {list(x.shape)}")
        try:
            common = broadcast_shapes(*[index.shape for index in indices])
        except RuntimeError:
            shapes = ", ".join(str(list(index.shape)) for index in indices)
            raise IndexError(f"shape mismatch: indices of shapes {shapes} do not broadcast") from None
        if 0 not in common and any(not x.shape[axis] for axis in where):
            raise IndexError(f"every index is out of bounds along an empty dim of shape {list(x.shape)}")
        others = [axis for axis in range(x.ndim) if axis not in where]
        place = where[0] if where[-1] - where[0] < len(where) else 0
        before, after = others[:place], others[place:]
        self.shape = (*[x.shape[axis] for axis in before], *common, *[x.shape[axis] for axis in after])
        self.walks = [*before, *[None] * len(common), *after]
        self.indices = [
            (axis, index.with_ones(index.shape + (1,) * len(after))) for axis, index in zip(where, indices, strict=True)
        ]

    def layout_read(self, x: Ref) -> Layout:
        """The axes keep their order in memory, as in PyTorch. Convolutions and random draws depend on it."""
        sources = [index.layout for _, index in self.indices]
        plain = all(layout.contiguous for layout in (x.layout, *sources)) and not has_unclear_order(self.shape)
        if plain or self.name != "index":
            return super().layout_read(x)
        walked = layout_of(self.shape, x.dtype, [0 if axis is None else x.strides[axis] for axis in self.walks])
        sources = [layout_of(padded(i.shape, walked.ndim), i.dtype) if i.contiguous else i for i in sources]
        return layout_by_strides(self.shape, x.dtype, [walked, *sources])


How: TypeAlias = tuple[str, type[Selection], int | Shape]  # the settings of `select`: name, kind and where


def as_element(value: Tensor | complex, dtype: dtypes.dtype) -> Tensor | complex:
    """One value to write, as `place` takes it."""
    if isinstance(value, Tensor):
        return value.to(dtype)
    check_fits(value, dtype)
    return value


@primitive(settings=3)
def select(plan: Plan, x: Ref, *args: *tuple[*tuple[Ref, ...], str, type[Selection], int | Shape]) -> Ref:
    """`select(x, *indices, name, kind, where)`: a copy of the elements."""
    *indices, plan.name, kind, where = args
    selection = kind(plan.name, x, indices, where)
    saved = map(plan.snapshot, indices) if selection.spares_indices and plan.needs[0] else indices
    plan.save(*saved, how=(plan.name, kind, where), shape=x.shape)
    plan.add_to = _select_add_to
    return selection.read(plan, x)


@reverse_of(select)
def _select_reverse(needs: Needs, grad: Tensor, *indices: Tensor, how: How, shape: Shape) -> Gradients:
    return (add_into_zeros(grad, *indices, *how, shape),)


def _select_add_to(total: Tensor, grad: Tensor, *indices: Tensor, how: How) -> None:
    place(total, grad, *indices, *how, "add", True)


@primitive(settings=4)
def add_into_zeros(
    plan: Plan, source: Ref, *args: *tuple[*tuple[Ref, ...], str, type[Selection], int | Shape, Shape]
) -> Ref:
    """`add_into_zeros(source, *indices, name, kind, where, shape)`: zeros, with the source added at the elements."""
    *indices, name, kind, where, shape = args
    plan.name = name + "_backward"
    total = plan.full(shape, 0, source.dtype.arithmetic)
    selection = kind(name, total, indices, where)
    _write(plan, total, selection, source, "add")
    plan.save(*indices, how=(name, kind, where))
    return plan.contiguous(total, source.dtype)


@reverse_of(add_into_zeros)
def _add_into_zeros_reverse(needs: Needs, grad: Tensor, *indices: Tensor, how: How) -> Gradients:
    return (select(grad, *indices, *how),)


def _write(plan: Plan, x: Ref, selection: Selection, source: Ref, mode: str) -> None:
    working = x if mode == "set" or x.dtype is x.dtype.arithmetic else plan.copy(x, x.dtype.arithmetic)
    source = source if source.dtype is working.dtype else plan.copy(source, working.dtype)
    route = selection.route(plan, working, check_first=working in plan.operands)  # a failed write changes nothing
    moves.write(plan, working, route, source.expand(selection.shape), mode)
    if working is not x:
        plan.assign(x, working)


@primitive(settings=5)
def place(
    plan: Plan,
    x: Ref,
    source: Ref | Scalar,
    *args: *tuple[*tuple[Ref, ...], str, type[Selection], int | Shape, str, bool],
) -> Ref:
    """`place(x, source, *indices, name, kind, where, mode, inplace)`: x with the source combined into the elements."""
    *indices, plan.name, kind, where, mode, inplace = args
    selection = kind(plan.name, x, indices, where)
    if isinstance(source, Scalar):
        values = plan.assign(plan.empty((), x.dtype), source)
    elif source.dtype is x.dtype:
        values = selection.fit(source)
    else:
        raise RuntimeError(f"{plan.name}(): the source is {source.dtype}, but the input is {x.dtype}")
    followed = [x.layout] if selection.keeps_order else []
    out = x if inplace else plan.assign(plan.allocate(layout_following(x.shape, x.dtype, followed)), x)
    if any(plan.needs):
        kept = () if mode in ("set", "add") else (plan.copy(x) if inplace else x, source)
        read = indices if mode != "add" or plan.needs[1] else []
        source_ndim = source.ndim if isinstance(source, Ref) else 0
        plan.save(*read, *kept, how=(plan.name, kind, where), mode=mode, count=len(read), source_ndim=source_ndim)
    _write(plan, out, selection, values, mode)
    if inplace and 0 in selection.shape:
        plan.assign(x.view((0,)), Immediate(0, int))  # an empty write, so that x's history still leads to the source
    return out


@reverse_of(place)
def _place_reverse(
    needs: Needs, grad: Tensor, *saved: Tensor, how: How, mode: str, count: int, source_ndim: int
) -> Gradients:
    """`saved` has `count` indices, and then x and the source unless the mode is set or add."""
    at = (*saved[:count], *how)
    to_x: Tensor | None
    if mode == "add":
        to_x, to_source = grad, select(grad, *at) if needs[1] else None
    elif mode == "set":
        to_x = place(grad, 0, *at, "set", False) if needs[0] else None
        to_source = select(grad, *at) if needs[1] else None
    elif mode == "prod":
        x, source = saved[count:]
        to_x = place(grad, source, *at, "prod", False) if needs[0] else None
        to_source = select(grad * x, *at) * _product_of_others(x, source, at) if needs[1] else None
    else:
        to_x, to_source = _shared_among_ties(grad, *saved[count:], at=at, mode=mode)
    if to_source is not None and to_source.ndim < source_ndim:
        to_source = to_source.reshape(padded(to_source._layout.shape, source_ndim))
    return to_x, to_source


def _product_of_others(x: Tensor, source: Tensor, at: tuple[object, ...]) -> Tensor:
    """For each element of the source, the product of the rest that go to the same place."""

    def combined(values: Tensor, mode: str) -> Tensor:
        return select(place(x.new_full(x.shape, mode == "prod"), values, *at, mode, False), *at)

    is_zero = source == 0
    factors, zeros, counted = source.masked_fill(is_zero, 1), source.masked_fill(~is_zero, 0), is_zero.to(source.dtype)
    other_zeros = combined(counted, "add") - counted
    # A lone zero among the others stays a factor, so that the product can be differentiated with respect to it.
    lone = (combined(zeros, "add") - zeros).masked_fill(other_zeros == 0, 1).masked_fill(other_zeros > 1, 0)
    return combined(factors, "prod") / factors * lone


def _shared_among_ties(grad: Tensor, *operands: Tensor, at: tuple[object, ...], mode: str) -> tuple[Tensor, Tensor]:
    x, source = operands
    result = place(x.detach(), source.detach(), *at, mode, False)
    x_wins, source_wins = (x == result).to(grad.dtype), (source == select(result, *at)).to(grad.dtype)
    share = grad / place(x_wins, source_wins, *at, "add", False)
    return x_wins * share, source_wins * select(share, *at)
