"""Ops that slide a window: convolution, pooling and correlation."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbla.graph.model_graph import evaluate
from nbla.graph.polynomials import is_free, maximum
from nbla.onnx._export.tensor import Ints, Shape, Tensor, Unsupported
from nbla.onnx._export.translator import Translator, converts

SUM, MEAN, MEAN_WITH_PADDING = range(3)  # Of kernels::PoolWeights.


@converts("ConvForward")
def convolution(
    g: Translator,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    pad: Ints,
    stride: Ints,
    dilation: Ints,
    group: int,
    shape: Ints,
) -> Tensor:
    window: dict[str, Any] = {
        "kernel_shape": weight.shape[2:],
        "strides": stride,
        "dilations": dilation,
        "group": group,
    }
    return g.node("Conv", x, weight, bias, pads=[*pad, *pad], shaped=shape, **window)


@converts("ConvDataGradient")
def deconvolution(
    g: Translator,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    pad: Ints,
    stride: Ints,
    dilation: Ints,
    group: int,
    shape: Ints,
) -> Tensor:
    """ONNX wants an output padding below the stride. More than that is less padding, and then only bias."""
    sizes = zip(x.shape[2:], weight.shape[2:], shape[2:], pad, stride, dilation, strict=True)
    extra = np.array([int(new - (old - 1) * s - (k - 1) * d - 1 + 2 * p) for old, k, new, p, s, d in sizes])
    output_padding = np.where(extra < stride, extra, 0)
    after = pad - (extra - output_padding)
    beyond = np.maximum(-after, 0).tolist()
    y = g.node(
        "ConvTranspose",
        x,
        weight,
        None if any(beyond) else bias,
        kernel_shape=weight.shape[2:],
        strides=stride,
        dilations=dilation,
        group=group,
        pads=[*pad, *np.maximum(after, 0).tolist()],
        output_padding=output_padding.tolist() if output_padding.any() else None,
        shaped=[size - rest for size, rest in zip(shape, [0, 0, *beyond], strict=True)],
    )
    y = g.pad(y, [0] * y.ndim, [0, 0, *beyond])
    return y + g.reshape(bias, bias.shape + (1,) * len(pad)) if bias and any(beyond) else y


def pooled_shape(
    x: Shape, kernel: Ints, stride: Ints, ignore_border: bool, pad: Ints, channel_last: bool
) -> Shape:
    shape = list(x)
    for axis, (k, s, p) in enumerate(
        zip(kernel, stride, pad, strict=True), len(x) - len(kernel) - channel_last
    ):
        shape[axis] = (x[axis] + 2 * p - k) // s + 1 if ignore_border else -(-(x[axis] + p) // s)
    return tuple(shape)


def free_whole_axes(x: Shape, y: Shape, kernel: Ints, pad: Ints, channel_last: bool) -> Sequence[int]:
    """The pooled axes, if one window of a free size covers them. ONNX's windows have fixed sizes."""
    axes = range(len(x) - len(kernel) - channel_last, len(x) - channel_last)
    covered = ((x[axis], y[axis], p) == (k, 1, 0) for axis, k, p in zip(axes, kernel, pad, strict=True))
    return axes if is_free(kernel) and all(covered) else ()


class _Pooling:
    """A pooling as ONNX wants it: on (batch, channels, *space), with the padding that its windows reach."""

    def __init__(self, x: Shape, y: Shape, kernel: Ints, stride: Ints, pad: Ints, channel_last: bool) -> None:
        first = len(x) - len(kernel) - channel_last
        self.channel_last = channel_last
        self.space, self.pooled = (shape[first : first + len(kernel)] for shape in (x, y))
        outer = (*x[:first], x[-1]) if channel_last else x[:first] or (1,)
        self.planes = (math.prod(outer[:-1]), outer[-1])
        self.before = list(pad)
        self.after = [
            p if count == (size + 2 * p - k) // s + 1 else maximum((count - 1) * s + k - size - p, 0)
            for size, count, k, s, p in zip(self.space, self.pooled, kernel, stride, pad, strict=True)
        ]
        self.pads_itself = not is_free(self.after) and all(map(operator.lt, pad, kernel))
        self.window: dict[str, Any] = {"kernel_shape": kernel, "strides": stride}

    def arrange(self, g: Translator, x: Tensor, space: Shape) -> Tensor:
        if not self.channel_last:
            return g.reshape(x, self.planes + space)
        return g.move_axis(g.reshape(x, (self.planes[0], *space, self.planes[1])), -1, 1)

    def restore(self, g: Translator, y: Tensor, shape: Ints) -> Tensor:
        return g.reshape(g.move_axis(y, 1, -1) if self.channel_last else y, shape)

    def pool(self, g: Translator, op_type: str, x: Tensor, fill: float, **options: Any) -> Tensor:
        x = self.arrange(g, x, self.space)
        if self.pads_itself:
            options["pads"] = self.before + self.after
        else:
            x = g.pad(x, [0, 0, *self.before], [0, 0, *self.after], fill)
        return g.node(op_type, x, shaped=self.planes + self.pooled, **self.window, **options)

    def mean(self, g: Translator, y: Tensor, weights: int) -> Tensor:
        """From averages over whole windows. Pooling ones shows the share of each window that counts."""
        if weights == MEAN_WITH_PADDING and self.after == self.before:
            return y
        pad, overhang = [0, 0, *self.before], list(map(operator.sub, self.after, self.before))
        counted = g.pad(g.full((1, 1, *self.space), 1), pad, pad, int(weights == MEAN_WITH_PADDING))
        counted = g.pad(counted, [0] * len(pad), [0, 0, *overhang])
        share = g.node("AveragePool", counted, shaped=(1, 1, *self.pooled), **self.window)
        return y / g.where(share > 0, share, 1)


@converts("MaxPooling")
def max_pooling(
    g: Translator, x: Tensor, kernel: Ints, stride: Ints, ignore_border: bool, pad: Ints, channel_last: bool
) -> Tensor:
    shape = pooled_shape(x.shape, kernel, stride, ignore_border, pad, channel_last)
    if axes := free_whole_axes(x.shape, shape, kernel, pad, channel_last):
        return g.reduce("ReduceMax", x, axes)
    pooling = _Pooling(x.shape, shape, kernel, stride, pad, channel_last)
    return pooling.restore(g, pooling.pool(g, "MaxPool", x, -math.inf), shape)


@converts("MaxPoolingBackward")
def max_pooling_backward(
    g: Translator,
    dy: Tensor,
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    ignore_border: bool,
    pad: Ints,
    channel_last: bool,
) -> Tensor:
    pooling = _Pooling(x.shape, dy.shape, kernel, stride, pad, channel_last)
    if not pooling.pads_itself:
        raise Unsupported(f"pad {pad} must be smaller than kernel {kernel}")
    planes, count = pooling.arrange(g, x, pooling.space), [math.prod(dy.shape)]
    _, winners = g.nodes("MaxPool", 2, planes, pads=pooling.before + pooling.after, **pooling.window)
    terms = g.reshape(pooling.arrange(g, dy, pooling.pooled), count)
    zeros = g.full([math.prod(x.shape)], 0)
    dx = g.node("ScatterElements", zeros, g.reshape(winners, count), terms, reduction="add")
    return pooling.restore(g, g.reshape(dx, planes.shape), x.shape)


@converts("LinearPooling")
def linear_pooling(
    g: Translator,
    x: Tensor,
    taps: Tensor | None,
    kernel: Ints,
    stride: Ints,
    pad: Ints,
    channel_last: bool,
    weights: int,
    transposed: bool,
    shape: Ints,
) -> Tensor:
    if transposed or taps:
        raise Unsupported("ONNX has no gradient of pooling")
    pooling = _Pooling(x.shape, tuple(shape), kernel, stride, pad, channel_last)
    if weights == MEAN and pooling.pads_itself:
        return pooling.restore(g, pooling.pool(g, "AveragePool", x, 0), shape)
    y = pooling.pool(g, "AveragePool", x, 0, count_include_pad=1)
    if is_free(pooling.space):
        return pooling.restore(
            g, y * math.prod(kernel) if weights == SUM else pooling.mean(g, y, weights), shape
        )
    # That divides by the size of the kernel. Pooling ones shows what the core divides each window by.
    window: dict[str, Any] = {
        "kernel": kernel,
        "stride": stride,
        "pad": pad,
        "channel_last": False,
        "transposed": False,
    }
    ones = np.ones(pooling.space, np.float32)
    [wanted], [sums] = (
        evaluate("LinearPooling", ones, weights=kind, shape=pooling.pooled, **window)
        for kind in (weights, SUM)
    )
    factors = np.where(sums > 0, wanted / np.maximum(sums, 1), wanted.max() / max(sums.max(), 1))
    factors = (factors * math.prod(kernel)).astype(np.float32)
    if not np.allclose(factors, factors.flat[0], rtol=1e-6, atol=0):
        y = y * g.constant(factors)
    elif not math.isclose(factors.flat[0], 1, rel_tol=1e-6):
        y = y * float(factors.flat[0])
    return pooling.restore(g, y, shape)


@converts("GlobalAveragePooling")
def global_average_pooling(g: Translator, x: Tensor) -> Tensor | None:
    return g.node("GlobalAveragePool", x, shaped=(*x.shape[:2], 1, 1)) if x.ndim == 4 else None


@converts("LocalProduct")
def local_product(
    g: Translator,
    near: Tensor | None,
    far: Tensor | None,
    weights: Tensor | None,
    taps: Ints,
    step: Ints,
    shape: Ints,
) -> Tensor:
    if far is None:
        raise Unsupported("ONNX has no gradient of a correlation")
    rows = [g.slice(far, 2, i * step[0], i * step[0] + shape[2]) for i in range(taps[0])]
    shifted = [
        g.slice(row, 3, j * step[1], j * step[1] + shape[3])
        for row, j in itertools.product(rows, range(taps[1]))
    ]
    if near is not None:
        return g.concatenate([g.reduce("ReduceSum", near * part, [1]) for part in shifted], 1)
    assert weights is not None
    return g.elementwise(
        "Sum", *(part * g.slice(weights, 1, tap, tap + 1) for tap, part in enumerate(shifted))
    )
