"""Running a network as Sony's runtime does, with its roundings and saturations in fixed point."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nbla.formats import FormatError
from nbla.graph.model_graph import evaluate, graph_of_call, op_type
from nbla.micro.nnb.functions import CONVOLUTIONS, FUNCTIONS
from nbla.micro.nnb.network import MOST_BUFFER_BYTES, NnbFunction, NnbNetwork, NnbVariable, NumberFormat

_Array: TypeAlias = NDArray[Any]
Observer: TypeAlias = Callable[[NnbFunction, _Array], None]


def shares_fixed_type(function: NnbFunction) -> bool:
    """The runtime then works in integers. Else it converts each element to a float and back."""
    variables = [*function.inputs, *function.outputs]
    return variables[0].format.is_fixed and len({x.format.kind for x in variables}) == 1


def product_shift(function: NnbFunction) -> int:
    """By how many bits an integer kernel shifts its products to the right. It must not be negative."""
    x, w, y = (v.format.fraction_bits for v in (*function.inputs[:2], function.outputs[0]))
    return x + w - y


def rescales_twice(function: NnbFunction) -> bool:
    """A fault of the runtime's FIXED8 pooling over three axes."""
    x, y = function.inputs[0].format, function.outputs[0].format
    is_volume = function.kind.endswith("Pooling") and len(function.arguments["kernel"]) == 3
    return is_volume and x.kind == y.kind == "FIXED8" and x != y


def _core_arguments(kind: str, f: NnbFunction, **changes: Any) -> dict[str, Any]:
    """The file's arguments, with what the runtime supplies for those that an old id lacks."""
    defaults = {"including_pad": True, "output_padding": [0] * len(f.arguments.get("pad", ()))}
    given = defaults | f.arguments | changes
    return {name: given.get(name, False) for name in op_type(kind).argument_names}


def _in_core(kind: str, f: NnbFunction, inputs: Sequence[_Array], **changes: Any) -> list[_Array]:
    """The shape is checked first, so that a damaged argument cannot ask for much memory or time."""
    arguments = _core_arguments(kind, f, **changes)
    graph = graph_of_call(kind, arguments, [(x.shape, np.dtype(np.float32)) for x in inputs])
    shapes = [graph.types[node][output][0] for node, output in filter(None, graph.results)]
    if [math.prod(shape) for shape in shapes[: len(f.outputs)]] != [y.size for y in f.outputs]:
        raise ValueError(f"it gives the shape {shapes[0]}, but its output has {f.outputs[0].shape}")
    return evaluate(kind, *inputs, outputs=len(f.outputs), **arguments)


def _add_bias(f: NnbFunction, y: _Array, bias: _Array | None, is_integer: bool) -> _Array:
    """The product is stored before the bias is added."""
    output = f.outputs[0].format
    if bias is None:
        return y
    if is_integer:
        if f.inputs[-1].format.fraction_bits < output.fraction_bits:
            raise ValueError("its bias has fewer fraction bits than its output, which the runtime refuses")
        bias = output.held(bias)
    axis = f.arguments["base_axis"]
    channels = output.held(y).reshape(math.prod(f.outputs[0].shape[:axis]), bias.size, -1)
    return channels + bias.reshape(-1, 1)


def _affine(f: NnbFunction, x: _Array, weight: _Array, bias: _Array | None = None) -> _Array:
    rows = x.reshape(math.prod(x.shape[: f.arguments["base_axis"]]), -1).astype(np.float64)
    if len(rows) * (weight.size // rows.shape[1]) != f.outputs[0].size:
        raise ValueError(f"x {x.shape} and the weight {weight.shape} do not give {f.outputs[0].shape}")
    return _add_bias(f, rows @ weight.reshape(-1, rows.shape[1]).T, bias, shares_fixed_type(f))


def _integer_convolution(f: NnbFunction, x: _Array, weight: _Array, groups: int) -> _Array:
    """The share of each input channel is truncated, and the sum saturates after each."""
    output, axis = f.outputs[0], f.arguments["base_axis"]
    kernel, stride, dilation = weight.shape[2:], f.arguments["stride"], f.arguments["dilation"]
    sizes = output.shape[axis + 1 :]
    images = x.reshape(-1, groups, weight.shape[1], *x.shape[axis + 1 :]).astype(np.float64)
    images = np.pad(images, [(0, 0)] * 3 + [(width, width) for width in f.arguments["pad"]])
    windows = [
        tuple(
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, dilation, sizes, stride, strict=True)
        )
        for tap in np.ndindex(*kernel)
    ]
    filters = weight.reshape(groups, -1, weight.shape[1], len(windows)).astype(np.float64)
    windows = [(slice(None), slice(None), *window) for window in windows]
    scale, end = 2.0**output.format.fraction_bits, 2 ** (output.format.bits - 1)
    total = np.zeros((len(images), groups, filters.shape[1], math.prod(sizes)))
    for channel in range(weight.shape[1]):
        taps = np.stack([images[:, :, channel][window] for window in windows], 2)
        share = filters[:, :, channel] @ taps.reshape(*taps.shape[:3], -1)
        total = np.clip(total + np.trunc(share * scale), -end, end - 1)
    return total / scale


def _convolution(f: NnbFunction, x: _Array, weight: _Array, bias: _Array | None = None) -> _Array:
    groups = f.arguments.get("group", 1)
    if f.kind == "DepthwiseConvolution":
        weight, groups = weight[:, None], x.shape[f.arguments["base_axis"]]
    [y] = _in_core("Convolution", f, [x, weight], group=groups)
    if shares_fixed_type(f):
        return _add_bias(f, _integer_convolution(f, x, weight, groups), bias, True)
    if f.kind == "Convolution" and any(v.format.kind != "FLOAT32" for v in (*f.inputs, *f.outputs)):
        raise ValueError("its operands have different types, which the runtime misreads")
    return _add_bias(f, y, bias, False)


def _deconvolution(f: NnbFunction, x: _Array, weight: _Array, bias: _Array | None = None) -> _Array:
    first = f.arguments["base_axis"] + 1
    windows = [f.arguments[name] for name in ("stride", "pad", "dilation")]
    axes = zip(f.outputs[0].shape[first:], x.shape[first:], weight.shape[2:], *windows, strict=True)
    extra = [m - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for m, n, k, s, p, d in axes]
    return _add_bias(f, _in_core(f.kind, f, [x, weight], output_padding=extra)[0], bias, False)


def _binary_layer(f: NnbFunction, x: _Array, binary_weight: _Array, *others: _Array) -> _Array:
    """The signs and their factors are taken as stored."""
    rest = list(others)
    if f.kind.startswith("BinaryWeight"):
        alpha = rest.pop(0)
        binary_weight = (binary_weight.reshape(alpha.size, -1) * alpha.reshape(-1, 1)).reshape(
            binary_weight.shape
        )
    if f.kind.endswith("Affine"):
        return _affine(f, x, binary_weight, *rest)
    return _add_bias(f, _in_core("Convolution", f, [x, binary_weight])[0], next(iter(rest), None), False)


def _slice(f: NnbFunction, x: _Array) -> _Array:
    """A negative start counts as 0 and a negative step as 1. The output's shape says where to stop."""
    skipped = x.ndim - len(f.arguments["start"])
    starts, steps = (*[0] * skipped, *f.arguments["start"]), (*[1] * skipped, *f.arguments["step"])
    if min(starts, default=0) < 0 or min(steps, default=1) < 1:
        raise ValueError("it has a negative start or step, which the runtime misreads")
    axes = zip(starts, steps, f.outputs[0].shape, strict=True)
    return x[tuple(slice(start, start + step * size, step) for start, step, size in axes)]


def _softmax(f: NnbFunction, x: _Array) -> _Array:
    """The exponentials are stored in the output before they are divided."""
    powers = np.exp(x - x.max(f.arguments["axis"], keepdims=True))
    return np.asarray(f.outputs[0].format.held(powers) / powers.sum(f.arguments["axis"], keepdims=True))


def _in_integers(f: NnbFunction, inputs: Sequence[_Array]) -> _Array | None:
    """Those integer kernels whose result is not simply the float one, truncated."""
    x, own = inputs[0].astype(np.float64), f.inputs[0].format
    if f.kind in ("Add2", "Sub2"):
        coarser = min(v.format for v in f.inputs)
        a, b = (coarser.held(values) for values in inputs)
        return coarser.held(_in_core(f.kind, f, [a, b])[0])
    if f.kind == "AddScalar":
        return own.held(x + own.held(np.array(f.arguments["val"]), np.rint))
    if f.kind == "MulScalar":
        factor = f.arguments["val"]
        fraction_bits = round(max(0, own.bits - 1 - math.log2(1 + abs(factor))))
        return x * NumberFormat(own.kind, fraction_bits).held(np.array(factor), np.rint)
    if f.kind == "Mul2":
        _in_core(f.kind, f, inputs)  # for its check of the shapes
        return np.asarray(x * inputs[1])
    if f.kind == "AveragePooling":
        return own.held(_in_core(f.kind, f, inputs)[0])
    return None


_KERNELS: dict[str, Callable[..., _Array]] = {
    "Affine": _affine,
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    "Deconvolution": _deconvolution,
    **{
        f"Binary{how}{layer}": _binary_layer
        for how in ("Connect", "Weight")
        for layer in ("Affine", "Convolution")
    },
    "Slice": _slice,
    "Softmax": _softmax,
    "Reshape": lambda f, x: x,
    "Dropout": lambda f, x: x * (1 - f.arguments["p"]),
}


def _choose(f: NnbFunction, a: _Array, b: _Array) -> _Array:
    """A NaN in the first operand gives the second."""
    _in_core(f.kind, f, [a, b])  # for its check of the shapes
    return np.where(a < b if f.kind == "Minimum2" else a > b, a, b)


def _results(f: NnbFunction, inputs: Sequence[_Array]) -> list[_Array]:
    if f.kind not in FUNCTIONS:
        raise ValueError("Sony's C runtime does not implement the function of this id")
    if f.arguments.get("channel_last") or f.arguments.get("mode") == "repeat":
        raise ValueError("the runtime misreads channel_last and the padding mode 'repeat'")
    padded = (
        n + 2 * width
        for n, width in zip(inputs[0].shape[::-1], f.arguments.get("pad", ())[::-1], strict=False)
    )
    if math.prod(padded) > MOST_BUFFER_BYTES:
        raise ValueError("its padding is larger than any buffer")
    if rescales_twice(f):
        raise ValueError("the runtime misreads FIXED8 pooling over three axes that changes the fraction bits")
    if shares_fixed_type(f):
        if f.kind in ("Affine", "Mul2", *CONVOLUTIONS) and product_shift(f) < 0:
            raise ValueError("its output has more fraction bits than its operands together")
        if (y := _in_integers(f, inputs)) is not None:
            return [y]
    if f.kind in ("Minimum2", "Maximum2"):
        return [_choose(f, *inputs)]
    if f.kind == "Sign":  # The runtime gives alpha for NaN.
        inputs = [np.nan_to_num(x) for x in inputs]
    if f.kind.endswith("Pooling") and not f.arguments["stride"]:
        return _in_core(f.kind, f, inputs, stride=f.arguments["kernel"])
    return [_KERNELS[f.kind](f, *inputs)] if f.kind in _KERNELS else _in_core(f.kind, f, inputs)


def run(network: NnbNetwork, inputs: Sequence[_Array], observe: Observer | None = None) -> list[_Array]:
    """Inputs and outputs are floats, whatever their types. Inputs are rounded to nearest."""
    memory: dict[object, tuple[NnbVariable, _Array]] = {}

    def store(x: NnbVariable, values: _Array) -> None:
        memory[x if x.buffer is None else x.buffer] = x, values.reshape(x.shape)

    def load(x: NnbVariable) -> _Array:
        owner, values = (
            (x, x.values)
            if x.values is not None
            else memory.get(x if x.buffer is None else x.buffer, (None, None))
        )
        if owner is not x or values is None:
            raise FormatError(f"variable {x.name} is read where its buffer does not hold it")
        return values

    for x, values in zip(network.inputs, inputs, strict=True):
        store(x, x.format.held(np.asarray(values), np.rint))
    for number, f in enumerate(network.functions):
        is_binary_layer = _KERNELS.get(f.kind) is _binary_layer
        try:
            operands = [
                load(x) for position, x in enumerate(f.inputs) if position != 1 or not is_binary_layer
            ]
            with np.errstate(all="ignore"):
                for y, values in zip(f.outputs, _results(f, operands), strict=True):
                    store(y, y.format.held(values))
        except (ValueError, RuntimeError, TypeError, IndexError, ArithmeticError) as error:
            raise FormatError(f"function {number} ({f.kind}): {error}") from None
        if observe:
            observe(f, load(f.outputs[0]))
    return [load(y) for y in network.outputs]
