"""Moving the channels of a graph's images from one end to the other.

A variable of the new graph is *moved* if its channel axis lies at the new end. A function that can take
moved inputs does so. Any other gets them transposed back, so the result is right for every graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbla import functions as F
from nbla._core import Function, Variable
from nbla.converters.graph_converter import FunctionModifier, Replacement, as_list, rebuild, spread, values_of

_WINDOWED = ("MaxPooling", "AveragePooling", "SumPooling", "Unpooling", "Interpolate")
_NORMALIZATIONS = ("BatchNormalization", "FusedBatchNormalization", "SyncBatchNormalization")
_ALONG_AXIS = ("Concatenate", "Softmax", "LogSoftmax", "CELU", "CReLU")
_ELEMENTWISE = """
    Abs Add2 AddN AddScalar BcAdd2 Div2 Dropout ELU Exp GELU HardSigmoid HardTanh Identity LeakyReLU Log
    LogSigmoid Maximum2 MaximumScalar Minimum2 MinimumScalar Mish Mul2 MulN MulScalar Pow2 PowScalar
    RDivScalar RPowScalar RSubScalar ReLU ReLU6 SELU Sigmoid SoftPlus SoftSign SquaredError Sub2 Swish Tanh
    TanhShrink
"""


class LayoutModifier(FunctionModifier):
    """The base of the two layout modifiers."""

    _to_last: bool
    _suffix: str

    def _replace_inputs(self, inputs: Sequence[Variable], given: Sequence[Variable] | None) -> list[Variable]:
        """Choose the new graph's inputs: ``given``, or else transposed copies of the old ones."""
        name, old = type(self).__name__, as_list(inputs)
        for x in old:
            if x.ndim < 3:
                raise ValueError(f"{name}: an input needs batch, channel and spatial axes, got {x.shape}")
        if given is None:
            given = [
                Variable.from_numpy_array(
                    x.data.get_data("r").transpose(self._order(x)), need_grad=x.need_grad
                )
                for x in old
            ]
        new = as_list(given)
        shapes = [tuple(x.shape[axis] for axis in self._order(x)) for x in old]
        if [x.shape for x in new] != shapes:
            raise ValueError(
                f"{name}: the new inputs must have shapes {shapes}, got {[x.shape for x in new]}"
            )
        self._inputs = dict(zip(old, new, strict=True))
        return new

    def _order(self, x: Variable) -> list[int]:
        """The transposition that moves the channels of ``x``."""
        last = x.ndim - 1
        return [0, *range(2, x.ndim), 1] if self._to_last else [0, last, *range(1, last)]

    def _axis(self, x: Variable, axis: int) -> int:
        return self._order(x).index(axis % x.ndim)

    def _begin(self, outputs: list[Variable]) -> None:
        self._moved = set(self._inputs.values())
        self._transposed: dict[Variable, Variable] = {}

    def finish_up(self) -> None:
        self._begin([])

    def _derive(self, parameter: Variable, values: Any) -> Variable:
        name = self._copy.names.get(parameter, "converted/W") + self._suffix
        return self._parameter(name, values, parameter, parameter)

    def _move_parameter(self, x: Variable) -> Variable:
        """A weight or statistic in the new layout: a new parameter, unless the graph computes it."""
        if x.parent or x in self._moved:
            return self._move(x)
        return self._derive(x, values_of(x).transpose(self._order(x)))

    def _move(self, x: Variable) -> Variable:
        if x in self._moved:
            return x
        if not x.parent and x in self._copy.names:
            return self._move_parameter(x)
        moved = self._transpose(x, self._order(x))
        self._moved.add(moved)
        return moved

    def _restore(self, x: Variable) -> Variable:
        return self._transpose(x, np.argsort(self._order(x)).tolist()) if x in self._moved else x

    def _transpose(self, x: Variable, order: list[int]) -> Variable:
        if not x.parent:  # Leaves that are equal may differ in need_grad.
            return F.transpose(x, order)
        if x not in self._transposed:
            self._transposed[x] = F.transpose(x, order)
        return self._transposed[x]

    def _output(self, result: Variable) -> Variable:
        result = self._inputs.get(result, result)
        is_image = any(result.ndim == x.ndim for x in self._inputs)
        return self._move(result) if is_image else self._restore(result)

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        inputs = [self._inputs.get(old, new) for old, new in zip(f.inputs, inputs, strict=True)]
        if f.name == "Affine" and self._flattens_image(f, inputs):
            x, weight, *bias = inputs
            rows = values_of(weight).reshape(1, *f.inputs[0].shape[1:], -1).transpose(*self._order(x), -1)
            return rebuild(f, [x, self._derive(weight, rows.reshape(weight.shape)), *bias])
        results = self._in_new_layout(f, inputs) if inputs else None
        if results is None:
            return self._modify_as_same(f, [self._restore(x) for x in inputs])
        self._moved.update(as_list(results))
        return results

    def _flattens_image(self, f: Function, inputs: list[Variable]) -> bool:
        return inputs[0] in self._moved and f.arguments["base_axis"] == 1 and not inputs[1].parent

    def _has_old_layout(self, f: Function, x: Variable) -> bool:
        """Whether the window of ``f`` covers all axes of ``x`` but the batch and channels at the old end."""
        arguments = f.arguments
        window = arguments.get("kernel") or arguments.get("output_size") or arguments["stride"]
        return len(window) == x.ndim - 2 and arguments["channel_last"] != self._to_last

    def _in_new_layout(self, f: Function, inputs: list[Variable]) -> Any:
        """``f`` over moved inputs, or None if that is impossible or would save no transposition."""
        x, *rest = inputs
        arguments = f.arguments
        if f.name in ("Convolution", "Deconvolution"):
            if x.ndim != rest[0].ndim or arguments["channel_last"] == self._to_last:
                return None
            moved = [self._move(x), self._move_parameter(rest[0]), *rest[1:]]
            return rebuild(f, moved, channel_last=self._to_last)
        if f.name in _WINDOWED and self._has_old_layout(f, x):
            return rebuild(f, [self._move(x)], channel_last=self._to_last)
        if self._moved.isdisjoint(inputs):
            return None
        if f.name == "PReLU" and x in self._moved:
            return rebuild(f, inputs, base_axis=self._axis(x, arguments["base_axis"]))
        if any(other.ndim != x.ndim for other in rest):
            return None
        if f.name in _NORMALIZATIONS and len(arguments["axes"]) == 1:
            # Running statistics are written to, so they must be leaves in the new graph too.
            x, *statistics = spread(f, inputs)[:5]
            moved = [self._move(x), *(s and self._move_parameter(s) for s in statistics)]
            moved += [z and self._move(z) for z in spread(f, inputs)[5:]]
            return rebuild(f, moved, axes=[self._axis(x, arguments["axes"][0])])
        if f.name in _ALONG_AXIS:
            return rebuild(f, [self._move(x) for x in inputs], axis=self._axis(x, arguments["axis"]))
        if f.name in _ELEMENTWISE.split():
            return rebuild(f, [self._move(x) for x in inputs])
        return None
