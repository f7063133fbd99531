"""From nbla's ops to ONNX nodes.

An op whose inputs are constants is run. Any other goes to its converter. Without one, or if that declines,
the core says which ops it is written in, and those are translated in turn. So a composite's formula exists
only in the core, and converters are needed only for kernels, and where ONNX has an op for the whole.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla._core import NdArray, OpType, is_formula, outline
from nbla.onnx._export.builder import Builder
from nbla.onnx._export.tensor import Node, Shape, Tensor, Unsupported

Inputs = Sequence[Tensor | None]
Type = tuple[Shape, np.dtype[Any]]
_Convert = TypeVar("_Convert", bound=Callable[..., Tensor | Sequence[Tensor] | None])

op_type = functools.cache(OpType)


class Converter(NamedTuple):
    convert: Callable[..., Tensor | Sequence[Tensor] | None]
    any_size: bool
    folds: bool
    sized_by_values: bool


CONVERTERS: dict[str, Converter] = {}


def converts(
    *kinds: str, any_size: bool = False, folds: bool = True, sized_by_values: bool = False
) -> Callable[[_Convert], _Convert]:
    """Register a converter.

    It gets the translator, the op's inputs and, by name, every argument; so it cannot overlook one. It may
    leave out hidden outputs, or return None to have the op unfolded.

    Args:
        any_size: It uses only the ranks of the inputs, so their sizes may depend on values.
        folds: Whether the op may be run instead if its inputs are constants.
        sized_by_values: The op has no shape rule, and its inputs come unconverted.
    """

    def register(convert: _Convert) -> _Convert:
        CONVERTERS.update(dict.fromkeys(kinds, Converter(convert, any_size, folds, sized_by_values)))
        return convert

    return register


class Step(NamedTuple):
    """An entry of `nbla._core.outline`."""

    kind: str
    arguments: dict[str, Any]
    inputs: list[int | None]
    outputs: list[Type]
    updates: dict[int, int]


def _in_order(kind: str, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(arguments[name] for name in op_type(kind).argument_names)


def _outline(kind: str, arguments: Mapping[str, Any], inputs: Inputs, unfold: bool) -> tuple[list[Step], Any]:
    types = [(x.shape, x.dtype) if x else None for x in inputs]
    steps, outputs = outline(op_type(kind), _in_order(kind, arguments), types, unfold) or ([], [])
    return [Step(*step) for step in steps], outputs


def evaluate(kind: str, *inputs: ArrayLike | None, outputs: int = 1, **arguments: Any) -> list[NDArray[Any]]:
    """Run an op in the core."""
    arrays = tuple(None if x is None else NdArray.from_numpy_array(x) for x in inputs)
    results = op_type(kind).call(arrays, _in_order(kind, arguments), outputs)
    results = results if isinstance(results, tuple) else (results,)
    if not any(x is not None for x in inputs):  # Then they are variables.
        results[0].forward()
        results = [variable.data for variable in results]
    return [array.get_data("r") for array in results]


class Translator(Builder):
    def __init__(self, opset: int) -> None:
        super().__init__(opset)
        self.result_type: Type = ((), np.dtype(np.float32))
        """That of the first output of the op whose converter is running."""
        self.sized_by_values = False
        """Whether the sizes of the current function's inputs are only examples."""
        self.seed = -1
        """That of the current function."""
        self._failures = 0
        self._folded: dict[object, list[Tensor]] = {}

    @property
    def result_shape(self) -> Shape:
        return self.result_type[0]

    def next_seed(self) -> float | None:
        """For a random node. Those that make up one function must not draw the same numbers."""
        if self.seed == -1:
            return None
        seed = self.seed % 2**24  # ONNX keeps it as a float32.
        self.seed = seed + 7919
        return float(seed)

    def call(
        self, kind: str, inputs: Inputs, arguments: Mapping[str, Any]
    ) -> tuple[list[Tensor], dict[int, int]]:
        """All the outputs of an op, and for each input that it overwrites the output that goes there."""
        steps, outputs = _outline(kind, arguments, inputs, unfold=False)
        return self._run(steps, outputs, inputs), steps[-1].updates

    def apply(self, kind: str, *inputs: Tensor | None, **arguments: Any) -> Tensor:
        """For converters: the first output of another op."""
        return self.call(kind, inputs, arguments)[0][0]

    def unfold(self, kind: str, inputs: Inputs, arguments: Mapping[str, Any]) -> list[Tensor] | None:
        steps, outputs = _outline(kind, arguments, inputs, unfold=True)
        if not outputs or any(step.kind == kind for step in steps):
            return None
        return self._run(steps, outputs, inputs)

    def _run(self, steps: Sequence[Step], outputs: Sequence[int | None], inputs: Inputs) -> list[Any]:
        values = list(inputs)
        for step in steps:
            operands = [None if number is None else values[number] for number in step.inputs]
            values += self.translate(step.kind, operands, step.arguments, step.outputs)
        return [None if number is None else values[number] for number in outputs]

    def translate(
        self, kind: str, inputs: Inputs, arguments: Mapping[str, Any], types: Sequence[Type]
    ) -> list[Tensor]:
        """A tensor of each of ``types``. What cannot be translated becomes a node with a problem."""
        try:
            results = self._fold(kind, inputs, arguments, types) or self._convert(
                kind, inputs, arguments, types
            )
        except Unsupported as problem:
            self._failures += 1
            return self.failure(problem, inputs, types)
        for result, (shape, _) in zip(results, types, strict=False):
            if result is not None and result.known_shape is None:
                result.known_shape = shape
        hidden = Unsupported(f"ONNX cannot express what {kind} keeps for its gradient")
        return [*results, *self.failure(hidden, inputs, types[len(results) :])]

    def failure(self, problem: Unsupported, inputs: Inputs, types: Sequence[Type]) -> list[Tensor]:
        node = Node("", list(inputs), {}, self.origin, problem=problem)
        node.outputs = [Tensor(self, dtype, shape, node) for shape, dtype in types]
        return node.outputs

    def _fold(
        self, kind: str, inputs: Inputs, arguments: Mapping[str, Any], types: Sequence[Type]
    ) -> list[Tensor] | None:
        """Run an op on constants, unless that makes the file larger."""
        given = [x for x in inputs if x is not None]
        op, converter = op_type(kind), CONVERTERS.get(kind)
        if any(x.value is None for x in given) or op.random or not (converter is None or converter.folds):
            return None
        if math.prod(types[0][0]) > max(sum(math.prod(x.shape) for x in given), 1):
            return None
        key = (kind, repr(arguments), *inputs)
        if key not in self._folded:
            arrays = evaluate(
                kind, *(x.value if x else None for x in inputs), outputs=len(types), **arguments
            )
            name = next((x.name for x in given if x.name), "")
            self._folded[key] = [self.constant(array, name=name) for array in arrays]
        results = self._folded[key]
        # Called by itself, an op that only moves narrow integers gives floats.
        return results if results[0].dtype == types[0][1] else None

    def _convert(
        self, kind: str, inputs: Inputs, arguments: Mapping[str, Any], types: Sequence[Type]
    ) -> Sequence[Tensor]:
        converter, problem = CONVERTERS.get(kind), None
        if converter is not None and (converter.any_size or not self.sized_by_values):
            operands = inputs[:-1] if op_type(kind).random else inputs
            keywords = {name: value for name, value in arguments.items() if name not in ("inplace", "seed")}
            outer, self.result_type = self.result_type, types[0]
            try:
                results = converter.convert(self, *operands, **keywords)
                if results is not None:
                    return [results] if isinstance(results, Tensor) else results
            except Unsupported as error:
                problem = error
            finally:
                self.result_type = outer
        # An unfolded op has sizes built in, such as the divisor of a mean.
        if self.sized_by_values and not is_formula(op_type(kind), _in_order(kind, arguments)):
            raise problem or Unsupported("the size of its input depends on values")
        if converter is None or not converter.sized_by_values:
            failures = self._failures
            unfolded = self.unfold(kind, inputs, arguments)
            if unfolded is not None and (problem is None or self._failures == failures):
                return unfolded
        raise problem or Unsupported(f"ONNX has nothing like {kind}")
