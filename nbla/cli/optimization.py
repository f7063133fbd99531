"""optimize: keep what inference needs, and fold batch normalisation into the layer before it."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Collection

import numpy as np

from nbla.cli._editing import for_executors, refuse_foreign, retain
from nbla.cli._graphs import read_config
from nbla.formats import Message
from nbla.formats.model import ModelContent
from nbla.formats.model_files import write_model
from nbla.formats.stored import StoredParameter
from nbla.networks import PARAMETER
from nbla.networks.folding import normalization_as_line
from nbla.networks.functions import Arguments
from nbla.networks.resolved import ResolvedNetwork


def _output_channels(layer: Message, rank: int, model: ModelContent) -> tuple[int, int] | None:
    """Their axis in the layer's output and in its weight, if the layer is one that can take a scale."""
    arguments = Arguments(layer)
    if layer.type == "Convolution":
        return (rank - 1 if arguments["channel_last"] else arguments["base_axis"]), 0
    if layer.type == "Affine" and model.parameters[layer.input[1]].values.ndim == 2:
        return arguments["base_axis"], 1
    return None


def _fold(
    norm: Message, resolved: ResolvedNetwork, model: ModelContent, network: Message, shared: Collection[str]
) -> bool:
    """Give the layer before ``norm`` new parameters and the output of ``norm``, if that changes nothing.

    Args:
        shared: The variables that several functions read, or that an executor gives.
    """
    if norm.type != "BatchNormalization" or len(norm.input) != 5 or len(norm.output) != 1:
        return False
    arguments, x = Arguments(norm), norm.input[0]
    layer = resolved.parent(x)
    if arguments["batch_stat"] or layer is None or x in shared:
        return False
    if len(layer.input) < 2 or any(name not in model.parameters for name in layer.input[1:] + norm.input[1:]):
        return False
    axes = _output_channels(layer, len(resolved.variables[x].shape.dim), model)
    if axes is None or arguments["axes"] != [axes[0]]:
        return False
    weight, *bias = (model.parameters[name].values for name in layer.input[1:])
    beta, gamma, mean, variance = (
        model.parameters[name].values.astype(float).ravel() for name in norm.input[1:]
    )
    scale, shift = normalization_as_line(beta, gamma, mean, variance, arguments["eps"])
    folded = {
        "W": weight * scale.reshape([-1 if axis == axes[1] else 1 for axis in range(weight.ndim)]),
        "b": scale * sum(bias) + shift,
    }
    del layer.input[1:]
    layer.output[:] = norm.output
    for key, values in folded.items():
        # New names, because another layer may share the old parameters.
        name = f"folded_{len(model.parameters)}/{key}"
        while name in model.parameters:
            name += "_"
        model.parameters[name] = StoredParameter(name, values.astype(np.float32), True)
        layer.input.append(name)
        network.variable.add(name=name, type=PARAMETER, shape={"dim": values.shape})
        for executor in model.proto.executor:
            if executor.network_name == network.name:
                executor.parameter_variable.add(variable_name=name)
    return True


def optimize_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input_file", help="a model with at least one executor")
    parser.add_argument("output_file", help="the model file to write")
    parser.epilog = """\
It keeps only what the executors need, and folds batch normalisation into the convolution or
affine layer before it."""


def optimize(args: argparse.Namespace) -> None:
    refuse_foreign([args.input_file, args.output_file])
    model = read_config(args.input_file, None, "executor")
    before = sum(len(network.function) for network in model.proto.network)
    model = for_executors(model, model.proto.executor)
    visible = {entry.variable_name for executor in model.proto.executor for entry in executor.output_variable}
    for network in model.proto.network:
        resolved = ResolvedNetwork(network)
        readers = Counter(name for function in resolved.functions for name in function.input)
        shared = visible | {name for name, count in readers.items() if count > 1}
        retain(
            network.function,
            [f for f in resolved.functions if not _fold(f, resolved, model, network, shared)],
        )
    model = for_executors(model, model.proto.executor)
    write_model(args.output_file, None, model)
    after = sum(len(network.function) for network in model.proto.network)
    print(f"Wrote {args.output_file}, with {after} functions in place of {before}")
