"""The writer leaves the same files and events as PyTorch's."""

import inspect
import io
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch.utils.tensorboard
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.util.tensor_util import make_ndarray

import numbagrad
from numbagrad.utils.tensorboard import SummaryWriter
from tests.oracle import both_raise, normal


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data))).tolist()


def events_in(path):
    """Without their times, and with what has more than one encoding decoded."""
    for event in LegacyEventFileLoader(str(path)).Load():
        event.wall_time, decoded = event.wall_time if event.wall_time < 100 else 0, []
        for value in event.summary.value:
            if value.HasField("image"):
                decoded.append(pixels(value.image.encoded_image_string))
                value.image.ClearField("encoded_image_string")
            elif value.metadata.plugin_data.plugin_name == "hparams":
                decoded.append(HParamsPluginData.FromString(value.metadata.plugin_data.content))
                value.metadata.plugin_data.ClearField("content")
            elif value.metadata.plugin_data.plugin_name == "tensor":
                decoded.append(make_ndarray(value.tensor).tolist())
                value.ClearField("tensor")
        yield event, decoded


def contents(folder):
    found = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        if "tfevents" in path.name:
            found.setdefault(path.parent.relative_to(folder), []).extend(events_in(path))
        else:
            found[path.relative_to(folder)] = pixels(path.read_bytes()) if path.suffix == ".png" else path.read_text()
    return found


def figure():
    made = Figure((1, 1), dpi=30)
    made.add_subplot().plot([1, 3, 2])
    return made


def picture(t, *shape):
    return normal(t, *shape) / 3 + 0.5


COUNTS = [np.array(row) for row in ([3, 1], [2, 0], [0, 2], [0, 2], [0.6, 1], [1, 0.3])]
LOGS = {
    "scalar": lambda t, w: w.add_scalar("loss (train)/é #1", normal(t, 1, 1, requires_grad=True), t.tensor(7), 12.5),
    "numbers": lambda t, w: [w.add_scalar("a", x) for x in (1, True, np.float32(0.1), t.ones(()).bfloat16())],
    "new style": lambda t, w: [w.add_scalar("a", 0.1, 1, None, True, double) for double in (False, True)],
    "scalars": lambda t, w: [w.add_scalars("a/b", {"x": step, "y": t.ones(())}, step) for step in range(2)],
    "tensor": lambda t, w: [w.add_tensor("a", x, 1) for x in (normal(t, 2, 3), t.arange(3))],
    "text": lambda t, w: w.add_text("notes", "*é*", 2),
    "histogram": lambda t, w: [w.add_histogram("a", t.arange(-9.0, 30) ** 3, 1, b) for b in ("tensorflow", "auto", 7)],
    "merged histogram": lambda t, w: w.add_histogram("a", t.arange(9), bins=np.arange(-5, 15), max_bins=3),
    "raw histogram": lambda t, w: w.add_histogram_raw("a", 0, 2, 3, 3, 5, [1, 2], [2, 1], 4),
    "image": lambda t, w: [w.add_image("a", picture(t, channels, 4, 5), 1) for channels in (1, 3, 4)],
    "bytes": lambda t, w: w.add_image("a", t.arange(24).byte().view(2, 4, 3), dataformats="HWC"),
    "plain image": lambda t, w: w.add_image("a", picture(t, 4, 5).numpy(), dataformats="WH"),
    "images": lambda t, w: [w.add_images("a", picture(t, count, 1, 2, 3)) for count in (3, 11)],
    "boxes": lambda t, w: w.add_image_with_boxes("a", picture(t, 3, 9, 9), t.tensor([[1.0, 2, 6, 7]]), rescale=2),
    "figures": lambda t, w: (w.add_figure("a", figure()), w.add_figure("b", [figure(), figure()], 3)),
    "audio": lambda t, w: w.add_audio("a", normal(t, 1, 50).tanh(), 1, 8000),
    "hparams": lambda t, w: w.add_hparams(
        {"lr": 0.1, "net": "mlp", "bias": True, "none": None, "size": t.ones(1)},
        {"top/1": 0.9}, {"net": ["mlp", "cnn"]}, "run", 3
    ),
    "pr curve": lambda t, w: [
        w.add_pr_curve("a", normal(t, 99) > 0, normal(t, 99, seed=1).sigmoid(), 1, count, weights)
        for count, weights in ((500, None), (5, np.arange(99.0)))
    ],
    "raw pr curve": lambda t, w: w.add_pr_curve_raw("a", *COUNTS, 1, 2),
    "custom scalars": lambda t, w: (
        w.add_custom_scalars({"c": {"lines": ["Multiline", ["a", "b"]], "band": ["Margin", ["a", "b", "c"]]}}),
        w.add_custom_scalars_multilinechart(["a"]),
        w.add_custom_scalars_marginchart(["a", "b", "c"], "x", "y"),
    ),
    "mesh": lambda t, w: w.add_mesh("a", normal(t, 1, 3, 3), faces=t.tensor([[[0, 1, 2]]]), config_dict={"b": 1}),
    "embeddings": lambda t, w: (
        w.add_embedding(normal(t, 5, 2), list("abcde"), picture(t, 5, 1, 3, 3), 7, "a/b%"),
        w.add_embedding(normal(t, 2, 2), [["a", 1], ["b", 2]], metadata_header=["name", "size"]),
    ),
    "after closing": lambda t, w: (w.close(), w.close(), w.flush(), w.add_scalar("a", 1)),
}  # fmt: skip


@pytest.mark.parametrize("name", LOGS)
def test_same_files_as_pytorch(name, tmp_path):
    for library in (numbagrad, torch):
        with library.utils.tensorboard.SummaryWriter(tmp_path / library.__name__, purge_step=1) as writer:
            LOGS[name](library, writer)
    assert contents(tmp_path / "numbagrad") == contents(tmp_path / "torch")


def test_signatures():
    for name, theirs in inspect.getmembers(torch.utils.tensorboard.SummaryWriter, inspect.isfunction):
        if name.startswith("_") and name != "__init__":
            continue
        ours, theirs = (inspect.signature(f).parameters.values() for f in (getattr(SummaryWriter, name), theirs))
        assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


@pytest.mark.parametrize(
    "log",
    [
        lambda t, w: w.add_scalar("a", t.ones(2)),
        lambda t, w: w.add_histogram("a", t.ones(0)),
        lambda t, w: w.add_histogram("a", t.full((2,), t.nan)),
        lambda t, w: w.add_image("a", t.ones(2, 2)),
        lambda t, w: w.add_hparams({"a": [1]}, {}),
        lambda t, w: w.add_hparams({"a": 1}, {}, {"a": ["one"]}),
        lambda t, w: w.add_embedding(t.ones(2, 2), ["a"]),
        lambda t, w: w.add_audio("a", t.ones(2, 9)),
    ],
)
def test_errors(log, tmp_path):
    def run(library):
        with library.utils.tensorboard.SummaryWriter(tmp_path) as writer:
            log(library, writer)

    both_raise(run)


def test_default_folder_and_flush(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SummaryWriter(comment="-tried", filename_suffix=".mine") as writer:
        writer.add_scalar("a", 2, 3)
        writer.flush()
        assert re.fullmatch(r"runs/\w{3}\d\d_\d\d-\d\d-\d\d_.+-tried", writer.get_logdir())
        assert os.listdir(writer.log_dir)[0].endswith(".mine")
        assert [(e.step, e.value) for e in EventAccumulator(writer.log_dir).Reload().Scalars("a")] == [(3, 2)]


def test_nothing_is_lost_by_a_program_that_does_not_close(tmp_path):
    program = f"""
from numbagrad.utils.tensorboard import SummaryWriter
writer = SummaryWriter({str(tmp_path)!r}, max_queue=500)
for step in range(500):
    writer.add_scalar("a", step, step)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert len(EventAccumulator(str(tmp_path)).Reload().Scalars("a")) == 500


def test_video_and_labelled_boxes(tmp_path):
    clips = numbagrad.arange(3).view(1, 3, 1, 1, 1).expand(2, 3, 1, 4, 5) / 2
    with SummaryWriter(tmp_path) as writer:
        writer.add_video("clips", clips, fps=5)
        for labels in (None, "cat"):
            writer.add_image_with_boxes("boxes", np.ones((3, 40, 40)), np.array([[2, 2, 38, 38]]), labels=labels)
    log = EventAccumulator(str(tmp_path)).Reload()
    film = Image.open(io.BytesIO(log.Images("clips")[0].encoded_image_string))
    assert (film.n_frames, film.size, film.info["duration"]) == (3, (10, 4), 200)
    bare, labelled = (np.array(pixels(image.encoded_image_string)) for image in log.Images("boxes"))
    assert bare[..., 0].min() == 255 and labelled[..., 0].min() < 100  # only the text is dark


def test_graph(tmp_path):
    nn = numbagrad.nn
    model = nn.Sequential(
        nn.ReLU(inplace=True), nn.Linear(2, 3), nn.BatchNorm1d(3).eval(), nn.BatchNorm1d(3), nn.Tanh()
    )
    with SummaryWriter(tmp_path) as writer:
        writer.add_graph(model, normal(numbagrad, 4, 2))
    nodes = {node.name: node for node in EventAccumulator(str(tmp_path)).Reload().Graph().node}

    def ancestors(name):
        return {name}.union(*map(ancestors, nodes[name].input))

    assert ancestors("output/0") == set(nodes) >= {"input/0", "Sequential/1/weight"}
    assert nodes["output/0"].input[0].startswith("Sequential/4/tanh")
    assert [layer.training for layer in model[2:4]] == [False, True] and model[3].num_batches_tracked == 0


def test_it_asks_for_tensorboard_and_not_for_pytorch():
    program = "import sys; sys.modules['{}'] = None; import numbagrad.utils.tensorboard"
    without = {
        name: subprocess.run([sys.executable, "-c", program.format(name)], capture_output=True, text=True)
        for name in ("tensorboard", "torch")
    }
    assert "pip install tensorboard" in without["tensorboard"].stderr and without["torch"].returncode == 0
