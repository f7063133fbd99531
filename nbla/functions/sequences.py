"""Batches of sequences that differ in length.

The shape of a packed batch follows the values of its lengths, which are read when the graph is built.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import nbla.functions as F
from nbla._core import NdArray, Variable
from nbla.graph.marks import own_constant
from nbla.graph.sizes import maximum
from nbla.graph.types import Tensor, data_of

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


class PackedSequence:
    """A batch of sequences without padding.

    Attributes:
        data: The elements, step by step and longest sequence first: shape ``(sum(lengths), *features)``.
        batch_sizes: For each step, the number of sequences that reach it.
        sorted_indices: For each sequence in ``data``, its place in the batch. None if the batch was sorted.
        unsorted_indices: The inverse of ``sorted_indices``.
    """

    def __init__(self) -> None:
        self.data: Any = None
        self.batch_sizes: Any = None
        self.sorted_indices: Any = None
        self.unsorted_indices: Any = None


def _like(model: Tensor, values: Any) -> Tensor:
    kind = NdArray if isinstance(model, NdArray) else Variable
    return own_constant(kind.from_numpy_array(np.asarray(values)))


def pad_sequence(sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0) -> Any:
    """Stack sequences of shapes ``(length, *features)``, padded to the longest.

    Returns:
        Shape ``(steps, batch, *features)``, or ``(batch, steps, *features)`` with ``batch_first``.
    """
    shapes = [x.shape for x in sequences]
    if not shapes or not all(shapes) or any(shape[1:] != shapes[0][1:] for shape in shapes):
        raise ValueError(f"sequences must hold one or more arrays of shape (length, *features), got {shapes}")
    steps = functools.reduce(maximum, (shape[0] for shape in shapes))
    features = [0, 0] * (len(shapes[0]) - 1)
    padded = [F.pad(x, [0, steps - x.shape[0], *features], "constant", padding_value) for x in sequences]
    return F.stack(*padded, axis=0 if batch_first else 1)


def pack_padded_sequence(
    padded_sequence: Tensor, lengths: Tensor, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding from a batch.

    Args:
        padded_sequence: Shape ``(steps, batch, *features)``, or ``(batch, steps, *features)`` with
            ``batch_first``.
        lengths: Shape ``(batch,)``.
        enforce_sorted: The longest sequence comes first, and so on. If false, they are sorted here, and
            `pad_packed_sequence` restores their order.
    """
    packed = PackedSequence()
    if not enforce_sorted:
        counts = data_of(lengths).get_data("r", np.int64)
        batch_axis = 0 if batch_first else 1
        if counts.ndim != 1 or counts.shape != padded_sequence.shape[batch_axis : batch_axis + 1]:
            raise ValueError(
                f"lengths must have an entry for each sequence on axis {batch_axis} of padded_sequence "
                f"{padded_sequence.shape}, got shape {counts.shape}"
            )
        order = np.argsort(-counts, kind="stable")
        packed.sorted_indices = _like(padded_sequence, order)
        packed.unsorted_indices = _like(padded_sequence, np.argsort(order))
        lengths = _like(padded_sequence, counts[order])
        padded_sequence = F.gather(padded_sequence, packed.sorted_indices, axis=batch_axis)
    packed.data, packed.batch_sizes = F.pack_padded_sequence(padded_sequence, lengths, batch_first)
    return packed


def pack_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack sequences of shapes ``(length, *features)``: `pad_sequence`, then `pack_padded_sequence`."""
    padded = pad_sequence(sequences, batch_first)
    lengths = _like(padded, [x.shape[0] for x in sequences])
    return pack_padded_sequence(padded, lengths, batch_first, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Any, Any]:
    """The padded batch, with at least ``total_length`` steps, and the length of each sequence in it."""
    padded, lengths = F.pad_packed_sequence(
        sequence.data, sequence.batch_sizes, batch_first, padding_value, total_length
    )
    if sequence.unsorted_indices is None:
        return padded, lengths
    # Packing leaves no trace of empty sequences, which were sorted last.
    batch_axis = 0 if batch_first else 1
    if empty := sequence.unsorted_indices.size - lengths.size:
        widths = [0, empty] + [0, 0] * (padded.ndim - batch_axis - 1)
        padded, lengths = F.pad(padded, widths, "constant", padding_value), F.pad(lengths, (0, empty))
    order = sequence.unsorted_indices
    return F.gather(padded, order, axis=batch_axis), F.gather(lengths, order)
