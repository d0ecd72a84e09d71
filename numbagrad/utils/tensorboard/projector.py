"""The files of TensorBoard's projector of embeddings, which lie beside the events."""

import math
import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from tensorboard.compat import tf
from tensorboard.plugins.projector import ProjectorConfig

from numbagrad.utils.tensorboard import arrays
from numbagrad.utils.tensorboard.arrays import Values

_ESCAPES = str.maketrans({character: f"%{ord(character):02x}" for character in "%/\\"})


def add_embedding(
    log_dir: str,
    config: ProjectorConfig,
    tag: str,
    step: int,
    points: Values,
    labels: Any,
    header: Sequence[str] | None,
    images: Any,
) -> None:
    """Write an embedding's files, and list them in `config`, which is written too."""
    points, name = arrays.array_of(points), f"{tag}:{step:05}"
    if points.ndim != 2 or any(len(part) != len(points) for part in (labels, images) if part is not None):
        raise AssertionError("an embedding must be a matrix, with as many rows as there are labels and images")
    folder = f"{step:05}/{tag.translate(_ESCAPES)}"
    tf.io.gfile.makedirs(posixpath.join(log_dir, folder))

    def write(path: str, data: bytes) -> str:
        with tf.io.gfile.GFile(posixpath.join(log_dir, path), "wb") as file:
            file.write(data)
        return path

    entry = {"tensor_name": name, "tensor_path": write(f"{folder}/tensors.tsv", _table(points.tolist()))}
    if labels is not None:
        entry["metadata_path"] = write(f"{folder}/metadata.tsv", _table(_label_rows(labels, header)))
    sprite = None
    if images is not None:
        batch, side = arrays.bytes_of(images, "NCHW"), math.ceil(math.sqrt(len(images)))
        path = write(f"{folder}/sprite.png", arrays.encoded(arrays.grid(batch, side, side)))
        sprite = {"image_path": path, "single_image_dim": [batch.shape[2], batch.shape[1]]}
    config.embeddings.add(sprite=sprite, **entry)
    write("projector_config.pbtxt", str(config).encode())


def _label_rows(labels: Any, header: Sequence[str] | None) -> list[Any]:
    if header is None:
        return [[label] for label in labels]
    if any(len(row) != len(header) for row in labels):
        raise AssertionError(f"each row of metadata must have the {len(header)} columns of metadata_header")
    return [header, *labels]


def _table(rows: Iterable[Iterable[object]]) -> bytes:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()
