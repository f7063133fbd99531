"""Reading images between their pixels, where no kernel fits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from nbla.onnx._import.arithmetic import absolute, equal, maximum, minimum, unary, where
from nbla.onnx._import.dtypes import INT64
from nbla.onnx._import.movement import gather, locate, reshape
from nbla.onnx._import.shapes import at_most
from nbla.onnx._import.tensor import Tensor


def cubic_weight(a: float, distance: Any, is_near: bool) -> Any:
    """Keys' kernel, for distances up to 1 or else for those from 1 to 2."""
    if is_near:
        return (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * a


def clamp(x: Tensor, low: float, high: float) -> Tensor:
    return minimum(maximum(x, low), high)


def reflect(x: Tensor, low: float, high: float) -> Tensor:
    """Folded back and forth between two mirrors."""
    span = high - low
    if span == 0:
        return x * 0 + low
    laps = unary("Floor", (x - low) / (2 * span))
    return high - absolute(x - low - laps * (2 * span) - span)


def as_index(position: Tensor, size: int) -> Tensor:
    """Whole floats as indices below ``size``. Those outside, and NaN, read the edge."""
    inside = where(position >= 0, minimum(position, size - 1), 0)
    return Tensor(INT64, inside.variable, limits=(0, at_most(size - 1)))


def pixels(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """``x`` (batch, channels, *size) at ``indices`` (batch, *points) each: (batch, channels, *points)."""
    flat = reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    return gather(flat, locate(indices, x.shape[2:]), 2, batch_dims=1)


def _taps(position: Tensor, mode: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Along one axis, the pixels that a position reads, with their weights."""
    if mode == "nearest":
        nearest = unary("Rint", position)
        yield nearest, where(equal(nearest, nearest), 1, nearest)
        return
    below = unary("Floor", position)
    for step in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        distance = position - below - step if step <= 0 else step - (position - below)
        yield (
            below + step,
            1 - distance if mode == "linear" else cubic_weight(-0.75, distance, step in (0, 1)),
        )


def weighted_pixels(
    x: Tensor, positions: Sequence[Tensor], mode: str, outside: str, mirror_margin: float = 0
) -> list[Tensor]:
    """The terms whose sum is ``x`` at ``positions``, which are in pixels and shaped as for `pixels`.

    Args:
        mode: nearest, linear or cubic.
        outside: zeros, border or reflection. The mirrors stand ``mirror_margin`` beyond the last pixels.
    """
    axes = []
    for position, size in zip(positions, x.shape[2:], strict=True):
        taps = list(_taps(position, mode))
        if outside == "zeros":
            taps = [
                (place, where(equal(place, clamp(place, 0, size - 1)), weight, 0)) for place, weight in taps
            ]
        elif outside == "reflection":
            taps = [
                (reflect(place, -mirror_margin, size - 1 + mirror_margin), weight) for place, weight in taps
            ]
        axes.append([(as_index(place, size), weight) for place, weight in taps])
    terms = []
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner, strict=True)
        weight = math.prod(weights[1:], start=weights[0])
        terms.append(pixels(x, indices) * reshape(weight, (weight.shape[0], 1, *weight.shape[1:])))
    return terms


def sample(
    x: Tensor, positions: Sequence[Tensor], mode: str, outside: str, mirror_margin: float = 0
) -> Tensor:
    terms = weighted_pixels(x, positions, mode, outside, mirror_margin)
    return sum(terms[1:], terms[0])
