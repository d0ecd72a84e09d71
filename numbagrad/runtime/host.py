"""What the machine offers: its CPU, its vector registers, its caches and its cores."""

import math
import os
import sys
from pathlib import Path

import llvmlite.binding as llvm

TRIPLE: str = llvm.get_process_triple()
IS_X86 = TRIPLE.startswith("x86_64")
if not (IS_X86 or TRIPLE.startswith(("aarch64", "arm64"))) or "t" in getattr(sys, "abiflags", ""):
    raise ImportError(
        f"numbagrad needs x86-64 or 64-bit Arm, and a Python that has the GIL: not {sys.version}, {TRIPLE}"
    )

# NUMBAGRAD_CPU compiles for an older x86-64 level than the host's, which is how each vector width is tested.
_LEVELS = {"x86-64": "+sse2", "x86-64-v2": "+sse4.2", "x86-64-v3": "+avx,+avx2,+fma"}
_LEVELS["x86-64-v4"] = _LEVELS["x86-64-v3"] + ",+avx512bw"
_offered: str = llvm.get_host_cpu_features().flatten()
_possible = [level for level, needed in _LEVELS.items() if set(needed.split(",")) <= set(_offered.split(","))]
_level = os.environ.get("NUMBAGRAD_CPU")
if _level and _level not in _possible:
    raise ValueError(f"NUMBAGRAD_CPU must be a level that this CPU runs, one of {_possible}, but is {_level!r}")

CPU: str = _level or llvm.get_host_cpu_name()
FEATURES: str = _LEVELS[_level] if _level else _offered

_enabled = set(FEATURES.split(","))
HAS_FMA = not IS_X86 or "+fma" in _enabled
VECTOR_BYTES = 64 if "+avx512bw" in _enabled else 32 if "+avx" in _enabled else 16
VECTOR_REGISTERS = 32 if VECTOR_BYTES == 64 or not IS_X86 else 16
# Without AVX-512, a masked load takes the place of a multiplication, and on AMD's CPUs a masked store takes 12 cycles.
MASKS_ARE_FREE = VECTOR_BYTES == 64
WIDENS_FLOAT16 = not IS_X86 or "+avx2" in _enabled  # F16C came before AVX2
MULTIPLIES_BFLOAT16 = "+avx512bf16" in _enabled


def level_2_bytes(caches: Path) -> int:
    """The size of the second-level cache that Linux lists in a folder, or else a common one."""
    for cache in caches.glob("index*/size"):
        if cache.with_name("level").read_text().strip() == "2":
            return int(cache.read_text().strip().removesuffix("K")) << 10
    return (1024 if VECTOR_REGISTERS == 32 else 512) << 10


LEVEL_2_BYTES = level_2_bytes(Path("/sys/devices/system/cpu/cpu0/cache"))


def default_thread_count() -> int:
    """OMP_NUM_THREADS if it is set, else the cores that affinity and the cgroup's quota allow."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cgroup_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))])


def cgroup_quotas(root: Path, membership: Path) -> list[int]:
    """The quotas of this process's group and of those above it. In a container, the root is its own group."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        lines = []
    unified = version_1 = Path()
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            unified = Path(path.lstrip("/"))
        elif "cpu" in controllers.split(","):
            version_1 = Path(path.lstrip("/"))
    quotas = [_quota(root / group, "cpu.max") for group in (unified, *unified.parents)]
    for group in (version_1, *version_1.parents):
        quotas.append(_quota(root / "cpu" / group, "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return [quota for quota in quotas if quota]


def _quota(group: Path, *files: str) -> int | None:
    """The CPU quota in whole cores, if there is one. The files hold the time allowed, and then its period."""
    try:
        quota, period = (int(word) for name in files for word in (group / name).read_text().split())
    except (OSError, ValueError):
        return None
    return math.ceil(quota / period) if quota > 0 else None
