"""Batches of sequences of different lengths: padded to the longest, or packed step by step with no padding."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import numbagrad
from numbagrad.core import dtypes
from numbagrad.core.tensor import Tensor, from_array

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(collections.namedtuple("PackedSequence", "data batch_sizes sorted_indices unsorted_indices")):
    """`data` holds step 0 of every sequence, longest first, then step 1 of those that have one, and so on."""

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        data = self.data.to(*args, **kwargs)
        return self if data is self.data else self._replace(data=data)

    def cpu(self) -> Self:
        return self

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def long(self) -> Self:
        return self.to(dtypes.int64)

    @property
    def is_cuda(self) -> bool:
        return False


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


def _places(present: NDArray[np.bool_], order: Tensor | None, steps: int, batch_first: bool) -> Tensor:
    """Where each packed row lies among the rows of a padded batch. `present` is indexed by step and by rank."""
    step, sequence = np.nonzero(present)
    sequence = sequence if order is None else order.numpy()[sequence]
    return from_array(sequence * steps + step if batch_first else step * present.shape[1] + sequence)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack a (steps, batch, *) tensor. With `enforce_sorted`, the longest sequences must come first."""
    counts, order = numbagrad.as_tensor(lengths, dtype=dtypes.int64), None
    if input.ndim < 2 or not input.numel() or counts.shape != (input.shape[not batch_first],):
        raise RuntimeError(f"cannot pack a tensor of shape {list(input.shape)} with lengths {counts.tolist()}")
    if not enforce_sorted:
        counts, order = counts.sort(descending=True)
    sizes, steps = counts.numpy(), input.shape[batch_first]
    if (sizes[1:] > sizes[:-1]).any():
        raise RuntimeError(f"`lengths` must be sorted in decreasing order when `enforce_sorted` is True: {sizes}")
    if sizes[-1] <= 0 or sizes[0] > steps:
        raise RuntimeError(f"Length of all samples has to be from 1 to {steps}, but found {sizes}")
    present = np.arange(sizes[0])[:, None] < sizes
    data = input.flatten(0, 1).index_select(0, _places(present, order, steps, batch_first))
    return PackedSequence(data, from_array(present.sum(1)), order)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch and its lengths, in the order that they had before packing."""
    data, sizes = sequence.data, sequence.batch_sizes.numpy()
    steps, batch = len(sizes) if total_length is None else total_length, int(sizes[0])
    if steps < len(sizes):
        raise ValueError(f"Expected total_length to be at least the longest sequence's {len(sizes)}, but got {steps}")
    present = np.arange(batch) < sizes[:, None]
    # An unsorted batch is laid out as asked, and a sorted one by steps: that is what `view` can rely on in PyTorch.
    by_batch = batch_first and sequence.sorted_indices is not None
    padded = data.new_full((steps * batch, *data.shape[1:]), padding_value)
    padded = padded.index_copy_(0, _places(present, sequence.sorted_indices, steps, by_batch), data)
    padded, lengths = padded.unflatten(0, (batch, steps) if by_batch else (steps, batch)), from_array(present.sum(0))
    if sequence.unsorted_indices is not None:
        lengths = lengths[sequence.unsorted_indices]
    return padded.transpose(0, 1) if batch_first and not by_batch else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack tensors of shapes (length, *) into (longest, batch, *)."""
    sequences = list(sequences)
    if not sequences:
        raise RuntimeError("received an empty list of sequences")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"Expected padding_side to be one of left or right, but got {padding_side}")
    sizes, data = np.array([len(x) for x in sequences]), numbagrad.cat(sequences).to(sequences[0].dtype)
    steps, batch = int(sizes.max()), len(sizes)
    present = np.arange(steps) < sizes[:, None]
    sequence, step = np.nonzero(present if padding_side == "right" else present[:, ::-1])
    places = from_array(sequence * steps + step if batch_first else step * batch + sequence)
    padded = data.new_full((steps * batch, *data.shape[1:]), padding_value).index_copy(0, places, data)
    return padded.view(*((batch, steps) if batch_first else (steps, batch)), *data.shape[1:])


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [sequence[: int(length)].clone() for sequence, length in zip(sequences, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
