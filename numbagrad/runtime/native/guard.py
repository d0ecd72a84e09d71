"""Checking, before each replay of a compiled function, that what it was recorded under still holds."""

from numba import types

from numbagrad.runtime import abi
from numbagrad.runtime.jit import foreign, inline, njit, record, stack, words
from numbagrad.runtime.native import python
from numbagrad.runtime.native.execute import READ, WRITTEN, as_header, operand_at
from numbagrad.runtime.native.python import as_object, as_storage, as_tensor, items, retain, state

as_check, CHECK_BYTES = record(abi.CHECK), abi.CHECK.itemsize
WORD, ITEM, ATTRIBUTE, ENTRIES, ELEMENTS, GRADIENT, EQUAL = map(int, abi.Check)
PY_EQ = 2

get_attribute = foreign("PyObject_GetAttr", 2)
dict_size, dict_next = foreign("PyDict_Size", 1), foreign("PyDict_Next", 4, types.int32)
list_size, list_item = foreign("PyList_Size", 1), foreign("PyList_GetItem", 2)
compare = foreign("PyObject_RichCompareBool", 3, types.int32)


@inline
def same(found: int, expected: int, plain: int) -> bool:
    """The very object, or an equal one of the `plain` types. Of equal floats, 0.0 and -0.0 differ."""
    if found == expected or not found or not expected:
        return found == expected
    cls = as_object(found).type
    if cls != as_object(expected).type:
        return False
    if cls == items(plain)[0]:
        return words(found + abi.FLOAT_VALUE)[0] == words(expected + abi.FLOAT_VALUE)[0]
    return (cls == items(plain)[1] or cls == items(plain)[2]) and compare(found, expected, PY_EQ) == 1


@njit
def entries_match(subject: int, count: int, expected: int, plain: int) -> bool:
    if dict_size(subject) != count:
        return False
    cursor = stack(3)
    words(cursor)[0] = 0
    for i in range(count):
        dict_next(subject, cursor, cursor + 8, cursor + 16)
        key, value = words(expected)[2 * i], words(expected)[2 * i + 1]
        if not same(words(cursor)[1], key, plain) or (value and not same(words(cursor)[2], value, plain)):
            return False
    return True


@njit
def passes(row: int, plain: int) -> bool:
    check = as_check(row)
    if check.kind == WORD:
        return words(check.subject + check.key)[0] == check.expected
    if check.kind == ENTRIES:
        return entries_match(check.subject, check.key, check.expected, plain)
    if check.kind == ITEM:
        return same(python.dict_item(check.subject, check.key), check.expected, plain)
    if check.kind == EQUAL:
        return compare(check.subject, check.expected, PY_EQ) == 1
    if check.kind == GRADIENT:
        grad = as_tensor(check.subject).grad
        if grad == state().none:
            return grad == check.expected
        return as_tensor(grad).layout == check.expected and as_tensor(grad).requires_grad == state().false
    if check.kind == ATTRIBUTE:
        found = get_attribute(check.subject, check.key)
        if not found:
            python.clear_error()
        matches = same(found, check.expected, plain)
        python.decref(found)
        return matches
    if list_size(check.subject) != check.key:
        return False
    for i in range(check.key):  # noqa: SIM110
        if not same(list_item(check.subject, i), words(check.expected)[i], plain):
            return False
    return True


def first_failure(plain: int, table: int) -> int:
    """The number, from 1, of the first check that fails, or 0. `plain` is (float, int, str)."""
    rows = python.bytes_data(table)
    for i in range(words(rows)[0]):
        if not passes(rows + 8 + i * CHECK_BYTES, plain):
            return python.new_int(i + 1)
    return python.new_int(0)


@inline
def start_of(tensor: int) -> int:
    return as_storage(as_tensor(tensor).storage).address + python.int_value(as_tensor(tensor).offset)


def overlaps(_: int, argv: int, argc: int) -> int:
    """`overlaps(plan, operands, count)`: whether one of the first `count` overlaps another, with either written."""
    table, operands = python.bytes_data(python.as_plan(words(argv)[0]).table), items(words(argv)[1])
    for i in range(python.int_value(words(argv)[2])):
        a = operand_at(table, i)
        if a.kind >= READ and python.is_tensor(operands[i]):
            first = start_of(operands[i])
            for j in range(i + 1, as_header(table).operands):
                b = operand_at(table, j)
                conflict = b.kind == WRITTEN or (b.kind == READ and a.kind == WRITTEN)
                conflict = conflict and python.is_tensor(operands[j])
                if conflict and a.span and b.span and first - b.span < start_of(operands[j]) < first + a.span:
                    return retain(state().true)
    return retain(state().false)
