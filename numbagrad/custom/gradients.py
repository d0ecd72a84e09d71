"""The calls of `value_and_grad`, for each combination of types. One text serves Python's callers and Numba's."""

import ctypes
import enum
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import overload, register_jitable

from numbagrad.custom.machine import ERROR_BITS
from numbagrad.custom.running import Routine
from numbagrad.custom.source import Source, type_text
from numbagrad.custom.user_op import width_of

if TYPE_CHECKING:
    from numbagrad.custom.programs.code import Block

_FORMATS = {"float64": "d", "float32": "f4x", "uint64": "Q", "bool": "?7x"}
_OVERLAP = "two arguments share memory, and the function writes to one of them: pass a copy"


def _leaves(kind: types.Type, text: str) -> Iterator[tuple[types.Type, str]]:
    """Each number or array in an argument, and the expression for it."""
    if isinstance(kind, types.BaseTuple):
        for i, part in enumerate(kind):
            yield from _leaves(part, f"{text}[{i}]")
    elif not isinstance(kind, types.NoneType | types.Omitted):
        yield kind, text


def _dtype(kind: types.Type) -> str:
    return str(getattr(kind, "dtype", kind))


class Gradient:
    """`args` are those of a call from Python, whose short rows it is then made for."""

    def __init__(
        self, source: Source, kinds: Sequence[types.Type], argnums: int | tuple[int, ...], args: Sequence[object]
    ) -> None:
        self.source, self.kinds, self.argnums = source, kinds, argnums
        self.leaves = [leaf for i, kind in enumerate(kinds) for leaf in _leaves(kind, f"args[{i}]")]
        self.wanted: dict[str, types.Type] = {}
        for i in np.atleast_1d(argnums):
            if i >= len(kinds):
                raise TypeError(f"value_and_grad: argnums has {i}, but the call has {len(kinds)} arguments")
            floats = {text: kind for kind, text in _leaves(kinds[i], f"args[{i}]") if "float" in _dtype(kind)}
            if not floats:
                raise TypeError(f"value_and_grad: argument {i} must be of floats, but its type is {kinds[i]}")
            self.wanted |= floats
        self.widths = [width_of(np.shape(eval(text, {"args": args}))) if args else 0 for _, text in self.leaves]
        self.routine = Routine(
            source.describe("gradient", list(map(type_text, kinds)), self.widths, [*self.wanted]), self.write
        )

    def write(self) -> tuple["Block", tuple[str, list[str]]]:
        from numbagrad.custom.programs import analysis, build, rewriting, routines

        starts = [0, *itertools.accumulate([1 + getattr(kind, "ndim", 0) for kind, _ in self.leaves])]
        known = {end - 1: width for end, width in zip(starts[1:], self.widths, strict=True) if width}
        program = rewriting.with_constants(self.source.program(self.kinds), known)
        if len(program.yields) != 1 or not program.yields[0].is_float:
            raise TypeError(f"value_and_grad: {self.source.main.__name__} must return one float")
        inputs = {text: program.params[start] for (_, text), start in zip(self.leaves, starts, strict=False)}
        memory, (value,) = analysis.Memory(program), program.yields
        written = [
            text for kind, text in self.leaves if getattr(kind, "mutable", False) and memory.is_written(inputs[text])
        ]
        outputs = [value, *[inputs[text] for text in written if text not in self.wanted]]
        routine = routines.gradient(
            program, outputs, {0: build.constant(1, value.dtype)}, [inputs[x] for x in self.wanted]
        )
        return routine, (value.dtype, written)

    def text(self, scope: dict[str, Any]) -> str:
        """The function that makes the arguments contiguous, makes room for the outputs and calls `run`."""
        dtype, written = self.routine.facts
        arrays = {text: kind for kind, text in self.leaves if isinstance(kind, types.Array)}
        lines = [f"check_apart({a}, {b})" for a in written for b in arrays if a != b]
        inputs = []
        for kind, text in self.leaves:
            extents = [f"{text}.shape[{axis}]" for axis in range(getattr(kind, "ndim", 0))]
            inputs += [f"np.ascontiguousarray({text})" if text in arrays else text, *extents]
        changed = {text: arrays[text] for text in written if text not in self.wanted}
        outputs = {text: f"output{i}" for i, text in enumerate(["value", *changed, *self.wanted])}
        for text, kind in ({"value": dtype} | changed | self.wanted).items():
            lines.append(f"{outputs[text]} = np.empty({text + '.shape' if text in arrays else 1}, np.{_dtype(kind)})")
        lines.append(f"run(({''.join(x + ', ' for x in inputs)}), ({', '.join(outputs.values())}))")
        lines += [f"{text}[...] = {outputs[text]}" for text in changed]

        def shaped(kind: types.Type, text: str) -> str:
            if not isinstance(kind, types.BaseTuple):
                return outputs[text] + ("" if text in arrays else ".item()") if text in self.wanted else "None"
            parts = "".join(shaped(part, f"{text}[{i}]") + ", " for i, part in enumerate(kind))
            if isinstance(kind, types.BaseNamedTuple):
                scope[name := f"class{len(scope)}"] = kind.instance_class
                return f"{name}({parts})"
            return f"({parts})"

        gradients = [shaped(self.kinds[i], f"args[{i}]") for i in np.atleast_1d(self.argnums)]
        lines.append(f"return output0.item(), ({', '.join(gradients)}{',' * isinstance(self.argnums, tuple)})")
        return "def call(*args):\n    " + "\n    ".join(lines)

    def defined(self, run: Callable[..., None]) -> Callable[..., Any]:
        scope: dict[str, Any] = {"np": np, "run": run, "check_apart": _check_apart, "__name__": __name__}
        exec(self.text(scope), scope)
        return scope["call"]

    @functools.cached_property
    def in_python(self) -> Callable[..., Any]:
        formats = [
            "qq" + "q" * x.ndim if isinstance(x, types.Array) else _FORMATS.get(str(x), "q") for x, _ in self.leaves
        ]
        layout, routine, spans = "=" + "".join(formats), self.routine, self.source.spans
        native, ndarray = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(routine.address), np.ndarray

        def run(inputs: tuple[Any, ...], outputs: tuple[np.ndarray[Any, Any], ...]) -> None:
            words: list[object] = []
            for x in (*inputs, *spans, *outputs):
                words += (x.ctypes.data, x.nbytes) if type(x) is ndarray else (x,)
            if status := native(struct.pack(f"{layout}{len(spans) + 2 * len(outputs)}q", *words)):
                raise routine.error(status)

        return self.defined(run)

    def in_numba(self) -> Callable[..., Any]:
        def run(typing: Any, inputs: types.BaseTuple, outputs: types.BaseTuple) -> Any:
            return types.none(inputs, outputs), self.emit_run

        return self.defined(numba.extending.intrinsic(run))

    def emit_run(self, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        word = cgutils.intp_t

        def address(number: int) -> Any:  # Numba then knows not to cache the caller
            return builder.ptrtoint(context.add_dynamic_addr(builder, number, "value_and_grad"), word)

        def words(kinds: types.BaseTuple, values: Any) -> Iterator[Any]:
            for kind, x in zip(kinds, cgutils.unpack_tuple(builder, values, len(kinds)), strict=True):
                if isinstance(kind, types.Array):
                    array = context.make_array(kind)(context, builder, x)
                    yield from (array.data, builder.mul(array.nitems, array.itemsize))
                else:
                    yield context.get_value_as_data(builder, kind, x)

        entries = [
            *words(signature.args[0], args[0]),
            *map(address, self.source.spans),
            *words(signature.args[1], args[1]),
        ]
        table = cgutils.alloca_once(builder, word, len(entries))
        for i, x in enumerate(entries):
            builder.store(x, builder.bitcast(builder.gep(table, [word(i)]), x.type.as_pointer()))
        kind = numba.core.cgutils.ir.FunctionType(word, [table.type])
        status = builder.call(builder.inttoptr(address(self.routine.address), kind.as_pointer()), [table])
        for number, (error, error_args) in enumerate(self.routine.errors, 1):
            raised = builder.icmp_signed("==", builder.and_(status, word((1 << ERROR_BITS) - 1)), word(number))
            with builder.if_then(raised, likely=False):
                context.call_conv.return_user_exc(builder, error, tuple(error_args))
        return context.get_dummy_value()


def _check_apart(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> None:
    if np.shares_memory(a, b):
        raise ValueError(_OVERLAP)


@register_jitable  # type: ignore[untyped-decorator]
def _bounds(x: np.ndarray[Any, Any]) -> tuple[int, int]:
    reach = (np.array(x.shape + (1,)) - 1) * np.array(x.strides + (0,))
    start = np.int64(x.ctypes.data)
    return start + np.minimum(reach, 0).sum(), start + np.maximum(reach, 0).sum() + x.itemsize


@overload(_check_apart, strict=False)  # type: ignore[untyped-decorator]
def _check_bounds_apart(*_: types.Type) -> Callable[..., None]:
    def check(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> None:
        (low, high), (other_low, other_high) = _bounds(a), _bounds(b)
        if a.size and b.size and low < other_high and other_low < high:
            raise ValueError(_OVERLAP)

    return check


def as_read(kind: types.Type) -> types.Type:
    """The type that an argument has when the routine gets it."""
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(as_read, kind)), getattr(kind, "instance_class", None))
    if isinstance(kind, types.Array) and isinstance(kind.dtype, types.Number | types.Boolean):
        return types.Array(kind.dtype, kind.ndim, "C", readonly=not kind.mutable)
    if kind != types.none and not isinstance(kind, types.Number | types.Boolean):
        raise TypeError(f"value_and_grad: an argument must be an array, a number, None or a tuple of them, not {kind}")
    return types.unliteral(kind)


def numba_type(gradient_for: Callable[[tuple[types.Type, ...]], Gradient]) -> types.Type:
    """The type of a function that compiled code can call."""

    def stub(*args: object) -> None:
        raise NotImplementedError("only Numba calls this, and it compiles something else")

    overload(stub, strict=False)(lambda *args: gradient_for(tuple(map(as_read, args))).in_numba())
    numba.core.registry.cpu_target.typing_context.refresh()
    return numba.core.registry.cpu_target.typing_context.resolve_value_type(stub)


def types_of(args: Sequence[object]) -> list[types.Type]:
    try:
        return [types.Omitted(x) if isinstance(x, str | enum.Enum) else as_read(numba.typeof(x)) for x in args]
    except (ValueError, numba.TypingError):
        names = ", ".join(type(x).__name__ for x in args)
        raise TypeError(f"value_and_grad takes NumPy arrays, numbers, None and tuples, but got ({names})") from None
