"""Export to ONNX.

`capturing` gives a model graph. `variant_reader` walks each of its variants, `translator` turns their ops
into nodes with the help of `converters`, `expansions` and `builder`, `assembly` joins the variants, and
`writing` makes the file.
"""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nbla import deploy
from nbla._core import Variable
from nbla.base.logger import logger
from nbla.formats import Message, Target, blaming, find
from nbla.formats.model import Model
from nbla.graph.auto_forward import auto_forward
from nbla.graph.variants import Ends, checked_ends, free_sizes_of
from nbla.networks.batch import resolve_shape
from nbla.networks.captured import EXAMPLE
from nbla.networks.export import REMEDY, Exported, export_network
from nbla.networks.generalizing import free_axes, free_batch_size
from nbla.networks.parameters import provide, require_trained
from nbla.networks.resolved import ResolvedNetwork
from nbla.networks.sections import generated, named
from nbla.onnx import _free_sizes, _model
from nbla.onnx._export.assembly import OnnxGraph, translate_model, warn_of_training
from nbla.onnx._export.capturing import Variables, at_fixed_sizes, from_compiled, with_free_sizes
from nbla.onnx._export.writing import write
from nbla.onnx._import.program import UnsupportedError
from nbla.parameters.registry import get_parameters, parameter_scope, set_parameter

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


def write_graph(
    graph: OnnxGraph, target: Target, name: str, ir_version: int | None, external_data: bool = False
) -> None:
    warn_of_training(graph)
    write(graph, target, name, ir_version, external_data)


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
        graph = translate_model(at_fixed_sizes(variables), opset)

        def rebuilder() -> Callable[[int], Variables]:
            _require_regular(network, executor, parameters)
            return functools.partial(_build, network, executor, parameters)

        if is_free and batch_size is None:
            graph = _with_any_batch(graph, rebuilder, opset)
    write_graph(graph, target, network.name or "main", ir_version)


def _loadable(exported: Exported, ends: Ends) -> tuple[Message, Message, Mapping[str, Variable]]:
    """The first arguments of `_build`."""
    executor = Model().proto.executor.add(
        data_variable=[{"variable_name": name} for name in ends[0]],
        output_variable=[{"variable_name": name} for name in ends[1]],
    )
    twins = {name: x.get_unlinked_variable() for name, x in exported.parameters.items()}
    return exported.network, executor, twins


def _rebuilder(variables: Variables, axes: Mapping[str, int] | None = None) -> Callable[[int], Variables]:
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


def _check_names(inputs: Collection[str], outputs: Collection[str]) -> None:
    if "" in inputs or "" in outputs:
        raise ValueError("each input and output must have a name")
    if shared := sorted(set(inputs) & set(outputs)):
        raise ValueError(f"{shared[0]!r} names both an input and an output")


def _check_ends(inputs: Mapping[str, Variable], outputs: Mapping[str, Variable]) -> None:
    for role, group in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(group, Mapping) or not all(
            isinstance(name, str) and name and isinstance(x, Variable) for name, x in group.items()
        ):
            raise TypeError(f"{role} must be a dictionary from names to Variables, got {group!r}")
    if not outputs:
        raise ValueError("outputs must not be empty")
    _check_names(inputs, outputs)
    if len(set(inputs.values())) < len(inputs):
        raise ValueError("inputs lists one variable under two names")


def _or_all(parameters: Mapping[str, Variable] | None) -> Mapping[str, Variable]:
    return get_parameters(grad_only=False) if parameters is None else parameters


def _graph_of_variables(
    variables: Variables, dynamic_batch: bool | Mapping[str, int], opset: int | None
) -> OnnxGraph:
    axes = _batch_axes(variables.inputs, dynamic_batch) if isinstance(dynamic_batch, Mapping) else None
    graph = translate_model(at_fixed_sizes(variables), opset)
    if not dynamic_batch or not any(x.ndim for x in variables.inputs.values()):
        return graph
    return _with_any_batch(graph, functools.partial(_rebuilder, variables, axes), opset)


def _graph_of_program(
    build: Callable[..., Ends],
    names: Sequence[str],
    fixed: Mapping[str, int],
    parameters: Mapping[str, Variable] | None,
    opset: int | None,
) -> OnnxGraph:
    """``build`` takes a size for each of ``names``."""
    for name in fixed:
        find(dict.fromkeys(names), name, "free size")
    free = [name for name in names if name not in fixed]

    def build_variables(*values: int) -> Variables:
        sizes = {**fixed, **dict(zip(free, values, strict=True))}
        return Variables(*checked_ends(build(*(sizes[name] for name in names))), _or_all(parameters))

    model = with_free_sizes(build_variables, free)
    _check_names(model.graph.inputs, model.graph.outputs)
    return translate_model(model, opset)


def graph_of_imported(model: _model.Model, fixed: Mapping[str, int], opset: int | None) -> OnnxGraph:
    shapes = _free_sizes.input_shapes(model.inputs, {}, {})
    names = _free_sizes.symbols(shapes.values())
    build = _free_sizes.builder(model, shapes, names)
    with auto_forward(False), _free_sizes.blaming_values():
        return _graph_of_program(build, names, fixed, model.get_parameters(grad_only=False), opset)


def graph_of_compiled(model: deploy.Model, opset: int | None) -> OnnxGraph:
    captured = from_compiled(model._session)
    _check_names(captured.graph.inputs, captured.graph.outputs)
    return translate_model(captured, opset)


def export(
    path: Target,
    inputs: Mapping[str, Variable] | Callable[..., Ends] | _model.Model | deploy.Model,
    outputs: Mapping[str, Variable] | None = None,
    *,
    parameters: Mapping[str, Variable] | None = None,
    opset: int | None = None,
    dynamic_batch: bool | Mapping[str, int] = True,
    external_data: bool = False,
    sizes: Mapping[str, int] | None = None,
) -> None:
    """Write the graph between ``inputs`` and ``outputs`` as an ONNX model.

    Parameters and constants are stored with the values that they have now. A variable that the program has
    fed, as by ``x.d = ...``, must be among the inputs or the parameters.

    Args:
        path: A file name or a binary file object.
        inputs: The model's inputs, by name. Or, without ``outputs``, one of these, whose free sizes all stay
            free under their names: a function that builds the graph, as for `nbla.deploy.save`; a model from
            `nbla.onnx.load`; or one from `nbla.deploy.load`.
        outputs: Its outputs, by name.
        parameters: The names for its weights; by default, those in the current parameter scope.
        opset: By default 17, or a later one if a function needs it.
        dynamic_batch: Let the model take any batch size. If its functions allow only one, a warning says so.
            Where the batch is not on the first axis, give its axis for each input that has one, by name.
        external_data: Put the weights into ``path + ".data"``. A model over 2 GB always does.
        sizes: Numbers for some free sizes of a function or of an ONNX model, by name.

    Raises:
        UnsupportedError: It lists every function that cannot be exported. Nothing is written.
        BatchSizeError: A function or a model can be written only if ``sizes`` fixes some free size.
    """
    if callable(inputs) and (outputs is not None or dynamic_batch is not True):
        raise TypeError(
            "a build function or a model gives the outputs and the free sizes, so leave those out"
        )
    if sizes and (not callable(inputs) or isinstance(inputs, deploy.Model)):
        raise TypeError("sizes applies only to a build function or an ONNX model")
    with auto_forward(False):
        if isinstance(inputs, _model.Model):
            graph = graph_of_imported(inputs, sizes or {}, opset)
        elif isinstance(inputs, deploy.Model):
            graph = graph_of_compiled(inputs, opset)
        elif callable(inputs):
            graph = _graph_of_program(inputs, free_sizes_of(inputs), sizes or {}, parameters, opset)
        elif outputs is None:
            raise TypeError("export takes inputs and outputs, or a function that builds them")
        else:
            _check_ends(inputs, outputs)
            graph = _graph_of_variables(Variables(inputs, outputs, _or_all(parameters)), dynamic_batch, opset)
    write_graph(graph, path, "main", None, external_data)
