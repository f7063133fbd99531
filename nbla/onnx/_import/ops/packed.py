"""Weights in the block formats of GGUF. A decoder takes bytes (blocks, size) and gives floats."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from nbla.onnx._import import dtypes
from nbla.onnx._import.arithmetic import cast, combine, where
from nbla.onnx._import.dtypes import FLOAT16, FLOAT32, INT32
from nbla.onnx._import.movement import along, cut, gather, move_axis, pick, reshape
from nbla.onnx._import.ops.elementwise import bit_cast
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.tensor import Constant, Tensor, full

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FP4_LEVELS = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)


def _fields(blocks: Tensor, start: int, stop: int, bits: int, runs: int = 1) -> Tensor:
    """Of each run of these bytes, the lowest ``bits`` of all, and so on: (blocks, runs, fields, bytes)."""
    packed = reshape(cut(blocks, {1: slice(start, stop)}), (blocks.shape[0], runs, 1, (stop - start) // runs))
    shifts = along(Constant(range(0, 8, bits), packed.dtype), 2, 4)
    return combine("BitAnd", combine("ShiftRight", packed, shifts), 2**bits - 1)


def _floats(codes: Tensor, *shape: int) -> Tensor:
    return reshape(cast(codes, FLOAT32), (codes.shape[0], *shape))


def _look_up(levels: Iterable[float], codes: Tensor) -> Tensor:
    return gather(Constant(list(levels), FLOAT32), reshape(codes, (codes.shape[0], -1)), 0)


def _half_at(blocks: Tensor, place: int) -> Tensor:
    low, high = (cast(pick(blocks, 1, place + i), INT32) for i in range(2))
    return _floats(bit_cast(cast(low + high * 256, np.dtype(np.uint16)), to=dtypes.CODES[FLOAT16]), 1)


def _four_bits(blocks: Tensor, start: int) -> Tensor:
    return _floats(_fields(blocks, start, start + 16, 4), 32)


def _five_bits(blocks: Tensor, start: int) -> Tensor:
    return _floats(move_axis(_fields(blocks, start, start + 4, 1), 2, 3), 32) * 16 + _four_bits(
        blocks, start + 4
    )


def _eight_bits(blocks: Tensor, start: int) -> Tensor:
    codes = _floats(cut(blocks, {1: slice(start, None)}), 32)
    return where(codes < 128, codes, codes - 256)


def _q2_k(blocks: Tensor) -> Tensor:
    """Sixteen groups, each with a scale and an offset of four bits."""
    scales, offsets = (_floats(pick(_fields(blocks, 0, 16, 4), 2, i), 16) for i in range(2))
    codes = _floats(_fields(blocks, 16, 80, 2, runs=2), 16, 16)
    return codes * _floats(scales * _half_at(blocks, 80), 16, 1) - _floats(
        offsets * _half_at(blocks, 82), 16, 1
    )


def _mxfp4(blocks: Tensor) -> Tensor:
    half_scales = _look_up(2.0 ** np.arange(-128, 128), pick(blocks, 1, 0))
    return _look_up(_FP4_LEVELS, _fields(blocks, 1, 17, 4)) * 2 * half_scales


# The elements and the bytes of a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "q4_0": (32, 18, lambda b: (_four_bits(b, 2) - 8) * _half_at(b, 0)),
    "q4_1": (32, 20, lambda b: _four_bits(b, 4) * _half_at(b, 0) + _half_at(b, 2)),
    "q5_0": (32, 22, lambda b: (_five_bits(b, 2) - 16) * _half_at(b, 0)),
    "q5_1": (32, 24, lambda b: _five_bits(b, 4) * _half_at(b, 0) + _half_at(b, 2)),
    "q8_0": (32, 34, lambda b: _eight_bits(b, 2) * _half_at(b, 0)),
    "q8_1": (32, 36, lambda b: _eight_bits(b, 4) * _half_at(b, 0)),
    "q2_k": (256, 84, _q2_k),
    "iq4_nl": (32, 18, lambda b: _look_up(_IQ4_LEVELS, _fields(b, 2, 18, 4)) * _half_at(b, 0)),
    "mxfp4": (32, 17, _mxfp4),
}


@converter("DequantizePacked")
def dequantize_packed(
    x: Tensor,
    *,
    format: Literal[
        "gguf:q4_0",
        "gguf:q4_1",
        "gguf:q5_0",
        "gguf:q5_1",
        "gguf:q8_0",
        "gguf:q8_1",
        "gguf:q2_k",
        "gguf:iq4_nl",
        "gguf:mxfp4",
    ],
    shape: list[int],
    output_dtype: ElementType,
) -> Tensor:
    elements, size, decode = _FORMATS[format.removeprefix("gguf:")]
    count, dtype = math.prod(shape) // elements, dtypes.from_code(output_dtype)
    if not shape or shape[-1] % elements or x.shape != (count * size,):
        raise ValueError(f"{x.size} bytes are not a tensor of shape {shape} in the format {format}")
    return cast(reshape(decode(reshape(x, (count, size))), shape), dtype) if count else full(shape, 0, dtype)
