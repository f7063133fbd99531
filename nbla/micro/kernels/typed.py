"""Arithmetic in a named dtype, as ONNX models use for indices and masks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbla.micro.arrays import StridedArray, c_type
from nbla.micro.layer import CLayer, converted
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep

_COMPARISONS = {"Equal": "==", "Less": "<", "LessEqual": "<="}
_OPERATORS = {"Add2": "+", "Sub2": "-", "Mul2": "*", "BitAnd": "&", "BitOr": "|", "BitXor": "^"}
_EXTREMES = {"Maximum2": ">", "Minimum2": "<"}


def _operand(layer: CLayer, x: StridedArray, index: Sequence[str], dtype: str) -> str:
    element = converted(layer.load(x, index), x.buffer.dtype if x.unit is None else np.float32, dtype)
    return layer.variable("a", element, f"const {c_type(dtype)}")


def binary(layers: LayerList, step: ProgramStep) -> None:
    function, dtype = step.arguments["function"], step.arguments["dtype"]
    is_real = np.dtype(dtype).kind == "f"
    operands, y = [layers.read(step), layers.read(step, 1)], layers.result(step.outputs[0])
    layer = layers.new_layer(step.owner)
    with layer.elements(y) as index:
        a, b = (_operand(layer, x, index, dtype) for x in operands)
        if function in _COMPARISONS:
            result = f"{a} {_COMPARISONS[function]} {b}"
        elif function in _EXTREMES:
            result = f"{a} {_EXTREMES[function]} {b}{f' || isnan({a})' * is_real} ? {a} : {b}"
        elif function in _OPERATORS and is_real:
            result = f"{a} {_OPERATORS[function]} {b}"
        elif function in _OPERATORS:  # Only unsigned integers may wrap around.
            result = converted(f"(uint64_t){a} {_OPERATORS[function]} (uint64_t){b}", np.uint64, dtype)
        else:
            raise step.refusal(f"for {function} in {dtype}")
        layer.store(y, index, result)


def select(layers: LayerList, step: ProgramStep) -> None:
    operands, y = [layers.read(step, position) for position in range(3)], layers.result(step.outputs[0])
    layer, dtypes = layers.new_layer(step.owner), ["bool", step.arguments["dtype"], step.arguments["dtype"]]
    with layer.elements(y) as index:
        condition, a, b = (
            _operand(layer, x, index, dtype) for x, dtype in zip(operands, dtypes, strict=True)
        )
        layer.store(y, index, f"{condition} ? {a} : {b}")
