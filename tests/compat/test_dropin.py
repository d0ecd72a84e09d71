"""Programs written for PyTorch, run as they are."""

import pickle
import re
import runpy
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import numbagrad
from tests.oracle import agree

PROGRAMS = Path(__file__).parent / "programs"


def run(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "numbagrad", *map(str, arguments)], capture_output=True, text=True, timeout=600
    )


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", text)]


def write_digits(folder, count):
    raw, rng = folder / "MNIST" / "raw", np.random.default_rng(0)
    raw.mkdir(parents=True)
    labels = rng.integers(0, 10, count, "uint8")
    images = rng.integers(0, 60, (count, 28, 28), "uint8")
    images[np.arange(count), 2 * labels + 4] = 255
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 0x803, count, 28, 28) + images.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 0x801, count) + labels.tobytes())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["ppo", "vae", "lbfgs", "diffusion", "mnist", "ode", "rearranging"])
def test_a_program_prints_what_it_does_on_pytorch(name, tmp_path, monkeypatch, capsys, torchvision):
    write_digits(tmp_path, 80)
    arguments = [str(PROGRAMS / f"{name}.py"), "2", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", arguments)
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    finally:
        torch.set_default_dtype(torch.float32)
    expected, ours = numbers(capsys.readouterr().out), run(*arguments)
    assert ours.returncode == 0, ours.stderr
    assert expected
    assert numbers(ours.stdout) == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_workers_get_the_alias_too():
    done = run(PROGRAMS / "workers.py", "-m", "a b")
    first, second, *workers = done.stdout.splitlines() or [done.stderr]
    assert (done.returncode, first, second) == (3, "['-m', 'a b'] True", "tensor([1., 2.])"), done.stderr
    assert set(workers) == {"numbagrad [0, 1]"}


def test_a_module_runs():
    assert (
        "torch 2.13.0+numbagrad"
        in run("-m", "timeit", "-n1", "import torch; print(torch.__name__, torch.__version__)").stdout
    )


def test_our_own_vision_serves_where_torchvision_is_not_installed(tmp_path):
    code = """if True:
        import sys, numbagrad.compat.dropin
        sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
        numbagrad.compat.dropin.install()
        from torchvision.ops import nms
        print(nms.__module__)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "numbagrad.vision.ops\n"


def test_a_script_imports_its_neighbours_and_its_errors_show(tmp_path):
    (tmp_path / "helper.py").write_text("import torch.nonsense")
    (tmp_path / "main.py").write_text("import helper")
    done = run(tmp_path / "main.py")
    assert done.returncode == 1
    assert "No module named 'torch.nonsense'" in done.stderr


def test_a_missing_script_is_named():
    assert "can't open file 'absent.py'" in run("absent.py").stderr


def fail(index):
    raise KeyError(f"rank {index}")


def test_spawn_reports_a_failure():
    with pytest.raises(numbagrad.multiprocessing.ProcessRaisedException, match="KeyError: 'rank 0'"):
        numbagrad.multiprocessing.spawn(fail, start_method="fork")


def test_accelerators_are_absent():
    def program(lib):
        with warnings.catch_warnings(action="ignore"), lib.autocast("cuda"):
            scaler = lib.cuda.amp.GradScaler()
        found = [lib.cuda.is_available(), lib.cuda.device_count(), lib.accelerator.is_available(), lib.ones(1).is_cuda]
        return found, lib.backends.mps.is_available(), scaler.is_enabled(), scaler.get_scale()

    agree(program)


def test_a_cpu_grad_scaler_skips_overflows():
    def program(lib):
        weight = lib.ones(2, requires_grad=True)
        optimizer, scaler = lib.optim.SGD([weight], 0.1), lib.amp.GradScaler("cpu", growth_interval=2)
        for factor in (1, 1e38, 1, 1, 1):
            optimizer.zero_grad()
            scaler.scale((weight * weight).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        return weight, scaler.state_dict()

    agree(program)


def test_libraries_find_what_they_probe_for(tmp_path):
    (tmp_path / "main.py").write_text(
        "import importlib.metadata, safetensors.torch, torch\n"
        "from torch.utils.data._utils.collate import default_collate\n"
        "saved = safetensors.torch.load(safetensors.torch.save({'x': default_collate([1, 2])}))\n"
        "print(importlib.metadata.version('torch') == torch.__version__, hasattr(torch, 'quantize_per_tensor'), saved)"
    )
    done = run(tmp_path / "main.py")
    assert done.stdout == "True False {'x': tensor([1, 2])}\n", done.stderr


def test_a_tensors_module_is_torch_but_its_pickle_opens_without_the_runner(tmp_path):
    (tmp_path / "main.py").write_text(
        "import pathlib, pickle, sys, torch\n"
        "values = [torch.ones(1), torch.nn.Parameter(torch.zeros(1))]\n"
        "pathlib.Path(sys.argv[0]).with_name('values').write_bytes(pickle.dumps(values))\n"
        "print(*[type(x).__module__ for x in values])"
    )
    done = run(tmp_path / "main.py")
    assert done.stdout == "torch torch.nn.parameter\n", done.stderr
    loaded = pickle.loads((tmp_path / "values").read_bytes())
    assert [(type(x), x.item()) for x in loaded] == [(numbagrad.Tensor, 1), (numbagrad.nn.Parameter, 0)]
