"""Batch normalisation at test time, as ``y = scale x + shift``."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import NDArray

from nbla._core import Function, Variable
from nbla.converters.graph_converter import spread, values_of
from nbla.networks.folding import normalization_as_line


class ScaleAndShift(NamedTuple):
    scale: NDArray[Any]
    shift: NDArray[Any]
    sources: tuple[Variable, ...]


def normalization_inputs(f: Function, inputs: list[Variable]) -> list[Any]:
    """x, beta, gamma, mean and variance, with None for each that is absent."""
    return [*spread(f, inputs), None, None, None, None][:5]


def scale_and_shift(f: Function, inputs: list[Variable]) -> ScaleAndShift | None:
    """What ``f`` does with its running statistics, if it is a batch normalisation with stored parameters."""
    if f.name != "BatchNormalization" or len(f.outputs) > 1 or any(x.parent for x in inputs[1:]):
        return None
    _, beta, gamma, mean, variance = normalization_inputs(f, inputs)
    if mean is None or variance is None:
        return None
    beta, gamma = values_of(beta) if beta else 0, values_of(gamma) if gamma else 1
    scale, shift = normalization_as_line(
        beta, gamma, values_of(mean), values_of(variance), f.arguments["eps"]
    )
    return ScaleAndShift(scale, shift, tuple(inputs[1:]))
