"""What `save` and `load` raise. Each is also of the types that programs catch around PyTorch's."""

import pickle


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """A file is damaged, is not a checkpoint, or holds something that is not safe to load."""


class EmptyCheckpointError(CheckpointError, EOFError):
    """Nothing is left to read."""


class SaveError(OSError, RuntimeError):
    """The system refused to write a path."""
