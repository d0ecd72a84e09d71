"""Other CPUs and systems, as far as this one can stand in for them."""

import pickle
import shutil
import subprocess

import pytest

import numbagrad as ng
from numbagrad.runtime import host
from tests.runtime import layers
from tests.runtime.children import ROOT, calling, environment, finish, in_child, python, start

on_x86 = pytest.mark.skipif(not host.IS_X86, reason="compiles for other x86-64 levels")
QUICK = ["product", "maths"]


def save_outcomes(path, names, dtypes):
    outcomes = {(name, dtype): layers.outcome(ng, name, dtype) for name in names for dtype in dtypes}
    with open(path, "wb") as file:
        pickle.dump(outcomes, file)
    print(host.VECTOR_BYTES)


def assert_outcomes_are_right(path):
    import torch

    from tests.oracle import assert_same

    for (name, dtype), outcome in pickle.loads(path.read_bytes()).items():
        print(name, dtype)
        assert_same(outcome, layers.outcome(torch, name, dtype))


@on_x86
@pytest.mark.parametrize(
    "names, dtypes",
    [(QUICK, ["float32"]), pytest.param(layers.NAMES, ["float32", "float64"], marks=pytest.mark.slow)],
    ids=["quick", "full"],
)
@pytest.mark.parametrize("level, width", [("x86-64", 16), ("x86-64-v3", 32), ("x86-64-v4", 64)])
def test_each_vector_width(level, width, names, dtypes, tmp_path):
    if width >= host.VECTOR_BYTES:
        pytest.skip("the host's own width has all the other tests, and a greater one cannot run")
    assert in_child(save_outcomes, str(tmp_path / "out"), names, dtypes, NUMBAGRAD_CPU=level) == str(width)
    assert_outcomes_are_right(tmp_path / "out")


def use_what_old_cpus_lack():
    """LLVM turns these into calls to a support library, which the process may not have, if it is left to."""
    x = ng.tensor([0.5, 1.5, -2.5, 70000.0] * 5)
    assert x.half().float().tolist()[:4] == [0.5, 1.5, -2.5, float("inf")]
    assert x.double().half().double().tolist()[:3] == x.bfloat16().float().tolist()[:3] == [0.5, 1.5, -2.5]
    assert x.round().tolist()[:3] == [0, 2, -2]
    assert (x.floor() + x.trunc()).tolist()[:3] == [0, 2, -5]


@on_x86
def test_a_cpu_without_rounding_or_half_precision_instructions():
    in_child(use_what_old_cpus_lack, NUMBAGRAD_CPU="x86-64")


def test_an_unknown_level_is_refused():
    child = start("import numbagrad", NUMBAGRAD_CPU="z80")
    assert "NUMBAGRAD_CPU must be" in child.communicate()[1]
    assert child.returncode == 1


@on_x86
@pytest.mark.slow
def test_arm(tmp_path):
    """Everything compiles for Arm; and its tiles, 32 registers of 16 bytes, give the right results when run here."""
    code = "from tests.runtime import arm; arm.main()"
    finish(start(code, tmp_path / "out", NUMBAGRAD_CACHE_DIR=tmp_path / "cache"))
    assert_outcomes_are_right(tmp_path / "out")


def on_real_arm(path):
    """Every family of kernels, a compiled step, and the derivative of some Numba code."""
    assert not host.IS_X86
    save_outcomes(path, layers.NAMES, ["float32"])
    use_what_old_cpus_lack()
    compiled, x = ng.compile(lambda x: (x.softmax(1) @ x.T).sum(), fullgraph=True), ng.ones(300, 300)
    assert [compiled(x).item() for _ in range(4)] == pytest.approx([90000] * 4, rel=1e-4)
    slope = ng.custom.value_and_grad(lambda x: ((x[1:] - x[:-1]) ** 2).sum())(ng.arange(40.0).double().numpy())[1]
    assert slope.tolist() == [-2, *[0] * 38, 2]


@on_x86
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("apt-get"), reason="takes Python for Arm, and qemu, from Debian")
def test_arm_under_qemu(tmp_path):
    """An x86 host does not show Arm's weaker ordering of memory."""
    command = [ROOT / "tools/arm_python.sh", tmp_path / "arm", "-c", calling(on_real_arm, str(tmp_path / "out"))]
    subprocess.run(command, env=environment(NUMBAGRAD_CACHE_DIR=tmp_path / "cache", NUMBAGRAD_CPU=None), check=True)
    assert_outcomes_are_right(tmp_path / "out")


def test_a_system_without_posix_extras():
    code = """
        import os, sys
        for name in ("fork", "register_at_fork", "sched_getaffinity", "getuid"):
            vars(os).pop(name, None)
        sys.modules["fcntl"] = sys.modules["resource"] = sys.modules["pwd"] = None
        import numbagrad as ng
        import numbagrad.compiler, numbagrad.optim, numbagrad.serialization, numbagrad.tools.cli, numbagrad.utils.data
        print(ng.ones(1 << 20).sum().item())
    """
    assert float(python(code)) == 1 << 20
