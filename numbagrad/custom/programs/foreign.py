"""Calls from a routine to functions that Numba has compiled.

A foreign op's values are the leaves of its arguments and of its result, in order. An array's are its handle, its
offset, its extents and its strides. A resulting array is C-contiguous, and has only a handle and its extents.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any, Protocol

import numba
from numba import types
from numba.core import cgutils, registry
from numba.np.arrayobj import populate_array

from numbagrad.codegen.vectors import IR
from numbagrad.custom.programs.code import Op
from numbagrad.runtime.jit import frontend
from numbagrad.runtime.jit.dialect import I8, I64

CONTEXT = registry.cpu_target.target_context.subtarget(enable_nrt=True)


def helper(function: Callable[..., object]) -> Any:
    """Numba's `njit`, for a function that may allocate and that only a routine calls."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": True}
    return numba.njit(function, pipeline_class=frontend.Pipeline, **options)


_copy = helper(lambda x: x.copy())


class _Emission(Protocol):
    builder: Any
    libraries: list[Any]

    def fail_if(
        self, condition: IR, error: tuple[type[BaseException], tuple[object, ...]], record: IR = None
    ) -> None: ...
    def duplicate(self, source: IR, size: IR) -> IR: ...


def array_over(builder: Any, kind: types.Array, data: IR, shape: Sequence[IR], strides: Sequence[IR]) -> IR:
    """Numba's array over memory that it does not own. The strides count elements."""
    element = CONTEXT.get_data_type(kind.dtype)
    itemsize = I64(CONTEXT.get_abi_sizeof(element))
    data = (builder.bitcast if data.type.is_pointer else builder.inttoptr)(data, element.as_pointer())
    array = CONTEXT.make_array(kind)(CONTEXT, builder)
    steps = [builder.mul(stride, itemsize) for stride in strides]
    return populate_array(array, data, list(shape), steps, itemsize, meminfo=None)._getvalue()


def _packed(builder: Any, kind: types.Type, leaves: Iterator[IR]) -> IR:
    if not isinstance(kind, types.Array):
        return next(leaves)
    base = builder.bitcast(next(leaves), CONTEXT.get_data_type(kind.dtype).as_pointer())
    data = builder.gep(base, [next(leaves)])
    return array_over(builder, kind, data, *[[next(leaves) for _ in range(kind.ndim)] for _ in range(2)])


def _unpacked(emission: _Emission, op: Op, kind: types.Type, value: IR) -> list[IR]:
    builder = emission.builder
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return [leaf for part in parts for leaf in _unpacked(emission, op, *part)]
    if not isinstance(kind, types.Array):
        return [] if kind == types.none else [value]
    array = CONTEXT.make_array(kind)(CONTEXT, builder, value)
    is_view = cgutils.is_null(builder, array.meminfo)
    emission.fail_if(is_view, (NotImplementedError, (f"{op.info.reason.reason}, and gives a view of an argument",)))
    if kind.layout != "C":
        status, copy = call_helper(builder, _copy, (kind,), [value])
        emission.fail_if(status.is_error, (MemoryError, ()))
        leaves = _unpacked(emission, op, contiguous := kind.copy(layout="C", readonly=False), copy)
        CONTEXT.nrt.decref(builder, contiguous, copy)
        return leaves
    block = emission.duplicate(builder.bitcast(array.data, I8.as_pointer()), builder.mul(array.nitems, array.itemsize))
    return [block, *cgutils.unpack_tuple(builder, array.shape, kind.ndim)]


def call_helper(builder: Any, function: Any, kinds: tuple[types.Type, ...], args: Sequence[IR]) -> tuple[IR, IR]:
    """Call a dispatcher's function, in a `collecting` block. Gives Numba's status, and the result."""
    function.compile(kinds)
    compiled = function.overloads[kinds]
    CONTEXT.add_linking_libs([compiled.library])
    block = builder.block
    outcome = CONTEXT.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, args)
    if any(isinstance(kind, types.Array) for kind in kinds):  # so the call is little beside its work
        for x in block.instructions:
            if x.opname == "call" and getattr(x.callee, "name", "") == compiled.fndesc.mangled_name:
                x.attributes.add("noinline")
    return outcome


def collecting(libraries: list[Any]) -> AbstractContextManager[None]:
    """A block in which the libraries that Numba's code generators depend on are added to a list."""
    return CONTEXT.push_code_library(SimpleNamespace(add_linking_library=libraries.append))


def emit_call(emission: _Emission, op: Op, args: Sequence[IR]) -> list[IR]:
    """`args` has the address of its data for each handle."""
    builder, signature, leaves = emission.builder, op.info.signature, iter(args)
    values = [_packed(builder, kind, leaves) for kind in signature.args]
    message = "the call at {}, line {} has raised an exception".format(*op.info.reason.place)
    with collecting(emission.libraries):
        status, value = call_helper(builder, op.info.function, signature.args, values)
        record = builder.select(status.is_user_exc, builder.ptrtoint(status.excinfoptr, I64), I64(0))
        emission.fail_if(status.is_error, (ValueError, (message,)), record)
        results = _unpacked(emission, op, signature.return_type, value)
        CONTEXT.nrt.decref(builder, signature.return_type, value)
    return results
