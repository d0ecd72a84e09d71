"""Whole programs as they are run: they write their outputs to the caller's memory, and free their own."""

from collections.abc import Mapping, Sequence

from numbagrad.custom.programs import build, checkpoints, scatters
from numbagrad.custom.programs.adjoint import Sweep, shadow
from numbagrad.custom.programs.analysis import Activity, Memory
from numbagrad.custom.programs.build import Value
from numbagrad.custom.programs.code import Block, Op, contains, walk
from numbagrad.custom.programs.rewriting import pruned, simplified
from numbagrad.custom.programs.rules import Slope
from numbagrad.custom.programs.tape import Taper


def _own_inputs(program: Block, memory: Memory) -> None:
    """An input that may be written is copied first."""
    changing = memory.changing(program.ops)
    for i, x in enumerate(program.params):
        if x.is_handle and (memory.is_written(x) or memory.region(x) in changing):
            program.params[i] = Value(x.dtype)
            program.ops.insert(0, Op("duplicate", [program.params[i]], [x]))


def _free_in_loops(block: Block, undone: set[Op | None]) -> None:
    """Each trip of a loop that nothing undoes frees the blocks that it does not pass on."""
    for op in list(block.ops):
        for inner in op.blocks:
            _free_in_loops(inner, undone)
        if op.name == "loop" and op not in undone and any(map(_makes_block, walk([op]))):
            with build.writing() as before:
                mark = checkpoints.peek("top")
            with build.writing() as after:
                checkpoints.release(mark, op.blocks[0].yields)
            block.ops.insert(block.ops.index(op), *before.ops)
            op.blocks[0].ops += after.ops


def _makes_block(op: Op) -> bool:
    return op.name in ("allocate", "foreign") and any(x.is_handle for x in op.results)


def _output(values: Sequence[Value], first: int = 0) -> None:
    for position, value in enumerate(values, first):
        build.effect("output", [value], info=position)


def _generators(program: Block, state: Value | None) -> list[tuple[Value, Value]]:
    """The state of each random generator, and a copy of it. They then start from `state`, if it is given."""
    if not contains(program.ops, "foreign"):
        return []
    generators = build.effect("generators", dtypes=["*int64"] * 2)
    copies = [build.effect("duplicate", [x], [x.dtype])[0] for x in generators]
    for i, generator in enumerate(generators if state else ()):
        assert state
        size = build.pure("size", [generator], "int64")
        build.loop(size, [], lambda k, i=i, g=generator, n=size: build.store(g, k, build.load(state, n * i + k)))
    return list(zip(generators, copies, strict=True))


def _overwrite(pairs: Sequence[tuple[Value, Value]]) -> None:
    for target, source in pairs:
        build.effect("overwrite", [target, source])


def plain(program: Block, outputs: Sequence[Value], state: Value | None = None) -> Block:
    """The routine that gives these values. With the generators' `state`, it repeats a run and leaves them alone."""
    with build.writing() as routine:
        generators = _generators(program, state) if state else []
        routine.ops += program.ops
        _output(outputs)
        _overwrite(generators)
    memory = Memory(program)
    routine.params = list(program.params)
    _own_inputs(routine, memory)
    _free_in_loops(pruned(routine), set())
    return simplified(routine)


def gradient(
    program: Block,
    outputs: Sequence[Value],
    seeds: Mapping[int, Value],
    inputs: Sequence[Value],
    state: Value | None = None,
) -> Block:
    """The routine that gives `outputs`, and then the gradients of `inputs`, from the adjoints of some of its yields.

    A seed is a constant or a new value, which becomes one more input. It has a yield's dtype, or is a handle to that.
    """
    active = Activity(program, inputs, [program.yields[i] for i in seeds])
    with build.writing() as forward:
        generators = _generators(program, state)
        forward.ops += program.ops
        _output(outputs)
        _overwrite([] if state else [(copy, generator) for generator, copy in generators])
    with build.writing() as reverse, build.loosely():
        sweep = Sweep(active)
        for i, seed in seeds.items():
            _sow(sweep, program.yields[i], seed)
        sweep.undo(program.ops)
        _output([shadow(x) if x.is_handle else sweep.total(x) for x in inputs], len(outputs))
        _overwrite(generators)
    params = [*program.params, *[seed for seed in seeds.values() if seed.constant is None]]
    live = set(pruned(Block(params, forward.ops + reverse.ops)).ops)
    forward.ops, reverse.ops = ([op for op in sweep_ops.ops if op in live] for sweep_ops in (forward, reverse))
    _free_in_loops(forward, {op.mirror for op in walk(reverse.ops)})
    Taper(active.memory).supply(forward, reverse)
    routine = Block(params, forward.ops + reverse.ops)
    _own_inputs(routine, active.memory)
    return scatters.vectorised(simplified(simplified(routine)))


def _sow(sweep: Sweep, y: Value, seed: Value) -> None:
    if not y.is_handle:
        sweep.add(y, Slope.of(build.load(seed, build.ZERO) if seed.is_handle else seed))
    elif y in sweep.active:
        size = build.smaller(*[build.pure("size", [x], "int64") for x in (y, seed)])
        region = "shadow", sweep.active.memory.region(y)
        build.loop(size, [], lambda i: build.effect("add_to", [shadow(y), i, build.load(seed, i)], info=region))
