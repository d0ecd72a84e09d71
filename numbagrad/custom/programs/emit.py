"""A routine as LLVM IR: a function of the address of a table of words, which gives 0 or the number of an error.

The table has a word for each input that is a number, and an address and a size for each other input and each output.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from numbagrad.codegen import vectors
from numbagrad.codegen.emit import Emitter
from numbagrad.codegen.vectors import IR
from numbagrad.custom import generators, machine
from numbagrad.custom.programs import foreign
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, Trips
from numbagrad.ir.expr import BITS, variable
from numbagrad.runtime.jit import toolchain
from numbagrad.runtime.jit.dialect import I8, I32, I64
from numbagrad.runtime.native.arena import ARENA, BLOCK

Error = tuple[type[BaseException], tuple[object, ...]]
NO_MEMORY: Error = MemoryError, ("there is no memory for an array or for the tape",)
MISFIT: Error = RuntimeError, ("a result's shape is not what it was when the function first ran on these arguments",)
_LOOSE = "contract", "reassoc", "nsz"


def _type(dtype: str) -> Any:
    return I64 if dtype[0] == "*" else vectors.llvm_type(dtype)


def _bytes(dtype: str) -> int:
    return BITS.get(dtype, 64) // 8


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata that is known by its identity, for which llvmlite has no class."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def descr(self, buf: list[str]) -> None:
        buf.append("distinct ")
        super().descr(buf)


class Emission:
    """`errors[n - 1]` is the exception that the status n stands for. `libraries` are Numba's, and must be linked in."""

    def __init__(self, routine: Block) -> None:
        self.module = toolchain.new_module()
        function = ir.Function(self.module, ir.FunctionType(I64, [I64]), toolchain.ENTRY)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.formulas = Emitter(self.builder)
        self.errors: list[Error] = [NO_MEMORY]
        self.libraries: list[Any] = []
        self.values: dict[Value, IR] = {}
        self.data: dict[Value, IR] = {}
        self.regions: dict[object, IR] = {}
        self.table = function.args[0]
        self.whole(routine)

    def whole(self, routine: Block) -> None:
        builder = self.builder
        idle = builder.ptrtoint(ir.GlobalVariable(self.module, I64, machine.ARENA + "idle"), I64)
        self.arena = vectors.call(builder, machine.ARENA + "begin", I64, [idle])
        with builder.if_then(self.is_zero(self.arena), likely=False):
            builder.ret(I64(1))
        self.ending = builder.append_basic_block()
        with builder.goto_block(self.ending):
            self.status = builder.phi(I64)
            self.on_arena("end", idle)
            builder.ret(self.status)
        self.empty, self.word = self.field(self.arena, "empty"), 0
        for x in routine.params:
            if x.is_handle:
                self.define(x, self.checked(self.on_arena("borrow", *self.span(self.word))))
            else:
                self.define(x, self.read(self.table, I64(self.word * 8 // _bytes(x.dtype)), x.dtype, "table"))
            self.word += 1 + x.is_handle
        self.block(routine)
        self.leave(I64(0))

    def span(self, word: int) -> list[IR]:
        return [self.read(self.table, I64(word + i), "int64", "table") for i in range(2)]

    def leave(self, status: IR) -> None:
        self.status.add_incoming(status, self.builder.block)
        self.builder.branch(self.ending)

    def fail_if(self, condition: IR, error: Error, record: IR | None = None) -> None:
        if error not in self.errors:
            self.errors.append(error)
        with self.builder.if_then(condition, likely=False):
            number = I64(self.errors.index(error) + 1)
            self.leave(
                self.builder.or_(self.builder.shl(record, I64(machine.ERROR_BITS)), number) if record else number
            )

    def is_zero(self, word: IR) -> IR:
        return self.builder.icmp_signed("==", word, I64(0))

    def checked(self, address: IR) -> IR:
        self.fail_if(self.is_zero(address), NO_MEMORY)
        return address

    def on_arena(self, name: str, *args: IR) -> IR:
        return vectors.call(self.builder, machine.ARENA + name, I64, [self.arena, *args])

    def __getitem__(self, x: Value) -> IR:
        if x.constant is None:
            return self.values[x]
        return self.empty if x.is_handle else _type(x.dtype)(x.constant)

    def define(self, x: Value, value: IR) -> None:
        self.values[x] = value
        if x.is_handle:
            self.data[x] = self.field(value, "data")

    def _pointer(self, address: IR, index: IR, dtype: str) -> IR:
        kind = I8 if dtype == "bool" else _type(dtype)
        base = address if address.type.is_pointer else self.builder.inttoptr(address, kind.as_pointer())
        return self.builder.gep(self.builder.bitcast(base, kind.as_pointer()), [index], inbounds=True)

    def _tagged(self, access: IR, region: object) -> IR:
        """LLVM takes accesses to different regions for accesses to different types, which cannot overlap."""
        if region is not None:
            if region not in self.regions:
                add = self.module.add_metadata
                kind = add([str(len(self.regions)), add(["regions"]), I64(0)])
                self.regions[region] = add([kind, kind, I64(0)])
            access.set_metadata("tbaa", self.regions[region])
        return access

    def read(self, address: IR, index: IR, dtype: str, region: object) -> IR:
        value = self._tagged(self.builder.load(self._pointer(address, index, dtype)), region)
        return self.builder.icmp_unsigned("!=", value, I8(0)) if dtype == "bool" else value

    def write(self, address: IR, index: IR, dtype: str, region: object, value: IR) -> None:
        value = self.builder.zext(value, I8) if dtype == "bool" else value
        self._tagged(self.builder.store(value, self._pointer(address, index, dtype)), region)

    def _slot(self, record: IR, name: str) -> IR:
        names = ARENA.names if record is self.arena else BLOCK.names
        return I64((names or ()).index(name))

    def field(self, record: IR, name: str) -> IR:
        """A field of the arena or of a block. An address is read as a pointer, which LLVM can reason about."""
        if name != "data":
            return self.read(record, self._slot(record, name), "int64", name)
        return self._tagged(self.builder.load(self.builder.inttoptr(record, I8.as_pointer().as_pointer())), name)

    def set_field(self, record: IR, name: str, value: IR) -> None:
        self.write(record, self._slot(record, name), "int64", name, value)

    def copy(self, target: IR, source: IR, size: IR) -> None:
        pointers = [self._pointer(address, I64(0), "int8") for address in (target, source)]
        memmove = self.module.declare_intrinsic("llvm.memmove", [x.type for x in (*pointers, size)])
        self.builder.call(memmove, [*pointers, size, vectors.I1(0)])

    def duplicate(self, source: IR, size: IR) -> IR:
        block = self.checked(self.on_arena("allocate", size, I64(0)))
        self.copy(self.field(block, "data"), source, size)
        return block

    def block(self, block: Block) -> list[IR]:
        for op in block.ops:
            emit: Callable[..., Any] = getattr(self, "_" + op.name)
            results = emit(op, *[self[x] for x in op.args])
            for x, value in zip(op.results, results if isinstance(results, list) else [results], strict=False):
                self.define(x, value)
        return [self[x] for x in block.yields]

    def _phis(self, values: Sequence[Value], incoming: Sequence[tuple[Sequence[IR], IR]]) -> list[IR]:
        phis = [self.builder.phi(_type(x.dtype)) for x in values]
        for given, source in incoming:
            for phi, value in zip(phis, given, strict=True):
                phi.add_incoming(value, source)
        return phis

    def _if(self, op: Op, condition: IR) -> list[IR]:
        incoming = []
        with self.builder.if_else(condition) as arms:
            for arm, block in zip(arms, op.blocks, strict=True):
                with arm:
                    incoming.append((self.block(block), self.builder.block))
        return self._phis(op.results, incoming)

    def _loop(self, op: Op, count: IR, *first: IR) -> list[IR]:
        builder, (body,) = self.builder, op.blocks
        start, top, after = (
            ([I64(0), *first], builder.block),
            builder.append_basic_block(),
            builder.append_basic_block(),
        )
        builder.cbranch(builder.icmp_signed(">", count, I64(0)), top, after)
        builder.position_at_end(top)
        phis = self._phis(body.params, [start])
        for x, phi in zip(body.params, phis, strict=True):
            self.define(x, phi)
        go_on, *last = self.block(body)
        end = [builder.add(phis[0], I64(1), flags=["nsw", "nuw"]), *last], builder.block
        for phi, value in zip(phis, end[0], strict=True):
            phi.add_incoming(value, builder.block)
        back = builder.cbranch(builder.and_(go_on, builder.icmp_signed("<", end[0][0], count)), top, after)
        self._advise(back, op, builder.function.blocks[builder.function.blocks.index(top) :])
        builder.position_at_end(after)
        return self._phis(op.results, [start, end])

    def _distinct(self, operands: Sequence[IR], is_loop: bool) -> IR:
        node = _Distinct(self.module, operands, name=str(len(self.module.metadata)))
        node.operands = (node, *operands) if is_loop else ()
        return node

    def _advise(self, back: IR, op: Op, blocks: Sequence[IR]) -> None:
        """Copies of a loop's body take long to compile, and pay only where they split a sum."""
        add = self.module.add_metadata
        advice = [["llvm.loop.unroll.runtime.disable"]]
        if len(op.results) == 1:
            advice.append(["llvm.loop.interleave.count", I32(1)])
        if op.info is Trips.DEPENDENT:
            advice.append(["llvm.loop.disable_nonforced"])
        if op.info is Trips.INDEPENDENT:
            advice.append(["llvm.loop.parallel_accesses", group := self._distinct([], is_loop=False)])
            for access in (x for block in blocks for x in block.instructions if x.opname in ("load", "store")):
                access.set_metadata("llvm.access.group", group)
        back.set_metadata("llvm.loop", self._distinct(list(map(add, advice)), is_loop=True))

    def _formula(self, op: Op, *args: IR) -> IR:
        inputs = {variable(i, x.dtype): value for i, (x, value) in enumerate(zip(op.args, args, strict=True))}
        (value,) = self.formulas.evaluate([op.info], inputs)
        if op.loose:
            value.flags += _LOOSE if op.info.op in ("add", "sub") else ("contract", "arcp")
        if isinstance(value, ir.CallInstr) and not value.callee.name.startswith("llvm."):
            value.callee.attributes |= {"readnone", "nounwind"}  # nothing reads errno
        return value

    def _copy(self, op: Op, value: IR) -> IR:
        return value

    def _hidden(self, op: Op, value: IR) -> IR:
        """The integer itself, of which LLVM then knows nothing."""
        call = self.builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [value], side_effect=False)
        call.attributes |= {"readnone", "nounwind"}
        return call

    def _data(self, handle: Value) -> IR:
        return self.data[handle] if handle.constant is None else self.field(self.empty, "data")

    def _load(self, op: Op, _: IR, index: IR) -> IR:
        return self.read(self._data(op.args[0]), index, op.results[0].dtype, op.info)

    def _store(self, op: Op, _: IR, index: IR, value: IR) -> None:
        self.write(self._data(op.args[0]), index, op.args[2].dtype, op.info, value)

    def _add_to(self, op: Op, handle: IR, index: IR, value: IR) -> None:
        old = self.read(self._data(op.args[0]), index, op.args[2].dtype, op.info)
        self._store(op, handle, index, self.builder.fadd(old, value, flags=_LOOSE if op.loose else ()))

    def _allocate(self, op: Op, count: IR) -> IR:
        size = self.builder.mul(count, I64(_bytes(op.results[0].element)))
        return self.checked(self.on_arena("allocate", size, I64(int(op.info))))

    def _size(self, op: Op, handle: IR) -> IR:
        return self.builder.udiv(self.field(handle, "size"), I64(_bytes(op.args[0].element)))

    def _raise(self, op: Op) -> None:
        self.fail_if(vectors.I1(1), op.info)

    def _foreign(self, op: Op, *args: IR) -> list[IR]:
        return foreign.emit_call(self, op, [self._data(x) if x.is_handle else self[x] for x in op.args])

    def _output(self, op: Op, value: IR) -> None:
        (x,), (address, size) = op.args, self.span(self.word + 2 * op.info)
        found = self.field(value, "size") if x.is_handle else I64(_bytes(x.dtype))
        self.fail_if(self.builder.icmp_signed("!=", found, size), MISFIT)
        if x.is_handle:
            self.copy(address, self._data(x), size)
        else:
            self.write(address, I64(0), x.dtype, None, value)

    def _shadow(self, op: Op, handle: IR) -> IR:
        return self.checked(self.on_arena("shadow", handle))

    def _drop_shadow(self, op: Op, handle: IR) -> None:
        self.on_arena("drop_shadow", handle)

    def _move_shadow(self, op: Op, source: IR, target: IR) -> None:
        shadow = self.field(source, "shadow")
        with self.builder.if_then(self.builder.not_(self.is_zero(shadow))):
            self.set_field(source, "shadow", I64(0))
            self.set_field(target, "shadow", shadow)

    def _duplicate(self, op: Op, handle: IR) -> IR:
        return self.duplicate(self._data(op.args[0]), self.field(handle, "size"))

    def _overwrite(self, op: Op, target: IR, _: IR) -> None:
        self.copy(self._data(op.args[0]), self._data(op.args[1]), self.field(target, "size"))

    def _generators(self, op: Op) -> list[IR]:
        """Blocks over the states of this thread's random generators."""
        states = [vectors.call(self.builder, name, I64, []) for name in generators.GETTERS]
        return [self.checked(self.on_arena("borrow", state, I64(8 * generators.WORDS))) for state in states]

    def _peek(self, op: Op) -> IR:
        return self.field(self.arena, op.info)

    def _release(self, op: Op, mark: IR, *spared: IR) -> None:
        for handle in spared:
            self.set_field(handle, "spared", mark)
        self.on_arena("release", mark)

    def _reserve(self, op: Op, size: IR) -> IR:
        """The address of this many more bytes of tape, which holds until the next ones are asked for."""
        builder, position = self.builder, self.field(self.arena, "position")
        end = builder.add(position, size)
        with builder.if_then(builder.icmp_unsigned(">", end, self.field(self.arena, "room")), likely=False):
            self.checked(self.on_arena("grow", end))
        self.set_field(self.arena, "position", end)
        return builder.add(self.field(self.arena, "tape"), position)

    def _unwind(self, op: Op, size: IR) -> IR:
        """Take the last bytes off the tape, and give their address."""
        position = self.builder.sub(self.field(self.arena, "position"), size)
        self._rewind(op, position)
        return self.builder.add(self.field(self.arena, "tape"), position)

    def _rewind(self, op: Op, position: IR) -> None:
        self.set_field(self.arena, "position", position)

    def _put(self, op: Op, column: IR, index: IR, value: IR) -> None:
        self.write(column, index, op.args[2].dtype, op.info, value)

    def _get(self, op: Op, column: IR, index: IR) -> IR:
        return self.read(column, index, op.results[0].dtype, op.info)

    def _differ(self, op: Op, a: IR, b: IR) -> IR:
        return self.builder.icmp_signed("!=", a, b)
