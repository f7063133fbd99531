"""Fourier transforms. A last axis of size 2 holds the real and the imaginary part."""

from __future__ import annotations

import numpy as np

import nbla.functions as F
from nbla.onnx._import import dtypes
from nbla.onnx._import.arithmetic import matmul, reduce, where
from nbla.onnx._import.dtypes import FLOAT32, NARROW_FLOATS
from nbla.onnx._import.movement import along, concatenate, cut, gather, move_axis, multiples, pad, reshape
from nbla.onnx._import.program import UnsupportedError
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.tensor import Constant, Operand, Tensor, scalar

_LONGEST_MATRIX = 2048


def _resized(x: Tensor, sizes: dict[int, int]) -> Tensor:
    """Cut, or filled with zeros, at the end of some axes."""
    widths = [(0, sizes[axis] - size if axis in sizes else 0) for axis, size in enumerate(x.shape)]
    return pad(x, widths, Constant(0, x.dtype))


def _by_kernel(rows: Tensor, length: int, inverse: bool) -> Tensor:
    y = Tensor(rows.dtype, (F.ifft if inverse else F.fft)(rows.variable, 1))
    if length & (length - 1) == 0 or length % 2:
        return y
    # The middle bin is an alternating sum, and so is real for a real signal. Mixed radices leave noise there.
    middle = reduce("Add2", rows * Constant(np.resize([1, -1], (length, 1)), FLOAT32), [1])
    return where(
        Constant(np.arange(length)[:, None] == length // 2), middle / length if inverse else middle, y
    )


def _by_matrix(rows: Tensor, length: int, inverse: bool) -> Tensor:
    """In float64, for which there is no fast transform."""
    if length > _LONGEST_MATRIX:
        raise UnsupportedError(
            f"a transform in float64 may have at most {_LONGEST_MATRIX} points, got {length}"
        )
    angles = np.outer(range(length), range(length)) % length * ((2 if inverse else -2) * np.pi / length)
    cos, sin = np.cos(angles), np.sin(angles)
    rotations = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 3, 1) / (length if inverse else 1)
    return matmul(
        reshape(rows, (rows.shape[0], 2 * length)), Constant(rotations.reshape(2 * length, 2 * length))
    )


def _transform(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """Along the axis before the last."""
    axis, half = x.ndim - 2, length // 2 + 1
    if x.shape[-1] not in (1, 2) or length < 1:
        raise ValueError(f"cannot transform a signal of shape {x.shape} with the length {length}")
    if inverse and onesided:  # The other half of the spectrum is the mirror image, conjugated.
        x = _resized(x, {axis: half, axis + 1: 2})
        x = concatenate([x, cut(x, {axis: slice(length - half, 0, -1)}) * Constant([1, -1], x.dtype)], axis)
    signals = _resized(x, {axis: length, axis + 1: 2})
    rows = reshape(signals, (signals.size // (2 * length), length, 2))
    y = reshape(
        (_by_kernel if x.dtype in NARROW_FLOATS else _by_matrix)(rows, length, inverse), signals.shape
    )
    if not onesided:
        return y
    return cut(y, {axis + 1: slice(1)} if inverse else {axis: slice(half)})


@converter("DFT")
def dft(
    x: Tensor, dft_length: Tensor | None = None, axis: Operand | None = None, *, inverse: int, onesided: int
) -> Tensor:
    over = x.axis(-2 if axis is None else scalar(axis))
    if over == x.ndim - 1:
        raise ValueError("the last axis holds the parts of complex numbers, and cannot be transformed")
    usual = 2 * (x.shape[over] - 1) if inverse and onesided else x.shape[over]
    y = _transform(move_axis(x, over, -2), int(scalar(dft_length or usual)), bool(inverse), bool(onesided))
    return move_axis(y, -2, over)


@converter("STFT")
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    x = reshape(x, (*x.shape, 1)) if x.ndim == 2 else x  # as PyTorch's exporter gives it
    length = int(scalar(frame_length or (x.shape[1] if window is None else window.size)))
    if not 1 <= length <= x.shape[1] or scalar(frame_step) < 1:
        raise ValueError(
            f"frames of {length} samples, {scalar(frame_step)} apart, do not fit shape {x.shape}"
        )
    step = scalar(frame_step)
    starts = along(multiples((x.shape[1] - length) // step + 1, step), 0, 2)
    offsets = np.arange(length)
    frames = gather(
        x, starts + Constant(offsets) if starts.array is None else Constant(starts.array + offsets), 1
    )
    if window is not None:
        frames = frames * reshape(window, (length, 1))
    return _transform(frames, length, inverse=False, onesided=bool(onesided))


@converter("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower: Tensor,
    upper: Tensor,
    *,
    output_datatype: ElementType,
) -> Tensor:
    """Triangles whose corners are whole bins, evenly spaced in mel = 2595 log10(1 + hertz / 700)."""
    count, length = scalar(bands), scalar(dft_length)
    low, high = (np.log1p(scalar(edge) / 700) for edge in (lower, upper))
    hertz = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False))
    corners = (length + 1) * hertz // scalar(sample_rate)
    bins, left, peak, right = np.arange(length // 2 + 1)[:, None], corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return Constant(weights, dtypes.from_code(output_datatype))
