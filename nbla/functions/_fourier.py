from typing import Any

from nbla.functions import bases
from nbla.graph.types import Tensor

__all__ = ["istft", "stft"]


def stft(
    x: Tensor,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str | None = "hanning",
    center: bool = True,
    pad_mode: str = "reflect",
    as_istft_backward: bool = False,
) -> Any:
    """The short-time Fourier transform, ``y[k, f] = sum(w[t] x[f stride + t] exp(-2 pi i k t / fft_size))``.

    Args:
        x: Shape ``(batch, samples)``.
        window_size: The length of the periodic window ``w``, which lies in the middle of ``fft_size`` zeros.
        window_type: ``"hanning"``, ``"hamming"``, or ``"rectangular"``, for which None also stands.
        center: First pad both ends of ``x`` by ``fft_size // 2``.
        pad_mode: ``"reflect"``, or ``"constant"`` for zeros.
        as_istft_backward: Compute the gradient of `istft` instead.

    Returns:
        The real and the imaginary part, each ``(batch, fft_size // 2 + 1, frames)``.
    """
    window = window_type or "rectangular"
    return bases.stft(x, window_size, stride, fft_size, window, center, pad_mode, as_istft_backward)


def istft(
    y_r: Tensor,
    y_i: Tensor,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str | None = "hanning",
    center: bool = True,
    pad_mode: str = "reflect",
    as_stft_backward: bool = False,
) -> Any:
    """The inverse of `stft`: the windowed frames added up, over the sum of the squared windows.

    That sum must not vanish at any sample of the result.

    Args:
        y_r, y_i: The real and the imaginary part, each ``(batch, fft_size // 2 + 1, frames)``.
        as_stft_backward: Compute the gradient of `stft` instead. Only then does ``pad_mode`` matter.

    Returns:
        Shape ``(batch, (frames - 1) stride + fft_size)``, less ``fft_size // 2`` at each end with ``center``.
    """
    window = window_type or "rectangular"
    return bases.istft(y_r, y_i, window_size, stride, fft_size, window, center, pad_mode, as_stft_backward)
