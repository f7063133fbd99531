"""ONNX's element types, as NumPy dtypes."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper

from nbla.onnx._import.program import UnsupportedError

DType: TypeAlias = np.dtype[Any]

_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BFLOAT16 FLOAT16 FLOAT DOUBLE"
_SUPPORTED: dict[int, DType] = {
    code: helper.tensor_dtype_to_np_dtype(code) for code in map(TensorProto.DataType.Value, _NAMES.split())
}
CODES = {dtype: code for code, dtype in _SUPPORTED.items()}

BOOL, INT32, INT64 = (_SUPPORTED[code] for code in (TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64))
BFLOAT16, FLOAT16 = _SUPPORTED[TensorProto.BFLOAT16], _SUPPORTED[TensorProto.FLOAT16]
FLOAT32, FLOAT64 = _SUPPORTED[TensorProto.FLOAT], _SUPPORTED[TensorProto.DOUBLE]

NARROW_FLOATS = {BFLOAT16, FLOAT16, FLOAT32}
"""These are computed in float32."""
FLOATS = {*NARROW_FLOATS, FLOAT64}

Limits: TypeAlias = tuple[int, int]
"""The least and the greatest value that some integers can have."""
WHOLE_IN_FLOAT32 = (-(2**24), 2**24)
LIMITS: dict[DType, Limits] = {BOOL: (0, 1)} | {
    dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in CODES if dtype.kind in "iu"
}


def from_code(code: int) -> DType:
    if code not in _SUPPORTED:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"the element type {name} is not supported")
    return _SUPPORTED[code]


def within(inner: Limits, outer: Limits) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def union(*limits: Limits) -> Limits:
    return min(low for low, _ in limits), max(high for _, high in limits)
