"""compile: turn a model into one executable, a .nbla file or C source."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import nbla.functions as F
from nbla import deploy
from nbla._core import Variable
from nbla.base.logger import logger
from nbla.cli import _c_source, _options
from nbla.cli._editing import refuse_foreign
from nbla.cli._graphs import SectionGraph, activated, read_config
from nbla.cli._samples import as_requests, read_samples
from nbla.formats import Message, messages
from nbla.formats.compiled import compiled_name, runner_for, write_compiled
from nbla.formats.model import ModelContent
from nbla.graph.precision import KV_CACHES, PRECISIONS, PrecisionRequest
from nbla.graph.variants import REMEDY
from nbla.networks.resolved import ResolvedNetwork
from nbla.networks.sections import generated, named


class _Source(NamedTuple):
    build: deploy.Build
    own_batch_size: int
    sizes: Sequence[str] = ("N",)
    """The names of those that `build` takes. The first is the batch size."""
    executor: Message | None = None
    kv_cache: str | None = None


def _shape(text: str) -> tuple[str, list[int | str]]:
    name, _, listed = text.rpartition("=")
    sizes = listed.strip("()[] ").replace(",", " ").split()
    if not name or not all(size.isidentifier() or size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(
            f"expected an input and its sizes, such as x=N,3,224,224, got {text!r}"
        )
    return name, [int(size) if size.isdecimal() else size for size in sizes]


def compile_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="an .nnp, .onnx, .nntxt, .protobuf or .nbla file")
    add(
        "-o",
        "--output",
        required=True,
        help="the executable; or a name that ends in .nbla for the model alone, or in .c for C source",
    )
    _options.add_param(parser)
    add(
        "-b",
        "--batch-size",
        "--batch_size",
        type=_options.positive,
        action=_options.Distinct,
        metavar="N",
        help="take only this batch size; may be repeated. By default any",
    )
    _options.add_size(parser)
    add(
        "--shape",
        type=_shape,
        action=_options.Distinct,
        default=[],
        metavar="INPUT=N,3,224,224",
        help="the shape of an input of an ONNX model, with a name for each free size; may be repeated",
    )
    add("--precision", choices=PRECISIONS, help="by default float32. C source in int8 needs --samples")
    add("--samples", metavar="FILE", help="typical inputs: a CSV data set, a cache folder, .npy or .npz")
    add(
        "--max-error",
        type=float,
        metavar="ERROR",
        help="round only as far as keeps the error on the samples within this",
    )
    add(
        "--kv-cache",
        choices=KV_CACHES,
        help="store a decoder's keys and values in 16 bits",
    )
    add("--runner", metavar="FILE", help="for another platform: nbla's wheel for it, or the runner in that")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--executor", metavar="NAME", help="needed if the model has several")
    choice.add_argument(
        "--network", metavar="NAME", help="compile all of this network instead of an executor"
    )
    _c_source.add_arguments(parser)
    parser.epilog = """\
--runner takes the wheel, or nbla/bin/nbla-runner from it. One that is damaged, or reads another
version of the format, is refused. An executable for Windows gets .exe if its name lacks that.

A .npy or .npz of --samples has them along axis 0. --ram takes bytes, or such as 20kB or 32KiB."""


def _chosen(entries: Message, name: str | None, kind: str) -> Message:
    if name is None and len(entries) > 1:
        raise ValueError(
            f"the model has the {kind}s {[entry.name for entry in entries]}; choose with --{kind}"
        )
    return entries[0] if name is None else named(entries, name, kind)


def _executor(model: ModelContent, args: argparse.Namespace) -> Message:
    if args.executor is not None or (model.proto.executor and args.network is None):
        return _chosen(model.proto.executor, args.executor, "executor")
    network = _chosen(model.proto.network, args.network, "network")
    resolved = ResolvedNetwork(network)
    return messages.Executor(
        name=network.name,
        network_name=network.name,
        data_variable=[{"variable_name": name} for name in resolved.inputs()],
        output_variable=[{"variable_name": name} for name in resolved.outputs()],
    )


def _summary(runs: Sequence[Variable], kind: str) -> Variable:
    """The mean or the standard deviation of an output over an executor's evaluations."""

    def mean(terms: Sequence[Variable]) -> Variable:
        return terms[0] if len(terms) == 1 else sum(terms[1:], terms[0]) / len(terms)

    centre = mean(runs)
    return mean([(run - centre) ** 2 for run in runs]) ** 0.5 if kind == "std" else centre


@contextmanager
def _nnp(args: argparse.Namespace) -> Iterator[_Source]:
    refuse_foreign([args.model])
    if args.size or args.shape:
        raise ValueError("--size and --shape are for ONNX models")
    model = read_config(args.model, args.param, "network")
    executor = _executor(model, args)
    names = [entry.variable_name for entry in executor.output_variable]
    evaluations = 1 if executor.repeat_evaluation_type == "last" else max(executor.num_evaluations, 1)

    network = named(model.proto.network, executor.network_name, "network")
    is_free = any(size < 0 for variable in network.variable for size in variable.shape.dim)

    def evaluation(size: int, number: int) -> SectionGraph:
        graph = SectionGraph(
            model, executor, executor.output_variable, size if is_free else None, stream=number
        )
        for generator in executor.generator_variable:
            if generator.variable_name in graph.needed:
                variable = graph.variables[generator.variable_name]
                variable.rewire_on(generated(generator, variable.shape))
        return graph

    def build(size: int) -> tuple[dict[str, Variable], dict[str, Variable]]:
        first, *others = graphs = [evaluation(size, number) for number in range(evaluations)]
        for graph in others:
            for (_, x), (_, shared) in zip(graph.inputs, first.inputs, strict=True):
                x.rewire_on(F.identity(shared))
        results = zip(*(graph.outputs for graph in graphs), strict=True)
        outputs = [_summary(runs, executor.repeat_evaluation_type) for runs in results]
        return {x.name: x for _, x in first.inputs}, dict(zip(names, outputs, strict=True))

    with activated(model):
        own = SectionGraph(model, executor, executor.output_variable, None)
        own.check_for_prediction(model, executor)
        yield _Source(build, own.batch_size, executor=executor)


@contextmanager
def _onnx(args: argparse.Namespace) -> Iterator[_Source]:
    from nbla import onnx
    from nbla.onnx import _free_sizes
    from nbla.onnx._model import own_kv_cache

    if args.executor or args.network:
        raise ValueError("--executor and --network are not for ONNX models")
    model = onnx.load(args.model)
    if args.param:
        model._load_tuned(args.param)
    shapes = _free_sizes.input_shapes(model.inputs, dict(args.shape), dict(args.size or ()))

    leading = _free_sizes.symbols(shape[:1] for shape in shapes.values())
    if args.batch_size:  # Some exporters give each input's first axis a name of its own.
        shapes = {name: [leading[0] if n in leading else n for n in shape] for name, shape in shapes.items()}
    names = _free_sizes.symbols([leading[:1], *shapes.values()]) or ["N"]

    with _free_sizes.blaming_values():
        yield _Source(_free_sizes.builder(model, shapes, names), 1, names, kv_cache=own_kv_cache(model))


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()


def _join(args: argparse.Namespace) -> None:
    rounds = args.precision or args.kv_cache or args.samples or args.max_error is not None
    if rounds or args.param or args.batch_size or args.size or args.shape or args.executor or args.network:
        raise ValueError("a .nbla model is compiled already, so it takes no flag but --output and --runner")
    deploy.load(args.model)
    runner = runner_for(args.output, args.runner)
    write_compiled(args.output, runner, [memoryview(Path(args.model).read_bytes())])


def _reason(error: deploy.BatchSizeError) -> str:
    """Without the advice for the author of a program."""
    return str(error).removesuffix(f". {REMEDY}")


def _convert(
    source: _Source,
    args: argparse.Namespace,
    output: str,
    request: PrecisionRequest,
    runner: str | None = None,
) -> None:
    def save(batch_size: int | list[int] | None) -> None:
        report = deploy.save(
            output,
            source.build,
            batch_size,
            sizes=source.sizes,
            precision=request.precision,
            samples=request.samples,
            max_error=request.max_error,
            kv_cache=request.kv_cache,
            runner=runner,
        )
        if report:
            print(report)

    def shapes_for(size: int) -> list[tuple[int, ...]]:
        return [x.shape for x in source.build(size)[0].values()]

    first, *others = source.sizes
    for size in () if others else args.batch_size or ():
        shapes = shapes_for(size)
        is_own = size == source.own_batch_size or any(shape[:1] == (size,) for shape in shapes)
        if not is_own and shapes == shapes_for(source.own_batch_size):
            raise ValueError(f"the model's batch size is fixed, so it cannot be {size}")
    try:
        save(args.batch_size)
    except deploy.BatchSizeError as error:
        try:
            if args.batch_size:
                raise
            save(source.own_batch_size)
        except deploy.BatchSizeError as again:
            hint = f". --size NAME=SIZE fixes any of {others}" if others else ""
            raise ValueError(_reason(again) + hint) from again
        which = "the batch size" if first == "N" else f"{first} ="
        logger.warning("Compiled for %s %d alone, since %s", which, source.own_batch_size, _reason(error))


@contextmanager
def _in_float32(source: _Source, args: argparse.Namespace) -> Iterator[str]:
    """The path of the model, compiled to a temporary file."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.nbla")
        _convert(source, args, path, PrecisionRequest("float32"))
        yield path


def _precision_request(source: _Source, args: argparse.Namespace) -> PrecisionRequest:
    samples = None
    if args.samples:
        with _in_float32(source, args) as path:
            inputs = list(deploy.load(path).inputs)
        arrays = read_samples(args.samples, inputs, source.executor)
        samples = as_requests(arrays, inputs, min(args.batch_size or [1]))
    return PrecisionRequest(
        args.precision or "float32", samples, args.max_error, args.kv_cache or source.kv_cache
    )


def _write_c(args: argparse.Namespace) -> None:
    if _suffix(args.model) == ".nbla":
        if args.param or args.shape or args.executor or args.network:
            raise ValueError("a .nbla model is compiled already, so only its sizes can be chosen")
        _c_source.write(args, deploy.load(args.model), dict(args.size or ()), None)
        return
    with ExitStack() as stack:
        with (_onnx if _suffix(args.model) == ".onnx" else _nnp)(args) as source:
            path = stack.enter_context(_in_float32(source, args))
        _c_source.write(args, deploy.load(path), {}, source.executor)


def _protect_inputs(args: argparse.Namespace) -> None:
    for given in filter(None, (args.model, args.param, args.runner)):
        if os.path.exists(args.output) and os.path.samefile(given, args.output):
            raise ValueError(f"the result would replace '{given}'; choose another --output")


def compile(args: argparse.Namespace) -> None:
    _protect_inputs(args)
    if _suffix(args.output) in (".nnp", ".onnx", ".nntxt", ".prototxt", ".protobuf", ".h5"):
        raise ValueError(
            f"'{args.output}' is the name of a model, but compile writes a program or a .nbla file"
        )
    if _c_source.is_wanted(args):
        _write_c(args)
        return
    args.output = compiled_name(args.output, runner_for(args.output, args.runner))
    _protect_inputs(args)  # The name may have gained .exe.
    if _suffix(args.model) == ".nbla":
        _join(args)
    else:
        with (_onnx if _suffix(args.model) == ".onnx" else _nnp)(args) as source:
            _convert(source, args, args.output, _precision_request(source, args), args.runner)
    inputs = [f"{x.name} ({', '.join(map(str, x.shape))})" for x in deploy.load(args.output).inputs]
    size = os.path.getsize(args.output) / 1e6
    print(f"Wrote {args.output} ({size:.1f} MB), which takes {', '.join(inputs) or 'no inputs'}")
