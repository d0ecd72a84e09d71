"""From LLVM IR to machine code that can be saved and loaded into another process."""

import functools
from collections.abc import Sequence

import llvmlite.binding as llvm
from llvmlite import ir

from numbagrad.runtime import host

ENTRY = "entry"

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def new_machine() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(host.TRIPLE)
    return target.create_target_machine(cpu=host.CPU, features=host.FEATURES, opt=2, jit=True)


_machine = functools.cache(new_machine)


def new_module() -> ir.Module:
    """An empty module that can be linked with Numba's."""
    module = ir.Module()
    module.triple, module.data_layout = host.TRIPLE, str(_machine().target_data)
    return module


def _linked(sources: Sequence[str], symbol: str) -> llvm.ModuleRef:
    """One module that exports only the function called ENTRY, under the name `symbol`."""
    context = llvm.create_context()
    module, *others = (llvm.parse_assembly(source, context) for source in sources)
    for other in others:
        module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        if value.name == ENTRY:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    module.verify()
    return module


def _optimised(module: llvm.ModuleRef, level: int, transform_loops: bool) -> llvm.ModuleRef:
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.loop_unrolling = transform_loops
    tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(_machine(), tuning)
    # Inlining first saves optimising each small function twice, which is a sixth of the time.
    inliner = llvm.create_new_module_pass_manager()
    inliner.add_always_inliner_pass()
    inliner.add_global_dead_code_eliminate_pass()
    inliner.run(module, llvm.create_pass_builder(_machine(), tuning))
    passes.getModulePassManager().run(module, passes)
    return module


def merge(sources: Sequence[str]) -> str:
    """Numba's modules as one, tidied. This drops its error paths, together with the symbols that they need."""
    return str(_optimised(_linked(sources, ENTRY), 1, False))


def link(sources: Sequence[str], symbol: str, transform_loops: bool) -> llvm.ModuleRef:
    """The finished module. Code that is already in vectors compiles faster, and smaller, with its loops left alone."""
    return _optimised(_linked(sources, symbol), 2, transform_loops)


def external_symbols(module: llvm.ModuleRef) -> list[str]:
    declared = (value.name for value in (*module.functions, *module.global_variables) if value.is_declaration)
    return [name for name in declared if not name.startswith("llvm.")]


def machine_code(module: llvm.ModuleRef) -> bytes:
    code: bytes = _machine().emit_object(module)
    return code
