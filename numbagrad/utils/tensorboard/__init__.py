"""Logs for TensorBoard, written with its own package."""

from numbagrad.extras import needing

with needing("tensorboard", "utils.tensorboard"):
    from tensorboard.summary.writer.record_writer import RecordWriter

from numbagrad.utils.tensorboard.writer import FileWriter, SummaryWriter
