"""Ops that read images between their pixels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.graph.model_graph import evaluate
from nbla.graph.polynomials import is_free
from nbla.onnx._export.tensor import Floats, Ints, Tensor, Unsupported
from nbla.onnx._export.translator import Translator, converts

_FLOOR, _LINEAR, _CUBIC = 0, 4, 5  # Of Filter in ops/resize.cpp; those below _LINEAR pick one pixel.
ZERO, REPEAT, MIRROR_AT_CENTRES, MIRROR_AT_EDGES = range(4)  # kernels::Border

# Where output o reads, for m inputs and n outputs.
_ONNX_POSITIONS: dict[str, Callable[[Any, int, int], Any]] = {
    "half_pixel": lambda o, m, n: (o + 0.5) * m / n - 0.5,
    "align_corners": lambda o, m, n: o * (m - 1) / max(n - 1, 1),
    "asymmetric": lambda o, m, n: o * m / n,
}


class _Axis:
    """How Resample treats one axis. The core tells its taps, by resampling lines that are made for it."""

    def __init__(self, axis: int, size: int, new_size: int, line: Floats, options: dict[str, Any]) -> None:
        self.axis, self.size, self.new_size, self.options = axis, size, new_size, options
        self.line = dict(
            zip(("before", "times", "over", "after"), ([number] for number in line), strict=True)
        )
        before, times, over, after = line
        self.positions = (np.arange(new_size) + before) * times / over + after

    def resample(self, values: NDArray[Any], **changes: Any) -> NDArray[Any]:
        arguments: dict[str, Any] = self.line | self.options | changes
        return evaluate("Resample", values, shape=[self.new_size], axes=[0], **arguments)[0]

    @functools.cached_property
    def taps(self) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Indices and weights. An output reads neighbouring pixels, so one of each residue class."""
        pixels = np.arange(self.size)
        if self.options["filter"] < _LINEAR:
            return [(self.resample(pixels), self.resample(np.ones(self.size)))]
        count = 4 if self.options["filter"] == _CUBIC else 2
        first = self.resample(pixels, filter=_FLOOR).astype(np.int64) - (count == 4)
        return [
            (
                np.clip(first + (residue - first) % count, 0, self.size - 1),
                self.resample(pixels % count == residue),
            )
            for residue in range(count)
        ]

    def follows(self, rule: str) -> bool:
        positions = _ONNX_POSITIONS[rule](np.arange(self.new_size), self.size, self.new_size)
        if self.options["filter"] == _LINEAR:
            return np.allclose(self.positions, positions, rtol=1e-7, atol=1e-7)
        # Which pixel is nearest is a matter of rounding, unless each is only repeated.
        repeated = np.repeat(np.arange(self.size), self.new_size // self.size)
        return rule == "asymmetric" and np.array_equal(self.taps[0][0], repeated)

    def apply(self, g: Translator, x: Tensor) -> Tensor:
        terms = []
        for indices, weights in self.taps:
            term = g.take(x, indices, self.axis)
            spread = weights.reshape(-1, *[1] * (x.ndim - 1 - self.axis))
            terms.append(term if np.all(weights == 1) else term * g.constant(spread))
        return sum(terms[1:], terms[0])


def resize(g: Translator, x: Tensor, shape: Ints, mode: str, rule: str) -> Tensor:
    options: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": rule}
    if g.opset < 13:  # Then these inputs must be given, if only empty.
        options |= {"roi": [], "scales": []}
    factors = [new // old for old, new in zip(x.shape, shape, strict=True)]
    if not is_free(factors) and [n * old for n, old in zip(factors, x.shape, strict=True)] == list(shape):
        options["scales"] = factors
    else:
        options["sizes"] = shape
    return g.node("Resize", x, nearest_mode="floor" if mode == "nearest" else None, shaped=shape, **options)


@converts("Resample")
def resample(
    g: Translator,
    x: Tensor,
    shape: Ints,
    axes: Ints,
    before: Floats,
    times: Floats,
    over: Floats,
    after: Floats,
    **options: Any,
) -> Tensor:
    if options["transposed"]:
        raise Unsupported("ONNX has no gradient of resizing")
    lines = zip(axes, zip(before, times, over, after, strict=True), strict=True)
    resized = [_Axis(axis, x.shape[axis], shape[axis], line, options) for axis, line in lines]
    # Runtimes resize images and volumes that have their channels first.
    is_usual = x.ndim in (4, 5) and min(axes) >= 2 and 0 not in (*shape, *x.shape)
    if is_usual and g.opset >= 11 and options["filter"] != _CUBIC and not options["zero_outside"]:
        for rule in _ONNX_POSITIONS:
            if all(axis.follows(rule) for axis in resized):
                return resize(g, x, shape, "linear" if options["filter"] == _LINEAR else "nearest", rule)
    for axis in resized:
        x = axis.apply(g, x)
    return x


def _grid_sample(g: Translator, image: Tensor, grid: Tensor, border: int, align_corners: bool) -> Tensor:
    if image.ndim != 4:
        g.require(20, "GridSample in three dimensions")
    padding = ("zeros", "border", "reflection", "reflection")[border]
    shape = image.shape[:2] + grid.shape[1:-1]
    return g.node(
        "GridSample", image, grid, padding_mode=padding, align_corners=int(align_corners), shaped=shape
    )


@converts("WarpByGrid")
def warp_by_grid(
    g: Translator,
    x: Tensor,
    grid: Tensor,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    channel_last: bool,
) -> Tensor | None:
    if mode == "nearest":
        return None
    border = ("zero", "repeat", "reflect").index(padding_mode)
    y = _grid_sample(g, g.move_axis(x, -1, 1) if channel_last else x, grid, border, align_corners)
    return g.move_axis(y, 1, -1) if channel_last else y


def _nearest_pixels(g: Translator, image: Tensor, pixels: Tensor, border: int) -> Tensor:
    """GridSample would round halves to even, not away from zero."""
    space = image.shape[2:]
    index, inside = g.constant(0, np.int64), g.constant(True)
    for axis, size in enumerate(space):
        place = g.slice(pixels, 1, len(space) - 1 - axis, len(space) - axis)
        margin = 0.5 if border == MIRROR_AT_EDGES else 0
        if border >= MIRROR_AT_CENTRES and (period := 2 * (size - 1 + 2 * margin)):
            place = abs(place + margin - g.elementwise("Round", (place + margin) / period) * period) - margin
        place = g.apply("Round", place)
        inside &= (place > -1) & (place < size)
        index = index * size + g.cast(g.clip(place, 0, size - 1), np.int64)
    planes = g.reshape(image, (*image.shape[:2], math.prod(space)))
    shape = (*image.shape[:2], pixels.shape[2])
    y = g.node("GatherElements", planes, g.broadcast(index, shape), axis=2, shaped=shape)
    return g.where(inside, y, 0) if border == ZERO else y


@converts("SamplePoints")
def sample_points(
    g: Translator,
    positions: Tensor,
    image: Tensor | None,
    values: Tensor | None,
    size: Ints,
    scales: Floats,
    shifts: Floats,
    border: int,
    nearest: bool,
    slopes: int,
) -> Tensor:
    if image is None or values is not None or slopes:
        raise Unsupported("ONNX has no gradient of sampling")

    def mapped(scale: Any, shift: Any) -> Tensor:
        return positions * g.constant(np.c_[scale], np.float32) + g.constant(np.c_[shift], np.float32)

    if nearest:
        return _nearest_pixels(g, image, mapped(scales, shifts), border)
    # From pixels to the range -1 to 1.
    align_corners = border == MIRROR_AT_CENTRES
    sizes = np.array(size[::-1])
    half = np.maximum(sizes - align_corners, 1) / 2
    grid = g.move_axis(mapped(scales / half, (shifts - (sizes - 1) / 2) / half), 1, -1)
    batch, points, rank = grid.shape
    grid = g.reshape(grid, (batch, *[1] * (rank - 1), points, rank))
    return g.reshape(_grid_sample(g, image, grid, border, align_corners), (batch, image.shape[1], points))
