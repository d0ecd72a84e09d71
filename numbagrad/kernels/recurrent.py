"""The time loops of RNN, LSTM and GRU layers.

The *state* has a row for each sequence, and is updated in place. The *history* has a row for each step of each
sequence. Sequences are independent, so a thread takes some of them through every step and never waits for another.
A weight that is too large for that is split by columns instead, and `product` and the cells take turns.
"""

from collections.abc import Callable

from numbagrad.kernels.gemm import pack
from numbagrad.kernels.matmul import gemm
from numbagrad.kernels.simd import fma, lanes, load, maximum, sigmoid, store, tanh, where
from numbagrad.runtime.jit import Pointer, Value, advance, failure, inline, njit


@njit
def accumulate_sizes(sizes: Pointer, steps: int, batch: int, rows: int, offsets: Pointer, start: int, stop: int) -> int:
    """The first row of each step of a packed sequence."""
    offsets[0], limit = 0, batch
    for t in range(steps):
        if not 0 <= sizes[t] <= limit:
            return failure(t)
        offsets[t + 1], limit = offsets[t] + sizes[t], sizes[t]
    return 0 if offsets[steps] == rows else failure(steps - 1)


@inline
def step_of(schedule: Value, turn: int) -> Value:
    """The step's position, which for a packed sequence is its first row, and how many sequences take part."""
    t = schedule.steps - 1 - turn if schedule.reverse else turn
    if schedule.packed:
        return schedule.offsets[t], schedule.offsets[t + 1] - schedule.offsets[t]
    return t, schedule.batch


@inline
def row_of(tensor: Value, position: int, sequence: int) -> Pointer:
    return advance(tensor[0], position * tensor[1] + sequence * tensor[2])


@njit
def pack_panels(source: Value, depth: int, columns: int, target: Pointer, panel: int, start: int, stop: int) -> None:
    matrix, step, stride = source
    for j in range(start * panel, stop * panel, panel):
        corner = advance(matrix, j * stride)
        pack(corner, step, stride, depth, min(panel, columns - j), advance(target, j * depth), panel)


@inline
def multiply(product: Value, first: int, last: int, left: int, right: int) -> None:
    """Rows from `first` to `last` and columns from `left` to `right` of target = start + source @ weight."""
    depth, columns = product.depth, product.columns
    source = (advance(product.source, first * depth), depth, 1)
    for j in range(left, right, product.panel):
        weight = (advance(product.weight, j * product.reach), product.step, product.stride)
        target = (advance(product.target, first * columns + j), columns)
        start = (advance(product.start, first * product.start_row + j), product.start_row)
        width = min(product.panel, right - j)
        gemm(product.routine, last - first, width, depth, source, weight, target, start, product.packing)


@njit
def product(turn: int, schedule: Value, operands: Value, start: int, stop: int) -> None:
    """An item is a panel of columns."""
    right = min(stop * operands.panel, operands.columns)
    multiply(operands, 0, step_of(schedule, turn)[1], start * operands.panel, right)


@inline
def copy(source: Pointer, target: Pointer, length: int) -> None:
    for i in range(0, length, lanes(source)):
        store(target, i, load(source, i, length - i), length - i)


# A cell works on `n` units of one sequence, whose gates lie `size` apart. Forward, `gates` holds the input's share
# and is left holding the activations; `recurrent` holds the state's share; and `memory` keeps one more value.


@inline
def tanh_cell(gates: Pointer, recurrent: Pointer, h: Pointer, c: Pointer, memory: Pointer, size: int, n: int) -> Value:
    out = tanh(load(gates, 0, n) + load(recurrent, 0, n))
    store(gates, 0, out, n)
    return out


@inline
def relu_cell(gates: Pointer, recurrent: Pointer, h: Pointer, c: Pointer, memory: Pointer, size: int, n: int) -> Value:
    out = maximum(load(gates, 0, n) + load(recurrent, 0, n), 0)
    store(gates, 0, out, n)
    return out


@inline
def logistic_gate(gates: Pointer, recurrent: Pointer, index: int, n: int) -> Value:
    gate = sigmoid(load(gates, index, n) + load(recurrent, index, n))
    store(gates, index, gate, n)
    return gate


@inline
def lstm_cell(gates: Pointer, recurrent: Pointer, h: Pointer, c: Pointer, memory: Pointer, size: int, n: int) -> Value:
    i, f = logistic_gate(gates, recurrent, 0, n), logistic_gate(gates, recurrent, size, n)
    g, earlier = tanh(load(gates, 2 * size, n) + load(recurrent, 2 * size, n)), load(c, 0, n)
    later = fma(f, earlier, i * g)
    store(gates, 2 * size, g, n)
    store(memory, 0, earlier, n)
    store(c, 0, later, n)
    return logistic_gate(gates, recurrent, 3 * size, n) * tanh(later)


@inline
def gru_cell(gates: Pointer, recurrent: Pointer, h: Pointer, c: Pointer, memory: Pointer, size: int, n: int) -> Value:
    r, z = logistic_gate(gates, recurrent, 0, n), logistic_gate(gates, recurrent, size, n)
    share = load(recurrent, 2 * size, n)
    new = tanh(fma(r, share, load(gates, 2 * size, n)))
    store(gates, 2 * size, new, n)
    store(memory, 0, share, n)
    return fma(z, load(h, 0, n) - new, new)


def forward(kind: str) -> Callable[..., None]:
    cell = {"RNN_TANH": tanh_cell, "RNN_RELU": relu_cell, "LSTM": lstm_cell, "GRU": gru_cell}[kind]

    @njit
    def steps(turn: int, turns: int, schedule: Value, product: Value, layer: Value, start: int, stop: int) -> None:
        """An item is a block of sequences."""
        size, width, first = layer.size, product.depth, start * schedule.block
        for now in range(turn, turn + turns):
            position, count = step_of(schedule, now)
            last = min(stop * schedule.block, count)
            if schedule.fused and first < last:
                multiply(product, first, last, 0, product.columns)
            for b in range(first, last):
                row = position * schedule.step_rows + b * schedule.batch_rows
                saved = row if layer.saving else b
                copy(advance(product.source, b * width), advance(layer.previous, saved * width), width)
                for j in range(0, size, lanes(layer.gates)):
                    gates = advance(layer.gates, row * product.columns + j)
                    recurrent = advance(product.target, b * product.columns + j)
                    h, c = advance(layer.h, b * size + j), advance(layer.c, b * size + j)
                    out = cell(gates, recurrent, h, c, advance(layer.memory, saved * size + j), size, size - j)
                    store(h, 0, out, size - j)
                    store(row_of(layer.out, position, b), j, out, size - j)

    return steps


# Backward, a cell takes the gradient `dh` of its output, and what the forward pass kept. It stores the gradients of
# the input's share of the gates and of the state's, and passes one more on through `carried`.


@inline
def store_twice(grads: Value, index: int, value: Value, n: int) -> None:
    store(grads[0], index, value, n)
    store(grads[1], index, value, n)


@inline
def tanh_slopes(dh: Value, kept: Value, grads: Value, carried: Pointer, size: int, n: int) -> None:
    out = load(kept[0], 0, n)
    store_twice(grads, 0, dh * (1 - out * out), n)


@inline
def relu_slopes(dh: Value, kept: Value, grads: Value, carried: Pointer, size: int, n: int) -> None:
    store_twice(grads, 0, where(load(kept[0], 0, n) <= 0, 0, dh), n)


@inline
def lstm_slopes(dh: Value, kept: Value, grads: Value, carried: Pointer, size: int, n: int) -> None:
    gates, earlier = kept[0], load(kept[1], 0, n)
    i, f, g, o = load(gates, 0, n), load(gates, size, n), load(gates, 2 * size, n), load(gates, 3 * size, n)
    squashed = tanh(fma(f, earlier, i * g))
    dc = fma(dh * o, 1 - squashed * squashed, load(carried, 0, n))
    store_twice(grads, 0, dc * g * i * (1 - i), n)
    store_twice(grads, size, dc * earlier * f * (1 - f), n)
    store_twice(grads, 2 * size, dc * i * (1 - g * g), n)
    store_twice(grads, 3 * size, dh * squashed * o * (1 - o), n)
    store(carried, 0, dc * f, n)


@inline
def gru_slopes(dh: Value, kept: Value, grads: Value, carried: Pointer, size: int, n: int) -> None:
    gates, share, previous = kept[0], load(kept[1], 0, n), load(kept[2], 0, n)
    r, z, new = load(gates, 0, n), load(gates, size, n), load(gates, 2 * size, n)
    inner = dh * (1 - z) * (1 - new * new)
    store_twice(grads, 0, inner * share * r * (1 - r), n)
    store_twice(grads, size, dh * (previous - new) * z * (1 - z), n)
    store(grads[0], 2 * size, inner, n)
    store(grads[1], 2 * size, inner * r, n)
    store(carried, 0, dh * z, n)


def backward(kind: str) -> Callable[..., None]:
    slopes = {"RNN_TANH": tanh_slopes, "RNN_RELU": relu_slopes, "LSTM": lstm_slopes, "GRU": gru_slopes}[kind]

    @njit
    def steps(turn: int, turns: int, schedule: Value, product: Value, layer: Value, start: int, stop: int) -> None:
        size, span, first = layer.size, product.depth, start * schedule.block
        for now in range(turn, turn + turns):
            position, count = step_of(schedule, now)
            last = min(stop * schedule.block, count)
            for b in range(first, last):
                row = position * schedule.step_rows + b * schedule.batch_rows
                for j in range(0, size, lanes(layer.gates)):
                    unit, n = row * size + j, size - j
                    dh = load(layer.h, b * size + j, n) + load(row_of(layer.upstream, position, b), j, n)
                    gates = advance(layer.gates, row * span + j)
                    kept = gates, advance(layer.memory, unit), advance(layer.previous, unit)
                    grads = advance(layer.grads, row * span + j), advance(product.source, b * span + j)
                    slopes(dh, kept, grads, advance(layer.carried, b * size + j), size, n)
                state, history, width = layer.logged
                copy(advance(state, b * width), advance(history, row * width), width)
            if schedule.fused and first < last:
                multiply(product, first, last, 0, product.columns)

    return steps
