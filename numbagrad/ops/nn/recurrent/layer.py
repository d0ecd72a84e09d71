"""Planning the passes of a recurrent layer: its checks, its buffers, and how the threads share its steps."""

import dataclasses
import math
from typing import NamedTuple, TypeAlias

from numbagrad.core import dtypes
from numbagrad.core.plans.code import Code
from numbagrad.core.plans.loop import Immediate
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.product import gemm_arguments, product_work
from numbagrad.core.plans.steps import Allocate, Call, Change, Launch, Ref, Scalar, Scratch
from numbagrad.kernels.gemm import blocking
from numbagrad.ops.shape.views import reshaped
from numbagrad.runtime.jit.kernel import Kernel
from numbagrad.symbols import greater

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}
_PRODUCT, _PACK = Kernel("nn.recurrent.product"), Kernel("nn.recurrent.pack_panels")
_OFFSETS = Kernel("nn.recurrent.accumulate_sizes")
_CACHED_BYTES = 640 * 1024  # weights that each core can keep in its L2 cache
_LARGE_BATCH = 48  # with this many sequences, weights a few times that size are worth fetching at every step

Rows: TypeAlias = tuple[Ref, int, int]  # a buffer, and its strides between steps and between sequences


class Operands(NamedTuple):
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
    products: int  # how many the cells' kernel does itself: 0, 1 (the state's) or 2 (the input's as well)


class _Product(NamedTuple):
    """target = start + source @ weight, for one step. The panel from column j on is at `weight[j * reach]`."""

    routine: Code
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
    ahead: int  # how far apart the panels are, if they have to come from memory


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

    def rebind(self, change: Change) -> "_Turns":
        return _Turns(tuple([call.rebind(change) for call in self.calls]), self.count)

    def lower(self, allocate: Allocate) -> list[Launch]:
        launches = [launch for call in self.calls for launch in call.lower(allocate)]
        return [
            Launch(x.code, [turn, *x.words[1:]], x.items, x.work, x.scratch, None, 1)
            for turn in range(self.count)
            for x in launches
        ]


class Layer:
    """The checked operands, sizes and buffers with which the forward or the backward pass is planned."""

    def __init__(self, plan: Plan, given: Operands, kind: str, reverse: bool, batch: int) -> None:
        x, packed = given.x, given.batch_sizes
        self.plan, self.dtype, self.rows = plan, x.dtype.arithmetic, math.prod(x.shape[:-1])
        self.span, self.width = given.w_hh.shape
        self.size = self.span // GATES[kind]
        # A cell's input is one step, and its state has no axis for layers.
        self.state_shape = (1, batch) if packed or x.ndim == 3 else (batch,)
        if x.ndim not in ((2,) if packed else (2, 3)):
            raise RuntimeError(f"{kind}: the input has a wrong number of dimensions in its shape {list(x.shape)}")
        self._check(given, kind)
        self.operands = Operands(*[ref and self.converted(ref, self.dtype) for ref in given[:-1]], packed)  # type: ignore[arg-type, call-arg]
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
        if (batch >= 8 and both <= _CACHED_BYTES) or (batch >= _LARGE_BATCH and both <= 4 * _CACHED_BYTES):
            return 2
        return int(recurrent <= _CACHED_BYTES)

    def _check(self, given: Operands, kind: str) -> None:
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
        """A buffer that is carried from step to step, and starts as `initial` or as zeros."""
        state = self.plan.empty((*self.state_shape, width), self.dtype)
        return self.plan.assign(state, initial or Immediate(0.0, float))

    def temporary(self, width: int) -> Ref:
        """A row for each sequence, which every step overwrites."""
        return self.plan.empty((self.schedule.batch, width), self.dtype)

    def history(self, width: int) -> Ref:
        """A row for each sequence at each step."""
        return self.plan.empty((*self.x.shape[:-1], width), self.dtype)

    def matrix(self, history: Ref) -> Ref:
        return reshaped(self.plan, history, (self.rows, history.shape[-1]))

    def repeated(self, row: Ref | None, width: int) -> Rows:
        """One row, or zeros, for every sequence at every step."""
        return self.plan.contiguous(row) if row else self.plan.full((width,), 0.0, self.dtype), 0, 0

    def product(self, source: Rows, weight: Ref, target: Rows, start: Rows | None = None) -> _Product:
        """Describe each step's `target = start + source @ weight`, and pack the weight if it is read often enough."""
        (depth, columns), panel = weight.shape, blocking.PANEL_BYTES // self.dtype.itemsize
        placed = (weight, weight.strides[1], weight.strides[0], weight.strides[1], 0)
        if self.packing:
            packed = self.plan.empty((-(-columns // panel), depth, panel), self.dtype)
            arguments = (weight, *weight.strides), depth, columns, packed, panel
            self.plan.launch(_PACK, *arguments, writes=[packed], items=packed.shape[0], work=0.1 * weight.numel)
            placed = (packed, depth, panel, 1, depth * panel * (packed.layout.span > _CACHED_BYTES))
        (routine, scratch), start = gemm_arguments(self.dtype), start or self.repeated(None, columns)
        return _Product(routine, scratch, depth, columns, panel, source, target, start, *placed)

    def _nanoseconds(self, product: _Product) -> float:
        return product_work(greater(self.schedule.batch, 3) * product.depth * product.columns, self.dtype)

    def _multiplying(self, product: _Product) -> Call:
        panels = -(-product.columns // product.panel)
        return Call(_PRODUCT, (0, self.schedule, product), product.target[:1], panels, self._nanoseconds(product))

    def run(
        self,
        kernel: Kernel,
        cells: tuple[object, ...],
        writes: list[Ref],
        before: list[_Product],
        after: list[_Product],
    ) -> None:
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


def as_history(x: Ref) -> Rows:
    """Rows that differ at each step."""
    return x, x.strides[0], x.strides[-2]


def as_state(x: Ref) -> Rows:
    """Rows that are the same memory at each step."""
    return x, 0, x.strides[-2]


def _bad_sizes(step: int) -> RuntimeError:
    return RuntimeError(f"batch_sizes must not grow, and must add up to the rows of the data, but fail at step {step}")
