"""The layers and buffers of a model in the making. Kernels ask here for their operands and results."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nbla.micro.arrays import CBuffer, Quantization, StridedArray, dense_strides, with_axis_last
from nbla.micro.layer import CLayer
from nbla.micro.program import ABSENT, NotInCError, ProgramStep, StepGraph
from nbla.micro.quantization import Calibration, has_int8_weights

_MOST_BYTES = 2**30  # of an array, so that no index overflows a 32-bit int


class LayerList:
    def __init__(
        self,
        graph: StepGraph,
        calibration: Calibration | None,
        tiled: Collection[int],
        rings: Mapping[int, int],
    ) -> None:
        """``tiled`` and ``rings`` go by the numbers that layers and buffers got in an earlier list."""
        self.graph, self.calibration = graph, calibration
        self._tiled, self._rings = tiled, rings
        self.layers: list[CLayer] = []
        self.buffers: list[CBuffer] = []
        self.arrays: dict[int, StridedArray] = {}  # by value
        self._constants: dict[tuple[str, bytes], CBuffer] = {}
        self._copies: dict[tuple[int, tuple[int, ...]], StridedArray] = {}

    def new_layer(self, title: str) -> CLayer:
        number = len(self.layers)
        self.layers.append(CLayer(number, title, number in self._tiled, self._rings))
        return self.layers[-1]

    def new_array(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = np.float32,
        order: Sequence[int] | None = None,
        quantization: Quantization | None = None,
    ) -> StridedArray:
        axes = range(len(shape)) if order is None else order
        rows = next((shape[axis] for axis in axes if shape[axis] > 1), 1)
        stored = np.dtype(np.int8 if quantization else dtype)
        self.buffers.append(CBuffer(len(self.buffers), stored, math.prod(shape), rows, quantization))
        if self.buffers[-1].bytes > _MOST_BYTES:
            raise NotInCError(
                f"an array of shape {tuple(shape)} is too large for C source, whose limit is 1 GiB"
            )
        return StridedArray(self.buffers[-1], tuple(shape), dense_strides(shape, axes))

    def table(self, values: NDArray[Any]) -> CBuffer:
        """A constant with all these elements, in this order. Equal ones are stored once."""
        key = (values.dtype.name, values.tobytes())
        if key not in self._constants:
            buffer = self._constants[key] = self.new_array([values.size], values.dtype).buffer
            buffer.address, buffer.constant = f"constants_{len(self._constants)}", values.ravel()
        return self._constants[key]

    def constant(self, values: NDArray[Any], order: Sequence[int] | None = None) -> StridedArray:
        """An axis along which nothing changes is not stored."""
        shape, axes = values.shape, range(values.ndim) if order is None else order
        for axis in range(values.ndim if values.size else 0):
            first = values.take([0], axis)
            if np.broadcast_to(first, values.shape).tobytes() == values.tobytes():
                values = first
        strides = dense_strides(values.shape, axes)
        kept = tuple(stride if size > 1 else 0 for size, stride in zip(values.shape, strides, strict=True))
        return StridedArray(self.table(values.transpose(list(axes))), shape, kept)

    def read(self, step: ProgramStep, position: int = 0, order: Sequence[int] | None = None) -> StridedArray:
        """An input of a step. Only a constant is laid out in ``order``."""
        value = step.inputs[position]
        if value in self.graph.constants:
            return self.constant(self.graph.constants[value], order)
        if value not in self.arrays:  # A hidden output that only gradients read.
            raise step.refusal()
        return self.arrays[value]

    def read_optional(self, step: ProgramStep, position: int) -> StridedArray | None:
        return None if step.inputs[position] == ABSENT else self.read(step, position)

    def read_int8(self, step: ProgramStep, order: Sequence[int]) -> StridedArray:
        """The first input, quantised and dense in ``order``."""
        assert self.calibration
        value, x = step.inputs[0], self.read(step)
        if x.unit is not None and x.is_dense_in(order):
            return x
        if (key := (value, tuple(order))) not in self._copies:
            quantization = x.buffer.quantization or self.calibration.quantization(value)
            self._copies[key] = self.new_array(x.shape, order=order, quantization=quantization)
            self.new_layer("quantization" if x.unit is None else "copy").copy(x, self._copies[key])
        return self._copies[key]

    def result(self, value: int, order: Sequence[int] | None = None, exact: bool = False) -> StridedArray:
        """New memory for a value, in ``order`` unless its reader needs another. ``exact`` forbids int8."""
        graph, shape = self.graph, self.graph.shapes[value]
        quantization = self.calibration.stored.get(value) if self.calibration and not exact else None
        readers = graph.readers[value] if quantization else []
        if any(step.op == "ConvForward" and has_int8_weights(graph, step) for step in readers):
            order = with_axis_last(len(shape), 1)
        elif value in graph.results and not quantization:
            order = None
        self.arrays[value] = self.new_array(shape, graph.dtypes[value], order, quantization)
        return self.arrays[value]

    def contiguous_copy(self, x: StridedArray) -> StridedArray:
        y = self.new_array(x.shape, x.buffer.dtype, None, x.buffer.quantization)
        self.new_layer("copy").copy(x, y)
        return y
