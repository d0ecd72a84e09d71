"""Running code in a process of its own, where a crash or a hang is a failed test."""

import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATIENCE = 900  # seconds: a child may have to compile everything that it uses, on a busy machine

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc, resource limits or fork")


def command(code, *arguments):
    return [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code), *map(str, arguments)]


def environment(**changes):
    """Ours, with the checkout importable. None removes a variable."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    merged = os.environ | {"PYTHONPATH": path} | changes
    return {name: str(value) for name, value in merged.items() if value is not None}


def start(code, *arguments, cwd=None, stderr=subprocess.PIPE, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
    return subprocess.Popen(command(code, *arguments), cwd=cwd, env=environment(**variables), text=True, **pipes)


def finish(child, status=0):
    """What it printed."""
    try:
        output, errors = child.communicate(timeout=PATIENCE)
    finally:
        child.kill()
    assert child.returncode == status, f"{output[-1000:]}\n{errors}"
    assert "Exception ignored" not in (errors or ""), errors
    return output.strip()


def python(code, *arguments, **options):
    return finish(start(code, *arguments, **options))


def calling(function, *arguments):
    """Code that calls a test module's function."""
    module = ".".join(Path(inspect.getfile(function)).relative_to(ROOT).with_suffix("").parts)
    return f"import {module} as module; module.{function.__name__}(*{arguments!r})"


def in_child(function, *arguments, **options):
    return python(calling(function, *arguments), **options)


def memory(field="VmRSS"):
    """This process's, in bytes."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def cap_memory(headroom):
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + headroom, resource.RLIM_INFINITY))
