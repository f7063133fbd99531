"""Export to ONNX.

`tracing` walks a graph of variables, `translator` turns each function into nodes with the help of
`converters` and `builder`, `batch` frees the batch size, and `writing` makes the file.
"""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from nbla._core import Variable
from nbla.base.logger import logger
from nbla.formats import Message, Target, blaming, find
from nbla.formats.model import Model
from nbla.graph.auto_forward import auto_forward
from nbla.graph.variants import Ends
from nbla.networks.batch import resolve_shape
from nbla.networks.captured import network_of_program
from nbla.networks.export import REMEDY, Exported, export_network
from nbla.networks.generalizing import FixedBatch, free_axes, free_batch_size
from nbla.networks.parameters import provide, require_trained
from nbla.networks.resolved import ResolvedNetwork
from nbla.networks.sections import generated, named
from nbla.onnx._export.batch import unusual_batches, with_any_batch
from nbla.onnx._export.builder import OPSETS, Graph
from nbla.onnx._export.tracing import Variables, input_dtypes, trace
from nbla.onnx._export.writing import write
from nbla.onnx._import.program import UnsupportedError
from nbla.parameters.registry import get_parameters, parameter_scope, set_parameter

DEFAULT_OPSET = 17


def _translate(variables: Variables, opset: int | None) -> Graph:
    """Without ``opset``, for the first from the default on that has all that the graph needs."""
    chosen = DEFAULT_OPSET if opset is None else opset
    if chosen not in OPSETS:
        raise ValueError(f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}, got {opset}")
    dtypes = input_dtypes(variables, OPSETS[-1])
    while True:
        graph, training = trace(variables, chosen, dtypes)
        problems = [(node.origin, node.problem) for node in graph.nodes() if node.problem]
        needed = max((problem.opset or 0 for _, problem in problems), default=0)
        if opset is not None or not needed:
            break
        chosen = needed
    if problems:
        lines = dict.fromkeys(f"\n  {origin}: {problem}" for origin, problem in problems)
        raise UnsupportedError(f"cannot export to ONNX opset {chosen}:{''.join(lines)}")
    if training:
        logger.warning(
            "%s work as in training: dropout drops, and state such as running statistics is not kept from "
            "one run to the next. For inference, export a graph that was built for it.",
            ", ".join(training[:3]) + (f" and {len(training) - 3} more" if training[3:] else ""),
        )
    return graph


def _freed(graph: Graph, rebuild: Callable[[int], Variables], saved: int = 0) -> Graph:
    """With a dynamic batch axis. Raises `FixedBatch` if it cannot have one."""
    dtypes = {name: x.dtype for name, x in graph.inputs.items()}

    def translate(batch_size: int) -> Graph:
        try:
            other = trace(rebuild(batch_size), graph.builder.opset, dtypes)[0]
        except (RuntimeError, ValueError) as error:
            raise FixedBatch(str(error)) from error
        for node in other.nodes():
            if node.problem:
                raise FixedBatch(f"{node.origin}: {node.problem}")
        return other

    return with_any_batch(unusual_batches(graph, saved), translate)


def _freed_if_possible(graph: Graph, rebuild: Callable[[int], Variables], saved: int = 0) -> Graph:
    try:
        return _freed(graph, rebuild, saved)
    except FixedBatch as error:
        logger.warning("The ONNX model has a fixed batch size: %s. %s", error, REMEDY)
        return graph


def _write(graph: Graph, target: Target, name: str, ir_version: int | None, external_data: bool) -> None:
    opset = graph.builder.opset
    least = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    if ir_version is not None and not least <= ir_version <= onnx.IR_VERSION:
        raise ValueError(
            f"the IR version must be from {least} to {onnx.IR_VERSION} for opset {opset}, got {ir_version}"
        )
    write(graph, target, name, ir_version or max(least, 4), external_data)


def _build(
    network: Message, executor: Message, parameters: Mapping[str, Variable], batch_size: int | None
) -> Variables:
    """The graph of a network: that between an executor's ends, or without one, all of it."""
    resolved, given = ResolvedNetwork(network), {}
    if executor is None:
        inputs, outputs = resolved.inputs(), resolved.outputs()
    else:
        inputs, outputs = (
            [find(resolved.variables, entry.variable_name, "variable").name for entry in entries]
            for entries in (executor.data_variable, executor.output_variable)
        )
        for entry in executor.generator_variable:
            declared = find(resolved.variables, entry.variable_name, "variable")
            shape = resolve_shape(declared.shape.dim, batch_size or max(network.batch_size, 1))
            given[declared.name] = generated(entry, shape)
    built = resolved.build(parameters, batch_size, given)
    return Variables(
        {name: built[name] for name in inputs if name in built},
        {name: find(built, name, "computed variable") for name in outputs},
        parameters,
        {variable: parent.name for name, variable in built.items() if (parent := resolved.parent(name))},
    )


def _described(variables: Variables) -> Exported:
    inputs, outputs = variables.inputs, variables.outputs
    names = {**inputs, **outputs}
    return export_network("main", [*outputs.values()], names, variables.parameters, inputs=[*inputs.values()])


def _regular(
    network: Message, executor: Message, parameters: Mapping[str, Variable], batch_size: int
) -> Variables:
    """As `_build`, if every size in the graph is a constant or a multiple of ``batch_size``, at any batch.

    A file may also slice its batch, say, which takes effect only beyond some size.
    """
    variables = _build(network, executor, parameters, batch_size)
    declared = {variable.name: variable.shape.dim for variable in ResolvedNetwork(network).proto.variable}
    axes = {name: axis for name in variables.inputs for axis, size in enumerate(declared[name]) if size < 0}
    exported = _described(variables)
    exported.notes.is_exact = True
    free_axes(exported.network, batch_size, axes, exported.notes)
    return variables


def export_model(
    model: Model,
    target: Target,
    batch_size: int | None = None,
    opset: int | None = None,
    ir_version: int | None = None,
) -> None:
    """Export a model's only executor, or else its only network. Without ``batch_size``, for any."""
    proto = model.proto
    if len(proto.executor) > 1:
        names = ", ".join(f"{index} ({entry.name})" for index, entry in enumerate(proto.executor))
        raise ValueError(f"an ONNX model holds one executor; choose it with -E from {names}")
    if not proto.executor and len(proto.network) != 1:
        raise ValueError(f"without an executor, the model must have one network, got {len(proto.network)}")
    executor = proto.executor[0] if proto.executor else None
    if executor and (executor.need_back_propagation or executor.num_evaluations > 1):
        raise UnsupportedError(
            f"the executor {executor.name!r} sets need_back_propagation or num_evaluations, "
            "but an ONNX model is one forward pass"
        )
    network = named(proto.network, executor.network_name, "network") if executor else proto.network[0]
    scope: Any = OrderedDict()
    with parameter_scope("", scope), auto_forward(False):
        for name, values, _ in model.parameters.values():
            set_parameter(name, Variable.from_numpy_array(values))
        with blaming(f"network {network.name!r}"):
            declared = ResolvedNetwork(network).proto.variable
            require_trained(declared, model.parameters, "name their file too")
            parameters = provide(declared, scope, np.random.RandomState(0))
            is_free = any(size < 0 for variable in declared for size in variable.shape.dim)
            variables = _build(network, executor, parameters, batch_size)
        first_sizes = {size for x in variables.inputs.values() for size in x.shape[:1]}
        if not is_free and batch_size not in (None, network.batch_size, *first_sizes):
            raise ValueError(f"the model's batch size is fixed, so it cannot be {batch_size}")
        graph = _translate(variables, opset)
        if is_free and batch_size is None:
            graph = _freed_if_possible(
                graph, functools.partial(_regular, network, executor, parameters), network.batch_size
            )
    _write(graph, target, network.name or "main", ir_version, external_data=False)


def _loadable(exported: Exported, ends: Ends) -> tuple[Message, Message, Mapping[str, Variable]]:
    """The first arguments of `_build`."""
    executor = Model().proto.executor.add(
        data_variable=[{"variable_name": name} for name in ends[0]],
        output_variable=[{"variable_name": name} for name in ends[1]],
    )
    twins = {name: x.get_unlinked_variable() for name, x in exported.parameters.items()}
    return exported.network, executor, twins


def _program_graph(
    build: Callable[..., Ends], parameters: Mapping[str, Variable] | None, opset: int | None
) -> Graph:
    exported, (inputs, outputs) = network_of_program("main", build, parameters, 1)
    _check_ends(inputs, outputs)
    graph = _translate(Variables(inputs, outputs, exported.parameters), opset)
    return _freed(graph, functools.partial(_build, *_loadable(exported, (inputs, outputs))))


def _rebuilder(variables: Variables, axes: Mapping[str, int] | None = None) -> Callable[[int], Variables]:
    """Builds a graph for another batch size, as if it had been saved and loaded."""

    @functools.cache
    def saved() -> tuple[Message, Message, Mapping[str, Variable]]:
        inputs, outputs = variables.inputs, variables.outputs
        exported = _described(variables)
        if axes is None:
            network = free_batch_size(exported.network, exported.notes)
        else:
            [exported.network.batch_size] = {inputs[name].shape[axis] for name, axis in axes.items()}
            network = free_axes(exported.network, exported.network.batch_size, axes, exported.notes)
        return _loadable(exported._replace(network=network), (inputs, outputs))

    return lambda batch_size: _build(*saved(), batch_size)


def _batch_axes(inputs: Mapping[str, Variable], axes: Mapping[str, int]) -> Mapping[str, int]:
    for name, axis in axes.items():
        if name not in inputs or not -inputs[name].ndim <= axis < inputs[name].ndim:
            raise ValueError(f"dynamic_batch: there is no input {name!r} with an axis {axis}")
    if len(sizes := {inputs[name].shape[axis] for name, axis in axes.items()}) > 1:
        raise ValueError(f"dynamic_batch: the batch axes must have one size, got {sorted(sizes)}")
    return {name: axis % inputs[name].ndim for name, axis in axes.items()}


def _check_ends(inputs: Mapping[str, Variable], outputs: Mapping[str, Variable]) -> None:
    for role, group in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(group, Mapping) or not all(
            isinstance(name, str) and name and isinstance(x, Variable) for name, x in group.items()
        ):
            raise TypeError(f"{role} must be a dictionary from names to Variables, got {group!r}")
    if not outputs:
        raise ValueError("outputs must not be empty")
    if shared := sorted(inputs.keys() & outputs.keys()):
        raise ValueError(f"{shared[0]!r} names both an input and an output")
    if len(set(inputs.values())) < len(inputs):
        raise ValueError("inputs lists one variable under two names")


def export(
    path: Target,
    inputs: Mapping[str, Variable] | Callable[..., Ends],
    outputs: Mapping[str, Variable] | None = None,
    *,
    parameters: Mapping[str, Variable] | None = None,
    opset: int | None = None,
    dynamic_batch: bool | Mapping[str, int] = True,
    external_data: bool = False,
) -> None:
    """Write the graph between ``inputs`` and ``outputs`` as an ONNX model.

    Parameters and constants are stored with the values that they have now. A variable that the program has
    fed, as by ``x.d = ...``, must be among the inputs or the parameters.

    Args:
        path: A file name or a binary file object.
        inputs: The model's inputs, by name. Or a function of the batch size that builds the graph and gives
            its inputs and outputs, as for `nbla.deploy.save`; it is captured exactly.
        outputs: Its outputs, by name.
        parameters: The names for its weights; by default, those in the current parameter scope.
        opset: By default 17, or a later one if a function needs it.
        dynamic_batch: Let the model take any batch size. If its functions allow only one, a warning says so.
            Where the batch is not on the first axis, give its axis for each input that has one, by name.
        external_data: Put the weights into ``path + ".data"``. A model over 2 GB always does.

    Raises:
        UnsupportedError: It lists every function that cannot be exported. Nothing is written.
        BatchSizeError: The graph of a build function cannot be written for every batch size.
    """
    if callable(inputs):
        if outputs is not None or dynamic_batch is not True:
            raise TypeError("a build function gives the outputs and the batch axes, so leave those out")
        with auto_forward(False):
            graph = _program_graph(inputs, parameters, opset)
        return _write(graph, path, "main", None, external_data)
    if outputs is None:
        raise TypeError("export takes inputs and outputs, or a function that builds them")
    _check_ends(inputs, outputs)
    axes = _batch_axes(inputs, dynamic_batch) if isinstance(dynamic_batch, Mapping) else None
    variables = Variables(
        inputs, outputs, get_parameters(grad_only=False) if parameters is None else parameters
    )
    with auto_forward(False):
        graph = _translate(variables, opset)
        if dynamic_batch and any(x.ndim for x in inputs.values()):
            graph = _freed_if_possible(graph, _rebuilder(variables, axes))
    _write(graph, path, "main", None, external_data)
