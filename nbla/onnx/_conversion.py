"""An ONNX model as the content of nnabla's model files."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from nbla.base.logger import logger
from nbla.formats import Target
from nbla.formats.model import ModelContent
from nbla.graph.auto_forward import auto_forward
from nbla.networks import PARAMETER
from nbla.networks.captured import Built, captured_network
from nbla.networks.export import Exported, export_network, for_saving
from nbla.networks.generalizing import FixedBatch, free_axes
from nbla.onnx._model import Model, load
from nbla.parameters.registry import as_stored, parameter_scope

EXECUTOR = "exec_0"
"""As nnabla's converter names it."""

Shapes = dict[str, list[int | None]]
"""By input, with None for the batch size."""


def _input_shapes(model: Model, sizes: Mapping[str, int]) -> Shapes:
    """Of the symbolic sizes without a value, the batch is one that is named so, or else on a first axis."""
    shapes = {name: signature.shape for name, signature in model.inputs.items()}
    if open_ranks := [name for name, shape in shapes.items() if shape is None]:
        raise ValueError(f"the input {open_ranks[0]!r} has no declared shape")
    # A size that has no name goes by its input and axis.
    symbolic = {
        name: [f"{name}:{axis}" if size is None else size for axis, size in enumerate(shape or ())]
        for name, shape in shapes.items()
    }
    symbols = dict.fromkeys(size for shape in symbolic.values() for size in shape if isinstance(size, str))
    if unknown := [symbol for symbol in sizes if symbol not in symbols]:
        raise ValueError(f"the model has no symbolic size {unknown[0]!r}; it has {list(symbols)}")
    unbound = [symbol for symbol in symbols if symbol not in sizes]
    batch: list[int | str] = [symbol for symbol in symbols if "batch" in symbol.lower()]
    batch = batch or [shape[0] for shape in symbolic.values() if shape]
    if others := [symbol for symbol in unbound if symbol not in batch]:
        flags = " ".join(f"--size {symbol}=N" for symbol in others)
        raise ValueError(
            f"only the batch size of a network can vary; fix the others with nbla convert {flags}"
        )
    return {
        name: [size if isinstance(size, int) else sizes.get(size) for size in shape]
        for name, shape in symbolic.items()
    }


def _built(model: Model, shapes: Shapes, size: int) -> Built:
    graph = model.graph({name: [size if n is None else n for n in shape] for name, shape in shapes.items()})
    return Built(graph.inputs, graph.outputs, graph.parameters)


def _describe(model: Model, shapes: Shapes, size: int) -> Exported:
    inputs, outputs, parameters = _built(model, shapes, size)
    names = {**outputs, **inputs}
    return export_network(
        model.name or "main", [*outputs.values()], names, parameters, size, [*inputs.values()]
    )


def _network(model: Model, shapes: Shapes, batch_size: int | None) -> Exported:
    if any(None in shape for shape in shapes.values()):
        size = batch_size or 1
        try:
            return captured_network(model.name or "main", functools.partial(_built, model, shapes), size)
        except FixedBatch as error:
            logger.warning(
                "The network works for the batch size %d alone, since %s. nbla convert -b chooses another, "
                "and nbla compile takes the ONNX model with all its sizes free",
                size,
                error,
            )
        return _describe(model, shapes, size)
    exported = _describe(model, shapes, 0)
    declared = exported.network.batch_size
    if batch_size in (None, declared):
        return exported
    exported.network.batch_size = batch_size
    axes = {name: 0 for name, shape in shapes.items() if shape[:1] == [declared]}
    try:
        return exported._replace(network=free_axes(exported.network, declared, axes, exported.notes))
    except FixedBatch as error:
        raise ValueError(
            f"the model has the fixed batch size {declared}, and does not work for {batch_size}: {error}"
        ) from None


def read(
    source: Target,
    batch_size: int | None = None,
    sizes: Mapping[str, int] | None = None,
    parameters: Target | None = None,
) -> ModelContent:
    """One network, an executor for it, and its parameters.

    Args:
        sizes: For the symbolic sizes of the inputs, other than the batch size.
        parameters: A file of weights that replace the model's own.
    """
    model = load(source)
    if parameters is not None:
        model._load_tuned(parameters)
    # The registry has no say in what a file holds.
    with auto_forward(False), parameter_scope("", {}):
        exported = _network(model, _input_shapes(model, sizes or {}), batch_size)
    network, content = for_saving(exported.network, None), ModelContent()
    content.proto.network.append(network)
    content.proto.executor.add(
        name=EXECUTOR,
        network_name=network.name,
        data_variable=[{"variable_name": name, "data_name": name} for name in model.inputs],
        output_variable=[{"variable_name": name, "data_name": name} for name in model.outputs],
        parameter_variable=[{"variable_name": v.name} for v in network.variable if v.type == PARAMETER],
    )
    content.add_parameters(as_stored(exported.parameters))
    return content
