"""Resizing, which is a weighted sum along each axis in turn."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

import nbla.functions as F
from nbla.graph.sizes import surely_equal
from nbla.onnx._import.arithmetic import cast, maximum, minimum, reduce, unary, where
from nbla.onnx._import.dtypes import FLOAT32, FLOAT64, LIMITS, NARROW_FLOATS
from nbla.onnx._import.movement import along, gather
from nbla.onnx._import.program import Array
from nbla.onnx._import.registry import converter
from nbla.onnx._import.sampling import cubic_weight
from nbla.onnx._import.shapes import any_free
from nbla.onnx._import.tensor import Constant, FromSizes, Tensor, as_tensor, integers

_KERNEL_KNOWS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn")
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    size: int
    resized: int
    scale: float | Fraction
    """A fraction where it is known exactly."""
    start: float = 0
    end: float = 1

    def unscaled(self, distances: Array) -> Array:
        if isinstance(self.scale, Fraction):
            return np.asarray(distances * self.scale.denominator / self.scale.numerator)
        return distances / self.scale

    def positions(self, rule: str) -> Array:
        """Where each output reads. Each formula divides once, so that a tie comes out exactly."""
        size, resized, _, start, end = self
        outputs = np.arange(resized, dtype=np.float64)
        if rule == "tf_crop_and_resize":
            steps, count = (outputs, resized - 1) if resized > 1 else (outputs + 1, 2)
            return (start * count + steps * (end - start)) * (size - 1) / count
        if resized <= 1 and rule in ("align_corners", "pytorch_half_pixel"):
            return outputs
        if rule == "align_corners":
            return outputs * (size - 1) / (resized - 1)
        if rule == "asymmetric":
            return self.unscaled(outputs)
        if rule == "half_pixel_symmetric":
            return self.unscaled(outputs + (1 - resized) / 2) + (size - 1) / 2
        return self.unscaled(outputs + 0.5) - (0 if rule == "tf_half_pixel_for_nn" else 0.5)

    def nearest(self, rule: str, rounding: str) -> Array:
        """The element that each output takes. Scales are treated as in ops/resize.cpp."""
        exact = Fraction(self.resized, self.size or 1)
        is_exact = rounding.startswith("round") and np.float32(float(exact)) == np.float32(float(self.scale))
        axis = self._replace(scale=exact) if is_exact else self
        positions = axis.positions(rule)
        is_ratio = isinstance(axis.scale, Fraction) and (self.start, self.end) == (0, 1)
        return _NEAREST[rounding](positions if is_ratio else positions.astype(np.float32))


def _floats(given: Tensor | list[float] | None) -> list[float]:
    if isinstance(given, FromSizes):
        return list(given.elements.flat)
    return [float(number) for number in given.value.ravel()] if isinstance(given, Tensor) else given or []


def _by_scales(sizes: Sequence[int], scales: Sequence[float]) -> list[_Axis]:
    if len(scales) != len(sizes) or not all(0 < scale < math.inf for scale in scales):
        raise ValueError(f"scales must be {len(sizes)} positive numbers, got {list(scales)}")
    return [
        _Axis(size, int(np.float32(size) * np.float32(scale)), scale)
        for size, scale in zip(sizes, scales, strict=True)
    ]


def _by_sizes(sizes: Sequence[int], wanted: Sequence[int], policy: str) -> list[_Axis]:
    if len(wanted) != len(sizes) or min(wanted) < 0:
        raise ValueError(f"sizes must be {len(sizes)} counts, got {list(wanted)}")
    scales = [
        Fraction(resized, size) if size else Fraction(1) for size, resized in zip(sizes, wanted, strict=True)
    ]
    if policy == "stretch":
        return [_Axis(size, n, scale) for size, n, scale in zip(sizes, wanted, scales, strict=True)]
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [_Axis(size, int(size * scale + Fraction(1, 2)), scale) for size in sizes]


def _take(x: Tensor, axis: int, indices: Array) -> Tensor:
    return gather(x, Constant(np.clip(indices, 0, x.shape[axis] - 1), np.int64), axis)


def _blend(
    x: Tensor, axis: int, positions: Array, cubic_a: float | None, width: float, inside_only: bool
) -> Tensor:
    """Linear or cubic interpolation, with a filter that is ``width`` times as wide as usual."""
    radius = math.ceil(width * (1 if cubic_a is None else 2))
    taps = np.floor(positions)[:, None] + np.arange(1 - radius, radius + 1)
    distances = np.abs(taps - positions[:, None]) / width
    if cubic_a is None:
        weights = np.maximum(1 - distances, 0)
    else:
        near, far = (cubic_weight(cubic_a, distances, is_near) for is_near in (True, False))
        weights = np.select([distances <= 1, distances < 2], [near, far])
    if inside_only:
        weights *= (taps >= 0) & (taps < x.shape[axis])
    totals = weights.sum(axis=1, keepdims=True)
    weights = (weights / np.where(totals == 0, 1, totals)).reshape(taps.shape + (1,) * (x.ndim - axis - 1))
    return reduce("Add2", _take(x, axis, taps) * Constant(weights, x.dtype), [axis + 1], keepdims=False)


@converter("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | list[float] | None = None,
    sizes: Tensor | None = None,
    *,
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ],
    mode: Literal["nearest", "linear", "cubic"],
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    antialias: int = 0,
    axes: list[int] | None = None,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Any:
    rule, chosen = coordinate_transformation_mode, [x.axis(axis) for axis in axes or range(x.ndim)]
    before, wanted, factors = [x.shape[axis] for axis in chosen], integers(sizes or []), _floats(scales)
    if bool(wanted) == bool(factors):
        raise ValueError("either scales or sizes must be given")
    has_kernel = rule in _KERNEL_KNOWS and keep_aspect_ratio_policy == "stretch" and x.dtype in NARROW_FLOATS

    def by_kernel(factors: Sequence[float], counts: Sequence[int]) -> Any:
        return F.onnx_resize(
            x.variable, (), factors, counts, mode, rule, cubic_coeff_a, exclude_outside, 0, nearest_mode
        )

    if any_free((*before, *wanted, *factors)) and len(wanted or factors) == len(chosen):
        given = dict(zip(chosen, wanted or factors, strict=True))
        if has_kernel and not (antialias and mode != "nearest") and not x.is_empty:
            every: list[Any] = [given.get(axis, size if wanted else 1.0) for axis, size in enumerate(x.shape)]
            return by_kernel([], every) if wanted else by_kernel(every, [])
        # The tables below need plain numbers, but only for the axes that change.
        if rule != "tf_crop_and_resize" and keep_aspect_ratio_policy == "stretch":
            chosen = [k for k in chosen if not surely_equal([given[k]], [x.shape[k] if wanted else 1])]
        if not chosen:
            return x
        before = [int(x.shape[axis]) for axis in chosen]
        wanted = [int(given[axis]) for axis in chosen if wanted]
        factors = [float(given[axis]) for axis in chosen if factors]
    described = _by_sizes(before, wanted, keep_aspect_ratio_policy) if wanted else _by_scales(before, factors)
    if rule == "tf_crop_and_resize":
        box = [*map(float, _floats(roi))] or [0] * len(chosen) + [1] * len(chosen)
        if len(box) != 2 * len(chosen):
            raise ValueError(f"roi must have {2 * len(chosen)} entries, got {box}")
        described = [
            each._replace(start=box[i], end=box[len(chosen) + i]) for i, each in enumerate(described)
        ]
    changed = {
        axis: each
        for axis, each in zip(chosen, described, strict=True)
        if each != _Axis(each.size, each.size, 1)
    }

    smooths = antialias and mode != "nearest" and any(each.scale < 1 for each in changed.values())
    if has_kernel and not smooths and not x.is_empty:
        whole = [changed.get(axis, _Axis(size, size, 1)) for axis, size in enumerate(x.shape)]
        if wanted:
            return by_kernel([], [each.resized for each in whole])
        return by_kernel([float(each.scale) for each in whole], [])

    precise = FLOAT32 if x.computes_in_float32 else FLOAT64
    y = x if mode == "nearest" else cast(x, precise)
    for axis, each in changed.items():
        if mode == "nearest":
            y = _take(y, axis, each.nearest(rule, nearest_mode))
        else:
            positions, width = each.positions(rule), max(1, 1 / float(each.scale)) if antialias else 1
            y = _blend(
                y, axis, positions, cubic_coeff_a if mode == "cubic" else None, width, bool(exclude_outside)
            )
    for axis, each in changed.items() if rule == "tf_crop_and_resize" else ():
        positions = each.positions(rule)
        y = where(
            along(Constant((positions < 0) | (positions > each.size - 1)), axis, x.ndim),
            extrapolation_value,
            y,
        )
    if y.is_float and not x.is_float:
        y = minimum(maximum(unary("Rint", y), LIMITS[x.dtype][0]), LIMITS[x.dtype][1])
    return cast(y, x.dtype)


@converter("Resize", "Upsample", since=7)
def upsample(
    x: Tensor, scales: Tensor | list[float], *, mode: Literal["nearest", "linear", "bilinear"]
) -> Any:
    """Before opset 11, the nearest element is that below when enlarging, and that above when shrinking."""
    stretch = functools.partial(resize, coordinate_transformation_mode="asymmetric")
    factors = _floats(scales)
    if mode != "nearest":
        return stretch(x, None, factors, mode="linear", nearest_mode="floor")
    if min(factors) < 1:
        shrunk = stretch(x, None, [min(factor, 1) for factor in factors], mode=mode, nearest_mode="ceil")
        x = as_tensor(shrunk, x.dtype)
    return stretch(x, None, [max(factor, 1) for factor in factors], mode=mode, nearest_mode="floor")
