"""One direction of one RNN, LSTM or GRU layer as a primitive. `kernels.nn.recurrent` describes the method."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagrad.core.backward import differentiate
from numbagrad.core.graph import Gradients, Needs
from numbagrad.core.layout import layout_following
from numbagrad.core.modes import is_grad_enabled
from numbagrad.core.plans.plan import Plan
from numbagrad.core.plans.primitive import primitive, reverse_of
from numbagrad.core.plans.steps import Ref
from numbagrad.core.tensor import Tensor
from numbagrad.ops.linalg.matmul import multiply
from numbagrad.ops.nn.recurrent.layer import GATES, Layer, Operands, Rows, as_history, as_state
from numbagrad.ops.nn.recurrent.plain import plain_recurrence
from numbagrad.runtime.jit.kernel import Kernel

_FORWARD = {kind: Kernel("nn.recurrent.forward", kind=kind) for kind in GATES}
_BACKWARD = {kind: Kernel("nn.recurrent.backward", kind=kind) for kind in GATES}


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


@primitive(settings=3)
def recurrence(plan: Plan, *args: Any) -> list[Ref]:
    """`recurrence(*Operands, kind, reverse, batch)` gives the outputs before any projection, h and an LSTM's c.

    The input is (steps, batch, features), or the rows of a packed sequence, or one step.
    """
    given, (kind, reverse, batch) = Operands(*args[:-3]), args[-3:]
    plan.name = kind.lower()
    layer, saving = Layer(plan, given, kind, reverse, batch), any(plan.needs)
    _, h0, c0, w_ih, w_hh, b_ih, b_hh, w_hr, _ = layer.operands
    size, span, width = layer.size, layer.span, layer.width
    h, out, recurrent = layer.state(width, h0), layer.history(size), as_state(layer.temporary(span))
    c, unprojected = layer.state(size, c0) if kind == "LSTM" else h, layer.temporary(size) if w_hr else h
    before = [layer.product(as_state(h), w_hh.permute(1, 0), recurrent, layer.repeated(b_hh, span))]
    after = [layer.product(as_state(unprojected), w_hr.permute(1, 0), as_state(h))] if w_hr else []
    if layer.schedule.products == 2:
        inputs = as_state(layer.temporary(span))
        before.append(layer.product(as_history(layer.x), w_ih.permute(1, 0), inputs, layer.repeated(b_ih, span)))
        gates = as_history(layer.history(span)) if saving else inputs
    else:
        gates = inputs = as_history(multiply(plan, layer.x, w_ih.permute(1, 0), b_ih))
    memory = as_history(layer.history(size)) if saving and GATES[kind] > 1 else recurrent
    previous = as_history(layer.history(width)) if saving else recurrent
    cells = _Forward(
        size, unprojected, c, inputs, recurrent, as_history(out), gates, memory, (h, previous, width * saving)
    )
    layer.run(_FORWARD[kind], cells, [unprojected, c, out, gates[0], memory[0], previous[0]], before, after)
    # PyTorch saves transposed views of the weights, except in the one case for which it has a fused kernel.
    if (kind, given.x.ndim, given.x.dtype.name, w_hr) != ("LSTM", 3, "float32", None):
        plan.pin(given.w_ih, given.w_hh, given.w_hr)
    if saving and given.x.ndim == 3:
        # Backward needs the steps in order. PyTorch too keeps only that copy of a batch-first input.
        given = given._replace(x=plan.contiguous(given.x))
    histories = gates[0], (memory if GATES[kind] > 1 else gates)[0], previous[0], out if w_hr else None
    plan.save(*histories, *given, kind=kind, reverse=reverse, batch=batch)
    results = [out, h, c][: 2 + (kind == "LSTM")]
    return [layer.converted(result, given.x.dtype) for result in results]


@reverse_of(recurrence)
def _recurrence_reverse(
    needs: Needs, grads: list[Tensor | None], *saved: Tensor | None, kind: str, reverse: bool, batch: int
) -> Gradients:
    """`saved` is four histories of the forward pass, and then its operands."""
    if is_grad_enabled():
        plain = functools.partial(plain_recurrence, kind=kind, reverse=reverse, batch=batch)
        return differentiate(plain, needs, grads, *saved[4:])
    found = iter(_recurrence_backward(*[*grads, None][:3], *saved, kind, reverse, batch, needs))
    return [next(found) if need else None for need in needs]


@primitive(settings=4)
def _recurrence_backward(plan: Plan, upstream: Ref | None, dh: Ref | None, dc: Ref | None, *args: Any) -> list[Ref]:
    gates, memory, previous, out = args[:4]
    given, (kind, reverse, batch, needs) = Operands(*args[4:-4]), args[-4:]
    plan.name = kind.lower() + "_backward"
    layer = Layer(plan, given, kind, not reverse, batch)
    (x, _, _, w_ih, w_hh, _, _, w_hr, _), size, span, width = layer.operands, layer.size, layer.span, layer.width
    if (gates.shape, previous.shape[-1], gates.dtype) != ((*x.shape[:-1], span), width, layer.dtype):
        raise RuntimeError(f"the operands of {kind} changed their shapes or dtypes before backward")
    dh, grads = layer.state(width, dh), layer.history(span)
    carried, unprojected = layer.state(size, dc) if kind == "LSTM" else dh, layer.temporary(size) if w_hr else dh
    shares = layer.history(span) if kind == "GRU" else grads  # the gradients of the state's share of the gates
    projected = layer.history(width) if w_hr else grads
    before = [layer.product(as_state(dh), w_hr, as_state(unprojected))] if w_hr else []
    after = [layer.product(as_history(shares), w_hh, as_state(dh), as_state(dh) if kind == "GRU" else None)]
    dx = None
    if layer.schedule.products == 2 and needs[0]:
        dx = plan.allocate(layout_following(x.shape, layer.dtype, [layer.x.layout]))
        dx = dx if dx.strides[-1] == 1 else layer.history(x.shape[-1])
        after.append(layer.product(as_history(grads), w_ih, as_history(dx)))
    elif layer.schedule.products:
        layer.schedule = layer.schedule._replace(products=1)
    seeds = as_history(layer.contiguous_rows(upstream)) if upstream else layer.repeated(None, size)
    histories = as_history(gates), as_history(memory), as_history(previous), as_history(grads), as_history(shares)
    cells = _Backward(size, unprojected, carried, seeds, *histories, (dh, as_history(projected), width * bool(w_hr)))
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
