"""One direction of one RNN, LSTM or GRU layer as a primitive. `kernels.recurrent` describes the method."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.backward import differentiate
from numbagrad.core.graph import Needs
from numbagrad.core.layout import layout_following
from numbagrad.core.loop import Number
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
_CACHED_BYTES = 640 * 1024  # weights that each core can keep in its L2 cache
_LARGE_BATCH = 48  # enough sequences to pay for fetching larger ones at every step

Rows: TypeAlias = tuple[Ref, int, int]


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
    reverse: bool
    packed: bool
    offsets: Ref
    products: int  # that the cells' kernel does itself: none, the state's, or the input's as well


class _Product(NamedTuple):
    """target = start + source @ weight, for one step. The panel from column j on is at `weight[j * reach]`."""

    routine: int
    packing: Scratch
    depth: int
    columns: int
    panel: int
    source: Rows
    target: Rows
    start: Rows
    weight: Ref
    reach: int
    step: int
    stride: int


class _Forward(NamedTuple):
    size: int
    h: Ref  # before any projection
    c: Ref
    inputs: Rows
    recurrent: Rows
    out: Rows
    gates: Rows
    memory: Rows
    logged: tuple[Ref, Rows, int]


class _Backward(NamedTuple):
    size: int
    h: Ref
    carried: Ref
    upstream: Rows
    gates: Rows
    memory: Rows
    previous: Rows
    grads: Rows
    shares: Rows
    logged: tuple[Ref, Rows, int]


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
        x = self.x = self.contiguous_rows(self.operands.x)
        steps = packed.numel if packed else x.shape[0] if x.ndim == 3 else 1
        offsets = plan.empty((steps + 1 if packed else 1,), dtypes.int64)
        if packed:
            sizes = plan.contiguous(packed, dtypes.int64)
            plan.launch(_OFFSETS, sizes, steps, batch, self.rows, offsets, writes=[offsets], error=_bad_sizes)
        elif x.shape[-2] != batch or not steps:
            raise RuntimeError(f"an input of shape {list(x.shape)} does not hold {batch} sequences of one step or more")
        self.packing = steps > 1 and self.rows > 8
        self.schedule = _Schedule(steps, batch, reverse, bool(packed), offsets, self._products_inside(batch))

    def _products_inside(self, batch: int) -> int:
        """Multiplying the input step by step saves a trip through memory, if the batch makes those products fast."""
        recurrent, both = (n * self.span * self.dtype.itemsize for n in (self.width, self.width + self.x.shape[-1]))
        if not self.packing or self.operands.w_hr:
            return 0
        return 2 if batch >= (8 if both <= _CACHED_BYTES else _LARGE_BATCH) else int(recurrent <= _CACHED_BYTES)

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

    def converted(self, x: Ref, dtype: dtypes.dtype) -> Ref:
        return x if x.dtype is dtype else self.plan.copy(x, dtype)

    def contiguous_rows(self, x: Ref) -> Ref:
        return x if x.strides[-1] == 1 and x.dtype is self.dtype else self.plan.copy(x, self.dtype)

    def state(self, width: int, initial: Ref | None) -> Ref:
        state = self.plan.empty((*self.state_shape, width), self.dtype)
        return self.plan.assign(state, initial or Number(0.0, float))

    def temporary(self, width: int) -> Ref:
        return self.plan.empty((self.schedule.batch, width), self.dtype)

    def history(self, width: int) -> Ref:
        return self.plan.empty((*self.x.shape[:-1], width), self.dtype)

    def matrix(self, history: Ref) -> Ref:
        return reshaped(self.plan, history, (self.rows, history.shape[-1]))

    def repeated(self, row: Ref | None, width: int) -> Rows:
        return self.plan.contiguous(row) if row else self.plan.full((width,), 0.0, self.dtype), 0, 0

    def product(self, source: Rows, weight: Ref, target: Rows, start: Rows) -> _Product:
        (depth, columns), panel = weight.shape, blocking.PANEL_BYTES // self.dtype.itemsize
        placed = (weight, weight.strides[1], weight.strides[0], weight.strides[1])
        if self.packing:
            packed = self.plan.empty((-(-columns // panel), depth, panel), self.dtype)
            arguments = (weight, *weight.strides), depth, columns, packed, panel
            self.plan.launch(_PACK, *arguments, writes=[packed], items=packed.shape[0], work=0.1 * weight.numel)
            placed = (packed, depth, panel, 1)
        routine, scratch = gemm_arguments(self.dtype)
        return _Product(routine, scratch, depth, columns, panel, source, target, start, *placed)

    def _nanoseconds(self, product: _Product) -> float:
        return product_work(max(self.schedule.batch, 3) * product.depth * product.columns, self.dtype)

    def _multiplying(self, product: _Product) -> Call:
        panels = -(-product.columns // product.panel)
        return Call(_PRODUCT, (0, self.schedule, product), product.target[:1], panels, self._nanoseconds(product))

    def run(self, kernel: Kernel, cells: Any, writes: list[Ref], before: list[_Product], after: list[_Product]) -> None:
        """Take every step: some products, the cells, and more products."""
        schedule, products, work = self.schedule, before + after, 0.4 * self.schedule.batch * self.span
        turns = schedule.steps if schedule.products else 1
        if schedule.products:
            work += sum(map(self._nanoseconds, products))
            writes, before, after = writes + [product.target[0] for product in products], [], []
        arguments = 0, turns, schedule, (products[0], products[-1]), cells
        call = Call(kernel, arguments, tuple(writes), schedule.batch, turns * work)
        calls = (*map(self._multiplying, before), call, *map(self._multiplying, after))
        self.plan.steps.append(_Turns(calls, schedule.steps // turns))


def _history(x: Ref) -> Rows:
    return x, x.strides[0], x.strides[-2]


def _state(x: Ref) -> Rows:
    return x, 0, x.strides[-2]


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
    size, span, width = layer.size, layer.span, layer.width
    h, out, recurrent = layer.state(width, h0), layer.history(size), _state(layer.temporary(span))
    c, unprojected = layer.state(size, c0) if kind == "LSTM" else h, layer.temporary(size) if w_hr else h
    before = [layer.product(_state(h), w_hh.permute(1, 0), recurrent, layer.repeated(b_hh, span))]
    after = (
        [layer.product(_state(unprojected), w_hr.permute(1, 0), _state(h), layer.repeated(None, width))] if w_hr else []
    )
    if layer.schedule.products == 2:
        inputs = _state(layer.temporary(span))
        before.append(layer.product(_history(layer.x), w_ih.permute(1, 0), inputs, layer.repeated(b_ih, span)))
        gates = _history(layer.history(span)) if saving else inputs
    else:
        gates = inputs = _history(multiply(plan, layer.x, w_ih.permute(1, 0), b_ih))
    memory = _history(layer.history(size)) if saving and GATES[kind] > 1 else recurrent
    previous = _history(layer.history(width)) if saving else recurrent
    cells = _Forward(
        size, unprojected, c, inputs, recurrent, _history(out), gates, memory, (h, previous, width * saving)
    )
    layer.run(_FORWARD[kind], cells, [unprojected, c, out, gates[0], memory[0], previous[0]], before, after)
    plan.derive(rule, gates[0], (memory if GATES[kind] > 1 else gates)[0], previous[0], out if w_hr else None, *given)
    results = [out, h, c][: 2 + (kind == "LSTM")]
    return [layer.converted(result, given.x.dtype) for result in results]


@primitive(settings=4)
def _recurrence_backward(plan: Plan, upstream: Ref | None, dh: Ref | None, dc: Ref | None, *args: Any) -> list[Ref]:
    gates, memory, previous, out = args[:4]
    given, (kind, reverse, batch, needs) = _Operands(*args[4:-4]), args[-4:]
    plan.name = kind.lower() + "_backward"
    layer = _Layer(plan, given, kind, not reverse, batch)
    (x, _, _, w_ih, w_hh, _, _, w_hr, _), size, span, width = layer.operands, layer.size, layer.span, layer.width
    if (gates.shape, previous.shape[-1], gates.dtype) != ((*x.shape[:-1], span), width, layer.dtype):
        raise RuntimeError(f"the operands of {kind} changed their shapes or dtypes before backward")
    dh, grads = layer.state(width, dh), layer.history(span)
    carried, unprojected = layer.state(size, dc) if kind == "LSTM" else dh, layer.temporary(size) if w_hr else dh
    shares = layer.history(span) if kind == "GRU" else grads  # the gradients of the state's share of the gates
    projected = layer.history(width) if w_hr else grads
    before = [layer.product(_state(dh), w_hr, _state(unprojected), layer.repeated(None, size))] if w_hr else []
    after = [
        layer.product(_history(shares), w_hh, _state(dh), _state(dh) if kind == "GRU" else layer.repeated(None, width))
    ]
    dx = None
    if layer.schedule.products == 2 and needs[0]:
        dx = plan.allocate(layout_following(x.shape, layer.dtype, [layer.x.layout]))
        dx = dx if dx.strides[-1] == 1 else layer.history(x.shape[-1])
        after.append(layer.product(_history(grads), w_ih, _history(dx), layer.repeated(None, x.shape[-1])))
    elif layer.schedule.products:
        layer.schedule = layer.schedule._replace(products=1)
    seeds = _history(layer.contiguous_rows(upstream)) if upstream else layer.repeated(None, size)
    histories = _history(gates), _history(memory), _history(previous), _history(grads), _history(shares)
    cells = _Backward(size, unprojected, carried, seeds, *histories, (dh, _history(projected), width * bool(w_hr)))
    layer.run(_BACKWARD[kind], cells, [carried, grads, shares, projected], before, after)

    def weight_gradient(outputs: Ref, inputs: Ref) -> Ref:
        return multiply(plan, layer.matrix(outputs).permute(1, 0), layer.matrix(inputs))

    @functools.cache
    def total(outputs: Ref) -> Ref:
        return plan.loop(plan.empty((span,), layer.dtype), lambda x: x, outputs, reduction="sum")

    gradients: list[Callable[[], Ref]] = [
        lambda: dx or multiply(plan, grads, w_ih),
        lambda: dh,
        lambda: carried,
        lambda: weight_gradient(grads, layer.x),
        lambda: weight_gradient(shares, previous),
        lambda: total(grads),
        lambda: plan.copy(total(shares)),
        lambda: weight_gradient(projected, out),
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
