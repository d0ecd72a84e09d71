"""A function's blocks, in Numba's untyped IR, and how they nest. It comes from bytecode, so no source is needed."""

import collections
import functools
import graphlib
import types

from numba.core import analysis, compiler, errors, ir, ir_utils

from numbagrad.custom.programs.code import Place, Unsupported


class Flow:
    """Each block is read at one place: where its only predecessor jumps to it, or else after its dominator.

    `joins[label]` are the blocks to read after that one, and `exits[label]` those to read after the loop it heads.
    """

    def __init__(self, function: types.FunctionType) -> None:
        code = function.__code__
        try:
            self.blocks: dict[int, ir.Block] = compiler.run_frontend(function).blocks
        except (errors.NumbaError, errors.UnsupportedBytecodeError) as error:
            place = Place(code.co_filename, code.co_firstlineno)
            raise Unsupported(f"Numba cannot read {code.co_name}: {str(error).splitlines()[0]}", place) from None
        ir_utils.merge_adjacent_blocks(self.blocks)  # a long loop's header comes in two
        graph, uses = analysis.compute_cfg_from_blocks(self.blocks), analysis.compute_use_defs(self.blocks)
        self.entry: int = graph.entry_point()
        live = analysis.compute_live_map(graph, self.blocks, uses.usemap, uses.defmap)
        # An inner function reads its variables when it is called.
        self.live: dict[int, set[str]] = {label: names | set(code.co_cellvars) for label, names in live.items()}
        self.loops: dict[int, set[int]] = {header: loop.body for header, loop in graph.loops().items()}
        self.assigned = {
            top: {x.target.name for label in body for x in self.blocks[label].find_insts(ir.Assign)}
            for top, body in self.loops.items()
        }
        self.joins: dict[int, list[int]] = collections.defaultdict(list)
        self.exits: dict[int, list[int]] = collections.defaultdict(list)
        dominators = graph.immediate_dominators()
        before = {x: {y for y, _ in graph.predecessors(x)} - self.loops.get(x, set()) for x in dominators}
        for label in graphlib.TopologicalSorter(before).static_order():
            left = [top for top, body in self.loops.items() if dominators[label] in body and label not in body]
            if self.raises(label):
                continue
            if left:
                self.exits[max(left, key=lambda top: len(self.loops[top]))].append(label)
            elif len(before[label]) > 1:
                self.joins[dominators[label]].append(label)
        self.deferred = {label for labels in (*self.joins.values(), *self.exits.values()) for label in labels}
        self.passing = {name for label, block in self.blocks.items() for name in _used_once(block)}
        self.passing -= set().union(*self.live.values())

    def raises(self, label: int) -> bool:
        return isinstance(self.blocks[label].terminator, ir.Raise)

    def iterator(self, header: int) -> str | None:
        """The variable that a `for` loop takes its items from."""
        return next((step.value.name for step in self.blocks[header].find_exprs("iternext")), None)


def _used_once(block: ir.Block) -> list[str]:
    """The temporaries that are named just twice: where they are made, and where they are used."""
    counts = collections.Counter(x.name for statement in block.body for x in statement.list_vars())
    return [name for name, count in counts.items() if count == 2 and name.startswith("$")]


flow_of = functools.lru_cache(maxsize=256)(Flow)
