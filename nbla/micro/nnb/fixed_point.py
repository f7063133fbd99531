"""Giving each variable its type, and keeping clear of the combinations that the runtime gets wrong."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.base.logger import logger
from nbla.micro.nnb.functions import CONVOLUTIONS, PRODUCTS
from nbla.micro.nnb.network import (
    FLOAT32,
    MOST_FRACTION_BITS,
    TYPE_BITS,
    NnbFunction,
    NnbNetwork,
    NnbVariable,
    NumberFormat,
    TypeRequest,
)
from nbla.micro.nnb.simulation import product_shift, rescales_twice, run, shares_fixed_type

# Their integer kernels rescale by a factor that has the elements' own type, and overflows from 2^7 on.
_RESCALING = ("ReLU", "Reshape", "Transpose", "MaxPooling", "AveragePooling", "SumPooling", "Add2", "Sub2")
_MOST_RESCALED_BITS = 6


def _magnitude(values: NDArray[Any]) -> float:
    return float(np.abs(values).max())


def measure_ranges(network: NnbNetwork, runs: Iterable[Sequence[NDArray[Any]]]) -> dict[str, float]:
    """By name, the largest magnitude that each variable has to hold, also while it is being computed."""
    ranges: dict[str, float] = {}

    def note(x: NnbVariable, *magnitudes: float) -> None:
        ranges[x.name] = float(np.max([ranges.get(x.name, 0), *magnitudes]))

    def observe(function: NnbFunction, y: NDArray[Any]) -> None:
        note(function.outputs[0], _magnitude(y), 1 if function.kind == "Softmax" else 0)
        if function.kind in PRODUCTS and (bias := function.inputs[2].values) is not None:
            channels = y.reshape(math.prod(y.shape[: function.arguments["base_axis"]]), bias.size, -1)
            note(function.outputs[0], _magnitude(bias), _magnitude(channels - bias.reshape(-1, 1)))

    for inputs in runs:
        for x, values in zip(network.inputs, inputs, strict=True):
            note(x, _magnitude(values))
        run(network, inputs, observe)
    return ranges


def _fitting(kind: str, magnitude: float) -> NumberFormat:
    """With the most fraction bits that leave the magnitude in range, or float32 if none do."""
    integer_bits = math.frexp(magnitude)[1] + 1  # with the sign; negative for small values
    if not math.isfinite(magnitude) or integer_bits > TYPE_BITS[kind]:
        return FLOAT32
    return NumberFormat(kind, min(TYPE_BITS[kind] - integer_bits, MOST_FRACTION_BITS))


def choose_formats(
    network: NnbNetwork, default: TypeRequest, named: Mapping[str, TypeRequest], ranges: Mapping[str, float]
) -> None:
    """What lies inside a function that is written as several stays float32, and so do small constants."""
    weights = {f.inputs[1]: f.name for f in network.functions if f.kind in PRODUCTS}
    for x in network.variables():
        is_weight = x.values is not None and x in weights
        if x.name in named:
            request = named[x.name]
        elif x.name and (x.values is None or default.fraction_bits is not None):
            request = default
        else:
            request = TypeRequest(default.kind) if is_weight else TypeRequest()
        name = x.name or f"the weight of {weights.get(x)}"
        if request.kind == "SIGN" and (x.values is None or np.any(np.abs(x.values) != 1)):
            raise ValueError(f"SIGN is for parameters whose values are all 1 or -1, which {name!r} is not")
        if request.fraction_bits is not None or not request.kind.startswith("FIXED"):
            x.format = NumberFormat(request.kind, request.fraction_bits or 0)
        elif x.values is not None or x.name in ranges:
            magnitude = ranges[x.name] if x.values is None else _magnitude(x.values)
            x.format = _fitting(request.kind, magnitude)
            if x.format == FLOAT32 and x.name in named:
                raise ValueError(f"{name!r} reaches {magnitude:g}, which {request.kind} cannot hold")
        else:
            raise ValueError(
                f"{name!r} is {request.kind} without fraction bits; give them, as in {request.kind}_4, "
                "or have them chosen with --samples"
            )


class _TrapAvoider:
    """Rewrites one function, with conversions before and after it."""

    def __init__(self, function: NnbFunction) -> None:
        self.function = function
        self.before: list[NnbFunction] = []
        self.after: list[NnbFunction] = []

    def _conversion(self, x: NnbVariable, y: NnbVariable) -> NnbFunction:
        return NnbFunction("Identity", [x], [y], name=self.function.name)

    def read_as(self, position: int, wanted: NumberFormat, is_weight: bool = False) -> None:
        """A weight keeps its type in the file, and is converted on each run."""
        x = self.function.inputs[position]
        if x.format != wanted:
            converted = self.function.inputs[position] = replace(x, format=wanted)
            if x.values is None or is_weight:
                converted.values = None
                self.before.append(self._conversion(x, converted))

    def write_as(self, wanted: NumberFormat) -> None:
        y = self.function.outputs[0]
        if y.format != wanted:
            self.function.outputs = [replace(y, format=wanted)]
            self.after.insert(0, self._conversion(self.function.outputs[0], y))

    def _limit_product_bits(self) -> None:
        y = self.function.outputs[0].format
        self.write_as(NumberFormat(y.kind, y.fraction_bits + min(product_shift(self.function), 0)))

    def _layer(self) -> None:
        f = self.function
        operands = (*f.inputs[:2], *f.outputs)
        if f.outputs[0].format.is_fixed and len({x.format.kind for x in operands}) == 1:
            self._limit_product_bits()
            self.read_as(2, f.outputs[0].format)  # A finer bias would be divided in place, on every run.
            return
        self.read_as(2, FLOAT32)
        if f.kind in CONVOLUTIONS:  # They read all operands as the output's type.
            self.read_as(0, FLOAT32)
            self.read_as(1, FLOAT32, is_weight=True)
            self.write_as(FLOAT32)

    def _integer_kernel(self) -> None:
        f = self.function
        x, y = f.inputs[0].format, f.outputs[0].format
        if f.kind in ("AddScalar", "MulScalar"):  # They round their number, and clamp it wrongly.
            number = np.full((1,) * f.inputs[0].ndim, f.arguments.pop("val"), np.float32)
            f.kind = f.kind.replace("Scalar", "2")
            f.inputs.append(NnbVariable(number.shape, values=number))
        elif f.kind == "Div2":  # An integer division by zero would stop the processor.
            self.read_as(1, FLOAT32)
        elif f.kind == "Mul2":
            self._limit_product_bits()
        elif f.kind in ("Add2", "Sub2"):
            # They would rescale the finer operand in place, and the sum saturates at the operands' scale.
            x = min(x, f.inputs[1].format, y)
            for position in (0, 1):
                if f.inputs[position].values is not None and f.inputs[position].format != x:
                    return self.read_as(position, FLOAT32)
            self.read_as(0, x)
            self.read_as(1, x)
        is_sum = f.kind in ("AveragePooling", "SumPooling")  # They add in twice the elements' bits.
        is_long_sum = is_sum and math.prod(f.arguments["kernel"]) > 2**x.bits
        is_far = f.kind in _RESCALING and abs(x.fraction_bits - y.fraction_bits) > _MOST_RESCALED_BITS
        if (is_long_sum or is_far or rescales_twice(f)) and shares_fixed_type(f):
            self.write_as(FLOAT32)

    def rewritten(self) -> list[NnbFunction]:
        if self.function.kind in ("Sum", "Deconvolution"):  # They would truncate after each term.
            self.write_as(FLOAT32)
        if self.function.kind in PRODUCTS:
            self._layer()
        elif shares_fixed_type(self.function):
            self._integer_kernel()
        return [*self.before, self.function, *self.after]


def avoid_traps(network: NnbNetwork) -> None:
    network.functions = [part for f in network.functions for part in _TrapAvoider(f).rewritten()]


def round_constants(network: NnbNetwork) -> None:
    """Constants that are then equal become one."""
    distinct: dict[object, NnbVariable] = {}
    same, clamped = {}, []
    for x, values in network.constants():
        x.values = x.format.held(values, np.rint)
        if x.format.is_fixed and _magnitude(x.values - values) > 2.0**-x.format.fraction_bits:
            clamped.append(f"{x.name or 'a bias'} ({x.format}, up to {_magnitude(values):g})")
        same[x] = distinct.setdefault((x.shape, x.format, x.values.tobytes()), x)
    for function in network.functions:
        function.inputs = [same.get(x, x) for x in function.inputs]
    if clamped:
        logger.warning("Values beyond the range of their type were clamped: %s", ", ".join(clamped))
