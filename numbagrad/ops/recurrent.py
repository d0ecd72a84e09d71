"""One direction of one RNN, LSTM or GRU layer as a primitive. `kernels.recurrent` describes the method."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagrad.core import dtypes
from numbagrad.core.backward import differentiate
from numbagrad.core.graph import Needs
from numbagrad.core.layout import Shape
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plan import Plan
from numbagrad.core.primitive import primitive
from numbagrad.core.product import gemm_arguments, product_work
from numbagrad.core.steps import Allocate, Call, Launch, Ref, Scalar, Scratch
from numbagrad.core.tensor import Tensor
from numbagrad.kernels import blocking
from numbagrad.ops.joining import cat, stack
from numbagrad.ops.matmul import linear, multiply
from numbagrad.ops.views import reshaped
from numbagrad.runtime.kernel import Kernel

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}
_FORWARD = {kind: Kernel("recurrent.forward", kind=kind) for kind in GATES}
_BACKWARD = {kind: Kernel("recurrent.backward", kind=kind) for kind in GATES}
_PRODUCT, _PACK = Kernel("recurrent.product"), Kernel("recurrent.pack_panels")
_OFFSETS = Kernel("recurrent.accumulate_sizes")
_CACHED_BYTES = 640 * 1024  # a weight that each core can keep in its L2 cache
_BLOCK = 8  # sequences that go through the steps together


class _Operands(NamedTuple):
    x: Ref
    h0: Ref | None
    c0: Ref | None
    w_ih: Ref
    w_hh: Ref
    b_ih: Ref | None
    b_hh: Ref | None
    w_hr: Ref | None
    batch_sizes: Ref | None


class _Schedule(NamedTuple):
    steps: int
    batch: int
    step_rows: int  # in the history, from one step to the next
    batch_rows: int  # and from one sequence to the next
    reverse: bool
    packed: bool
    offsets: Ref
    block: int
    fused: bool  # whether the cells' kernel also multiplies


class _Product(NamedTuple):
    """target = start + source @ weight, on the state. The panel from column j on is at `weight[j * reach]`."""

    routine: int
    packing: Scratch
    depth: int
    columns: int
    panel: int
    source: Ref
    target: Ref
    start: Ref
    start_row: int
    weight: Ref
    reach: int
    step: int
    stride: int


class _Forward(NamedTuple):
    size: int
    saving: bool
    h: Ref  # before any projection
    c: Ref
    out: tuple[Ref, int, int]
    gates: Ref
    memory: Ref
    previous: Ref


class _Backward(NamedTuple):
    size: int
    h: Ref
    carried: Ref
    upstream: tuple[Ref, int, int]
    grads: Ref
    logged: tuple[Ref, Ref, int]  # a state of this width that is copied to a history at each step
    gates: Ref
    memory: Ref
    previous: Ref


@dataclasses.dataclass(frozen=True, slots=True)
class _Turns:
    """A step that runs some calls over and over, with the number of the turn as their first argument."""

    calls: tuple[Call, ...]
    count: int
    name: str = "recurrent"

    @property
    def reads(self) -> tuple[Ref | Scalar, ...]:
        return tuple([ref for call in self.calls for ref in call.reads])

    @property
    def writes(self) -> tuple[Ref, ...]:
        return tuple([ref for call in self.calls for ref in call.writes])

    def rebind(self, change: Callable[[Any], Any]) -> "_Turns":
        return _Turns(tuple([call.rebind(change) for call in self.calls]), self.count)

    def lower(self, allocate: Allocate) -> list[Launch]:
        launches = [launch for call in self.calls for launch in call.lower(allocate)]
        return [
            Launch(x.address, [turn, *x.words[1:]], x.items, x.work, x.scratch, None, 1)
            for turn in range(self.count)
            for x in launches
        ]


class _Layer:
    """What planning the two passes shares."""

    def __init__(self, plan: Plan, given: _Operands, kind: str, reverse: bool, batch: int) -> None:
        x, packed = given.x, given.batch_sizes
        self.plan, self.dtype, self.rows = plan, x.dtype.arithmetic, math.prod(x.shape[:-1])
        self.span, self.width = given.w_hh.shape
        self.size = self.span // GATES[kind]
        # A cell's input is one step, and its state has no axis for layers.
        self.state_shape = (1, batch) if packed or x.ndim == 3 else (batch,)
        if x.ndim not in ((2,) if packed else (2, 3)):
            raise RuntimeError(f"{kind}: the input has a wrong number of dimensions in its shape {list(x.shape)}")
        self._check(given, kind)
        self.operands = _Operands(*[ref and self.converted(ref, self.dtype) for ref in given[:-1]], packed)  # type: ignore[arg-type, call-arg]
        # The history's rows follow the input's, which then needs no copy.
        self.batch_major = x.ndim == 3 and x.strides[0] < x.strides[1] and not given.w_hr
        inputs = self.operands.x.permute(1, 0, 2) if self.batch_major else self.operands.x
        self.x, self.input_shape = reshaped(plan, inputs, (self.rows, x.shape[-1])), inputs.shape
        steps = packed.numel if packed else x.shape[0] if x.ndim == 3 else 1
        offsets = plan.empty((steps + 1 if packed else 1,), dtypes.int64)
        if packed:
            sizes = plan.contiguous(packed, dtypes.int64)
            plan.launch(_OFFSETS, sizes, steps, batch, self.rows, offsets, writes=[offsets], error=_bad_sizes)
        elif x.shape[-2] != batch or not steps:
            raise RuntimeError(f"an input of shape {list(x.shape)} does not hold {batch} sequences of one step or more")
        fused = steps > 1 and not given.w_hr and given.w_hh.numel * self.dtype.itemsize <= _CACHED_BYTES
        strides = (1, steps) if self.batch_major else (1 if packed else batch, 1)
        block = min(_BLOCK, max(batch // 2, 1)) if fused else 1
        self.schedule = _Schedule(steps, batch, *strides, reverse, bool(packed), offsets, block, fused)

    def _check(self, given: _Operands, kind: str) -> None:
        size, span = self.size, self.size * GATES[kind]
        shapes = [
            given.x.shape,
            (*self.state_shape, self.width),
            (*self.state_shape, size),
            (span, given.x.shape[-1]),
            (span, self.width if given.w_hr and kind == "LSTM" else size),
            (span,),
            (span,),
            (self.width, size),
        ]
        for name, ref, shape in zip(given._fields, given, shapes, strict=False):
            if ref and (ref.shape != shape or ref.dtype is not given.x.dtype or not ref.dtype.is_floating_point):
                raise RuntimeError(
                    f"{kind}: for an input of {given.x.layout}, expected {name} to be floating point, of that dtype "
                    f"and of shape {list(shape)}, but got {ref.layout}"
                )

    def like_input(self, rows: Ref) -> Ref:
        shaped = rows.view(self.input_shape)
        return shaped.permute(1, 0, 2) if self.batch_major else shaped

    def converted(self, x: Ref, dtype: dtypes.dtype) -> Ref:
        return x if x.dtype is dtype else self.plan.copy(x, dtype)

    def state(self, width: int, initial: Ref | None) -> Ref:
        shape = (*self.state_shape, width)
        return self.plan.assign(self.plan.empty(shape, self.dtype), initial) if initial else self.zeros(shape)

    def zeros(self, shape: Shape) -> Ref:
        return self.plan.full(shape, 0.0, self.dtype)

    def empty(self, rows: int, width: int) -> Ref:
        return self.plan.empty((rows, width), self.dtype)

    def product(self, source: Ref, weight: Ref, target: Ref, start: Ref | None) -> _Product:
        """The weight is packed once, unless there is only one step to use it."""
        (depth, columns), panel = weight.shape, blocking.PANEL_BYTES // self.dtype.itemsize
        placed = (weight, weight.strides[1], *weight.strides)
        if self.schedule.steps > 1:
            panels = -(-columns // panel)
            packed = self.empty(panels * depth, panel)
            arguments = (weight, *weight.strides), depth, columns, packed, panel
            self.plan.launch(_PACK, *arguments, writes=[packed], items=panels, work=0.1 * weight.numel)
            placed = (packed, depth, panel, 1)
        start = self.plan.contiguous(start) if start else self.zeros((columns,))
        operands = source, target, start, columns if start.ndim > 1 else 0
        return _Product(*gemm_arguments(self.dtype), depth, columns, panel, *operands, *placed)

    def _nanoseconds(self, product: _Product, rows: int) -> float:
        return product_work(max(rows, 3) * product.depth * product.columns, self.dtype)

    def multiplying(self, product: _Product) -> Call:
        panels, work = -(-product.columns // product.panel), self._nanoseconds(product, self.schedule.batch)
        return Call(_PRODUCT, (0, self.schedule, product), (product.target,), panels, work)

    def run(self, kernel: Kernel, product: _Product, cells: Any, writes: list[Ref], around: tuple[Any, Any]) -> None:
        """`around` holds the products, or None, that come before and after the cells at each step."""
        schedule = self.schedule
        items, work = -(-schedule.batch // schedule.block), 0.3 * schedule.batch * self.span
        if schedule.fused:
            work = schedule.steps * (work + items * self._nanoseconds(product, schedule.block))
            arguments = (0, schedule.steps, schedule, product, cells)
            self.plan.steps.append(_Turns((Call(kernel, arguments, (*writes, product.target), items, work),), 1))
        else:
            before, after = ([self.multiplying(step)] if step else [] for step in around)
            call = Call(kernel, (0, 1, schedule, product, cells), tuple(writes), items, work)
            self.plan.steps.append(_Turns((*before, call, *after), schedule.steps))


def _by_steps(x: Ref) -> tuple[Ref, int, int]:
    return x, x.strides[0], x.strides[-2]


def _bad_sizes(step: int) -> RuntimeError:
    return RuntimeError(f"batch_sizes must not grow, and must add up to the rows of the data, but fail at step {step}")


@primitive(settings=3)
def recurrence(plan: Plan, *args: Any) -> list[Ref]:
    """`recurrence(*operands, kind, reverse, batch)` gives the outputs before any projection, h and c.

    The input is (steps, batch, features), or the rows of a packed sequence, or one step.
    """
    given, settings, kind = _Operands(*args[:-3]), args[-3:], args[-3]

    def rule(needs: Needs, grads: list[Tensor | None], *saved: Any) -> Any:
        if is_grad_enabled():
            return differentiate(lambda *operands: plain_recurrence(*operands, *settings), needs, grads, *saved[4:])
        found = iter(_recurrence_backward(*[*grads, None][:3], *saved, *settings, needs))
        return [next(found) if need else None for need in needs]

    plan.name = kind.lower()
    layer, saving = _Layer(plan, given, *settings), any(plan.needs)
    _, h0, c0, w_ih, w_hh, b_ih, b_hh, w_hr, _ = layer.operands
    batch, size = layer.schedule.batch, layer.size
    gates = multiply(plan, layer.x, w_ih.permute(1, 0), b_ih)
    out = plan.empty((*given.x.shape[:-1], size), layer.dtype)
    h = layer.state(layer.width, h0)
    c, unprojected = layer.state(size, c0) if kind == "LSTM" else h, layer.empty(batch, size) if w_hr else h
    history = layer.rows if saving else batch
    memory, previous = layer.empty(history, size) if GATES[kind] > 1 else gates, layer.empty(history, layer.width)
    product = layer.product(h, w_hh.permute(1, 0), layer.empty(batch, layer.span), b_hh)
    projection = w_hr and layer.product(unprojected, w_hr.permute(1, 0), h, None)
    cells = _Forward(size, saving, unprojected, c, _by_steps(out), gates, memory, previous)
    layer.run(_FORWARD[kind], product, cells, [unprojected, c, out, gates, memory, previous], (product, projection))
    plan.derive(rule, gates, memory, previous, out if w_hr else None, *given)
    results = [out, h, c][: 2 + (kind == "LSTM")]
    return [layer.converted(result, given.x.dtype) for result in results]


@primitive(settings=4)
def _recurrence_backward(plan: Plan, upstream: Ref | None, dh: Ref | None, dc: Ref | None, *args: Any) -> list[Ref]:
    gates, memory, previous, out = args[:4]
    given, (kind, reverse, batch, needs) = _Operands(*args[4:-4]), args[-4:]
    plan.name = kind.lower() + "_backward"
    layer = _Layer(plan, given, kind, not reverse, batch)
    (_, _, _, w_ih, w_hh, _, _, w_hr, _), rows, size, span = layer.operands, layer.rows, layer.size, layer.span
    if (gates.shape, previous.shape, gates.dtype) != ((rows, span), (rows, layer.width), layer.dtype):
        raise RuntimeError(f"the operands of {kind} changed their shapes or dtypes before backward")
    upstream = upstream or layer.zeros((size,)).expand((*given.x.shape[:-1], size))
    if upstream.strides[-1] != 1 or upstream.dtype is not layer.dtype:
        upstream = plan.copy(upstream, layer.dtype)
    dh, grads, shares = layer.state(layer.width, dh), layer.empty(rows, span), layer.empty(batch, span)
    carried, unprojected = layer.state(size, dc) if kind == "LSTM" else dh, layer.empty(batch, size) if w_hr else dh
    # The gradient of a weight needs the gradient of its product at every step.
    state, width = (shares, span) if kind == "GRU" else (dh, layer.width if w_hr else 0)
    logged = layer.empty(rows, width) if width else grads
    product = layer.product(shares, w_hh, dh, dh if kind == "GRU" else None)
    projection = w_hr and layer.product(dh, w_hr, unprojected, None)
    kept = (state, logged, width), gates, memory, previous
    cells = _Backward(size, unprojected, carried, _by_steps(upstream), grads, *kept)
    layer.run(_BACKWARD[kind], product, cells, [carried, grads, shares, logged], (projection, product))
    recurrent = logged if kind == "GRU" else grads
    sums: dict[Ref, Ref] = {}

    def total(x: Ref) -> Ref:
        if x in sums:
            return plan.copy(sums[x])
        return sums.setdefault(x, plan.loop(plan.empty((span,), layer.dtype), lambda x: x, x, reduction="sum"))

    gradients: list[Callable[[], Ref]] = [
        lambda: layer.like_input(multiply(plan, grads, w_ih)),
        lambda: dh,
        lambda: carried,
        lambda: multiply(plan, grads.permute(1, 0), layer.x),
        lambda: multiply(plan, recurrent.permute(1, 0), previous),
        lambda: total(grads),
        lambda: total(recurrent),
        lambda: multiply(plan, logged.permute(1, 0), out.view((rows, size))),
    ]
    return [gradient() for gradient, need in zip(gradients, needs, strict=False) if need]


def _plain_cell(kind: str, gates: Tensor, recurrent: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    if kind == "LSTM":
        i, f, g, o = (gates + recurrent).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
    if kind == "GRU":
        (r, z, new), (r_state, z_state, new_state) = gates.chunk(3, 1), recurrent.chunk(3, 1)
        new = (new + (r + r_state).sigmoid() * new_state).tanh()
        return new + (z + z_state).sigmoid() * (h - new), c
    return (gates + recurrent).tanh() if kind == "RNN_TANH" else (gates + recurrent).relu(), c


def plain_recurrence(*args: Any) -> list[Tensor]:
    """The definition of `recurrence` in other ops, for higher orders."""
    x, h, c, w_ih, w_hh, b_ih, b_hh, w_hr, batch_sizes, kind, reverse, batch = args
    size, width, inputs = len(w_hh) // GATES[kind], w_hh.shape[1], linear(x, w_ih, b_ih)
    h, c = (x.new_zeros(batch, n) if state is None else state.reshape(batch, n) for state, n in ((h, width), (c, size)))
    counts = [batch] if batch_sizes is None else batch_sizes.tolist()
    steps, outputs = inputs.unbind() if x.ndim == 3 else inputs.split(counts), []
    for gates in steps[:: -1 if reverse else 1]:
        n = len(gates)
        out, cell = _plain_cell(kind, gates, linear(h[:n], w_hh, b_hh), h[:n], c[:n])
        outputs.append(out)
        out = out if w_hr is None else linear(out, w_hr)
        h, c = (out, cell) if n == batch else (cat([out, h[n:]]), cat([cell, c[n:]]))
    outputs = outputs[:: -1 if reverse else 1]
    states = [h, c] if x.ndim == 2 and batch_sizes is None else [h.unsqueeze(0), c.unsqueeze(0)]
    return [stack(outputs) if x.ndim == 3 else cat(outputs), *states[: 1 + (kind == "LSTM")]]
