"""A user's Numba function as native code in the kernels' calling convention. Importing this imports Numba."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import CPUDispatcher
from numba.core.typing import Context, Signature
from numba.np.arrayobj import populate_array
from numpy.typing import ArrayLike

from numbagrad.core import dtypes
from numbagrad.runtime.abi import WORD
from numbagrad.runtime.jit.dialect import I64, call, intrinsic, numba_type, word, words


def returned_dtypes(function: CPUDispatcher, arguments: Sequence[object]) -> list[dtypes.dtype | None]:
    """The dtype of each result, or None for a None. A Python number would not tell float32 from float64."""
    kind = function.typingctx.resolve_function_type(
        numba.typeof(function), tuple(map(numba.typeof, arguments)), {}
    ).return_type
    return [_dtype_of(function, part) for part in _parts(kind)]


def _parts(kind: types.Type) -> list[types.Type]:
    return list(kind) if isinstance(kind, types.BaseTuple) else [kind]


def _dtype_of(function: CPUDispatcher, kind: types.Type) -> dtypes.dtype | None:
    if kind == types.none:
        return None
    element = kind.dtype if isinstance(kind, types.Array) else types.unliteral(kind)
    if str(element) not in dtypes.BY_NAME:
        raise TypeError(f"{function.__name__} must return arrays, numbers or a tuple of them, but returns {kind}")
    return dtypes.BY_NAME[str(element)]


def _fill(target: np.ndarray, result: ArrayLike) -> bool:
    array = np.asarray(result)
    if array.shape != target.shape:
        return False
    flat = target.flat
    for i, value in enumerate(array.flat):
        flat[i] = value
    return True


@intrinsic
def _fill_all(
    typing: Context, targets: types.BaseTuple, results: types.Type
) -> tuple[Signature, Callable[..., ir.Value]]:
    """Copy each result that is not None into its target. False if a shape is not the target's."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Sequence[ir.Value]) -> ir.Value:
        values = cgutils.unpack_tuple(builder, args[1]) if isinstance(results, types.BaseTuple) else [args[1]]
        present = [(value, kind) for value, kind in zip(values, _parts(results), strict=True) if kind != types.none]
        fits = cgutils.true_bit
        for target, target_kind, (value, kind) in zip(
            cgutils.unpack_tuple(builder, args[0]), targets, present, strict=True
        ):
            filled = context.compile_internal(builder, _fill, types.boolean(target_kind, kind), [target, value])
            fits = builder.and_(fits, filled)
        return fits

    return types.boolean(targets, results), emit


def _unpacker(kinds: Sequence[types.Type], first_word: int) -> Callable[[int, int], tuple[object, ...]]:
    """Reads values from a step's table, which has for each its slot, its offset and its extents."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        slots, table = (builder.inttoptr(address, I64.as_pointer()) for address in args)
        entries = (builder.load(builder.gep(table, [I64(i)])) for i in itertools.count(first_word))

        def unpack(kind: types.Type) -> ir.Value:
            if kind == types.none:
                return context.get_dummy_value()
            element = getattr(kind, "dtype", kind)
            address = builder.add(builder.load(builder.gep(slots, [next(entries)])), next(entries))
            data = builder.inttoptr(address, context.get_data_type(element).as_pointer())
            if not isinstance(kind, types.Array):
                return context.unpack_value(builder, kind, data)
            shape, itemsize = [next(entries) for _ in range(kind.ndim)], I64(np.dtype(str(element)).itemsize)
            strides = list(itertools.accumulate(shape[::-1], builder.mul, initial=itemsize))[-2::-1]
            array = context.make_array(kind)(context, builder)
            return populate_array(array, data, shape, strides, itemsize, meminfo=None)._getvalue()

        return context.make_tuple(builder, signature.return_type, list(map(unpack, kinds)))

    return intrinsic(lambda typing, slots, table: (types.Tuple(kinds)(word, word), emit))


# A dtype's name and a number of axes, which is None for a number. The whole is None for None.
Kind = tuple[str, int | None] | None


def _type_of(kind: Kind, readonly: bool) -> types.Type:
    if kind is None:
        return types.none
    dtype, ndim = kind
    return numba_type(dtype) if ndim is None else types.Array(numba_type(dtype), ndim, "C", readonly=readonly)


def entry_for(function: CPUDispatcher, inputs: Sequence[Kind], outputs: Sequence[Kind]) -> Any:
    """The table starts with a kernel and its argument, which take over if the function raises or a result misfits."""
    arguments = _unpacker([_type_of(kind, True) for kind in inputs], 2)
    used = sum(2 + (kind[1] or 0) for kind in inputs if kind)
    targets = _unpacker([_type_of(kind, False) for kind in outputs], 2 + used)

    def entry(slots: int, table: int, start: int, stop: int, scratch: int) -> int:
        try:
            fits = _fill_all(targets(slots, table), function(*arguments(slots, table)))
        except Exception:
            fits = False
        status: int = 0 if fits else call(words(table)[0], (slots, table + WORD, start, stop, scratch))
        return status

    return numba.cfunc(word(word, word, word, word, word))(entry)
