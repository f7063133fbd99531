"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbla.graph.model_graph import evaluate
from nbla.graph.polynomials import is_free
from nbla.onnx._export.converters import fourier, movement
from nbla.onnx._export.tensor import Tensor
from nbla.onnx._export.translator import Translator, expands

_WINDOW_LEVELS = {"hanning": 0.5, "hamming": 0.54, "rectangular": 1}  # As in ops/stft.cpp.


@expands("STFT")
def stft(g: Translator, x: Tensor, **arguments: Any) -> Sequence[Tensor] | None:
    """Only the envelope, by which the inverse's gradient is divided, has a size built in: the length."""
    if arguments["as_istft_backward"] and is_free(x.shape[1]):
        x.shape[1].refuse()
    return g.expand_in_core("STFT", [x], arguments)


@expands("ISTFT")
def istft(
    g: Translator,
    real: Tensor,
    imaginary: Tensor,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str,
    center: bool,
    pad_mode: str,
    as_stft_backward: bool,
) -> Tensor:
    (batch, _, frames), margin = real.shape, fft_size // 2 if center else 0
    span = (frames - 1) * stride + fft_size
    [window] = evaluate(
        "CosineWindow", level=_WINDOW_LEVELS[window_type], size=window_size, fft_size=fft_size
    )
    total = fourier.overlap_add(g, real, imaginary, g.constant(window), stride, not as_stft_backward, span)
    if as_stft_backward:
        return movement.unextend(g, total, (0, margin), (batch, span - 2 * margin), pad_mode)
    squares = g.constant((window * window).reshape(1, 1, -1), name="squared_window")
    envelope = g.node("ConvTranspose", g.full((1, 1, frames), 1), squares, strides=[stride])
    total, envelope = (g.slice(y, 1, margin, span - margin) for y in (total, g.reshape(envelope, (1, span))))
    return total / envelope
