"""Which values are kept in int8, and with what scale."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.micro.arrays import Quantization
from nbla.micro.program import ABSENT, ProgramStep, StepGraph

LARGEST_WEIGHT = 127
LARGEST_BIAS = 2**30
MOST_INT8_TERMS = 2**31 // 256
"""So many int8 differences cannot overflow an int32."""
LONGEST_SUM = 2**30 // 255**2
"""So many products of int8 differences, and a bias, cannot overflow an int32."""

_MOVERS = {"Extend", "Concatenate", "MaxPooling", "LinearPooling"}
# These do not magnify the rounding of their inputs, as a logarithm or a division by a small number would.
_TOLERANT = _MOVERS | {
    *(
        "Add2",
        "BcAdd2",
        "Sub2",
        "Mul2",
        "AddScalar",
        "MulScalar",
        "RSubScalar",
        "Abs",
        "SumOver",
        "Normalize",
    ),
    *("ReLU", "ReLU6", "LeakyReLU", "SlopedReLU", "ELU", "SELU", "GELU", "ExactGELU", "Swish", "Mish"),
    *("Sigmoid", "HardSigmoid", "Tanh", "HardTanh", "SoftPlus", "SoftSign", "MaximumScalar", "MinimumScalar"),
    *("Maximum2", "Minimum2", "Resample"),
}


def clamp_bounds(step: ProgramStep) -> tuple[float, float] | None:
    """None unless the step only clamps its input."""
    number = step.arguments.get("val", 0.0)
    return {
        "ReLU": (0.0, math.inf),
        "ReLU6": (0.0, 6.0),
        "HardTanh": (-1.0, 1.0),
        "MaximumScalar": (number, math.inf),
        "MinimumScalar": (-math.inf, number),
    }.get(step.op)


def has_int8_weights(graph: StepGraph, step: ProgramStep) -> bool:
    """Whether the step is a convolution or an affine layer that the int8 kernels take."""
    if step.op not in ("ConvForward", "MatMul"):
        return False
    _, weights, bias = step.inputs
    if weights not in graph.constants or (bias != ABSENT and bias not in graph.constants):
        return False
    shape = graph.shapes[weights]
    if step.op == "MatMul":
        return math.prod(shape[:-2]) == 1 and 0 < shape[-2] <= LONGEST_SUM
    return len(shape) <= 4 and math.prod(shape[1:]) <= LONGEST_SUM


def quantize_rows(
    weights: NDArray[Any], least_scales: NDArray[Any] | float = 0.0
) -> tuple[NDArray[np.int8], NDArray[np.float64]]:
    """Symmetrically, with a scale for each index on the first axis."""
    rows = weights.reshape(len(weights), -1).astype(np.float64)
    scales = np.maximum(abs(rows).max(axis=1) / LARGEST_WEIGHT, least_scales)
    if not np.isfinite(scales).all():
        raise ValueError("the model has weights that are not finite, so it cannot be quantised")
    scales[scales == 0] = 1
    return np.rint(rows / scales[:, None]).astype(np.int8).reshape(weights.shape), scales


def _constant_factor(graph: StepGraph, step: ProgramStep) -> float | None:
    """The positive number that the step multiplies its first input by, if that is all it does."""
    factor = step.arguments["val"] if step.op == "MulScalar" else None
    if step.op == "Div2" and graph.shapes[step.inputs[0]] == graph.shapes[step.outputs[0]]:
        factor = 1 / (graph.scalar(step.inputs[1]) or math.nan)
    return factor if factor is not None and 0 < factor < math.inf else None


def _absorb_followers(graph: StepGraph) -> None:
    """A product's clamp and a sum's scaling cost nothing when the result is brought back to int8."""
    absorbed = set()
    for step in graph.steps:
        while follower := graph.only_reader(step.outputs[0]):
            bounds = clamp_bounds(follower)
            if bounds and has_int8_weights(graph, step):
                low, high = np.clip(step.bounds, *bounds)
                step.bounds = (low, high)
            elif step.op == "SumOver" and (factor := _constant_factor(graph, follower)):
                step.factor *= factor
            else:
                break
            step.outputs = follower.outputs
            absorbed.add(follower)
    graph.remove(absorbed)


class Calibration:
    """Runs the model on samples, and rewrites its steps for int8."""

    def __init__(
        self, graph: StepGraph, batches: Iterable[Mapping[int, NDArray[Any]]], state: Mapping[int, int]
    ):
        """``state`` has the result that each state input gets from the batch before."""
        _absorb_followers(graph)
        self._graph = graph
        self._ranges: dict[int, tuple[float, float]] = {}
        self._measure(batches, state)
        self.stored = self._choose()
        """The values that their layers write as int8."""
        self._separate_sums()

    def quantization(self, value: int) -> Quantization:
        """It spans the values that were seen, and holds 0 exactly."""
        low, high = self._ranges[value]
        if not math.isfinite(high - low):
            raise ValueError(
                "on these samples the model has values that are not finite, so it cannot be quantised"
            )
        scale = float(np.float32(max((high - low) / 255, 1e-30) if high > low else 1))
        return Quantization(scale, round(-128 - low / scale))

    def _measure(self, batches: Iterable[Mapping[int, NDArray[Any]]], state: Mapping[int, int]) -> None:
        graph = self._graph
        values = list({*graph.readers, *graph.results, *graph.inputs} - {ABSENT})
        carried = {x: np.zeros(graph.shapes[x], graph.dtypes[x]) for x in state}
        lows, highs = np.zeros((2, len(values)))
        for batch in batches:
            arrays = graph.evaluate({**batch, **carried}, values)
            # Minus infinity only marks what a maximum is to ignore, and the least int8 does that too.
            lows = np.minimum(lows, [array.min(initial=0, where=array != -np.inf) for array in arrays])
            highs = np.maximum(highs, [array.max(initial=0) for array in arrays])
            carried = {x: arrays[values.index(result)] for x, result in state.items()}
        self._ranges = dict(zip(values, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))

    def _choose(self) -> dict[int, Quantization]:
        graph = self._graph
        needed: set[int] = set()  # by a product, as they are or after they have been moved
        allowed: set[int] = set()  # on their way to a product
        for step in reversed(graph.steps):
            result = step.outputs[0]
            if has_int8_weights(graph, step):
                needed.add(step.inputs[0])
            elif result in needed and (step.is_view or step.op in _MOVERS):
                needed.update(step.inputs)
            elif step.op == "MatMul":
                allowed.update(step.inputs[:2])
            elif (result in needed or result in allowed) and self._is_tolerant(step):
                allowed.update(step.inputs[:1] if step.op == "Normalize" else step.inputs)

        stored: dict[int, Quantization] = {}
        for step in graph.steps:
            result, x = step.outputs[0], step.inputs[0]
            operands = [value for value in step.inputs if value != ABSENT and value not in graph.constants]
            follows = result in allowed and all(value in stored for value in operands)
            if step.is_view:
                if x in stored:
                    stored[result] = stored[x]
            elif has_int8_weights(graph, step):
                stored[result] = self.quantization(result)
            elif (result in needed or follows) and self._may_round(result):
                keeps_scale = step.op == "MaxPooling" and x in stored
                stored[result] = stored[x] if keeps_scale else self.quantization(result)
        return stored

    def _is_tolerant(self, step: ProgramStep) -> bool:
        return step.is_view or step.op in _TOLERANT or _constant_factor(self._graph, step) is not None

    def _may_round(self, value: int) -> bool:
        return self._graph.dtypes[value] == np.float32 and value not in self._graph.results

    def _separate_sums(self) -> None:
        """A sum of int8 values is a loop of its own, in integers."""
        groups = []
        for group in self._graph.groups:
            sums = [step for step in group if step.op == "SumOver" and step.inputs[0] in self.stored]
            groups += [[step for step in group if step not in sums], *([step] for step in sums)]
        self._graph.groups = [group for group in groups if group]
