"""Jobs on popular libraries, unmodified, beside PyTorch. A ratio above 1 means that numbagrad is faster.

Each job runs in two processes in turn, one of them under `python -m numbagrad`. Its first results must agree. A time is
the best of the later runs, and leaves out imports and loading the model.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.jobs import all_jobs, import_torchvision

TOLERANCE = 2e-3  # of a tensor's largest value. Results come after several steps of training


def plain(value):
    """Tensors become lists, in a dict that tells them from lists of separate results."""
    if hasattr(value, "tolist"):
        return {"array": value.tolist()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def serve(name, repeats, path):
    import torch

    if "numbagrad" not in torch.__version__:
        import_torchvision()
    torch.manual_seed(0)
    work, times = all_jobs()[name](), []
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    results = plain(work())
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    Path(path).write_text(json.dumps({"results": results, "seconds": min(times, default=None)}))


def run(name, is_ours, repeats=0):
    """What a job gives in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *["-m", "numbagrad"] * is_ours, "-m", "benchmarks.libraries", name]
        command += ["--repeats", str(repeats), "--serve", f"{folder}/out"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
        if done.returncode:
            raise RuntimeError(f"{name} failed:\n{done.stderr[-4000:]}")
        return json.loads(Path(folder, "out").read_text())


def assert_agree(ours, theirs):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_agree(*pair)
        return
    ours, theirs = (np.array(x["array"] if isinstance(x, dict) else x) for x in (ours, theirs))
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * np.abs(theirs).max(), strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(all_jobs()), help=f"any of {', '.join(all_jobs())}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options, ratios = parser.parse_args(), []
    if options.serve:
        return serve(options.jobs[0], options.repeats, options.serve)
    for name in options.jobs:
        ours, theirs = (run(name, is_ours, options.repeats) for is_ours in (True, False))
        assert_agree(ours["results"], theirs["results"])
        ratios.append(theirs["seconds"] / ours["seconds"])
        print(f"{name:24}{ours['seconds']:8.3f} s{theirs['seconds']:8.3f} s{ratios[-1]:7.2f}x", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
