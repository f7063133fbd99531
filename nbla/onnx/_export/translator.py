"""From nbla's ops to ONNX nodes. Sizes and arguments may be polynomials in the free sizes.

An op whose inputs are constants is run. Any other goes to its converter. Without one, or if that declines, it
is written in other ops, and those are translated in turn. The core does that for fixed sizes, and for the ops
whose expansion uses no free size. The other composites have a rule in `expansions`.

Each polynomial has a value in an example. The core sees only those, to tell the dtypes and count the outputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from nbla._core import is_formula
from nbla.graph import model_graph
from nbla.graph.model_graph import ArrayType, FixedGraph, ModelNode, evaluate, in_order, op_type
from nbla.graph.polynomials import UNNAMED, NotFixed, example, is_free, one_if_less
from nbla.onnx._export.builder import Builder
from nbla.onnx._export.shapes import broadcast_shapes
from nbla.onnx._export.tensor import NeedsFixedSize, Node, Shape, Tensor, Unsupported

Inputs: TypeAlias = Sequence[Tensor | None]
Arguments: TypeAlias = Mapping[str, Any]
_Rule: TypeAlias = Callable[..., Tensor | Sequence[Tensor] | None]
_AnyRule = TypeVar("_AnyRule", bound=_Rule)


class Converter(NamedTuple):
    convert: _Rule
    folds: bool
    sized_by_values: bool


CONVERTERS: dict[str, Converter] = {}
EXPANSIONS: dict[str, _Rule] = {}
SIZE_BLIND: dict[str, int | None] = {}
"""The composites whose expansion in the core uses no size of so many of their first inputs, or of any."""

# On wide inputs, the core replaces these by ops with sizes built in. Their rules here take any dtype.
_SIZED_IF_WIDE = ("MatrixDiag", "ScatterNd", "Trilu", "Where")


def converts(
    *kinds: str, folds: bool = True, sized_by_values: bool = False
) -> Callable[[_AnyRule], _AnyRule]:
    """Register a converter.

    It gets the translator, the op's inputs and, by name, every argument; so it cannot overlook one. It may
    leave out hidden outputs, or return None to have the op expanded. Each result needs a shape, unless all
    sizes are fixed.

    Args:
        folds: Whether the op may be run instead if its inputs are constants.
        sized_by_values: The op has no shape rule, and its inputs come unconverted. The sizes that its results
            lack, or have as None, are measured when the model runs.
    """

    def register(convert: _AnyRule) -> _AnyRule:
        CONVERTERS.update(dict.fromkeys(kinds, Converter(convert, folds, sized_by_values)))
        return convert

    return register


def expands(*kinds: str) -> Callable[[_AnyRule], _AnyRule]:
    """Register how a composite is written where some size is free. The function is like a converter."""

    def register(expand: _AnyRule) -> _AnyRule:
        EXPANSIONS.update(dict.fromkeys(kinds, expand))
        return expand

    return register


def _example_arguments(arguments: Arguments) -> dict[str, Any]:
    return {
        name: list(map(example, value)) if isinstance(value, list | tuple) else example(value)
        for name, value in arguments.items()
    }


def _example_types(inputs: Inputs) -> list[ArrayType | None]:
    return [(tuple(map(example, x.shape)), x.dtype) if x else None for x in inputs]


def _free_number(inputs: Inputs, arguments: Arguments) -> Any:
    """The first among the sizes of the inputs and the arguments, or None."""
    for value in (*(x.shape for x in inputs if x), *arguments.values()):
        if is_free(value):
            return next(filter(is_free, value)) if isinstance(value, list | tuple) else value
    return None


class Translator(Builder):
    def __init__(self, opset: int) -> None:
        super().__init__(opset)
        self.seed = -1
        """That of the current function."""
        self._result_type: ArrayType = ((), np.dtype(np.float32))  # Of the running rule, in the example.
        self._free: Any = None  # A free number that the running rule was given.
        self._failures = 0
        self._folded: dict[object, list[Tensor]] = {}

    @property
    def result_dtype(self) -> np.dtype[Any]:
        """That of the first output of the op whose rule is running."""
        return self._result_type[1]

    @property
    def fixed_result_shape(self) -> Shape:
        """For a converter that takes no free size."""
        if self._free is not None:
            self._free.refuse()
        return self._result_type[0]

    def next_seed(self) -> float | None:
        """For a random node. Those that make up one function must not draw the same numbers."""
        if self.seed == -1:
            return None
        seed = self.seed % 2**24  # ONNX keeps it as a float32.
        self.seed = seed + 7919
        return float(seed)

    def call(self, kind: str, inputs: Inputs, arguments: Arguments) -> list[Tensor]:
        """All the outputs of an op, whose inputs are converted first."""
        graph = model_graph.graph_of_call(kind, _example_arguments(arguments), _example_types(inputs))
        if all(node.op != kind for node in graph.nodes) and _free_number(inputs, arguments) is not None:
            types = [graph.types[node][output] for node, output in filter(None, graph.results)]
            if kind in _SIZED_IF_WIDE:
                return self.translate(kind, inputs, arguments, types)
            if (number := _free_number([], arguments)) is not None:
                return self.failure(NeedsFixedSize(number), inputs, types)

        if (
            kind.endswith("Scalar")
            and is_free(arguments.get("val"))
            and any(x and x.dtype != np.float32 for x in inputs)
        ):
            # The core compares wide integers in float32 only with a number that is as small as the example's.
            self.checks[one_if_less(abs(arguments["val"]), 2**24)] = (
                f"{self.origin} needs a number below 2^24"
            )

        def step(node: ModelNode, operands: Inputs, types: Sequence[ArrayType]) -> list[Tensor]:
            return self.translate(node.op, operands, arguments if node.op == kind else node.arguments, types)

        return self._run(graph, inputs, step)

    def apply(self, kind: str, *inputs: Tensor | None, **arguments: Any) -> Tensor:
        """For converters: the first output of another op."""
        return self.call(kind, inputs, arguments)[0]

    def expand_in_core(self, kind: str, inputs: Inputs, arguments: Arguments) -> list[Tensor] | None:
        """The caller knows that the expansion uses no free size. None if the op has no expansion."""
        graph = model_graph.expansion(kind, arguments, _example_types(inputs))
        if graph is None:
            return None
        return self._run(
            graph, inputs, lambda node, xs, types: self.translate(node.op, xs, node.arguments, types)
        )

    def _expand_formula(self, kind: str, inputs: Inputs, arguments: Arguments) -> list[Tensor] | None:
        """What a formula does with single numbers, it does with arrays."""
        graph = model_graph.expansion(kind, arguments, [((), x.dtype) if x else None for x in inputs])
        if graph is None:
            return None
        [y] = self._run(graph, inputs, lambda node, operands, _: self.call(node.op, operands, node.arguments))
        return [self.broadcast(y, broadcast_shapes(y.shape, *(x.shape for x in inputs if x)))]

    def _run(
        self,
        graph: FixedGraph,
        inputs: Inputs,
        step: Callable[[ModelNode, Inputs, Sequence[ArrayType]], list[Tensor]],
    ) -> list[Any]:
        values: list[Inputs] = []
        for node, types in zip(graph.nodes, graph.types, strict=True):
            if node.op in (model_graph.INPUT, model_graph.KEY):  # The runtime draws its own numbers.
                values.append([inputs[node.arguments["index"]] if node.op == model_graph.INPUT else None])
            else:
                values.append(step(node, [x and values[x[0]][x[1]] for x in node.inputs], types))
        return [y and values[y[0]][y[1]] for y in graph.results]

    def translate(
        self, kind: str, inputs: Inputs, arguments: Arguments, types: Sequence[ArrayType]
    ) -> list[Tensor]:
        """A tensor for each of ``types``, which are the example's. A failure gives nodes with a problem."""
        outer = self._result_type, self._free
        self._result_type, self._free = types[0], _free_number(inputs, arguments)
        try:
            results = self._fold(kind, inputs, arguments, types) or self._convert(kind, inputs, arguments)
            for result, (shape, _) in zip(results, types, strict=False):
                if result is not None:
                    self._settle_shape(kind, result, shape)
        except Unsupported as problem:
            self._failures += 1
            return self.failure(problem, inputs, types)
        finally:
            self._result_type, self._free = outer
        hidden = Unsupported(f"ONNX cannot express what {kind} keeps for its gradient")
        return [*results, *self.failure(hidden, inputs, types[len(results) :])]

    def _settle_shape(self, kind: str, y: Tensor, in_example: Shape) -> None:
        if kind in CONVERTERS and CONVERTERS[kind].sized_by_values:
            sizes = enumerate(y.known_shape or [None] * len(in_example))
            y.known_shape = tuple(
                self.sizes.measure(y, axis, UNNAMED, in_example[axis]) if size is None else size
                for axis, size in sizes
            )
        elif self._free is None:
            y.known_shape = in_example if y.known_shape is None else y.known_shape
        elif y.known_shape is None or tuple(map(example, y.shape)) != in_example:
            raise NeedsFixedSize(self._free)

    def failure(self, problem: Unsupported, inputs: Inputs, types: Sequence[ArrayType]) -> list[Tensor]:
        node = Node("", list(inputs), {}, self.origin, problem=problem)
        node.outputs = [Tensor(self, dtype, shape, node) for shape, dtype in types]
        return node.outputs

    def _fold(
        self, kind: str, inputs: Inputs, arguments: Arguments, types: Sequence[ArrayType]
    ) -> list[Tensor] | None:
        """Run an op on constants, unless that makes the file larger."""
        given = [x for x in inputs if x is not None]
        op, converter = op_type(kind), CONVERTERS.get(kind)
        if any(x.value is None for x in given) or op.random or not (converter is None or converter.folds):
            return None
        if self._free is not None or math.prod(types[0][0]) > max(sum(math.prod(x.shape) for x in given), 1):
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

    def _follow(
        self, rule: _Rule, kind: str, inputs: Inputs, arguments: Arguments
    ) -> Sequence[Tensor] | None:
        operands = inputs[:-1] if op_type(kind).random else inputs
        keywords = {name: value for name, value in arguments.items() if name not in ("inplace", "seed")}
        try:
            results = rule(self, *operands, **keywords)
        except NotFixed as error:
            raise NeedsFixedSize(error.number) from None
        return [results] if isinstance(results, Tensor) else results

    def _expand(self, kind: str, inputs: Inputs, arguments: Arguments) -> Sequence[Tensor] | None:
        if self._free is None:
            return self.expand_in_core(kind, inputs, arguments)
        if kind in EXPANSIONS:
            return self._follow(EXPANSIONS[kind], kind, inputs, arguments)
        in_example = _example_arguments(arguments)
        if _free_number([], arguments) is None and is_formula(op_type(kind), in_order(kind, arguments)):
            return self._expand_formula(kind, inputs, arguments)
        blind = SIZE_BLIND.get(kind, 0)
        if (number := _free_number([] if blind is None else inputs[blind:], arguments)) is None:
            return self.expand_in_core(kind, inputs, arguments)
        if model_graph.expansion(kind, in_example, _example_types(inputs)) is None:
            return None
        raise NeedsFixedSize(number)

    def _convert(self, kind: str, inputs: Inputs, arguments: Arguments) -> Sequence[Tensor]:
        converter, problem = CONVERTERS.get(kind), None
        if converter is not None:
            try:
                if (results := self._follow(converter.convert, kind, inputs, arguments)) is not None:
                    return results
            except Unsupported as error:
                problem = error
        if converter is None or not converter.sized_by_values:
            failures = self._failures
            try:
                expanded = self._expand(kind, inputs, arguments)
            except Unsupported as error:
                raise problem or error from None
            if expanded is not None and (problem is None or self._failures == failures):
                return expanded
        raise problem or Unsupported(f"ONNX has nothing like {kind}")
