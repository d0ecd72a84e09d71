"""The kernel that calls a user's compiled function. It depends on the types alone: the function is in its table."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.runtime import rtsys
from numba.core.typing import Signature
from numpy.typing import ArrayLike

from numbagrad.core import dtypes
from numbagrad.custom import machine
from numbagrad.custom.programs.foreign import CONTEXT, array_over, call_helper, collecting, helper
from numbagrad.custom.source import type_text
from numbagrad.runtime.abi import WORD
from numbagrad.runtime.jit import toolchain
from numbagrad.runtime.jit.dialect import I64, numba_type


def parts_of(kind: types.Type) -> list[types.Type]:
    return list(kind) if isinstance(kind, types.BaseTuple) else [kind]


def returned_dtypes(name: str, returned: types.Type) -> list[dtypes.dtype | None]:
    """The dtype of each result, or None for a None. A Python number would not tell float32 from float64."""
    names = [str(getattr(kind, "dtype", types.unliteral(kind))) for kind in parts_of(returned)]
    for kind, dtype in zip(parts_of(returned), names, strict=True):
        if kind != types.none and (
            dtype not in dtypes.BY_NAME or not isinstance(kind, types.Array | types.Number | types.Boolean)
        ):
            raise TypeError(f"{name} must return arrays, numbers or a tuple of them, but returns {kind}")
    if set(names) <= {"none"}:
        raise TypeError(f"{name} must return its results, but returns nothing")
    return [dtypes.BY_NAME.get(dtype) for dtype in names]


@helper
def _fill(target: np.ndarray, result: ArrayLike) -> bool:
    array = np.asarray(result)
    if array.shape != target.shape:
        return False
    flat = target.flat
    for i, value in enumerate(array.flat):
        flat[i] = value
    return True


def _unpacked(builder: ir.IRBuilder, kind: types.Type, slots: ir.Value, entries: Iterator[ir.Value]) -> ir.Value:
    """A value from a step's table, which has its slot, its offset and its extents."""
    if kind == types.none:
        return CONTEXT.get_dummy_value()
    address = builder.add(builder.load(builder.gep(slots, [next(entries)])), next(entries))
    if not isinstance(kind, types.Array):
        return CONTEXT.unpack_value(builder, kind, builder.inttoptr(address, CONTEXT.get_data_type(kind).as_pointer()))
    shape = [next(entries) for _ in range(kind.ndim)]
    return array_over(
        builder, kind, address, shape, list(itertools.accumulate(shape[::-1], builder.mul, initial=I64(1)))[-2::-1]
    )


def _fills(builder: ir.IRBuilder, returned: types.Type, result: ir.Value, *table: Any) -> ir.Value:
    """Copy each result that is not None into its target. False if a shape is not the target's."""
    values = cgutils.unpack_tuple(builder, result) if isinstance(returned, types.BaseTuple) else [result]
    fits = cgutils.true_bit
    for kind, value in zip(parts_of(returned), values, strict=True):
        if kind != types.none:
            target = types.Array(getattr(kind, "dtype", types.unliteral(kind)), getattr(kind, "ndim", 0), "C")
            arguments = [_unpacked(builder, target, *table), value]
            fits = builder.and_(fits, call_helper(builder, _fill, (target, kind), arguments)[1])
    return fits


def _entry(kinds: Sequence[types.Type], signature: Signature) -> machine.Module:
    CONTEXT.refresh()
    module, libraries = toolchain.new_module(), [rtsys.library]
    entry = ir.Function(module, ir.FunctionType(I64, [I64] * 5), toolchain.ENTRY)
    builder, convention = ir.IRBuilder(entry.append_basic_block()), CONTEXT.call_conv
    slots, table = (builder.inttoptr(address, I64.as_pointer()) for address in entry.args[:2])
    entries = (builder.load(builder.gep(table, [I64(i)])) for i in itertools.count())
    fallback, _, address = itertools.islice(entries, 3)
    with collecting(libraries):
        given = [_unpacked(builder, kind, slots, entries) for kind in kinds]
        args = [CONTEXT.cast(builder, *triple) for triple in zip(given, kinds, signature.args, strict=True)]
        function = builder.inttoptr(
            address, convention.get_function_type(signature.return_type, signature.args).as_pointer()
        )
        function.args = [ir.Constant(kind, None) for kind in function.type.pointee.args]  # Numba reads their types
        status, result = convention.call_function(builder, function, signature.return_type, signature.args, args)
        with builder.if_then(builder.not_(status.is_error)):
            fits = _fills(builder, signature.return_type, result, slots, entries)
            CONTEXT.nrt.decref(builder, signature.return_type, result)
            with builder.if_then(fits):
                builder.ret(I64(0))
    rest = [entry.args[0], builder.add(entry.args[1], I64(WORD)), *entry.args[2:]]
    builder.ret(builder.call(builder.inttoptr(fallback, entry.type), rest))
    return machine.Module(module, libraries)


def entry_for(kinds: tuple[types.Type, ...], signature: Signature) -> int:
    """The table starts with a kernel and its argument, which take over if the function raises or a result misfits."""
    description = f"entry {[type_text(kind) for kind in (*kinds, *signature.args, signature.return_type)]}"
    return machine.load(description, lambda: _entry(kinds, signature)).address


def type_of(dtype: str, ndim: int | None) -> types.Type:
    """A read-only array's type, or with no count of axes a number's."""
    return numba_type(dtype) if ndim is None else types.Array(numba_type(dtype), ndim, "C", readonly=True)
