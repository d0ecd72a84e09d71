"""Writers of event files."""

import atexit
import os
import socket
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsInt

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from numbagrad.nn.modules.module import Module
from numbagrad.utils.tensorboard import arrays, graph, projector, summary
from numbagrad.utils.tensorboard.arrays import Values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Step = SupportsInt | None
Folder = str | os.PathLike[str]
Time = float | None  # in seconds since 1970. None is now


class FileWriter:
    """Adds events to a new file in a folder, from a thread of its own."""

    def __init__(
        self, log_dir: Folder, max_queue: int = 10, flush_secs: float = 120, filename_suffix: str = ""
    ) -> None:
        self._settings = str(log_dir), max_queue, flush_secs, filename_suffix
        self.reopen()

    def reopen(self) -> None:
        """Start a new file, as is needed after `close`."""
        self.event_writer, self._process = EventFileWriter(*self._settings), os.getpid()
        atexit.register(self._close_at_exit)

    def _close_at_exit(self) -> None:
        """The thread is a daemon, and would die with events in its queue. A forked child has no such thread."""
        if self._process == os.getpid():
            self.event_writer.close()

    def get_logdir(self) -> str:
        """The folder that holds the file."""
        return self.event_writer.get_logdir()

    def add_event(self, event: Event, step: Step = None, walltime: Time = None) -> None:
        """Queue an `Event` message, stamped with the step and with `walltime`, which by default is now."""
        event.wall_time = time.time() if walltime is None else walltime
        if step is not None:
            event.step = int(step)
        self.event_writer.add_event(event)

    def add_summary(self, summary: Summary, global_step: Step = None, walltime: Time = None) -> None:
        """Queue a `Summary` message, such as the functions of `summary` make."""
        self.add_event(Event(summary=summary), global_step, walltime)

    def flush(self) -> None:
        """Wait until every queued event is in the file."""
        self.event_writer.flush()

    def close(self) -> None:
        """Write what is queued, and close the file."""
        atexit.unregister(self._close_at_exit)
        self.event_writer.close()


def _default_bins() -> list[float]:
    """Edges that grow by a tenth from 1e-12 to 1e20, on both sides of zero."""
    edges = [1e-12]
    while edges[-1] * 1.1 < 1e20:
        edges.append(edges[-1] * 1.1)
    return [*(-edge for edge in reversed(edges)), 0, *edges]


class SummaryWriter:
    """Logs values for TensorBoard in `log_dir`, which by default is `runs/TIME_HOST` followed by `comment`.

    Events wait in a queue of `max_queue`, and the file is flushed every `flush_secs`. `purge_step` hides what an
    earlier run in the same folder logged from that step on.

    In the `add_` methods, `tag` names the chart, `global_step` is the position along its x axis, and `walltime` is in
    seconds since 1970, by default now. Values may be tensors, arrays or numbers.
    """

    def __init__(
        self, log_dir: Folder | None = None, comment: str = "", purge_step: int | None = None, max_queue: int = 10,
        flush_secs: float = 120, filename_suffix: str = "",
    ) -> None:  # fmt: skip
        self.log_dir = log_dir or os.path.join(
            "runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        )
        self.purge_step, self.max_queue, self.flush_secs = purge_step, max_queue, flush_secs
        self.filename_suffix, self.default_bins = filename_suffix, _default_bins()
        self.file_writer: Any = None
        self.all_writers: Any = None
        self._projector_config = ProjectorConfig()
        self._get_file_writer()

    def _get_file_writer(self) -> FileWriter:
        """The main folder's writer. Logging after `close` starts a new one."""
        if self.file_writer is None:
            self.file_writer = FileWriter(self.log_dir, self.max_queue, self.flush_secs, self.filename_suffix)
            self.all_writers = {self.file_writer.get_logdir(): self.file_writer}
            if self.purge_step is not None:
                for event in (Event(file_version="brain.Event:2"), Event(session_log={"status": SessionLog.START})):
                    self.file_writer.add_event(event, self.purge_step)
                self.purge_step = None
        return self.file_writer

    def __log(self, message: Summary, global_step: Step = None, walltime: Time = None) -> None:
        self._get_file_writer().add_summary(message, global_step, walltime)

    def get_logdir(self) -> Folder:
        """The folder that this writer logs to."""
        return self.log_dir

    def add_scalar(
        self, tag: str, scalar_value: Values, global_step: Step = None, walltime: Time = None, new_style: bool = False,
        double_precision: bool = False,
    ) -> None:  # fmt: skip
        """Log a point on a curve. `new_style` stores it as a tensor, which alone can hold `double_precision`."""
        message = summary.scalar(tag, scalar_value, new_style=new_style, double_precision=double_precision)
        self.__log(message, global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Values], global_step: Step = None, walltime: Time = None
    ) -> None:
        """Points on several curves of one chart. Each curve is a run, with a folder of its own."""
        root, walltime = self._get_file_writer().get_logdir(), time.time() if walltime is None else walltime
        for tag, value in tag_scalar_dict.items():
            if (folder := f"{root}/{main_tag.replace('/', '_')}_{tag}") not in self.all_writers:
                self.all_writers[folder] = FileWriter(folder, self.max_queue, self.flush_secs, self.filename_suffix)
            self.all_writers[folder].add_summary(summary.scalar(main_tag, value), global_step, walltime)

    def add_tensor(self, tag: str, tensor: Values, global_step: Step = None, walltime: Time = None) -> None:
        """Log a whole tensor, with its shape and dtype."""
        self.__log(summary.tensor_proto(tag, tensor), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None) -> None:
        """Log a text, which TensorBoard renders as Markdown."""
        self.__log(summary.text(tag, text_string), global_step, walltime)

    def add_hparams(
        self, hparam_dict: Mapping[str, object], metric_dict: Mapping[str, Values],
        hparam_domain_discrete: Mapping[str, list[Any]] | None = None, run_name: str | None = None,
        global_step: Step = None,
    ) -> None:  # fmt: skip
        """A row in the table of experiments, as a run in the folder `run_name`, which by default is the time."""
        messages = summary.hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        with SummaryWriter(os.path.join(self._get_file_writer().get_logdir(), run_name or str(time.time()))) as run:
            for message in messages:
                run.__log(message, global_step)
            for name, value in metric_dict.items():
                run.add_scalar(name, value, global_step)

    def add_histogram(
        self, tag: str, values: Values, global_step: Step = None, bins: summary.Bins = "tensorflow",
        walltime: Time = None, max_bins: int | None = None,
    ) -> None:  # fmt: skip
        """Log how values are spread. `bins` is "tensorflow" for `default_bins`, or else is as for `numpy.histogram`."""
        bins = self.default_bins if isinstance(bins, str) and bins == "tensorflow" else bins
        self.__log(summary.histogram(tag, values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self, tag: str, min: float, max: float, num: int, sum: float, sum_squares: float,
        bucket_limits: Sequence[float], bucket_counts: Sequence[float], global_step: Step = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """A histogram that is already counted. Each limit is its bucket's right edge."""
        if len(bucket_limits) != len(bucket_counts):
            raise ValueError(f"there are {len(bucket_limits)} bucket_limits, but {len(bucket_counts)} bucket_counts")
        message = summary.histogram_raw(tag, min, max, num, sum, sum_squares, bucket_limits, bucket_counts)
        self.__log(message, global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Values, global_step: Step = None, walltime: Time = None, dataformats: str = "CHW"
    ) -> None:
        """Log an image of uint8, or of numbers from 0 to 1. `dataformats` names its axes, such as "HWC" or "HW"."""
        self.__log(summary.image(tag, img_tensor, dataformats=dataformats), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Values, global_step: Step = None, walltime: Time = None, dataformats: str = "NCHW"
    ) -> None:
        """Log a batch of images, as a grid with up to 8 in a row. Values and `dataformats` are as for `add_image`."""
        self.__log(summary.image(tag, img_tensor, dataformats=dataformats), global_step, walltime)

    def add_image_with_boxes(
        self, tag: str, img_tensor: Values, box_tensor: Any, global_step: Step = None, walltime: Time = None,
        rescale: float = 1, dataformats: str = "CHW", labels: str | Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        """An image with an outline for each row of left, top, right and bottom."""
        labels = [labels] if isinstance(labels, str) else labels
        if labels is not None and len(labels) != len(box_tensor):
            raise ValueError(f"there are {len(labels)} labels, but {len(box_tensor)} boxes")
        self.__log(
            summary.image_boxes(tag, img_tensor, box_tensor, rescale, dataformats, labels), global_step, walltime
        )

    def add_figure(
        self,
        tag: str,
        figure: "Figure | list[Figure]",
        global_step: Step = None,
        close: bool = True,
        walltime: Time = None,
    ) -> None:
        """A matplotlib figure, or a list of them, as an image."""
        pixels = np.stack([arrays.rendered(each, close) for each in (figure if isinstance(figure, list) else [figure])])
        self.__log(summary.image(tag, pixels, dataformats="NHWC"), global_step, walltime)

    def add_video(
        self, tag: str, vid_tensor: Values, global_step: Step = None, fps: float = 4, walltime: Time = None
    ) -> None:
        """Log clips of (batch, time, channels, height, width), side by side in an animated GIF."""
        self.__log(summary.video(tag, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self, tag: str, snd_tensor: Values, global_step: Step = None, sample_rate: int = 44100, walltime: Time = None
    ) -> None:
        """One channel of samples between -1 and 1."""
        self.__log(summary.audio(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_pr_curve(
        self, tag: str, labels: Values, predictions: Values, global_step: Step = None, num_thresholds: int = 127,
        weights: Values | None = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """Precision against recall, for labels of 0 or 1 and predicted probabilities."""
        self.__log(summary.pr_curve(tag, labels, predictions, num_thresholds, weights), global_step, walltime)

    def add_pr_curve_raw(
        self, tag: str, true_positive_counts: Values, false_positive_counts: Values, true_negative_counts: Values,
        false_negative_counts: Values, precision: Values, recall: Values, global_step: Step = None,
        num_thresholds: int = 127, weights: Values | None = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """A curve that is already counted, so that, as in PyTorch, there is nothing left for `weights` to weigh."""
        counts = true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts
        self.__log(summary.pr_curve_raw(tag, *counts, precision, recall, num_thresholds), global_step, walltime)

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[str | Sequence[str]]]]) -> None:
        """Charts of scalars that are logged elsewhere: `{category: {title: ["Multiline" or "Margin", tags]}}`."""
        self.__log(summary.custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """One chart of several scalars."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """One chart of a scalar, in a band between two others."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_mesh(
        self, tag: str, vertices: Values, colors: Values | None = None, faces: Values | None = None,
        config_dict: Mapping[str, object] | None = None, global_step: Step = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """Log meshes, or without `faces` clouds of points. Each of the three parts is (batch, count, 3)."""
        self.__log(summary.mesh(tag, vertices, colors, faces, config_dict), global_step, walltime)

    def add_embedding(
        self, mat: Values, metadata: Any = None, label_img: Values | None = None, global_step: Step = None,
        tag: str = "default", metadata_header: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        """The rows of `mat` for the projector, each with an optional label and image."""
        folder, step = self._get_file_writer().get_logdir(), int(global_step or 0)
        projector.add_embedding(folder, self._projector_config, tag, step, mat, metadata, metadata_header, label_img)

    def add_graph(
        self, model: Module, input_to_model: object = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Run the model once, and log the ops that autograd records. `use_strict_trace` changes nothing."""
        drawn = graph.graph_of(model, () if input_to_model is None else input_to_model)
        if verbose:
            print(drawn)
        self._get_file_writer().add_event(Event(graph_def=drawn.SerializeToString()))

    def add_onnx_graph(self, prototxt: object) -> None:
        """Raises NotImplementedError, as ONNX is not supported."""
        raise NotImplementedError("add_onnx_graph is not available: numbagrad does not support ONNX")

    def flush(self) -> None:
        """Wait until all that was logged is in the files."""
        for writer in (self.all_writers or {}).values():
            writer.flush()

    def close(self) -> None:
        """Write what is queued, and close the files. Logging again starts a new one."""
        for writer in (self.all_writers or {}).values():
            writer.close()
        self.file_writer = self.all_writers = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
