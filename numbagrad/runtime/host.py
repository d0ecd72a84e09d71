"""What the machine offers: its CPU, its vector registers and its cores."""

import math
import os
from pathlib import Path

import llvmlite.binding as llvm

TRIPLE: str = llvm.get_process_triple()

# NUMBAGRAD_CPU compiles for an older x86-64 level than the host's, which is how each vector width is tested.
_LEVELS = {"x86-64": "", "x86-64-v2": "", "x86-64-v3": "+avx", "x86-64-v4": "+avx,+avx512bw"}
_level = os.environ.get("NUMBAGRAD_CPU")
if _level and _level not in _LEVELS:
    raise ValueError(f"NUMBAGRAD_CPU must be one of {', '.join(_LEVELS)}, but is {_level!r}")

CPU: str = _level or llvm.get_host_cpu_name()
FEATURES: str = _LEVELS[_level] if _level else llvm.get_host_cpu_features().flatten()

_enabled = set(FEATURES.split(","))
IS_X86 = TRIPLE.startswith("x86_64")
HAS_FMA = not IS_X86 or "+fma" in _enabled or CPU in ("x86-64-v3", "x86-64-v4")
VECTOR_BYTES = 64 if "+avx512bw" in _enabled else 32 if "+avx" in _enabled else 16
VECTOR_REGISTERS = 32 if VECTOR_BYTES == 64 or not IS_X86 else 16


def default_thread_count() -> int:
    """OMP_NUM_THREADS if it is set, else the cores that affinity and the cgroup's quota allow."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cgroup_cores(Path("/sys/fs/cgroup")) or cores)


def cgroup_cores(root: Path) -> int | None:
    """The CPU quota under cgroups version 2 or 1, in whole cores, if there is one."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in files for word in (root / name).read_text().split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
