"""Pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import nbla.functions as F
from nbla.onnx._import.arithmetic import absolute, cast, combine, equal, mean, neutral, reduce, where
from nbla.onnx._import.dtypes import FLOAT32, INT64, NARROW_FLOATS
from nbla.onnx._import.movement import cut, multiples, reshape, scatter, transpose
from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import converter
from nbla.onnx._import.shapes import any_free
from nbla.onnx._import.tensor import Constant, Tensor, count_up, full, integers
from nbla.onnx._import.window import (
    AutoPad,
    Sizes,
    Window,
    ends_vary,
    even_padding,
    padded,
    per_axis,
    require_few_taps,
    slide,
    taps,
)


def _has_kernel(x: Tensor, windows: Sequence[Window]) -> bool:
    plain = len(windows) <= 3 and all(window.dilation == 1 for window in windows)
    return plain and x.dtype in NARROW_FLOATS and not x.is_empty


def _by_kernel(
    function: Any, x: Tensor, windows: Sequence[Window], padding: list[int], **more: Any
) -> Tensor:
    kernel, strides = [window.kernel for window in windows], [window.stride for window in windows]
    return Tensor(x.dtype, function(x.variable, kernel, strides, pad=padding, **more))


def _pool(function: str, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """The sum (Add2) or the maximum (Maximum2) of each window."""
    filler, sizes = neutral(function, x.dtype), [window.outputs for window in windows]
    if 0 in sizes:
        return full((*x.shape[:2], *sizes), 0, x.dtype)
    if _has_kernel(x, windows):
        x, padding = even_padding(x, windows, filler)
        return _by_kernel(F.sum_pooling if function == "Add2" else F.max_pooling, x, windows, padding)
    require_few_taps(max(window.kernel for window in windows))
    x = padded(x, windows, filler)
    for axis, window in enumerate(windows, 2):
        terms = [cut(x, {axis: window.tap(index)}) for index in range(window.kernel)]
        x = functools.reduce(functools.partial(combine, function), terms)
    return x


def _positions_of(peaks: Tensor, x: Tensor, windows: Sequence[Window], column_major: bool) -> Tensor:
    """Where in the flat ``x`` each window first has its maximum."""
    if peaks.is_empty:
        return full(peaks.shape, 0, INT64)
    sizes = x.shape[2:]
    places = reshape(count_up(math.prod(sizes)), (1, 1, *(sizes[::-1] if column_major else sizes)))
    if column_major:
        places = transpose(places, [0, 1, *range(x.ndim - 1, 1, -1)])
    sources, values = padded(places, windows, -1), padded(x, windows, neutral("Maximum2", x.dtype))
    found: Tensor = full(peaks.shape, 0, sources.dtype)
    for key in reversed(taps(windows)):
        source = cut(sources, key)
        found = where(source < 0, found, where(equal(cut(values, key), peaks), source, found))
    planes = multiples(math.prod(x.shape[:2]), math.prod(sizes))
    return found + reshape(planes, x.shape[:2] + (1,) * len(windows))


@converter("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    storage_order: Literal[0, 1] = 0,
    strides: Sizes = None,
    node: Node,
) -> Any:
    windows = slide(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode, pools=True)
    y = _pool("Maximum2", x, windows)
    return (y, _positions_of(y, x, windows, bool(storage_order))) if any(node.outputs[1:]) else y


def _counted(windows: Sequence[Window], sizes: Sequence[int], with_padding: bool) -> Any:
    """How many elements of each window count.

    The specification does not say whether what ceil_mode adds beyond the padding is padding. It is not for
    PyTorch, whose models must keep their values. It is in ONNX's test of dilation, which PyTorch lacks.
    """
    sizes = [*map(int, sizes)]
    windows = [Window._make(map(int, window)) for window in windows]
    counts, is_dilated = [], any(window.dilation > 1 for window in windows)
    for window, size in zip(windows, sizes, strict=True):
        starts = np.arange(window.outputs) * window.stride - window.before
        places = starts[:, None] + np.arange(0, window.span, window.dilation)
        if with_padding:
            fits = window.span <= window.before + size + window.after
            counts.append(((places < size + window.after) | (is_dilated and fits)).sum(axis=1))
        else:
            counts.append(((places >= 0) & (places < size)).sum(axis=1))
    return functools.reduce(np.multiply.outer, counts)


def _counted_in_graph(windows: Sequence[Window], sizes: Sequence[int], with_padding: bool) -> Tensor:
    """The same for free sizes, unless dilated windows count padding: the sums over an array of ones."""
    if with_padding:
        sizes = [w.before + size + w.after for w, size in zip(windows, sizes, strict=True)]
        windows = [w._replace(before=0, after=0, rounds_up=True) for w in windows]
    return _pool("Add2", full((1, 1, *sizes), 1, FLOAT32), windows)


@converter("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
    node: Node,
) -> Tensor:
    windows = slide(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode, pools=True)
    sizes, including = x.shape[2:], bool(count_include_pad)
    if any(window.outputs == 0 for window in windows):
        return _pool("Add2", x, windows)
    # Before opset 19, ONNX Runtime counts all of a window that is larger than the padded input.
    if including and not ceil_mode and node.opset < 19:
        windows = [
            w._replace(after=max(w.after, w.reach(size))) for w, size in zip(windows, sizes, strict=True)
        ]
    if (
        _has_kernel(x, windows)
        and not ends_vary(x, windows)
        and all(w.reach(size) <= w.after for w, size in zip(windows, sizes, strict=True))
    ):
        inside, padding = even_padding(x, windows, 0)
        if including or inside is x:
            return _by_kernel(F.average_pooling, inside, windows, padding, including_pad=including)
    precise = FLOAT32 if x.dtype in NARROW_FLOATS else x.dtype
    if any_free(sizes) and not (including and any(window.dilation > 1 for window in windows)):
        return _pool("Add2", x, windows) / cast(_counted_in_graph(windows, sizes, including), precise)
    return _pool("Add2", x, windows) / Constant(_counted(windows, sizes, including), precise)


@converter("LpPool", since=2)
def lp_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    kernel_shape: list[int],
    p: int,
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    windows = slide(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode, pools=True)
    return combine("Pow2", _pool("Add2", combine("Pow2", absolute(x), p), windows), 1 / p)


@converter("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Any:
    if x.ndim == 4 and not x.is_empty and x.dtype in NARROW_FLOATS:
        return F.global_average_pooling(x.variable)
    return mean(x, range(2, x.ndim))


@converter("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce("Maximum2", x, range(2, x.ndim))


@converter("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return combine("Pow2", reduce("Add2", combine("Pow2", absolute(x), p), range(2, x.ndim)), 1 / p)


@converter("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: list[int],
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    rank = x.ndim - 2
    kernel, strides = per_axis("kernel_shape", kernel_shape, rank, 1), per_axis("strides", strides, rank, 1)
    pads = per_axis("pads", pads, 2 * rank, 0)
    sizes = [(x.shape[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i] for i in range(rank)]
    shape = [*x.shape[:2], *sizes] if output_shape is None else integers(output_shape)
    zeros = full((math.prod(shape), 1), 0, x.dtype)
    return reshape(scatter(zeros, reshape(indices, (x.size,)), reshape(x, (x.size, 1)), "Assign"), shape)
