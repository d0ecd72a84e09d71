"""Which handles may be the same, which loads see memory that changes later, and which values carry a derivative."""

import collections
from collections.abc import Iterable, Iterator, Sequence

from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, sources, walk


class Memory:
    """Handles that may be the same share a region, for which one of them stands. Loads and stores get theirs."""

    def __init__(self, program: Block) -> None:
        self.inputs = set(program.params)
        self.merged: dict[Value, Value] = {}
        self.position: dict[Op | Value, int] = dict.fromkeys(program.params, 0)
        self.loops: dict[Op | Value, tuple[Op, ...]] = dict.fromkeys(program.params, ())
        self._number(program, ())
        ops = list(walk(program.ops))
        for source, target in (pair for op in ops for pair in sources(op)):
            if source.is_handle and source.constant is None and self.region(source) is not self.region(target):
                self.merged[self.region(target)] = self.region(source)
        self.stores: dict[Value, list[tuple[Op, Value]]] = collections.defaultdict(list)
        for op in ops:
            if op.name in ("load", "store", "add_to"):
                op.info = self.region(op.args[0])
            for handle in _written(op):
                self.stores[self.region(handle)].append((op, handle))
        self.unsteady = {op for op in ops if any(self._is_overwritten(op, handle) for handle in _read(op))}

    def _number(self, block: Block, loops: tuple[Op, ...]) -> None:
        for op in block.ops:
            self.position[op], self.loops[op] = len(self.position), loops
            for inner in op.blocks:
                within = (*loops, op) if inner.is_loop else loops
                for param in inner.params:
                    self.position[param], self.loops[param] = len(self.position), within
                self._number(inner, within)
            for result in op.results:
                self.position[result], self.loops[result] = len(self.position), loops

    def region(self, handle: Value) -> Value:
        while handle in self.merged:
            handle = self.merged[handle]
        return handle

    def _is_original(self, handle: Value) -> bool:
        """Whether it is where its block begins, and no other handle passed on."""
        return handle in self.inputs or (handle.op is not None and not handle.op.blocks)

    def _may_be(self, handle: Value, original: Value) -> bool:
        """A handle from before an allocation is not the block that the allocation made last."""
        if handle is original or self._is_original(handle):
            return handle is original
        return self.position.get(handle, -1) > self.position[original]

    def _is_overwritten(self, load: Op, handle: Value) -> bool:
        for store, target in self.stores[self.region(handle)]:
            shared = [loop for loop in self.loops[load] if loop in self.loops[store]]
            if self._is_original(target):
                if not self._may_be(handle, target):
                    continue
                shared = shared[len(self.loops[target]) :]  # each trip of the others makes a new block
            if shared or self.position[store] >= self.position[load]:
                return True
        return False

    def is_written(self, original: Value) -> bool:
        return any(self._may_be(target, original) for _, target in self.stores[self.region(original)])

    def changing(self, ops: Iterable[Op]) -> set[Value]:
        """The regions from which these ops read something that is overwritten later."""
        return {self.region(handle) for op in walk(ops) if op in self.unsteady for handle in _read(op)}


def _handles(values: Sequence[Value]) -> list[Value]:
    return [x for x in values if x.is_handle]


def _read(op: Op) -> list[Value]:
    return _handles(op.args) if op.name in ("load", "foreign") else []


def _written(op: Op) -> list[Value]:
    return _handles(op.args) if op.name in ("store", "add_to") or (op.name == "foreign" and op.info.writes) else []


def _flows(op: Op) -> Iterator[tuple[Value, Value]]:
    if op.name in ("store", "add_to"):
        yield op.args[2], op.args[0]
    elif op.blocks or op.name == "copy":
        yield from sources(op)
        if op.name == "loop":  # a carried value has a derivative throughout, or none
            yield from zip(op.results, op.blocks[0].params, strict=True)
    elif not (op.name == "formula" and op.info.op in ("floor", "ceil", "trunc", "rint")):
        yield from ((arg, result) for arg in op.args for result in (*op.results, *_written(op)))


def _reached(starts: Iterable[Value], edges: dict[Value, list[Value]]) -> set[Value]:
    found, waiting = set(), list(starts)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += edges[value]
    return found


class Activity:
    """The floats and the memory that depend on some inputs, and on which some outputs depend.

    Making it refuses a program whose derivative would have to pass through a foreign call.
    """

    def __init__(self, program: Block, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        self.memory = Memory(program)
        region = self.memory.region
        forward, backward = collections.defaultdict(list), collections.defaultdict(list)
        for source, target in (pair for op in walk(program.ops) for pair in _flows(op)):
            if "float" in source.dtype and "float" in target.dtype and source.constant is None:
                forward[region(source)].append(region(target))
                backward[region(target)].append(region(source))
        self.active = _reached(map(region, inputs), forward) & _reached(map(region, outputs), backward)
        for op in walk(program.ops):
            if op.name == "foreign" and not op.info.rules and any(a in self and b in self for a, b in _flows(op)):
                raise op.info.reason

    def __contains__(self, value: Value) -> bool:
        return self.memory.region(value) in self.active
