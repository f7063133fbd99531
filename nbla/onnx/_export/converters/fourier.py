"""Fourier transforms. The short-time ones are convolutions with a basis that the core computes."""

from __future__ import annotations

import functools
import math

import numpy as np

from nbla.graph.model_graph import evaluate
from nbla.onnx._export.tensor import Tensor, Unsupported
from nbla.onnx._export.translator import Translator, converts

LARGEST_FRAME = 8192
"""Its basis takes 270 MB."""

_LARGEST_MATRIX = 1024


def _by_matrix(g: Translator, kind: str, x: Tensor, axis: int, normalized: bool) -> Tensor:
    size = x.shape[axis]
    impulses = np.eye(2 * size, dtype=np.float32).reshape(2 * size, size, 2)
    [spectra] = evaluate(kind, impulses, signal_ndim=1, normalized=normalized)
    lines = g.move_axis(x, axis, -2)
    basis = g.constant(spectra.reshape(2 * size, 2 * size), name="fourier_basis")
    product = g.node("MatMul", g.reshape(lines, (*lines.shape[:-2], 2 * size)), basis)
    return g.move_axis(g.reshape(product, lines.shape), -2, axis)


def _transform(kind: str, g: Translator, x: Tensor, signal_ndim: int, normalized: bool) -> Tensor:
    """Runtimes' DFT loses digits unless the length is a power of two, so short ones are matrix products."""
    signal, inverse = x.shape[-1 - signal_ndim : -1], kind == "IFFT"
    y = g.reshape(x, (math.prod(x.shape[: -1 - signal_ndim]), *signal, 2))
    for axis, size in enumerate(signal, 1):
        if 0 < size <= _LARGEST_MATRIX and (size.bit_count() > 1 or g.opset < 17):
            y = _by_matrix(g, kind, y, axis, normalized)
        else:
            y = g.node("DFT", y, axis=axis, inverse=int(inverse), shaped=y.shape)
            y = y * size ** (0.5 if inverse else -0.5) if normalized and size else y
    return g.reshape(y, x.shape)


converts("FFT")(functools.partial(_transform, "FFT"))
converts("IFFT")(functools.partial(_transform, "IFFT"))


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
    batch, bins, frames = x.shape[0], window.shape[0] // 2 + 1, (x.shape[1] - window.shape[0]) // stride + 1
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
