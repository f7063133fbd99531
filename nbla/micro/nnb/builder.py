"""Appending the runtime's functions, with only such arguments as its kernels read rightly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbla.graph.model_graph import evaluate, op_type
from nbla.micro.nnb.network import NnbFunction, NnbVariable, Shape

REFUSED = "@Refused"
"""Stands for a function that cannot be written. That matters only if an output needs it."""

# Their results lie within the range of their input, so by default they take its type.
_RANGE_KEEPING = ("Reshape", "Transpose", "Slice", "Flip", "Unpooling", "MaxPooling", "ReLU")


def inverse(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class NnbBuilder:
    def __init__(self) -> None:
        self.functions: list[NnbFunction] = []
        self.producers: dict[NnbVariable, NnbFunction] = {}
        self.owner = ""
        """The name of the model's function that is being written."""

    def constant(self, values: ArrayLike, name: str = "") -> NnbVariable:
        array = np.asarray(values, np.float32)
        return NnbVariable(array.shape, name, array)

    def emit(
        self, kind: str, inputs: Sequence[NnbVariable], shape: Shape, /, **arguments: Any
    ) -> NnbVariable:
        y = NnbVariable(tuple(shape), inputs[0].name if kind in _RANGE_KEEPING else "")
        self.producers[y] = NnbFunction(kind, list(inputs), [y], arguments, self.owner)
        self.functions.append(self.producers[y])
        return y

    def made_by(self, x: NnbVariable, kind: str) -> NnbFunction | None:
        function = self.producers.get(x)
        return function if function and function.kind == kind else None

    def reshape(self, x: NnbVariable, shape: Sequence[int]) -> NnbVariable:
        assert x.size == math.prod(shape)
        if x.shape != tuple(shape) and (earlier := self.made_by(x, "Reshape")):
            x = earlier.inputs[0]
        if x.shape == tuple(shape):
            return x
        if x.values is not None:
            return self.constant(x.values.reshape(shape), x.name)
        return self.emit("Reshape", [x], tuple(shape), shape=shape)

    def with_rank(self, x: NnbVariable, ndim: int) -> NnbVariable:
        return self.reshape(x, (1,) * (ndim - x.ndim) + x.shape)

    def transpose(self, x: NnbVariable, axes: Sequence[int]) -> NnbVariable:
        if earlier := self.made_by(x, "Transpose"):
            x, axes = earlier.inputs[0], [earlier.arguments["axes"][axis] for axis in axes]
        if list(axes) == sorted(axes):
            return x
        if x.values is not None:
            return self.constant(x.values.transpose(axes), x.name)
        return self.emit("Transpose", [x], tuple(x.shape[axis] for axis in axes), axes=axes)

    def move_axis(self, x: NnbVariable, source: int, destination: int) -> NnbVariable:
        axes = [axis for axis in range(x.ndim) if axis != source % x.ndim]
        axes.insert(destination % x.ndim, source % x.ndim)
        return self.transpose(x, axes)

    def slice(self, x: NnbVariable, ranges: Sequence[range]) -> NnbVariable:
        """The runtime's Slice knows no negative start or step."""
        rising = [r if r.step > 0 else r[::-1] for r in ranges]
        shape = tuple(map(len, ranges))
        if x.values is not None:
            return self.constant(x.values[np.ix_(*(np.array(r, int) for r in ranges))], x.name)
        if shape != x.shape:
            start, step = [r.start for r in rising], [r.step if len(r) > 1 else 1 for r in rising]
            x = self.emit(
                "Slice", [x], shape, start=start, stop=[r[-1] + 1 if r else 0 for r in rising], step=step
            )
        flipped = [axis for axis, r in enumerate(ranges) if r.step < 0 and len(r) > 1]
        return self.emit("Flip", [x], shape, axes=flipped) if flipped else x

    def part(self, x: NnbVariable, axis: int, start: int, count: int = 1) -> NnbVariable:
        ranges = [range(size) for size in x.shape]
        ranges[axis] = range(start, start + count)
        return self.slice(x, ranges)

    def concatenate(self, parts: Sequence[NnbVariable], axis: int) -> NnbVariable:
        parts = [x for x in parts if x.size] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        if len(arrays := [x.values for x in parts if x.values is not None]) == len(parts):
            return self.constant(np.concatenate(arrays, axis))
        if order := self._shared_transposition(parts):
            joined = self.concatenate([self.transpose(x, inverse(order)) for x in parts], order[axis])
            return self.transpose(joined, order)
        shape = replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
        return self.emit("Concatenate", parts, shape, axis=axis)

    def take(self, x: NnbVariable, axis: int, indices: Sequence[int]) -> NnbVariable:
        """A slice for each run of consecutive indices."""
        runs = np.split(np.asarray(indices), np.flatnonzero(np.diff(indices) != 1) + 1)
        return self.concatenate([self.part(x, axis, int(run[0]), len(run)) for run in runs], axis)

    def broadcast(self, x: NnbVariable, shape: Shape) -> NnbVariable:
        if x.values is not None:
            return self.constant(np.broadcast_to(x.values, shape), x.name)
        if x.size == math.prod(shape):
            return self.reshape(x, shape)
        return self.repeat(self.with_rank(x, len(shape)), shape)

    def repeat(self, x: NnbVariable, shape: Shape) -> NnbVariable:
        """Each element as often as fills the shape."""
        return self.emit(
            "Unpooling", [x], shape, kernel=[m // n for m, n in zip(shape, x.shape, strict=True)]
        )

    def _shared_transposition(self, inputs: Sequence[NnbVariable]) -> Sequence[int] | None:
        """Working before it lets the transpositions between channels-last layers cancel."""
        sources = [self.made_by(x, "Transpose") for x in inputs if x.values is None]
        orders = {tuple(source.arguments["axes"]) if source else None for source in sources}
        return orders.pop() if len(orders) == 1 else None

    def elementwise(self, kind: str, *inputs: NnbVariable, **arguments: Any) -> NnbVariable:
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        operands = [self.with_rank(x, len(shape)) for x in inputs]
        if all(x.values is not None for x in operands):
            listed = dict.fromkeys(op_type(kind).argument_names, False) | arguments
            return self.constant(evaluate(kind, *(x.values for x in operands), **listed)[0])
        if order := self._shared_transposition(operands):
            operands = [self.transpose(x, inverse(order)) for x in operands]
            return self.transpose(self.elementwise(kind, *operands, **arguments), order)
        if len(operands) == 2:
            operands = [self._unstretched(x) for x in operands]
        y = self.emit(kind, operands, np.broadcast_shapes(*(x.shape for x in operands)), **arguments)
        return self.broadcast(y, shape)

    def _unstretched(self, x: NnbVariable) -> NnbVariable:
        """What a broadcast was made from."""
        if x.values is not None:
            kept = tuple(slice(None) if stride else slice(1) for stride in x.values.strides)
            return self.constant(x.values[kept], x.name) if 0 in x.values.strides else x
        source = self.made_by(x, "Unpooling")
        if source and all(n in (1, m) for n, m in zip(source.inputs[0].shape, x.shape, strict=True)):
            return source.inputs[0]
        return x

    def stored_weight(self, weight: NnbVariable) -> NnbVariable:
        """An Affine's weight keeps its shape (inputs, outputs), but holds a row for each output."""
        return self.reshape(self.transpose(weight, [1, 0]), weight.shape)

    def affine(
        self, x: NnbVariable, stored: NnbVariable, bias: NnbVariable | None, base_axis: int
    ) -> NnbVariable:
        shape = (*x.shape[:base_axis], stored.shape[1])
        return self.emit("Affine", [x, stored, self.bias(bias, shape[-1])], shape, base_axis=base_axis)

    def bias(self, given: NnbVariable | None, size: int) -> NnbVariable:
        """The fixed-point convolutions and Spresense's Affine read a bias whether there is one or not."""
        return self.reshape(given, [size]) if given else self.constant(np.zeros(size))
