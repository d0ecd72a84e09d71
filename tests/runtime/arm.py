"""A program that compiles the runtime and the kernels for 64-bit Arm. It needs an empty cache of its own.

Each kernel is generated for Arm's registers and turned into Arm code, and then also into this CPU's, which runs.
"""

import importlib.abc
import importlib.machinery
import re
import sys

import llvmlite.binding as llvm

TRIPLE, EM_AARCH64 = "aarch64-unknown-linux-gnu", 183
ENTRY_POINTS = (
    "aliases.adopt aliases.data callback.call_python dispatch.dispatch dispatch.run exclusive.run_alone "
    "arguments.plain_key denormals.flush execute.execute release.release_idle "
    "guard.first_failure guard.overlaps heap.deallocate heap.export_buffer heap.new_storage pool.work"
)


class ArmHost(importlib.machinery.SourceFileLoader):
    def exec_module(self, host):
        super().exec_module(host)
        host.VECTOR_BYTES, host.VECTOR_REGISTERS, host.HAS_FMA = 16, 32, True
        host.MASKS_ARE_FREE = host.MULTIPLIES_BFLOAT16 = False
        host.TRAITS += ("as on Arm",)


class Finder(importlib.abc.MetaPathFinder):
    """Modules read the host's registers as they are imported, so those must change before any other is."""

    def find_spec(self, name, path, target=None):
        if name != "numbagrad.runtime.host":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = ArmHost(name, spec.origin)
        return spec


def compile_for_arm(text):
    from numbagrad.runtime.host import ARM_CPU, ARM_FEATURES

    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(ARM_CPU, ARM_FEATURES, opt=2, jit=True)
    assert "llvm.x86" not in text
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    assert machine.emit_object(module)[18] == EM_AARCH64
    # Compilers' support routines, such as __truncsfbf2, are not always in the process.
    assembly = machine.emit_assembly(module)
    assert not re.findall(r"\sbl?\s+(__\w+)", assembly)
    assert not re.findall(r"\t(?:cas|ldadd|swp|ldapr|[su]dot)\w*\t", assembly)  # which the first Arm CPUs lack
    return assembly


def check_the_tile():
    """The product's main loop keeps all its sums in NEON's registers."""
    from numbagrad.kernels.gemm.blocking import STEPS, TILE_ROWS, TILE_VECTORS
    from numbagrad.runtime.jit import toolchain
    from numbagrad.runtime.jit.kernel import Kernel

    routine = Kernel("gemm.serial.routine", dtype="float32", stored="float32")
    assembly = compile_for_arm(str(toolchain.link(routine._llvm_ir(None), "product", True)))
    tiles = [body for body in assembly.split("\n.LBB") if body.count("fmla") == STEPS * TILE_ROWS * TILE_VECTORS]
    assert tiles
    for body in tiles:
        assert not re.findall(r"q\d+,.*\[sp", body)


def main():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    sys.meta_path.insert(0, Finder())
    from numbagrad.runtime import host
    from numbagrad.runtime.jit import builtins, toolchain
    from tests.runtime import layers, test_machines

    for path in ("pool.work", "exclusive.run_alone"):
        builtins.native_address(path)
    host.IS_X86 = False  # only now, as those two run here, and have to pause as this CPU does
    machine_code = toolchain.machine_code
    toolchain.machine_code = lambda module: compile_for_arm(str(module)) and machine_code(module)
    test_machines.save_outcomes(sys.argv[1], layers.NAMES, ["float32"])
    test_machines.use_what_old_cpus_lack()
    check_the_tile()

    for name in [name for name in sys.modules if name.startswith("numbagrad.runtime.native")]:
        del sys.modules[name]
    del sys.modules["numbagrad.runtime"].native
    for path in ENTRY_POINTS.split():
        compile_for_arm(builtins.numba_ir(*f"numbagrad.runtime.native.{path}".rsplit(".", 1)))
