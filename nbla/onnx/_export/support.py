"""Which of nnabla's functions can be exported. The tests hold this to the truth."""

from __future__ import annotations

from nbla.networks.functions import portable_ops
from nbla.onnx._export.converters.fourier import LARGEST_FRAME
from nbla.onnx._export.converters.linear_algebra import LARGEST_UNROLLED
from nbla.onnx._export.converters.random import MOST_TRIALS

NOT_EXPORTED = ("ImageAugmentation", "RandomErase")

_LIMITS = {
    ("BatchCholesky", "BatchInv", "BatchLogdet"): f"matrices of up to {LARGEST_UNROLLED} rows",
    ("INQAffine", "INQConvolution"): "the weights and their indicators must be parameters",
    ("ISTFT", "STFT"): f"`fft_size` up to {LARGEST_FRAME}",
    ("MaxPoolingBackward",): "`pad` below `kernel`",
    ("RandBinomial",): f"`n` up to {MOST_TRIALS}",
}


def exported_functions() -> dict[str, str]:
    """By type, each with its limit or an empty string."""
    limits = {kind: limit for kinds, limit in _LIMITS.items() for kind in kinds}
    return {kind: limits.get(kind, "") for kind in portable_ops() if kind not in NOT_EXPORTED}
