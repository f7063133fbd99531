"""Model graphs from graphs of variables and from files, with what export needs to know beside them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbla._core import Function, ModelCapture, ModelSession, NdArray, Variable, ancestors, origins_in
from nbla.graph.capture import Capture
from nbla.graph.fed_leaves import holds_fed_values
from nbla.graph.model_graph import ArrayType, ModelGraph
from nbla.graph.sizes import Operation
from nbla.graph.variants import Ends, capture_variants, checked_ends
from nbla.networks.dtypes import declared_dtype
from nbla.networks.functions import extension_ops
from nbla.onnx._import.program import UnsupportedError

_MOST_GUESSES = 4096  # At sizes that a variant of a file takes.


class Variables(NamedTuple):
    """The ends of a graph, by name."""

    inputs: Mapping[str, Variable]
    outputs: Mapping[str, Variable]
    parameters: Mapping[str, Variable]
    function_names: Mapping[Variable, str] = {}
    """By each function's first output. The others are named after their type."""


class NodeOrigin(NamedTuple):
    """The function or the leaf that a node was made from."""

    name: str
    types: Sequence[ArrayType] = ()
    """Of its outputs in the example. Only these tell the sizes that depend on values."""
    problem: str = ""


class Example(NamedTuple):
    """Sizes that a variant takes."""

    variant: int
    sizes: Sequence[int]
    origins: Mapping[int, NodeOrigin]
    """By the number of the node."""
    elements: Mapping[int, float] = {}
    """The values of the terms that are elements of arrays, by number."""


class CapturedModel(NamedTuple):
    graph: ModelGraph
    examples: Sequence[Example]
    dtypes: Mapping[str, np.dtype[Any]]
    """Of the inputs."""
    undeclared: Collection[str] = ()
    """The inputs of floats whose dtype nobody has chosen."""
    least_size: int = 0
    """Of the free sizes for which the model is defined."""


def _dtype_of(x: Variable) -> np.dtype[Any]:
    """Unless a dtype is declared, integers stay and floats become what the functions compute in."""
    if (declared := declared_dtype(x)) is not None:
        return declared
    held: np.dtype[Any] = np.dtype(x.data.dtype)
    if held.kind != "f":
        return held
    typed = [f for f in x.function_references if f.name in extension_ops() and f.name != "TypedCast"]
    named = {f.arguments.get("dtype", "float64") for f in typed if f.inputs[0] == x} - {"bfloat16"}
    return np.dtype(str(named.pop()) if len(named) == 1 else "float32")


def _captured(
    model: ModelCapture, examples: Sequence[Example], inputs: Mapping[str, Variable]
) -> CapturedModel:
    dtypes = {name: _dtype_of(x) for name, x in inputs.items()}
    undeclared = [
        name for name, x in inputs.items() if dtypes[name].kind == "f" and declared_dtype(x) is None
    ]
    return CapturedModel(ModelGraph(model), examples, dtypes, undeclared)


def _types_of(variables: Sequence[Variable]) -> list[ArrayType]:
    return [(y.shape, np.dtype(y.data.dtype)) for y in variables]


def _leaf_origin(leaf: Variable, parameter_name: str | None, batch_size: int) -> NodeOrigin:
    if parameter_name is not None:
        return NodeOrigin(parameter_name)
    problem = ""
    if leaf.data.modification_count == 0 or leaf.data.clear_called:
        called = repr(leaf.name) if leaf.name else "a variable"
        problem = f"it reads {called} of shape {leaf.shape}, which has no values and is not an input"
    elif not leaf._is_parameter and holds_fed_values(leaf, batch_size):
        problem = (
            f"it reads a variable of shape {leaf.shape} that was fed, and is not an input. List it, "
            "or register it with nn.parameter.set_parameter to keep its values"
        )
    return NodeOrigin(leaf.name, problem=problem)


def _origins(
    model: ModelCapture, variables: Variables, measured: Sequence[Variable]
) -> dict[int, NodeOrigin]:
    """Of the variant that was added last."""
    functions = ancestors([*variables.outputs.values(), *measured])
    leaves = {y.data: y for y in variables.outputs.values() if y.parent is None}
    names: dict[Function, str] = {}
    counts: Counter[str] = Counter()
    for function in functions:
        kind = function.info.type_name
        counts[kind] += 1
        name = variables.function_names.get(function.outputs[0])
        names[function] = f"{name} ({kind})" if name else f"{kind}_{counts[kind]}"
        leaves |= {x.data: x for x in function.inputs if x.parent is None}
        if function.name == "Reshape" and function.inputs[0].data in leaves:  # It may be stored as a leaf.
            leaves[function.outputs[0].data] = leaves[function.inputs[0].data]
    parameter_names = {x.data: name for name, x in variables.parameters.items()}
    batch_size = next((x.shape[0] for x in variables.inputs.values() if x.ndim), 1)
    origins = {}
    for node, source in origins_in(model, [*functions, *leaves]).items():
        if isinstance(source, NdArray):
            origins[node] = _leaf_origin(leaves[source], parameter_names.get(leaves[source].data), batch_size)
        else:
            problem = "it is written in Python" if source.name == "Callback" else ""
            origins[node] = NodeOrigin(names[source], _types_of(source.outputs), problem)
    return origins


def at_fixed_sizes(variables: Variables) -> CapturedModel:
    model = ModelCapture([], takes_anything=True)
    try:
        Capture().add_to(model, variables.inputs, variables.outputs)
    except RuntimeError as error:
        raise UnsupportedError(f"cannot export to ONNX: {error}") from error
    return _captured(model, [Example(0, (), _origins(model, variables, []))], variables.inputs)


def with_free_sizes(build: Callable[..., Variables], names: Sequence[str]) -> CapturedModel:
    """Raises `BatchSizeError` if the program uses a free size as a plain number."""
    built: list[Variables] = []
    examples: list[Example] = []
    first_inputs: dict[str, Variable] = {}

    def build_ends(*sizes: Any) -> Ends:
        built[:] = [build(*sizes)]
        return checked_ends(built[0][:2])

    def note_variant(model: ModelCapture, sizes: Sequence[int], ends: Ends, capture: Capture) -> None:
        if not examples:
            first_inputs.update(ends[0])
        origins = _origins(model, built[0], capture.measured())
        examples.append(Example(len(examples), sizes, origins, capture.example_elements()))

    try:
        model = capture_variants(build_ends, names, lambda: built[0].parameters.values(), note_variant)
    except RuntimeError as error:
        raise UnsupportedError(f"cannot export to ONNX: {error}") from error
    return _captured(model, examples, first_inputs)


def _example_in_file(graph: ModelGraph, variant: int) -> Example | RuntimeError:
    """A file has one example for all its variants. The others are likely to be near the guards' numbers."""
    constants = [term[1] for term in graph.variants[variant].terms if term[0] == Operation.INTEGER]
    numbers = [1, 0, 2, *(n + step for n in constants if 0 < n < 2**20 for step in (0, 1, -1))]
    choices = [list(dict.fromkeys([size, *numbers])) for size in graph.free_sizes.values()]
    corners = itertools.product(*(sizes[:3] for sizes in choices))
    errors = []
    for sizes in itertools.islice(itertools.chain(corners, itertools.product(*choices)), _MOST_GUESSES):
        try:
            graph.at_sizes(variant, sizes)
            return Example(variant, sizes, {})
        except RuntimeError as error:
            errors.append(error)
    return errors[0]


def from_compiled(session: ModelSession) -> CapturedModel:
    """A variant for which no example turns up is left out, so the ONNX model refuses its sizes."""
    graph = ModelGraph(session)
    found = [_example_in_file(graph, variant) for variant in range(len(graph.variants))]
    if not (examples := [example for example in found if isinstance(example, Example)]):
        raise UnsupportedError(f"cannot export a compiled model to ONNX: {found[0]}")
    return CapturedModel(graph, examples, {name: dtype for name, (dtype, _) in graph.inputs.items()})
