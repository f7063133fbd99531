"""An ONNX model as the content of nnabla's model files."""

from __future__ import annotations

from collections.abc import Mapping

from nbla.base.logger import logger
from nbla.formats import Message, Target
from nbla.formats.model import Model as Content
from nbla.graph.auto_forward import auto_forward
from nbla.networks import PARAMETER
from nbla.networks.batch import free_axes
from nbla.networks.export import Exported, export_network, for_saving
from nbla.onnx._model import Model, load
from nbla.parameters.registry import as_stored, parameter_scope

EXECUTOR = "exec_0"
"""As nnabla's converter names it."""

_TRIAL_BATCHES = (101, 103)  # Unlike any other size of a model.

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


def _describe(model: Model, shapes: Shapes, built_for: int, batch_size: int) -> Exported:
    graph = model.graph(
        {name: [built_for if n is None else n for n in shape] for name, shape in shapes.items()}
    )
    names, outputs = {**graph.outputs, **graph.inputs}, list(graph.outputs.values())
    return export_network(
        model.name or "main", outputs, names, graph.parameters, batch_size, [*graph.inputs.values()]
    )


def _for_any_batch(model: Model, shapes: Shapes, batch_size: int) -> Exported | None:
    """Importing folds sizes into constants. So a network serves any batch only if two give the same one."""
    axes = {name: shape.index(None) for name, shape in shapes.items() if None in shape}
    if any(shape.count(None) > 1 for shape in shapes.values()):
        return None
    trials = []
    for size in _TRIAL_BATCHES:
        try:
            exported = _describe(model, shapes, size, batch_size)
        except (RuntimeError, ValueError):
            return None
        constants = {
            name: (x.shape, x.data.get_data("r").tobytes()) for name, x in exported.constants.items()
        }
        trials.append((free_axes(exported.network, size, axes), constants))
    network = trials[-1][0]
    return exported._replace(network=network) if network is not None and trials[0] == trials[1] else None


def _network(model: Model, shapes: Shapes, batch_size: int | None) -> Exported:
    if any(None in shape for shape in shapes.values()):
        size = batch_size or 1
        if free := _for_any_batch(model, shapes, size):
            return free
        logger.warning("The network works for the batch size %d alone; nbla convert -b chooses another", size)
        return _describe(model, shapes, size, size)
    exported = _describe(model, shapes, 0, 0)
    declared = exported.network.batch_size
    if batch_size in (None, declared):
        return exported
    exported.network.batch_size = batch_size
    axes = {name: 0 for name, shape in shapes.items() if shape[:1] == [declared]}
    network: Message = free_axes(exported.network, declared, axes)
    if network is None:
        raise ValueError(f"the model has the fixed batch size {declared}, and does not work for {batch_size}")
    return exported._replace(network=network)


def read(
    source: Target,
    batch_size: int | None = None,
    sizes: Mapping[str, int] | None = None,
    parameters: Target | None = None,
) -> Content:
    """One network, an executor for it, and its parameters.

    Args:
        sizes: For the symbolic sizes of the inputs, other than the batch size.
        parameters: A file of weights that replace the model's own.
    """
    model = load(source)
    if parameters is not None:
        model.load_parameters(parameters)
    # The registry has no say in what a file holds.
    with auto_forward(False), parameter_scope("", {}):
        exported = _network(model, _input_shapes(model, sizes or {}), batch_size)
    network, content = for_saving(exported.network, variable_batch_size=False), Content()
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
