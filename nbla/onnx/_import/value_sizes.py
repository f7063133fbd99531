"""Capturing sizes that follow from values, for a model that runs in segments.

The graph is computed on example inputs as far as such a size. The example then only fills in shapes: the size
is a term, which each run reads off its own values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nbla._core import Function, Variable, plain_shape
from nbla.graph.capture import Capture
from nbla.graph.sizes import plain
from nbla.onnx._import.dtypes import BOOL
from nbla.onnx._import.program import Array, DependsOnValues, Node
from nbla.onnx._import.tensor import Tensor, call, from_numbers
from nbla.onnx._import.tracing import Scope, Trace

MOST_ELEMENTS = 1024
"""Of a value that shapes or branches follow from."""
_LARGEST_MADE_UP_RESULT = 2**27  # In elements. The sizes that a compiler tries may be far beyond any use.
_LEAST_RELEASED = 4096  # Results with fewer elements are not worth dropping.


class TraceOfValueSizes(Trace):
    """A trace under a capture that `reads_values`.

    Args:
        examples: Values for some of the inputs. The others keep those that they have.
        takes_branches: Whether the examples are a real call's, so that a graph may hold for their branches
            and loop counts alone. Otherwise that raises `DependsOnValues`.
        shortens_empties: Whether to take a shorter way for arrays that values have left empty, with a guard.
    """

    def __init__(
        self,
        capture: Capture,
        inputs: Collection[Variable],
        examples: Mapping[Variable, Array],
        takes_branches: bool,
        shortens_empties: bool = False,
    ) -> None:
        super().__init__(inputs, have_values=True)
        self._capture: Capture = capture
        self._examples = dict(examples)
        self._takes_branches, self._shortens_empties = takes_branches, shortens_empties
        self._numbers: dict[Variable, list[Any]] = {}
        self._released: set[Variable] = set()  # Each is dropped only once.
        self._kept: set[Variable] = set(inputs)

    @property
    def takes_empties_as_any_size(self) -> bool:
        return self._capture.has_read_values and not self._shortens_empties

    def compute(self, variable: Variable) -> bool:
        with self._capture.peeking():
            while self._examples:
                x, values = self._examples.popitem()
                x.data.data = values
            try:
                return super().compute(variable)
            except RuntimeError as error:
                if self._takes_branches:
                    raise
                raise DependsOnValues(f"a shape depends on values, and on made-up ones {error}") from error

    def _forward(self, function: Function) -> None:
        if not self._takes_branches and max(map(_count, function.outputs)) > _LARGEST_MADE_UP_RESULT:
            raise ValueError("the sizes are too large to be tried")
        super()._forward(function)

    def _note_computed(self, function: Function) -> None:
        """Drop each input that no function waits for. If a later one needs it, it is computed once more."""
        for x in function.inputs:
            maker = x.parent
            if maker is None or x in self._kept or x in self._released or _count(x) < _LEAST_RELEASED:
                continue
            readers = x.function_references
            shares_data = any(each.name == "Reshape" for each in (maker, *readers))
            results = [reader.outputs[0] for reader in readers]
            is_read = all(y in self._varies or y in self._released for y in results)
            if is_read and not shares_data and "seed" not in maker.arguments and len(maker.outputs) == 1:
                self._released.add(x)
                del self._varies[x]
                x.data.clear()

    def _follows_inputs(self, variable: Variable) -> bool:
        return self.compute(variable) or self._capture.follows_sizes(variable)

    def _elements(self, x: Tensor) -> tuple[list[Any], list[int]]:
        """A term for each element, and the shape, which is fixed."""
        if _count(x.exact) > MOST_ELEMENTS:
            raise DependsOnValues(f"a shape or a branch depends on over {MOST_ELEMENTS} values")
        if x.exact not in self._numbers:
            numbers = call("TypedCast", (x.exact,), "float64" if x.is_float else "int64")
            self.compute(numbers)
            self._numbers[x.exact] = self._capture.elements_of(numbers, self._capture.culprit or "a node")
        return self._numbers[x.exact], [plain(size) for size in x.shape]

    def as_sizes(self, x: Tensor) -> Tensor:
        if x.dtype in (BOOL, np.uint64) or not self._follows_inputs(x.exact):
            return x
        return from_numbers(*self._elements(x), x.dtype)

    def observe(self, x: Tensor) -> Array:
        if not self.compute(x.exact):
            return super().observe(x)
        if not self._takes_branches:
            raise DependsOnValues
        numbers, shape = self._elements(x)
        return np.array([plain(number) for number in numbers]).astype(x.dtype).reshape(shape)

    def shaped_by_values(self, function: Callable[..., Variable], inputs: Sequence[Variable]) -> Variable:
        self._kept.update(inputs)
        follows = [self._follows_inputs(x) for x in inputs]
        result = function(*inputs)  # Such a function is computed as it is built.
        self._varies[result] = any(self._varies[x] for x in inputs)
        self._kept.add(result)
        if any(follows):
            self._capture.follow_values(result)
        return result

    def add(self, node: Node, scope: Scope) -> None:
        known = len(self._capture.guards)
        super().add(node, scope)
        if not self._takes_branches and any(guard.fixes_element for guard in self._capture.guards[known:]):
            raise DependsOnValues(f"{node}: {DependsOnValues()}")


def _count(variable: Variable) -> int:
    return math.prod(plain_shape(variable))
