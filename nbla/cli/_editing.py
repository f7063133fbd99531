"""Cutting a model file down to what some of its executors need."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from nbla.cli import _options
from nbla.formats import Message
from nbla.formats.model import ModelContent
from nbla.formats.suffixes import ARRAY_SUFFIXES
from nbla.loading.files import read_any_model
from nbla.networks.repeats import expand_loops
from nbla.networks.resolved import ResolvedNetwork
from nbla.networks.sections import named

_TENSORFLOW = "nbla does not convert TensorFlow models; nnabla 1.39 can, and it opens the .nnp files of nbla"
REFUSALS = {
    "NNB": "an NNB file is written by convert, and read only by dump and infer",
    "CSRC": "C source is written by compile -o NAME.c, or for Sony's runtime by convert -O CSRC MODEL FOLDER",
    **dict.fromkeys(("TF_CKPT_V1", "TF_CKPT_V2", "TF_PB", "SAVED_MODEL", "TFLITE"), _TENSORFLOW),
}
FORMATS = ("NNP", "ONNX", *REFUSALS)
WEIGHT_SUFFIXES = (*ARRAY_SUFFIXES, ".protobuf")
_FOREIGN_SUFFIXES = {
    ".nnb": "NNB",
    ".c": "CSRC",
    **dict.fromkeys((".pb", ".ckpt", ".meta", ".tflite"), "TF_PB"),
}


def refuse_foreign(paths: Sequence[str], declared: str | None = None) -> None:
    """Raise for a format that is no network to nbla."""
    for kind in (declared, *(_FOREIGN_SUFFIXES.get(os.path.splitext(path)[1].lower()) for path in paths)):
        if kind in REFUSALS:
            raise NotImplementedError(REFUSALS[kind])
    for path in paths:
        if os.path.exists(os.path.join(path, "saved_model.pb")):
            raise NotImplementedError(_TENSORFLOW)


def is_nnb(path: str, declared: str | None = None) -> bool:
    return declared == "NNB" or (declared is None and path.lower().endswith(".nnb"))


def is_onnx(path: str, declared: str | None) -> bool:
    return declared == "ONNX" or path.lower().endswith(".onnx")


def _read(paths: Sequence[str], args: argparse.Namespace, batch_size: int | None) -> ModelContent:
    if not any(is_onnx(path, args.import_format) for path in paths):
        if args.size:
            raise ValueError("--size applies only when an ONNX model is read")
        return read_any_model(paths)
    model, *others = paths
    if len(others) > 1 or not all(path.lower().endswith(WEIGHT_SUFFIXES) for path in others):
        raise ValueError(
            "an ONNX model cannot be merged with anything but one file of weights; convert it to .nnp first"
        )
    from nbla.onnx import _conversion

    return _conversion.read(model, batch_size, dict(args.size or ()), *others)


def add_import_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-I", "--import-format", choices=FORMATS, metavar="NNP|ONNX", help="by default, the suffix tells")
    _options.add_size(parser)
    add("-E", "--nnp-import-executor-index", type=int, metavar="INDEX", help="take only this executor")
    add("--nnp-no-expand-network", action="store_true", help="leave loops as they are")
    _options.add_refused(parser, "nbla does not remove preprocessing", "--nnp-exclude-preprocess")


def import_model(
    paths: Sequence[str], args: argparse.Namespace, batch_size: int | None = None
) -> ModelContent:
    refuse_foreign(paths, args.import_format)
    model, index = _read(paths, args, batch_size), args.nnp_import_executor_index
    if not args.nnp_no_expand_network:
        expand_loops(model.proto)
    if index is None:
        return model
    if not 0 <= index < len(model.proto.executor):
        raise ValueError(f"there is no executor {index}: the model has {len(model.proto.executor)}, from 0")
    return for_executors(model, [model.proto.executor[index]])


def retain(entries: Message, kept: Sequence[Message]) -> None:
    """Replace the content of a repeated field by some of its own messages."""
    del entries[:]
    entries.extend(kept)


def for_executors(model: ModelContent, executors: Sequence[Message]) -> ModelContent:
    """A model with these executors, and only the functions and parameters that they need."""
    result = ModelContent()
    result.proto.executor.extend(executors)
    if model.proto.HasField("global_config"):
        result.proto.global_config.CopyFrom(model.proto.global_config)
    for network_name in dict.fromkeys(executor.network_name for executor in executors):
        network = result.proto.network.add()
        network.CopyFrom(named(model.proto.network, network_name, "network"))
        expand_loops(result.proto)
        users = [executor for executor in result.proto.executor if executor.network_name == network_name]
        ends = [
            entry.variable_name for user in users for entry in (*user.output_variable, *user.loss_variable)
        ]
        fed = [{entry.variable_name for entry in user.data_variable} for user in users]
        topology, given = ResolvedNetwork(network).topology, list(set.intersection(*fed))
        used = set(topology.touched(ends, given))
        retain(network.function, [network.function[at] for at in sorted(topology.order(ends, given))])
        retain(network.variable, [variable for variable in network.variable if variable.name in used])
        for user in users:
            for entries in (user.data_variable, user.generator_variable, user.parameter_variable):
                retain(entries, [entry for entry in entries if entry.variable_name in used])
        result.add_parameters(parameter for name, parameter in model.parameters.items() if name in used)
    return result
