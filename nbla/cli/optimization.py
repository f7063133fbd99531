"""optimize: keep what inference needs, and fold batch normalisation into the layer before it."""

from __future__ import annotations

import argparse
from collections.abc import Collection

import numpy as np

from nbla.cli._editing import for_executors, refuse_foreign, retain
from nbla.cli._graphs import read_config
from nbla.formats import Message
from nbla.formats.model import Model
from nbla.formats.model_files import write_model
from nbla.formats.stored import StoredParameter
from nbla.networks import PARAMETER
from nbla.networks.draft import Draft, Node
from nbla.networks.folding import normalization_as_line
from nbla.networks.functions import Arguments


def _output_channels(layer: Node, model: Model) -> tuple[int, int] | None:
    """Their axis in the layer's output and in its weight, if the layer is one that can take a scale."""
    arguments, rank = Arguments(layer.proto), len(layer.outputs[0].proto.shape.dim)
    if layer.proto.type == "Convolution":
        return (rank - 1 if arguments["channel_last"] else arguments["base_axis"]), 0
    if layer.proto.type == "Affine" and model.parameters[layer.inputs[1].name].values.ndim == 2:
        return arguments["base_axis"], 1
    return None


def _fold(norm: Node, model: Model, network: Message, visible: Collection[str]) -> bool:
    """Give the layer before ``norm`` new parameters and the output of ``norm``, if that changes nothing."""
    if norm.proto.type != "BatchNormalization" or len(norm.inputs) != 5 or len(norm.outputs) != 1:
        return False
    arguments, x = Arguments(norm.proto), norm.inputs[0]
    layer = x.parent
    if arguments["batch_stat"] or layer is None or x.num_referrers > 1 or x.name in visible:
        return False
    if len(layer.inputs) < 2 or any(
        v.name not in model.parameters for v in layer.inputs[1:] + norm.inputs[1:]
    ):
        return False
    axes = _output_channels(layer, model)
    if axes is None or arguments["axes"] != [axes[0]]:
        return False
    weight, *bias = (model.parameters[value.name].values for value in layer.inputs[1:])
    beta, gamma, mean, variance = (
        model.parameters[v.name].values.astype(float).ravel() for v in norm.inputs[1:]
    )
    scale, shift = normalization_as_line(beta, gamma, mean, variance, arguments["eps"])
    folded = {
        "W": weight * scale.reshape([-1 if axis == axes[1] else 1 for axis in range(weight.ndim)]),
        "b": scale * sum(bias) + shift,
    }
    del layer.proto.input[1:]
    layer.proto.output[:] = norm.proto.output
    for key, values in folded.items():
        # New names, because another layer may share the old parameters.
        name = f"folded_{len(model.parameters)}/{key}"
        while name in model.parameters:
            name += "_"
        model.parameters[name] = StoredParameter(name, values.astype(np.float32), True)
        layer.proto.input.append(name)
        network.variable.add(name=name, type=PARAMETER, shape={"dim": values.shape})
        for executor in model.proto.executor:
            if executor.network_name == network.name:
                executor.parameter_variable.add(variable_name=name)
    return True


def optimize_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input_file", help="a model with at least one executor")
    parser.add_argument("output_file", help="the model file to write")


def optimize(args: argparse.Namespace) -> None:
    refuse_foreign([args.input_file, args.output_file])
    model = read_config(args.input_file, None, "executor")
    before = sum(len(network.function) for network in model.proto.network)
    model = for_executors(model, model.proto.executor)
    visible = {entry.variable_name for executor in model.proto.executor for entry in executor.output_variable}
    for network in model.proto.network:
        nodes = Draft(network).nodes.values()
        retain(network.function, [node.proto for node in nodes if not _fold(node, model, network, visible)])
    model = for_executors(model, model.proto.executor)
    write_model(args.output_file, None, model)
    after = sum(len(network.function) for network in model.proto.network)
    print(f"Wrote {args.output_file}, with {after} functions in place of {before}")
