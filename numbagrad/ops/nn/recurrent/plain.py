"""A recurrent layer in other ops, for higher orders."""

from numbagrad.core.tensor import Tensor
from numbagrad.ops.linalg.matmul import linear
from numbagrad.ops.nn.recurrent.layer import GATES
from numbagrad.ops.shape.concatenate import cat, stack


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


def plain_recurrence(
    x: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    w_hr: Tensor | None,
    batch_sizes: Tensor | None,
    *,
    kind: str,
    reverse: bool,
    batch: int,
) -> list[Tensor]:
    """The definition of `recurrence` in other ops, for higher orders."""
    size, width, inputs = len(w_hh) // GATES[kind], w_hh.shape[1], linear(x, w_ih, b_ih)
    h, c = (
        x.new_zeros(batch, n) if given is None else given.reshape(batch, n) for given, n in ((h0, width), (c0, size))
    )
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
