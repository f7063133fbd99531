"""Building the graph of a block, for inputs of known shapes."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from onnx import FunctionProto, NodeProto, helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

import nbla.functions as F
from nbla._core import Function, Variable, current_capture
from nbla.graph.auto_forward import auto_forward
from nbla.graph.capture import blaming_sizes_on
from nbla.graph.sizes import example, plain
from nbla.onnx._import import dtypes, registry
from nbla.onnx._import.operands import check_ranks, explanation
from nbla.onnx._import.program import Array, Block, DependsOnValues, Node, UnsupportedError
from nbla.onnx._import.reading import MAX_NODES, Reader
from nbla.onnx._import.shapes import any_free
from nbla.onnx._import.size_arithmetic import with_sizes
from nbla.onnx._import.tensor import Constant, FromSizes, Tensor, as_tensor, observer

Value: TypeAlias = Any
"""A Tensor, a list of them for a sequence, or None for an optional that is empty."""
Scope: TypeAlias = MutableMapping[str, Value]
Run: TypeAlias = Callable[[Block, Sequence[Value]], list[Value]]


class Guard(NamedTuple):
    """The graph is right only while a variable has the values that it had when the graph was built."""

    variable: Variable
    values: Array


def read(variable: Variable, dtype: dtypes.DType) -> Array:
    return Constant(variable.data.get_data("r"), dtype).array


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise UnsupportedError(f"with its loops written out, the graph has more than {MAX_NODES} nodes")


@functools.lru_cache(maxsize=256)
def _function_body(message: bytes, opset: int, default_opset: int, input_types: tuple[bytes, ...]) -> Block:
    call = NodeProto.FromString(message)
    operator = registry.find_operator(call.domain, call.op_type, opset)
    assert operator is not None
    schema: Any = operator.schema
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((version for version in versions if version <= opset), default=min(versions))
    if schema.has_function:
        function = schema.get_function_with_opset_version(version)
    else:
        try:
            function = schema.get_context_dependent_function_with_opset_version(version, message, input_types)
        except (InferenceError, ValidationError) as error:
            raise ValueError(str(error)) from error
    if not function:
        raise UnsupportedError("ONNX has no function body for these attributes and inputs")
    reader = Reader()
    attributes = {attribute.name: attribute for attribute in call.attribute}
    body = reader.function(
        FunctionProto.FromString(function), attributes, {"": default_opset if call.domain else version}
    )
    if reader.problems:
        raise UnsupportedError(f"in its function body, {reader.problems[0]}")
    return body


def _type_message(x: Value, told_axes: Collection[int]) -> bytes:
    if isinstance(x, list):
        element = helper.make_tensor_type_proto(dtypes.CODES[x[0].dtype if x else dtypes.FLOAT32], None)
        return helper.make_sequence_type_proto(element).SerializeToString()
    if x is None:
        return b""
    shape = [
        example(n) if axis in told_axes or isinstance(n, int) else None for axis, n in enumerate(x.shape)
    ]
    return helper.make_tensor_type_proto(dtypes.CODES[x.dtype], shape).SerializeToString()


def _body_for(node: Node, inputs: Sequence[Value]) -> Block:
    """ONNX makes some bodies only if it is told some sizes. As few axes as will do are fixed for that."""
    shapes = [x.shape for x in inputs if isinstance(x, Tensor)]
    axes = range(max(map(len, shapes)) if any(map(any_free, shapes)) else 0)
    choices: list[Collection[int]] = [(), *([axis] for axis in axes[1:]), axes[1:], axes] if axes else [()]
    while True:
        told = choices.pop(0)
        try:
            types = tuple(_type_message(x, told) for x in inputs)
            body = _function_body(node.message, node.opset, node.opsets.get("", 0), types)
        except ValueError:
            if choices:
                continue
            raise
        for shape in shapes:
            for size in (n for axis, n in enumerate(shape) if axis in told):
                plain(size)
        return body


def _check_types(inputs: Sequence[Value], constraints: Sequence[str | None]) -> None:
    first: dict[str, Tensor] = {}
    for place, x in enumerate(inputs):
        constraint = constraints[min(place, len(constraints) - 1)]
        if constraint and isinstance(x, Tensor) and first.setdefault(constraint, x).dtype != x.dtype:
            raise ValueError(f"its inputs {first[constraint]} and {x} must have one element type")


class Trace:
    """Converts nodes, and folds those whose inputs are constants.

    Where a shape or a branch follows from a value, that value is computed on the spot. If it depends on the
    ``inputs``, they must ``have_values``, and it becomes one of the `guards`.
    """

    def __init__(self, inputs: Collection[Variable], have_values: bool) -> None:
        self.guards: list[Guard] = []
        self._have_values = have_values
        self._inputs = set(inputs)
        self._varies: dict[Variable, bool] = dict.fromkeys(inputs, True)  # Of each that has been computed.
        self._conversions = 0
        self._capture = current_capture()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = observer.set(self)
        try:
            with auto_forward(False):
                yield
        finally:
            observer.reset(token)

    def compute(self, variable: Variable) -> bool:
        """Run the functions behind a variable that have not run yet, and say whether it can vary."""
        waiting = [variable]
        while waiting:
            function = waiting[-1].parent
            if waiting[-1] in self._varies or function is None:
                self._varies.setdefault(waiting.pop(), False)
            elif missing := [x for x in function.inputs if x not in self._varies]:
                waiting += missing
            else:
                varies = "seed" in function.arguments or any(self._varies[x] for x in function.inputs)
                if self._have_values or not varies:
                    self._forward(function)
                self._varies.update(dict.fromkeys(function.outputs, varies))
                self._note_computed(function)
        return self._varies[variable]

    def _forward(self, function: Function) -> None:
        function.forward(function.all_inputs, function.outputs)  # type: ignore[arg-type]

    def _note_computed(self, function: Function) -> None:
        """A subclass may drop values that are no longer needed."""

    def release(self) -> None:
        """Drop the values that were computed on the way."""
        for variable in self._varies.keys() - self._inputs:
            if variable.parent is not None and variable.parent.name != "Reshape":  # which shares its input's
                variable.data.clear()

    def observe(self, x: Tensor) -> Array:
        if self.compute(x.exact):
            if not self._have_values:
                raise DependsOnValues
            self.guards.append(Guard(x.exact, x.exact.data.get_data("r")))
        return read(x.exact, x.dtype)

    def as_sizes(self, x: Tensor) -> Tensor:
        """``x`` with a Size for each element, where a capture can follow them. Otherwise ``x`` itself."""
        return x

    def shaped_by_values(self, function: Callable[..., Variable], inputs: Sequence[Variable]) -> Variable:
        """The result of ``function``, whose shape later nodes may rely on."""
        result = function(*inputs)
        self.compute(result)
        self.observe(Tensor(dtypes.FLOAT32, F.shape(result)))
        return result

    @property
    def takes_empties_as_any_size(self) -> bool:
        """Whether an array that is empty in the example gets no shortcut, since other values may fill it."""
        return False

    def _fold(self, x: Value) -> Value:
        if not isinstance(x, Tensor) or x.array is not None:
            return x
        # A hook keeps the pass from a plan, which `set_precision` would let round a constant.
        x.exact.forward(clear_buffer=True, function_post_hook=lambda _: None)
        return Constant(read(x.exact, x.dtype))

    def run(self, block: Block, inputs: Sequence[Value], outer: Scope) -> list[Value]:
        """The outputs of a subgraph or a function body."""
        if len(inputs) != len(block.inputs):
            raise ValueError(f"its subgraph takes {len(block.inputs)} inputs, got {len(inputs)}")
        scope = ChainMap({**block.initializers, **dict(zip(block.inputs, inputs, strict=True))}, outer)
        self._count()
        for node in block.nodes:
            self.add(node, scope)
        return [scope[name] if name else None for name in block.outputs]

    def _count(self) -> None:
        self._conversions += 1
        check_node_count(self._conversions)

    def add(self, node: Node, scope: Scope) -> None:
        """Convert a node, and put its outputs into ``scope``."""
        inputs = [scope[name] if name else None for name in node.inputs]
        try:
            self._count()
            if self._capture is None or self._capture.culprit:
                outputs = self._convert(node, inputs, scope)
            else:
                with blaming_sizes_on(str(node)):
                    outputs = self._convert(node, inputs, scope)
            wanted = [(place, name) for place, name in enumerate(node.outputs) if name]
            if wanted and wanted[-1][0] >= len(outputs):
                raise ValueError(f"it gives {len(outputs)} outputs, but {len(node.outputs)} are named")
        except (ValueError, RuntimeError, ArithmeticError, LookupError, TypeError, AttributeError) as error:
            kind = type(error) if isinstance(error, UnsupportedError | DependsOnValues) else ValueError
            raise kind(f"{node}: {explanation(error, inputs)}") from error
        scope.update((name, outputs[place]) for place, name in wanted)

    def _convert(self, node: Node, inputs: list[Value], scope: Scope) -> list[Value]:
        body = node.body
        if body is None:
            operator = registry.operator_of(node)
            _check_types(inputs, operator.input_types)
            check_ranks(node, inputs)
            outputs = self._by_converter(node, operator, inputs, scope)
            if outputs is not None:
                return outputs
            body = _body_for(node, inputs)
        return self.run(body, inputs + [None] * (len(body.inputs) - len(inputs)), {})

    def _by_converter(
        self, node: Node, operator: registry.Operator, inputs: list[Value], scope: Scope
    ) -> list[Value] | None:
        converter = operator.converter
        if converter is None:
            return None
        if converter.float32 and inputs[0].dtype == dtypes.FLOAT64:
            if operator.has_body:
                return None
            raise UnsupportedError("it cannot be computed in float64; convert the model to float32")
        keywords = {**operator.default_values, **node.attributes}
        if "node" in converter.parameters:
            keywords["node"] = node
        if "run" in converter.parameters:
            keywords["run"] = functools.partial(self.run, outer=scope)
        result = None
        if self._capture is not None and any(isinstance(x, FromSizes) for x in inputs):
            result = with_sizes(node, inputs, keywords, converter.function)
        if result is None:
            result = converter.function(*inputs, **keywords)
        if result is NotImplemented:
            return None
        dtype = next((x.dtype for x in inputs if isinstance(x, Tensor)), dtypes.FLOAT32)
        outputs = [as_tensor(y, dtype) for y in (result if isinstance(result, tuple) else (result,))]
        if all(x is None or isinstance(x, Constant) for x in inputs) and converter.folds(inputs):
            return [self._fold(y) for y in outputs]
        return outputs
