"""The `Summary` messages that TensorBoard's dashboards read, one function for each kind."""

import io
import json
import math
import warnings
import wave
from collections.abc import Mapping, Sequence

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.mesh import metadata as mesh_metadata
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData
from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData
from tensorboard.util.tensor_util import make_tensor_proto

from numbagrad.utils.tensorboard import arrays
from numbagrad.utils.tensorboard.arrays import Array, Values, array_of, number_of
from numbagrad.utils.tensorboard.experiments import hparams as hparams

Bins = int | str | Sequence[float] | Array

_MOST_THRESHOLDS = 127
_GRID_COLUMNS = 8


def _of(tag: str, **fields: object) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, **fields)])


def _for_plugin(tag: str, plugin: str, tensor: TensorProto, content: bytes = b"") -> Summary:
    return _of(tag, tensor=tensor, metadata=SummaryMetadata(plugin_data={"plugin_name": plugin, "content": content}))


def _shape(sizes: Sequence[int]) -> dict[str, list[dict[str, int]]]:
    return {"dim": [{"size": size} for size in sizes]}


def _floats(array: Array) -> TensorProto:
    return TensorProto(dtype="DT_FLOAT", float_val=array.ravel().tolist(), tensor_shape=_shape(array.shape))


def scalar(name: str, tensor: Values, *, new_style: bool = False, double_precision: bool = False) -> Summary:
    """One number. `new_style` stores it as a tensor, which alone can hold `double_precision`."""
    value = number_of(tensor)
    if not new_style:
        return _of(name, simple_value=value)
    if double_precision:
        return _for_plugin(name, "scalars", TensorProto(dtype="DT_DOUBLE", double_val=[value]))
    return _for_plugin(name, "scalars", TensorProto(dtype="DT_FLOAT", float_val=[value]))


def tensor_proto(tag: str, tensor: Values) -> Summary:
    """A whole tensor, with its shape and dtype."""
    return _for_plugin(tag, "tensor", make_tensor_proto(array_of(tensor)))


def text(tag: str, text: str) -> Summary:
    """A text, which TensorBoard renders as Markdown."""
    tensor = TensorProto(dtype="DT_STRING", string_val=[text.encode()], tensor_shape=_shape([1]))
    return _for_plugin(f"{tag}/text_summary", "text", tensor)


def histogram_raw(
    name: str, min: float, max: float, num: int, sum: float, sum_squares: float, bucket_limits: Sequence[float],
    bucket_counts: Sequence[float],
) -> Summary:  # fmt: skip
    """A histogram that is already counted. Each limit is its bucket's right edge."""
    totals = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
    buckets = {"bucket_limit": array_of(bucket_limits).tolist(), "bucket": array_of(bucket_counts).tolist()}
    return _of(name, histo=HistogramProto(**{key: number_of(total) for key, total in totals.items()}, **buckets))


def histogram(name: str, values: Values, bins: Bins, max_bins: int | None = None) -> Summary:
    """`bins` is as for `numpy.histogram`. Neighbours are merged until there are at most `max_bins`."""
    values = array_of(values).astype(float).ravel()
    if not values.size:
        raise ValueError("a histogram needs at least one value")
    counts, edges = np.histogram(values, bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    if not counts.any():
        raise ValueError("the histogram is empty: every value is outside its bins, or is NaN")
    first, last = np.flatnonzero(counts)[[0, -1]]
    # Only right edges are stored, so an empty bucket in front gives the first its left edge.
    limits, buckets = edges[first : last + 2].tolist(), [0, *counts[first : last + 1]]
    return histogram_raw(name, values.min(), values.max(), values.size, values.sum(), values @ values, limits, buckets)


def _picture(tag: str, picture: arrays.Image.Image, data: bytes) -> Summary:
    size = {"height": picture.height, "width": picture.width, "colorspace": len(picture.getbands())}
    return _of(tag, image=Summary.Image(encoded_image_string=data, **size))


def image(tag: str, tensor: Values, rescale: float = 1, dataformats: str = "NCHW") -> Summary:
    """An image, or a batch as a grid."""
    return image_boxes(tag, tensor, np.empty((0, 4)), rescale, dataformats)


def image_boxes(
    tag: str, tensor_image: Values, tensor_boxes: Values, rescale: float = 1, dataformats: str = "CHW",
    labels: Sequence[str] | None = None,
) -> Summary:  # fmt: skip
    """An image with a red outline for each row of left, top, right and bottom."""
    batch = arrays.bytes_of(tensor_image, dataformats)
    picture = arrays.grid(batch, min(len(batch), _GRID_COLUMNS))
    arrays.draw_boxes(picture, array_of(tensor_boxes), labels)
    scaled = picture.resize(
        (int(picture.width * rescale), int(picture.height * rescale)), arrays.Image.Resampling.LANCZOS
    )
    return _picture(tag, picture, arrays.encoded(scaled))


def video(tag: str, tensor: Values, fps: float = 4) -> Summary:
    """Clips in the order NTCHW, side by side in an animated GIF."""
    clips = array_of(tensor)
    columns = math.ceil(math.sqrt(len(clips)))
    first, *others = (arrays.grid(arrays.bytes_of(frame, "NCHW"), columns) for frame in clips.swapaxes(0, 1))
    data = arrays.encoded(first, "GIF", save_all=True, append_images=others, duration=1000 / fps, loop=0)
    return _picture(tag, first, data)


def audio(tag: str, tensor: Values, sample_rate: int = 44100) -> Summary:
    """One channel of samples between -1 and 1."""
    samples = array_of(tensor).squeeze()
    if samples.ndim != 1:
        raise AssertionError(f"audio must have one channel, but has shape {list(samples.shape)}")
    if abs(samples).max() > 1:
        warnings.warn("audio samples outside [-1, 1] were clipped", stacklevel=3)
    with wave.open(output := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        file.writeframes(
            (samples.clip(-1, 1).astype(np.result_type(samples, np.float32)) * 32767).astype(np.int16).tobytes()
        )
    details = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples)}
    return _of(tag, audio=Summary.Audio(encoded_audio_string=output.getvalue(), content_type="audio/wav", **details))


def pr_curve_raw(
    tag: str,
    tp: Values,
    fp: Values,
    tn: Values,
    fn: Values,
    precision: Values,
    recall: Values,
    num_thresholds: int = _MOST_THRESHOLDS,
) -> Summary:
    """A precision-recall curve that is already counted, with an entry for each threshold."""
    details = PrCurvePluginData(num_thresholds=min(num_thresholds, _MOST_THRESHOLDS)).SerializeToString()
    rows = np.stack([array_of(row) for row in (tp, fp, tn, fn, precision, recall)])
    return _for_plugin(tag, "pr_curves", _floats(rows), details)


def pr_curve(
    tag: str, labels: Values, predictions: Values, num_thresholds: int = _MOST_THRESHOLDS, weights: Values | None = None
) -> Summary:
    """Precision against recall, at thresholds evenly spaced from 0 to 1."""
    count, truth = min(num_thresholds, _MOST_THRESHOLDS), array_of(labels).astype(float)
    highest_passed, weights = np.floor(array_of(predictions) * (count - 1)), 1 if weights is None else array_of(weights)
    tp, fp = (
        np.histogram(highest_passed, count, (0, count - 1), weights=share * weights)[0][::-1].cumsum()[::-1]
        for share in (truth, 1 - truth)
    )
    precision, recall = tp / np.maximum(tp + fp, 1e-7), tp / max(tp[0], 1e-7)
    return pr_curve_raw(tag, tp, fp, fp[0] - fp, tp[0] - tp, precision, recall, count)


def custom_scalars(layout: Mapping[str, Mapping[str, Sequence[str | Sequence[str]]]]) -> Summary:
    """`{category: {title: ["Multiline", tags]}}`, or `["Margin", [value, lower, upper]]` for a chart with a band."""
    page = Layout()
    for name, charts in layout.items():
        category = page.category.add(title=name)
        for title, (kind, tags) in charts.items():
            if kind != "Margin":
                category.chart.add(title=title, multiline={"tag": tags})
            elif len(tags) == 3:
                category.chart.add(
                    title=title, margin={"series": [dict(zip(("value", "lower", "upper"), tags, strict=True))]}
                )
            else:
                raise AssertionError(f"a margin chart needs three tags, but got {tags}")
    tensor = TensorProto(dtype="DT_STRING", string_val=[page.SerializeToString()], tensor_shape={})
    return _for_plugin("custom_scalars__config__", "custom_scalars", tensor)


def mesh(
    tag: str, vertices: Values, colors: Values | None, faces: Values | None, config_dict: Mapping[str, object] | None
) -> Summary:
    """A batch of meshes or clouds of points. Each part has the shape (batch, count, 3)."""
    given = {MeshPluginData.VERTEX: vertices, MeshPluginData.FACE: faces, MeshPluginData.COLOR: colors}
    parts = {kind: array_of(part) for kind, part in given.items() if part is not None}
    present, config = mesh_metadata.get_components_bitmask(parts), json.dumps(config_dict or {}, sort_keys=True)
    summary = Summary()
    for kind, part in parts.items():
        details = mesh_metadata.create_summary_metadata(tag, None, kind, present, part.shape, json_config=config)
        summary.value.add(tag=mesh_metadata.get_instance_name(tag, kind), tensor=_floats(part), metadata=details)
    return summary
