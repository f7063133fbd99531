"""compile: turn a model into one executable, or into a .nbla file."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import nbla.functions as F
from nbla import deploy
from nbla._core import Variable
from nbla._files import Message
from nbla._files.model import Model
from nbla._network.batch import free_batch_size
from nbla._network.draft import Draft
from nbla._network.sections import named
from nbla.cli import _options
from nbla.cli._editing import refuse_foreign
from nbla.cli._graphs import Graph, activated, read_config
from nbla.logger import logger
from nbla.utils import load, nnabla_pb2


class _Source(NamedTuple):
    build: deploy.Build
    own_batch_size: int


def compile_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="an .nnp, .nntxt or .protobuf file")
    add(
        "-o",
        "--output",
        required=True,
        help="the executable, or a name that ends in .nbla for the model alone",
    )
    _options.add_param(parser)
    add(
        "-b",
        "--batch-size",
        "--batch_size",
        type=_options.positive,
        action="append",
        metavar="N",
        help="take only this batch size; may be repeated. By default any",
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--executor", metavar="NAME", help="needed if the model has several")
    choice.add_argument(
        "--network", metavar="NAME", help="compile all of this network instead of an executor"
    )


def _chosen(entries: Message, name: str | None, kind: str) -> Message:
    if name is None and len(entries) > 1:
        raise ValueError(
            f"the model has the {kind}s {[entry.name for entry in entries]}; choose with --{kind}"
        )
    return entries[0] if name is None else named(entries, name, kind)


def _executor(model: Model, args: argparse.Namespace) -> Message:
    if args.executor is not None or (model.proto.executor and args.network is None):
        return _chosen(model.proto.executor, args.executor, "executor")
    network = _chosen(model.proto.network, args.network, "network")
    draft = Draft(network)
    return nnabla_pb2.Executor(
        name=network.name,
        network_name=network.name,
        data_variable=[{"variable_name": value.name} for value in draft.inputs()],
        output_variable=[{"variable_name": value.name} for value in draft.outputs()],
    )


def _generated(generator: Message, shape: tuple[int, ...]) -> Variable:
    """What `load.make_generator` makes, as part of the graph."""
    makers = {
        "Normal": lambda: F.randn(shape=shape),
        "Uniform": lambda: F.rand(-1, 1, shape=shape),
        "Range": lambda: F.reshape(F.arange(0, math.prod(shape)), shape),
        "Constant": lambda: F.constant(1, shape),
    }
    values: Variable = load.find(makers, generator.type, "type of generator")() * generator.multiplier
    return values


@contextmanager
def _nnp(args: argparse.Namespace) -> Iterator[_Source]:
    refuse_foreign([args.model])
    model = read_config(args.model, args.param, "network")
    executor = _executor(model, args)
    network = named(model.proto.network, executor.network_name, "network")
    if executor.num_evaluations > 1:
        logger.warning("The executor asks for %d evaluations, but a run makes one", executor.num_evaluations)

    def graph_for(size: int | None) -> Graph:
        return Graph(model, executor, executor.output_variable, size)

    def build(size: int) -> tuple[dict[str, Variable], dict[str, Variable]]:
        graph = graph_for(size)
        for generator in executor.generator_variable:
            if generator.variable_name in graph.needed:
                variable = graph.variables[generator.variable_name]
                variable.rewire_on(_generated(generator, variable.shape))
        names = [entry.variable_name for entry in executor.output_variable]
        return {x.name: x for _, x in graph.inputs}, dict(zip(names, graph.outputs, strict=True))

    with activated(model):
        own = graph_for(None)
        own.warn_of_initial_values(model)
        if not any(size < 0 for variable in network.variable for size in variable.shape.dim):
            network.CopyFrom(free_batch_size(network) or network)
        yield _Source(build, own.batch_size)


def compile(args: argparse.Namespace) -> None:
    for given in filter(None, (args.model, args.param)):
        if os.path.exists(args.output) and os.path.samefile(given, args.output):
            raise ValueError(f"the result would replace '{given}'; choose another --output")
    with _nnp(args) as source:
        for size in args.batch_size or ():
            if not any(size in x.shape for x in source.build(size)[0].values()):
                raise ValueError(f"the model's batch size is fixed, so it cannot be {size}")
        try:
            deploy.save(args.output, source.build, args.batch_size)
        except deploy.BatchSizeError as error:
            deploy.save(args.output, source.build, source.own_batch_size)
            logger.warning("Compiled for the batch size %d alone, since %s", source.own_batch_size, error)
    inputs = (
        f"{port.name} {str(port.shape).replace('None', 'N')}" for port in deploy.load(args.output).inputs
    )
    size = os.path.getsize(args.output) / 1e6
    print(f"Wrote {args.output} ({size:.1f} MB), which takes {', '.join(inputs) or 'no inputs'}")
