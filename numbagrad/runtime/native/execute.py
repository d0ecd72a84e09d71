"""Running a plan: bind its operands, allocate its buffers, run its steps, then wrap the results and their node.

Everything unusual is handed to Python: an error, a write that autograd or an overlap affects, starting the workers.
"""

from typing import Any

from numbagrad.runtime import abi
from numbagrad.runtime.abi import WORD
from numbagrad.runtime.jit.dialect import Pointer, address, doubles, inline, njit, record, stack, word, words
from numbagrad.runtime.native import heap, pool, python
from numbagrad.runtime.native.python import as_node, as_object, as_storage, as_tensor, items, retain, state, swap

as_header, as_operand, as_result, as_step = map(record, (abi.HEADER, abi.OPERAND, abi.RESULT, abi.STEP))
HEADER_BYTES, OPERAND_BYTES = abi.HEADER.itemsize, abi.OPERAND.itemsize
RESULT_BYTES, STEP_BYTES = abi.RESULT.itemsize, abi.STEP.itemsize
_, FLOAT, INTEGER, READ, WRITTEN = map(int, abi.OperandKind)
CONSTANT, DIFFERENTIABLE = map(int, abi.Role)
OUT_OF_MEMORY, READ_ONLY, CHANGED = map(int, abi.Fault)


@inline
def operand_at(table: int, index: int) -> Any:
    return as_operand(table + HEADER_BYTES + index * OPERAND_BYTES)


@inline
def buffer_sizes(table: int) -> int:
    return table + HEADER_BYTES + as_header(table).operands * OPERAND_BYTES


@inline
def result_address(table: int, index: int) -> int:
    return buffer_sizes(table) + as_header(table).buffers * WORD + index * RESULT_BYTES


@inline
def saved_sources(table: int) -> int:
    return result_address(table, as_header(table).results)


@njit
def fail(plan: int, step: int, status: int) -> bool:
    """Have Python raise the error for a step's status, or for a fault when `step` is negative, unless one is set."""
    details = words(stack(2))
    details[0], details[1] = python.new_int(step), python.new_int(status)
    python.decref(swap(details[0], swap(details[1], python.call_with(state().fail, plan, address(details), 2))))
    return False


@njit
def bind(plan: int, table: int, argv: Pointer, slots: int, storages: Pointer) -> bool:
    """Fill each slot with an address or a scalar, and hold on to the storage behind it."""
    header = as_header(table)
    for i in range(header.operands):
        kind = operand_at(table, i).kind
        if kind >= READ:
            if not python.is_tensor(argv[i]):
                return fail(plan, CHANGED, i)
            tensor, span = as_tensor(argv[i]), operand_at(table, i).span
            storages[i], offset = retain(tensor.storage), python.int_value(tensor.offset)
            words(slots)[i] = as_storage(tensor.storage).address + offset
            if span and span > as_storage(tensor.storage).nbytes - offset:  # `.data` was set since the plan was chosen
                return fail(plan, CHANGED, i)
            if kind == WRITTEN and not as_storage(tensor.storage).writable:
                return fail(plan, READ_ONLY, i)
        elif kind == FLOAT:
            doubles(slots)[i] = python.float_value(argv[i])
        elif kind == INTEGER:
            words(slots)[i] = python.int_value(argv[i])
    if python.error_occurred():
        return False
    for i in range(header.buffers):
        nbytes = words(buffer_sizes(table))[i]
        storages[header.operands + i] = storage = heap.allocate(nbytes)
        if not storage:
            return fail(plan, OUT_OF_MEMORY, nbytes)
        words(slots)[header.operands + i] = as_storage(storage).address
    return True


@njit
def write_needs_care(table: int, argv: Pointer, slots: Pointer) -> bool:
    """Whether the first operand is written while autograd tracks the write or another operand overlaps it."""
    header = as_header(table)
    if header.operands == 0 or operand_at(table, 0).kind != WRITTEN:
        return False
    for i in range(1, header.operands):
        operand = operand_at(table, i)
        if operand.kind == READ and slots[0] - operand.span < slots[i] < slots[0] + operand_at(table, 0).span:
            same = slots[i] == slots[0] and as_tensor(argv[i]).layout == as_tensor(argv[0]).layout
            if not (same and header.same_is_safe):
                return True
    return header.derivative != 0


@njit
def run_steps(plan: int, table: int, slots: int, storages: Pointer) -> bool:
    header, threads = as_header(table), state().threads
    if header.parallel and state().seated < threads:
        python.decref(python.call_object(state().start_workers, 0))
        if python.error_occurred():
            return False
    threads = min(threads, state().seated) if header.parallel else 1
    first, nbytes = saved_sources(table) + header.saved * WORD, 0
    for i in range(header.steps if header.scratch else 0):
        step = as_step(first + i * STEP_BYTES)
        nbytes = max(nbytes, step.scratch * min(threads, step.parts))
    scratch = heap.allocate(nbytes)
    if not scratch:
        return fail(plan, OUT_OF_MEMORY, nbytes)
    for i in range(header.operands):
        if operand_at(table, i).kind == WRITTEN:
            as_storage(storages[i]).version += 1
            as_storage(storages[i]).written = state().clock + 1
    thread_state = python.release_gil() if header.unlock_gil else 0
    index, status = 0, 0
    while index < header.steps and not status:
        step = as_step(first + index * STEP_BYTES)
        status = pool.run_on_threads(
            state().pool, threads, step, slots, table + step.arguments, as_storage(scratch).address
        )
        index += 1
    if thread_state:
        python.acquire_gil(thread_state)
    python.decref(scratch)
    return status == 0 or fail(plan, index - 1, status)


@njit
def new_node(derivative: int, edges: int, saved: int) -> int:
    """A graph node, which takes over the references to `edges` and `saved`."""
    node: int = python.new_instance(state().node, 0)
    if not node:
        return swap(edges, swap(saved, 0))
    state().clock += 1
    fields = as_node(node)
    fields.derivative, fields.edges, fields.saved = retain(derivative), edges, saved
    fields.sequence, fields.hooks = python.new_int(state().clock), retain(state().none)
    return node


@njit
def new_tensor(cls: int, table: int, index: int, argv: Pointer, storages: Pointer) -> int:
    """Result number `index`, with no history."""
    result = as_result(result_address(table, index))
    value: int = python.new_instance(cls, 0)
    if not value:
        return 0
    tensor, offset = as_tensor(value), result.offset
    if result.slot < as_header(table).operands:
        offset += python.int_value(as_tensor(argv[result.slot]).offset)
    tensor.storage, tensor.layout = retain(storages[result.slot]), retain(result.layout)
    tensor.offset, tensor.requires_grad = python.new_int(offset), retain(state().false)
    tensor.node = tensor.grad = tensor.base = tensor.base_node = state().none
    for _ in range(4):
        python.incref(state().none)
    return value


@njit
def record_node(table: int, argv: Pointer, storages: Pointer) -> int:
    header = as_header(table)
    edges, saved = python.new_tuple(header.operands), python.new_tuple(header.saved)
    if not (edges and saved):
        return swap(edges, swap(saved, 0))
    for i in range(header.operands):
        edge = state().none
        if operand_at(table, i).tracked:
            edge = argv[i] if as_tensor(argv[i]).node == state().none else as_tensor(argv[i]).node
        items(edges)[i] = retain(edge)
    for i in range(header.saved):
        source = words(saved_sources(table))[i]
        if source < header.operands:
            items(saved)[i] = retain(argv[source] if source >= 0 else state().none)
        else:
            items(saved)[i] = new_tensor(state().tensor, table, source - header.operands, argv, storages)
    return new_node(header.derivative, edges, saved)


@njit
def result_class(table: int, argv: Pointer) -> int:
    """Tensor, or the first operand's subclass of it, unless that is a Parameter or sees to its own results."""
    for i in range(as_header(table).operands):
        cls: int = as_object(argv[i]).type
        is_subclass = operand_at(table, i).kind >= READ and cls != state().tensor
        if is_subclass and not python.is_subtype(cls, state().parameter) and not python.overrides(cls):
            return cls
    return state().tensor


@njit
def wrap_result(table: int, index: int, node: int, argv: Pointer, storages: Pointer) -> int:
    result = as_result(result_address(table, index))
    kind = operand_at(table, result.slot).kind if result.slot < as_header(table).operands else 0
    if kind == WRITTEN and result.role == CONSTANT:
        return retain(argv[result.slot])
    value = new_tensor(result_class(table, argv), table, index, argv, storages)
    tensor = as_tensor(value)
    if value and result.role != CONSTANT:
        retain(node)
        if result.role != DIFFERENTIABLE:
            edges = python.new_tuple(1)
            if not edges:
                return swap(node, swap(value, 0))
            items(edges)[0] = node
            node = new_node(result.role, edges, python.new_tuple(0))
        tensor.node = swap(tensor.node, node)
        tensor.requires_grad = swap(tensor.requires_grad, retain(state().true))
    if python.error_occurred():  # memory ran out
        return swap(value, 0)
    if kind == WRITTEN:
        return swap(value, python.call_with(state().rebase, value, address(argv), 1))
    if kind == READ:
        source = as_tensor(argv[result.slot])
        base = argv[result.slot] if source.base == state().none else source.base
        follows = python.context_value(state().grad_mode) == state().true and source.base_node != state().false
        tensor.base = swap(tensor.base, retain(base))
        tensor.base_node = swap(tensor.base_node, retain(as_tensor(base).node if follows else state().false))
    return value


@njit
def wrap_results(table: int, argv: Pointer, storages: Pointer) -> int:
    """One tensor, or a tuple of them when `returned` is not negative."""
    header = as_header(table)
    node = record_node(table, argv, storages) if header.derivative else 0
    if header.derivative and python.error_occurred():
        return swap(node, 0)
    if header.returned < 0:
        return swap(node, wrap_result(table, word(0), node, argv, storages))
    results: int = python.new_tuple(header.returned)
    if not results:
        return swap(node, 0)
    for i in range(header.returned):
        items(results)[i] = wrap_result(table, i, node, argv, storages)
        if not items(results)[i]:
            return swap(node, swap(results, 0))
    return swap(node, results)


def execute(plan: int, operands: int) -> int:
    """Run a plan on the operands at an address. Returns its result, or 0 with a Python error set."""
    table, argv = python.bytes_data(python.as_plan(plan).table), words(operands)
    count = as_header(table).operands + as_header(table).buffers
    frame = heap.allocate(2 * WORD * count)
    if not frame:
        fail(plan, OUT_OF_MEMORY, 2 * WORD * count)
        return 0
    slots = as_storage(frame).address
    storages = words(slots + WORD * count)
    for i in range(count):
        storages[i] = 0
    result = 0
    if bind(plan, table, argv, slots, storages):
        result = retain(state().none)
        if write_needs_care(table, argv, words(slots)):
            # Python raises, or makes the write in a safe way, or answers None to let this one go ahead.
            result = swap(result, python.call_with(state().check_write, plan, operands, as_header(table).operands))
        if result == state().none:
            result = swap(result, wrap_results(table, argv, storages) if run_steps(plan, table, slots, storages) else 0)
    for i in range(count):
        python.decref(storages[i])
    return swap(frame, result)
