"""How layers and array functions are written in the runtime's. Any other composite is expanded by the core.

A rule gets the builder, the shape of the op's first output, its inputs and its arguments. It may leave out
later outputs, or return None to have the op expanded.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nbla.graph.model_graph import evaluate
from nbla.micro.nnb.builder import NnbBuilder, inverse, replaced
from nbla.micro.nnb.network import NnbVariable, Shape

Rule: TypeAlias = Callable[..., NnbVariable | Sequence[NnbVariable] | None]
_AnyRule = TypeVar("_AnyRule", bound=Rule)

RULES: dict[str, Rule] = {}

_BUILT_IN = 100  # From this implementation on, the runtime does not try the application's kernels.
_RESAMPLED_AXIS = ("before", "times", "over", "after")  # the arguments with a number for each axis
_TANH, _RELU, _GRU, _LSTM = range(4)  # kernels::Cell


def _writes(*ops: str) -> Callable[[_AnyRule], _AnyRule]:
    """With several ops, the rule first gets the name of the op."""

    def register(rule: _AnyRule) -> _AnyRule:
        RULES.update({op: partial(rule, op) if len(ops) > 1 else rule for op in ops})
        return rule

    return register


@_writes("Identity", "Cast", "TypedCast", "Reshape")
def _same_elements(
    op: str, b: NnbBuilder, result: Shape, x: NnbVariable, **arguments: Any
) -> NnbVariable | None:
    return None if op == "TypedCast" and arguments["dtype"] != "float32" else b.reshape(x, result)


@_writes("Transpose")
def _transpose(b: NnbBuilder, result: Shape, x: NnbVariable, axes: Sequence[int]) -> NnbVariable:
    return b.transpose(x, [axis % x.ndim for axis in axes])


@_writes("Broadcast")
def _broadcast(b: NnbBuilder, result: Shape, x: NnbVariable, **_: Any) -> NnbVariable:
    return b.broadcast(x, result)


@_writes("Slice")
def _slice(
    b: NnbBuilder,
    result: Shape,
    x: NnbVariable,
    start: Sequence[int],
    stop: Sequence[int],
    step: Sequence[int],
) -> NnbVariable:
    slices = [slice(None)] * (x.ndim - len(start)) + list(map(slice, start, stop, step))
    return b.slice(x, [range(size)[part] for size, part in zip(x.shape, slices, strict=True)])


@_writes("Flip")
def _flip(b: NnbBuilder, result: Shape, x: NnbVariable, axes: Sequence[int]) -> NnbVariable:
    flipped = {axis % x.ndim for axis in axes}
    return b.slice(x, [range(size)[:: -1 if axis in flipped else 1] for axis, size in enumerate(x.shape)])


@_writes("Concatenate")
def _concatenate(b: NnbBuilder, result: Shape, *parts: NnbVariable, axis: int) -> NnbVariable:
    return b.concatenate(parts, axis % len(result))


@_writes("Take")
def _take(b: NnbBuilder, result: Shape, x: NnbVariable, index: NnbVariable, **_: Any) -> NnbVariable | None:
    """Both are (groups, rows, columns). The index is written only if it takes whole rows."""
    if index.values is None or not index.size or index.values.min() < 0 or index.values.max() >= x.shape[1]:
        return None
    if np.any(index.values != index.values[:, :, :1]):
        return None
    lists = index.values[:, :, 0].astype(int).tolist()
    if all(rows == lists[0] for rows in lists):
        return b.take(x, 1, lists[0])
    if len(lists) != x.shape[0]:
        return None
    return b.concatenate([b.take(b.part(x, 0, group), 1, rows) for group, rows in enumerate(lists)], 0)


@_writes("Extend")
def _extend(
    b: NnbBuilder, result: Shape, x: NnbVariable, offsets: Sequence[int], border: str, value: float, **_: Any
) -> NnbVariable:
    """The runtime's Pad cannot crop, and writes nothing in the mode ``repeat``."""
    axes = list(zip(offsets, x.shape, result, strict=True))
    if border == "constant":
        x = b.slice(x, [range(max(-offset, 0), min(size, end - offset)) for offset, size, end in axes])
        if not x.size:
            return b.constant(np.full(result, value))
        axes = list(zip([max(offset, 0) for offset in offsets], x.shape, result, strict=True))
    widths = [width for offset, size, end in axes for width in (offset, end - size - offset)]
    if border in ("constant", "reflect") and min(widths, default=0) >= 0:
        return (
            b.emit("Pad", [x], result, pad_width=widths, mode=border, constant_value=value)
            if any(widths)
            else x
        )
    for axis, (offset, size, end) in enumerate(axes):
        line = np.arange(size, dtype=np.float32)
        [indices] = evaluate("Extend", line, offsets=[offset], shape=[end], border=border, value=0)
        x = b.take(x, axis, indices.astype(int).tolist())
    return x


@_writes("Resample")
def _resample(
    b: NnbBuilder, result: Shape, x: NnbVariable, axes: Sequence[int], **arguments: Any
) -> NnbVariable | None:
    """Each axis in turn is multiplied by a matrix, which resampling the unit matrix gives."""
    for k, axis in enumerate(axes):
        old, new = x.shape[axis], result[axis]
        own: dict[str, Any] = {
            name: [value[k]] if name in _RESAMPLED_AXIS else value for name, value in arguments.items()
        }
        probe = np.eye(old + 1, old, dtype=np.float32)  # Its last row is zero.
        own |= {"shape": [old + 1, new], "axes": [1]}
        [rows] = evaluate("Resample", probe, **own)
        if rows[-1].any():  # It fills with a constant.
            return None
        if new % old or not np.array_equal(rows, probe.repeat(new // old, 1)):
            stored = b.stored_weight(b.constant(rows[:-1]))
            x = b.move_axis(b.affine(b.move_axis(x, axis, -1), stored, None, x.ndim - 1), -1, axis)
    return x if x.shape == result else b.repeat(x, result)


@_writes("Affine")
def _affine(
    b: NnbBuilder,
    result: Shape,
    x: NnbVariable,
    weight: NnbVariable,
    bias: NnbVariable | None,
    base_axis: int,
) -> NnbVariable:
    stored = b.stored_weight(b.reshape(weight, (weight.shape[0], math.prod(weight.shape[1:]))))
    return b.reshape(b.affine(x, stored, bias, len(result) - weight.ndim + 1), result)


@_writes("MatMul")
def _matmul(
    b: NnbBuilder, result: Shape, x: NnbVariable, w: NnbVariable, bias: NnbVariable | None
) -> NnbVariable:
    """The runtime's BatchMatmul adds to whatever its buffer held, so each matrix gets an Affine."""
    matrix = w.shape[-2:]
    if w.size == math.prod(matrix):
        return b.reshape(b.affine(x, b.stored_weight(b.reshape(w, matrix)), bias, x.ndim - 1), result)
    count = math.prod(result[:-2])
    x, w = (b.reshape(b.broadcast(a, result[:-2] + a.shape[-2:]), (count, *a.shape[-2:])) for a in (x, w))
    rows, bias = b.transpose(w, [0, 2, 1]), b.bias(bias, result[-1])
    products = [
        b.affine(b.part(x, 0, k), b.reshape(b.part(rows, 0, k), matrix), bias, 2) for k in range(count)
    ]
    return b.reshape(b.concatenate(products, 0), result)


@_writes("Convolution", "Deconvolution", "DepthwiseConvolution")
def _convolution(
    op: str,
    b: NnbBuilder,
    result: Shape,
    x: NnbVariable,
    weight: NnbVariable,
    bias: NnbVariable | None,
    channel_last: bool = False,
    output_padding: Sequence[int] = (),
    **arguments: Any,
) -> NnbVariable:
    """The runtime ignores ``channel_last``, and finds the output's padding from its shape."""
    axis = arguments["base_axis"] = arguments["base_axis"] % x.ndim
    if channel_last:
        x, weight = b.move_axis(x, -1, axis), b.move_axis(weight, -1, 1)
        result = (*result[:axis], result[-1], *result[axis:-1])
    y = b.emit(op, [x, weight, b.bias(bias, result[axis])], result, **arguments)
    if op == "Convolution" and (list(arguments["dilation"]) != [1, 1] or arguments["group"] != 1):
        b.producers[y].implementation = _BUILT_IN  # Spresense's own kernel is for the plain case.
    return b.move_axis(y, axis, -1) if channel_last else y


@_writes("BinaryConnectAffine", "BinaryWeightAffine", "BinaryConnectConvolution", "BinaryWeightConvolution")
def _binary_layer(
    op: str,
    b: NnbBuilder,
    result: Shape,
    x: NnbVariable,
    weight: NnbVariable,
    binary_weight: NnbVariable,
    *others: NnbVariable | None,
    quantize_zero_to: float,
    **arguments: Any,
) -> NnbVariable | None:
    """The signs stay apart from their factors, so that the settings can store ``binary_weight`` as bits."""
    if weight.values is None:
        return None
    is_affine, bias = op.endswith("Affine"), others[-1]
    layer = _affine if is_affine else partial(_convolution, "Convolution")
    signs = np.where(weight.values == 0, quantize_zero_to, np.sign(weight.values))
    if op.startswith("BinaryConnect"):
        return layer(b, result, x, b.constant(signs, binary_weight.name), bias, **arguments)
    y = layer(b, result, x, b.constant(signs, binary_weight.name), None, **arguments)
    alpha = np.abs(weight.values).mean(0 if is_affine else tuple(range(1, weight.ndim)), np.float64)
    shape = alpha.shape if is_affine else (alpha.size, *[1] * (weight.ndim - 2))
    y = b.elementwise("Mul2", y, b.constant(alpha.reshape(shape)))
    return b.elementwise("Add2", y, b.reshape(bias, shape)) if bias else y


@_writes("MaxPooling", "AveragePooling", "SumPooling")
def _pooling(
    op: str,
    b: NnbBuilder,
    result: Shape,
    x: NnbVariable,
    kernel: Sequence[int],
    stride: Sequence[int],
    pad: Sequence[int],
    ignore_border: bool = True,
    channel_last: bool = False,
    including_pad: bool = True,
) -> NnbVariable | None:
    """The runtime pools over the last two or three axes."""
    count = len(kernel)
    if channel_last:
        x = b.move_axis(x, -1, -count - 1)
    windows = list(zip(x.shape[-count:], kernel, stride, pad, strict=True))
    sizes = tuple((n + p - (k - p if ignore_border else 1)) // s + 1 for n, k, s, p in windows)
    has_empty_window = any(
        p >= k or (m - 1) * s - p >= n for m, (n, k, s, p) in zip(sizes, windows, strict=True)
    )
    shape = x.shape[:-count] + sizes
    if count > 3 or has_empty_window or math.prod(shape) != math.prod(result):
        return None
    if count == 1:
        x, kernel, stride, pad = b.reshape(x, (*x.shape, 1)), [*kernel, 1], [*stride, 1], [*pad, 0]
    arguments: dict[str, Any] = {
        "kernel": kernel,
        "stride": stride,
        "pad": pad,
        "ignore_border": ignore_border,
    }
    if op == "AveragePooling":
        arguments["including_pad"] = including_pad or not any(pad)
    y = b.reshape(b.emit(op, [x], (*shape, 1) if count == 1 else shape, **arguments), shape)
    return b.move_axis(y, -count - 1, -1) if channel_last else y


def _pool_over(op: str, b: NnbBuilder, x: NnbVariable, axes: Sequence[int]) -> NnbVariable:
    """One window over all of these axes, which keep a size of 1."""
    axes = sorted({axis % x.ndim for axis in axes if x.shape[axis] > 1})
    if not axes:
        return x
    if earlier := b.made_by(x, "Transpose"):
        order = earlier.arguments["axes"]
        return b.transpose(_pool_over(op, b, earlier.inputs[0], [order[axis] for axis in axes]), order)
    first, end = axes[0], axes[-1] + 1
    if end - first > len(axes):
        return _pool_over(op, b, _pool_over(op, b, x, axes[1:]), axes[:1])
    shape = x.shape[:first] + (1,) * len(axes) + x.shape[end:]
    if axes == [x.ndim - 2, x.ndim - 1]:
        kernel, pooled = x.shape[-2:], shape
    else:
        x = b.reshape(
            x, (math.prod(x.shape[:first]), math.prod(x.shape[first:end]), math.prod(x.shape[end:]))
        )
        kernel, pooled = (x.shape[1], 1), replaced(x.shape, 1, 1)
    y = _pooling(op, b, pooled, x, kernel, kernel, (0, 0))
    assert y is not None
    return b.reshape(y, shape)


@_writes("GlobalAveragePooling")
def _global_average(b: NnbBuilder, result: Shape, x: NnbVariable) -> NnbVariable:
    return b.reshape(_pool_over("AveragePooling", b, x, range(2, x.ndim)), result)


@_writes("Mean")
def _mean(b: NnbBuilder, result: Shape, x: NnbVariable, axes: Sequence[int], **_: Any) -> NnbVariable | None:
    return b.reshape(_pool_over("AveragePooling", b, x, axes), result) if axes and x.size else None


@_writes("SumOver")
def _sum(b: NnbBuilder, result: Shape, x: NnbVariable, axes: Sequence[int]) -> NnbVariable:
    axes = sorted({axis % x.ndim for axis in axes})
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return b.reshape(x if shape == x.shape else b.emit("Sum", [x], shape, axes=axes, keep_dims=True), result)


@_writes("ExtremeOver")
def _extreme(b: NnbBuilder, result: Shape, x: NnbVariable, axes: Sequence[int], largest: bool) -> NnbVariable:
    if largest:
        return b.reshape(_pool_over("MaxPooling", b, x, axes), result)
    return b.elementwise(
        "MulScalar", _extreme(b, result, b.elementwise("MulScalar", x, val=-1), axes, True), val=-1
    )


@_writes("Softmax")
def _softmax(b: NnbBuilder, result: Shape, x: NnbVariable, axis: int) -> NnbVariable:
    return b.emit("Softmax", [x], result, axis=axis % x.ndim)


@_writes("LogSoftmax")
def _log_softmax(b: NnbBuilder, result: Shape, x: NnbVariable, axis: int) -> NnbVariable:
    shifted = b.elementwise("Sub2", x, _pool_over("MaxPooling", b, x, [axis]))
    total = _sum(b, replaced(result, axis % x.ndim, 1), b.elementwise("Exp", shifted), [axis])
    return b.elementwise("Sub2", shifted, b.elementwise("Log", total))


@_writes("PReLU")
def _prelu(
    b: NnbBuilder, result: Shape, x: NnbVariable, slope: NnbVariable, base_axis: int
) -> NnbVariable | None:
    return b.emit("PReLU", [x, slope], result, base_axis=base_axis % x.ndim) if x.ndim else None


@_writes("BatchNormalization")
def _batch_normalization(
    b: NnbBuilder,
    result: Shape,
    x: NnbVariable,
    *statistics: NnbVariable | None,
    axes: Sequence[int],
    eps: float,
    batch_stat: bool,
    **_: Any,
) -> NnbVariable | None:
    """The runtime needs one axis and all five inputs. With ``batch_stat`` it would write to the file."""
    given = [part for part in statistics if part]
    if batch_stat or len(axes) != 1 or len(given) != 4:
        return None
    earlier = b.made_by(x, "Transpose")
    order = earlier.arguments["axes"] if earlier else list(range(x.ndim))
    x, axis = b.transpose(x, inverse(order)), order[axes[0]]
    given = [b.reshape(part, replaced((1,) * x.ndim, axis, x.shape[axis])) for part in given]
    return b.transpose(b.emit("BatchNormalization", [x, *given], x.shape, axes=[axis], eps=eps), order)


@_writes("CellLoop")
def _recurrence(
    b: NnbBuilder,
    result: Shape,
    gates: NnbVariable,
    h: NnbVariable,
    c: NnbVariable | None,
    weight: NnbVariable,
    state_bias: NnbVariable | None,
    cell: int,
    reverse: bool,
) -> list[NnbVariable]:
    """The steps of src/cpp/formulas' cells, unrolled. ``gates`` has the input's share for each step."""
    steps, width = result[0], result[2]
    add, multiply = partial(b.elementwise, "Add2"), partial(b.elementwise, "Mul2")
    sigmoid, tanh = partial(b.elementwise, "Sigmoid"), partial(b.elementwise, "Tanh")

    def split(x: NnbVariable) -> list[NnbVariable]:
        return [b.part(x, 2, start, width) for start in range(0, x.shape[2], width)]

    stored = b.reshape(weight, weight.shape[::-1])  # It has a row for each output already.
    bias = b.bias(
        state_bias and b.concatenate([b.constant(np.zeros(2 * width)), state_bias], 0), weight.shape[0]
    )
    state_shape, states = h.shape, {}
    h, c = b.with_rank(h, 3), c and b.with_rank(c, 3)
    for step in range(steps)[:: -1 if reverse else 1]:
        of_input, of_state = b.part(gates, 0, step), b.affine(h, stored, bias, 2)
        if cell == _GRU:
            reset, update, _ = split(sigmoid(add(of_input, of_state)))
            candidate = tanh(add(split(of_input)[2], multiply(reset, split(of_state)[2])))
            h = add(candidate, multiply(update, b.elementwise("Sub2", h, candidate)))
        elif cell == _LSTM and c:
            admit, forget, candidate, output = split(add(of_input, of_state))
            c = add(multiply(sigmoid(forget), c), multiply(sigmoid(admit), tanh(candidate)))
            h = multiply(sigmoid(output), tanh(c))
        else:
            h = b.elementwise("ReLU" if cell == _RELU else "Tanh", add(of_input, of_state))
        states[step] = h
    y = b.concatenate([states[step] for step in range(steps)], 0)
    return [y, *(b.reshape(last, state_shape) for last in (h, c) if last)]
