"""Fourier transforms. The short-time ones are convolutions with a basis that the core computes."""

from __future__ import annotations

import functools
import math

import numpy as np

from nbla.onnx._export.tensor import Tensor, Unsupported
from nbla.onnx._export.translator import Translator, converts, evaluate

LARGEST_FRAME = 8192
"""Its basis takes 270 MB."""


def _transform(inverse: bool, g: Translator, x: Tensor, signal_ndim: int, normalized: bool) -> Tensor:
    g.require(17, "ONNX's DFT")
    signal = x.shape[-1 - signal_ndim : -1]
    y = g.reshape(x, (math.prod(x.shape[: -1 - signal_ndim]), *signal, 2))
    for axis in range(1, 1 + signal_ndim):
        y = g.node("DFT", y, axis=axis, inverse=int(inverse))
    if normalized:
        y = y * math.prod(signal) ** (0.5 if inverse else -0.5)
    return g.reshape(y, x.shape)


converts("FFT")(functools.partial(_transform, False))
converts("IFFT")(functools.partial(_transform, True))


def _basis(g: Translator, window: Tensor, inverting: bool) -> Tensor:
    """(real and then imaginary bins, 1, samples): the spectra of impulses."""
    [size] = window.shape
    if size > LARGEST_FRAME or window.value is None:
        raise Unsupported(f"fft_size may be at most {LARGEST_FRAME}, got {size}")
    impulses = np.eye(size, dtype=np.float32)
    parts = evaluate("FrameSpectra", impulses, window.value, outputs=2, stride=1, inverting=inverting)
    return g.constant(np.concatenate(parts, 1).transpose(1, 2, 0), name="fourier_basis")


@converts("FrameSpectra")
def frame_spectra(g: Translator, x: Tensor, window: Tensor, stride: int, inverting: bool) -> list[Tensor]:
    batch, bins, frames = g.result_shape
    signal, basis = g.reshape(x, (batch, 1, x.shape[1])), _basis(g, window, inverting)
    both = g.node("Conv", signal, basis, strides=[stride], shaped=(batch, 2 * bins, frames))
    return [g.slice(both, 1, 0, bins), g.slice(both, 1, bins, 2 * bins)]


@converts("OverlapAdd")
def overlap_add(
    g: Translator, real: Tensor, imaginary: Tensor, window: Tensor, stride: int, inverting: bool, length: int
) -> Tensor:
    batch, _, frames = real.shape
    span = (frames - 1) * stride + window.shape[0]
    both = g.concatenate([real, imaginary], 1)
    signal = g.node("ConvTranspose", both, _basis(g, window, inverting), strides=[stride])
    return g.pad(g.reshape(signal, (batch, span)), [0, 0], [0, length - span])
