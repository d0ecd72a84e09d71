"""Ends a rank that is waiting for MPI to start, if another rank on its host has exited.

MPICH's `mpiexec` does not notice a rank that exits before it joins, and the others hold the GIL while they wait. So
this file runs as a process of its own, which counts the launcher's children. It imports nothing of the package.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_LAUNCHER = "hydra_pmi_proxy"
_PATIENCE = 2.0  # seconds, in which the launcher has long since started every rank


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Run the lookout process during the block, on Linux, if this host has several ranks."""
    ranks = os.environ.get("MPI_LOCALNRANKS", "1")
    if sys.platform != "linux" or ranks == "1":
        yield
        return
    with subprocess.Popen([sys.executable, "-I", "-S", __file__, str(os.getpid()), ranks], stdin=subprocess.PIPE):
        yield


def _status(pid: int) -> tuple[str, str, int]:
    """A process's name, its state and its parent."""
    name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(")")
    state, parent = rest.split()[:2]
    return name, state, int(parent)


def _living_children(pid: int) -> int:
    living = 0
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with contextlib.suppress(OSError):  # it has just gone
            living += _status(int(child))[1] != "Z"
    return living


def _watch(rank: int, expected: int) -> None:
    """Kill the rank if its launcher has fewer than `expected` children. Stop when the rank closes our input."""
    launcher = rank
    while _status(launcher)[0] != _LAUNCHER:
        launcher = _status(launcher)[2]
    while not select.select([sys.stdin], [], [], _PATIENCE)[0]:
        if (living := _living_children(launcher)) < expected:
            gone = f"{expected - living} of this host's {expected} ranks"
            print(f"numbagrad: {gone} exited before init_process_group, so the job cannot start", file=sys.stderr)
            os.kill(rank, signal.SIGKILL)  # which `mpiexec` does notice
            return


if __name__ == "__main__":
    with contextlib.suppress(FileNotFoundError, KeyboardInterrupt):  # under another launcher, the timeout remains
        _watch(*map(int, sys.argv[1:]))
