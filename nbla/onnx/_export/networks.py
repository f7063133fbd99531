"""Graphs of plain numbers, and the networks of model files. Rules decide whether the batch size is free."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nbla._core import Variable
from nbla.base.logger import logger
from nbla.formats import Message, Target, blaming, find
from nbla.formats.model import ModelContent
from nbla.graph.auto_forward import auto_forward
from nbla.graph.variants import Ends
from nbla.networks.batch import resolve_shape
from nbla.networks.captured import EXAMPLE
from nbla.networks.export import REMEDY, Exported, export_network
from nbla.networks.generalizing import free_axes, free_batch_size
from nbla.networks.parameters import provide, require_trained
from nbla.networks.resolved import ResolvedNetwork
from nbla.networks.sections import generated, named
from nbla.onnx._export.assembly import OnnxGraph, translate_model
from nbla.onnx._export.capturing import Variables, at_fixed_sizes, with_free_sizes
from nbla.onnx._export.writing import write
from nbla.onnx._import.program import UnsupportedError
from nbla.parameters.registry import parameter_scope, set_parameter

BATCH = "batch"
"""The name of a network's free size."""


def _with_any_batch(
    fixed: OnnxGraph, rebuilder: Callable[[], Callable[[int], Variables]], opset: int | None
) -> OnnxGraph:
    """With a free batch size; or else, with a warning, the fixed graph.

    Args:
        rebuilder: Gives a function that builds the network, or says why no rule frees its batch size.
    """

    def build(batch_size: int) -> Variables:
        variables = rebuild(batch_size)
        for name, x in variables.inputs.items():
            if fixed.inputs[name].dtype != x.data.dtype:
                x.data.cast(fixed.inputs[name].dtype)
        return variables

    try:
        rebuild = rebuilder()
        dtypes = {name: declared.dtype for name, declared in fixed.inputs.items()}
        model = with_free_sizes(build, [BATCH])._replace(dtypes=dtypes, undeclared=(), least_size=1)
        return translate_model(model, opset)._replace(training=fixed.training)
    except (RuntimeError, ValueError) as error:
        logger.warning("The ONNX model has a fixed batch size: %s. %s", error, REMEDY)
        return fixed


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


def _require_regular(network: Message, executor: Message, parameters: Mapping[str, Variable]) -> None:
    """Raise unless every size in the network is a constant or a multiple of the batch size, at any batch.

    A file may also slice its batch, say, which takes effect only beyond some size.
    """
    variables = _build(network, executor, parameters, EXAMPLE)
    declared = {variable.name: variable.shape.dim for variable in ResolvedNetwork(network).proto.variable}
    axes = {name: axis for name in variables.inputs for axis, size in enumerate(declared[name]) if size < 0}
    exported = _described(variables)
    exported.notes.is_exact = True
    free_axes(exported.network, EXAMPLE, axes, exported.notes)


def export_model(
    model: ModelContent,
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
        graph = translate_model(at_fixed_sizes(variables), opset)

        def rebuilder() -> Callable[[int], Variables]:
            _require_regular(network, executor, parameters)
            return functools.partial(_build, network, executor, parameters)

        if is_free and batch_size is None:
            graph = _with_any_batch(graph, rebuilder, opset)
    write(graph, target, network.name or "main", ir_version)


def _loadable(exported: Exported, ends: Ends) -> tuple[Message, Message, Mapping[str, Variable]]:
    """The first arguments of `_build`."""
    executor = ModelContent().proto.executor.add(
        data_variable=[{"variable_name": name} for name in ends[0]],
        output_variable=[{"variable_name": name} for name in ends[1]],
    )
    twins = {name: x.get_unlinked_variable() for name, x in exported.parameters.items()}
    return exported.network, executor, twins


def rebuilder_of(variables: Variables, axes: Mapping[str, int] | None = None) -> Callable[[int], Variables]:
    """Builds a graph for another batch size, as if it had been saved and loaded."""
    inputs, outputs = variables.inputs, variables.outputs
    exported = _described(variables)
    if axes is None:
        network = free_batch_size(exported.network, exported.notes)
    else:
        [exported.network.batch_size] = {inputs[name].shape[axis] for name, axis in axes.items()}
        network = free_axes(exported.network, exported.network.batch_size, axes, exported.notes)
    return functools.partial(_build, *_loadable(exported._replace(network=network), (inputs, outputs)))


def _batch_axes(inputs: Mapping[str, Variable], axes: Mapping[str, int]) -> Mapping[str, int]:
    for name, axis in axes.items():
        if name not in inputs or not -inputs[name].ndim <= axis < inputs[name].ndim:
            raise ValueError(f"dynamic_batch: there is no input {name!r} with an axis {axis}")
    if len(sizes := {inputs[name].shape[axis] for name, axis in axes.items()}) > 1:
        raise ValueError(f"dynamic_batch: the batch axes must have one size, got {sorted(sizes)}")
    return {name: axis % inputs[name].ndim for name, axis in axes.items()}


def graph_of_variables(
    variables: Variables, dynamic_batch: bool | Mapping[str, int], opset: int | None
) -> OnnxGraph:
    axes = _batch_axes(variables.inputs, dynamic_batch) if isinstance(dynamic_batch, Mapping) else None
    graph = translate_model(at_fixed_sizes(variables), opset)
    if not dynamic_batch or not any(x.ndim for x in variables.inputs.values()):
        return graph
    return _with_any_batch(graph, functools.partial(rebuilder_of, variables, axes), opset)
