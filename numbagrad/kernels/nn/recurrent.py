"""The time loops of RNN, LSTM and GRU layers.

The *state* has a row for each sequence, and is updated in place. The *history* has a row for each step of each
sequence. Sequences are independent, so a thread takes some of them through every step and never waits for another.
A weight that is too large for that is split by columns instead, and `product` and the cells take turns.
Both kinds of tensor are given as (pointer, stride of a step, stride of a sequence): a state's first stride is 0.
"""

from collections.abc import Callable

from numbagrad.codegen.simd import fma, lanes, load, maximum, prefetch, sigmoid, store, tanh, where
from numbagrad.kernels.gemm.batched import gemm
from numbagrad.kernels.gemm.packing import pack
from numbagrad.runtime.jit.dialect import Pointer, Value, address, advance, ceil_div, failure, inline, njit, word

BLOCK = 32  # sequences that go through the steps together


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
    """Pack a matrix for `multiply`. An item is a panel of columns, and `source` is (pointer, row and column stride)."""
    matrix, step, stride = source
    for j in range(start * panel, stop * panel, panel):
        corner = advance(matrix, j * stride)
        pack(corner, step, stride, depth, min(panel, columns - j), advance(target, j * depth), panel)


@njit
def multiply(product: Value, turn: int, position: int, first: int, last: int, left: int, right: int) -> None:
    """Sequences from `first` to `last`, and panels from `left` to `right`, of target = start + source @ weight."""
    source = (row_of(product.source, position, first), product.source[2], 1)
    for index in range(left, right):
        # Going back and forth meets first the panels that are still in the cache.
        j = product.panel * (left + right - 1 - index if turn % 2 else index)
        weight = (advance(product.weight, j * product.reach), product.step, product.stride)
        target = (advance(row_of(product.target, position, first), j), product.target[2])
        start = (advance(row_of(product.start, position, first), j), product.start[2])
        width = min(product.panel, product.columns - j)
        after = address(advance(weight[0], -product.ahead if turn % 2 else product.ahead)) if product.ahead else 0
        gemm(product.routine, last - first, width, product.depth, source, weight, target, start, product.packing, after)


@inline
def multiply_all(schedule: Value, products: Value, turn: int, position: int, first: int, last: int) -> None:
    for i in range(schedule.products if first < last else 0):
        multiply(products[i], turn, position, first, last, word(0), ceil_div(products[i].columns, products[i].panel))


@njit
def product(turn: int, schedule: Value, operands: Value, start: int, stop: int) -> None:
    """One time step's matrix product, for every sequence that takes part. An item is a panel of columns."""
    position, count = step_of(schedule, turn)
    multiply(operands, turn, position, word(0), count, start, stop)


@inline
def fetch(history: Value, position: int, b: int, width: int) -> None:
    """Ask for a row one step early. The hardware would wait for each cache line in turn."""
    row = row_of(history, position, b)
    for i in range(0, width, lanes(row)):
        prefetch(row, i)


@inline
def log(logged: Value, position: int, b: int) -> None:
    """Copy a sequence's row of a state to a history."""
    state, history, width = logged
    for i in range(0, width, lanes(state)):
        store(row_of(history, position, b), i, load(state, b * width + i, width - i), width - i)


# A cell works on `n` units of one sequence, whose gates lie `size` apart. Forward, it adds the input's share of each
# gate to the state's, keeps the activations in `gates` and one more value in `memory`, and returns its output.


@inline
def total(shares: Value, index: int, n: int) -> Value:
    return load(shares[0], index, n) + load(shares[1], index, n)


@inline
def tanh_cell(shares: Value, h: Pointer, c: Pointer, gates: Pointer, memory: Pointer, size: int, n: int) -> Value:
    out = tanh(total(shares, word(0), n))
    store(gates, 0, out, n)
    return out


@inline
def relu_cell(shares: Value, h: Pointer, c: Pointer, gates: Pointer, memory: Pointer, size: int, n: int) -> Value:
    out = maximum(total(shares, word(0), n), 0)
    store(gates, 0, out, n)
    return out


@inline
def lstm_cell(shares: Value, h: Pointer, c: Pointer, gates: Pointer, memory: Pointer, size: int, n: int) -> Value:
    i, f = sigmoid(total(shares, word(0), n)), sigmoid(total(shares, size, n))
    g, o, earlier = tanh(total(shares, 2 * size, n)), sigmoid(total(shares, 3 * size, n)), load(c, 0, n)
    later = fma(f, earlier, i * g)
    store(gates, 0, i, n)
    store(gates, size, f, n)
    store(gates, 2 * size, g, n)
    store(gates, 3 * size, o, n)
    store(memory, 0, earlier, n)
    store(c, 0, later, n)
    return o * tanh(later)


@inline
def gru_cell(shares: Value, h: Pointer, c: Pointer, gates: Pointer, memory: Pointer, size: int, n: int) -> Value:
    r, z = sigmoid(total(shares, word(0), n)), sigmoid(total(shares, size, n))
    recurrent, earlier = load(shares[1], 2 * size, n), load(h, 0, n)
    new = tanh(fma(r, recurrent, load(shares[0], 2 * size, n)))
    store(gates, 0, r, n)
    store(gates, size, z, n)
    store(gates, 2 * size, new, n)
    store(memory, 0, recurrent, n)
    return fma(z, earlier - new, new)


def forward(kind: str) -> Callable[..., None]:
    """Make the kernel that runs a layer of this kind of cell through its time steps."""
    cell = {"RNN_TANH": tanh_cell, "RNN_RELU": relu_cell, "LSTM": lstm_cell, "GRU": gru_cell}[kind]

    @inline
    def advance_one(layer: Value, position: int, b: int) -> None:
        size, inputs, recurrent = layer.size, row_of(layer.inputs, position, b), row_of(layer.recurrent, position, b)
        gates, memory = row_of(layer.gates, position, b), row_of(layer.memory, position, b)
        h, c, out = advance(layer.h, b * size), advance(layer.c, b * size), row_of(layer.out, position, b)
        for j in range(0, size, lanes(h)):
            shares = advance(inputs, j), advance(recurrent, j)
            value = cell(shares, advance(h, j), advance(c, j), advance(gates, j), advance(memory, j), size, size - j)
            store(h, j, value, size - j)
            store(out, j, value, size - j)

    @njit
    def steps(turn: int, turns: int, schedule: Value, products: Value, layer: Value, start: int, stop: int) -> None:
        """An item is a sequence."""
        for first in range(start, stop, BLOCK):
            for now in range(turn, turn + turns):
                position, count = step_of(schedule, now)
                last, coming = min(first + BLOCK, stop, count), step_of(schedule, min(now + 1, schedule.steps - 1))[0]
                multiply_all(schedule, products, now, position, first, last)
                for b in range(first, last):
                    log(layer.logged, position, b)
                    advance_one(layer, position, b)
                    fetch(layer.gates, coming, b, products[0].columns)
                    fetch(layer.memory, coming, b, layer.size)
                    fetch(layer.out, coming, b, layer.size)
                    fetch(layer.logged[1], coming, b, layer.logged[2])
                    fetch(products[1].source, coming, b, products[1].depth)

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
    """Make the kernel that takes gradients back through the time steps of a layer of this kind of cell."""
    slopes = {"RNN_TANH": tanh_slopes, "RNN_RELU": relu_slopes, "LSTM": lstm_slopes, "GRU": gru_slopes}[kind]

    @inline
    def retreat_one(layer: Value, position: int, b: int) -> None:
        size, upstream = layer.size, row_of(layer.upstream, position, b)
        gates, memory = row_of(layer.gates, position, b), row_of(layer.memory, position, b)
        grads, shares = row_of(layer.grads, position, b), row_of(layer.shares, position, b)
        previous, h, carried = row_of(layer.previous, position, b), advance(layer.h, b * size), layer.carried
        for j in range(0, size, lanes(h)):
            dh = load(h, j, size - j) + load(upstream, j, size - j)
            kept = advance(gates, j), advance(memory, j), advance(previous, j)
            slopes(dh, kept, (advance(grads, j), advance(shares, j)), advance(carried, b * size + j), size, size - j)

    @njit
    def steps(turn: int, turns: int, schedule: Value, products: Value, layer: Value, start: int, stop: int) -> None:
        for first in range(start, stop, BLOCK):
            for now in range(turn, turn + turns):
                position, count = step_of(schedule, now)
                last, coming = min(first + BLOCK, stop, count), step_of(schedule, min(now + 1, schedule.steps - 1))[0]
                for b in range(first, last):
                    log(layer.logged, position, b)
                    retreat_one(layer, position, b)
                    fetch(layer.gates, coming, b, products[1].depth)
                    fetch(layer.grads, coming, b, products[1].depth)
                    fetch(layer.memory, coming, b, layer.size)
                    fetch(layer.upstream, coming, b, layer.size)
                    fetch(products[1].target, coming, b, products[1].columns)
                multiply_all(schedule, products, now, position, first, last)

    return steps
