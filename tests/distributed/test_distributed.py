"""Two real MPI ranks on this machine. `ranks.py` has what they run."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import numbagrad

ROOT = Path(__file__).parents[2]


def launch(*arguments, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-n", "2", sys.executable, *arguments]
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment | {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "500"},
    )


def test_two_ranks_train_as_one_process_does_on_the_doubled_batch():
    job = launch(ROOT / "tests/distributed/ranks.py", "working")
    assert job.returncode == 0, job.stderr
    assert "rank 0 passed" in job.stdout and "rank 1 passed" in job.stdout


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("raising", "ZeroDivisionError"),
        ("exiting", "rank 1 has exited"),
        ("killed", "9"),
        ("stuck", "timed out"),
        ("absent", "Timeout"),
        pytest.param("gone", "exited before init", marks=pytest.mark.skipif(sys.platform != "linux", reason="/proc")),
    ],
)
def test_a_dead_rank_ends_the_job(scenario, message):
    job = launch(ROOT / "tests/distributed/ranks.py", scenario)
    assert job.returncode != 0
    assert message in job.stdout + job.stderr


def test_the_documented_program(tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/distributed.md").read_text(), re.DOTALL)
    (tmp_path / "train.py").write_text(program)
    job = launch("train.py", cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert float(job.stdout.split()[-1]) < 1e-3


def test_the_example():
    job = launch(ROOT / "examples/train_mlp.py", "--distributed")
    assert job.returncode == 0, job.stderr
    (accuracy,) = re.findall(r"test accuracy: ([\d.]+)%", job.stdout)
    assert float(accuracy) > 93


def test_without_a_process_group():
    assert numbagrad.distributed.is_available() and not numbagrad.distributed.is_initialized()
    with pytest.raises(ValueError, match="init_process_group"):
        numbagrad.distributed.all_reduce(numbagrad.ones(1))
    with pytest.raises(NotImplementedError, match="nccl"):
        numbagrad.distributed.init_process_group("nccl")
