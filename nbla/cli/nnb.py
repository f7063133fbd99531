"""nnb_template, and the parts of convert, dump and infer that are about Sony's C runtime."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbla import deploy
from nbla.base.extras import import_extra
from nbla.cli import _options
from nbla.cli._editing import add_import_arguments, import_model
from nbla.cli._graphs import SectionGraph, activated
from nbla.cli._output import made_folder, write_text
from nbla.cli._samples import as_requests, read_samples
from nbla.formats import Message, atomic_write, blaming, reading
from nbla.micro.nnb import export
from nbla.micro.nnb.encoding import decode, encode
from nbla.micro.nnb.functions import FUNCTIONS
from nbla.micro.nnb.lowering import lower
from nbla.micro.nnb.network import NnbNetwork, NnbVariable, TypeRequest
from nbla.micro.nnb.runtime_source import runtime_source
from nbla.networks.sections import named

_SPRESENSE_LEVEL = 39


class _LoweredModel(NamedTuple):
    network: NnbNetwork
    source: Message
    """The `Network` message."""
    runs: Sequence[Sequence[NDArray[Any]]]
    """The samples, as the inputs of each run."""


def _yaml() -> Any:
    return import_extra("yaml", "nnb", "a settings file", package="PyYAML")


def _runs(path: str, network: NnbNetwork, executor: Message) -> list[list[NDArray[Any]]]:
    ports = [deploy.Port(x.name, np.dtype(np.float32), x.shape) for x in network.inputs]
    requests = as_requests(read_samples(path, ports, executor), ports, 1)
    runs = [[request[x.name] for x in ports] for request in requests]
    for x, arrays in zip(ports, zip(*runs, strict=True), strict=True):
        if arrays[0].shape != x.shape or arrays[0].dtype.kind not in "biuf" or not np.isfinite(arrays).all():
            raise ValueError(
                f"the samples of {x.name!r} must be finite numbers that fill the shape {x.shape}, "
                f"got {arrays[0].dtype} {arrays[0].shape}"
            )
    return [[array.astype(np.float32) for array in run] for run in runs]


def _lowered(sources: Sequence[str], args: argparse.Namespace) -> _LoweredModel:
    """As in nnabla, it takes the first executor, and draws its generated inputs once."""
    if not sources:
        raise ValueError("expected the files to read, and then the file to write")
    size = None if args.batch_size == _options.OWN_BATCH_SIZE else args.batch_size or 1
    model = import_model(sources, args, size)
    if not model.proto.executor:
        raise ValueError(f"'{sources[0]}' has no executor")
    executor = model.proto.executor[0]
    if executor.num_evaluations > 1 and executor.repeat_evaluation_type != "last":
        raise ValueError(f"the executor {executor.name!r} sums up several evaluations, which NNB cannot")
    declared = named(model.proto.network, executor.network_name, "network")
    is_free = any(length < 0 for variable in declared.variable for length in variable.shape.dim)
    with activated(model):
        graph = SectionGraph(model, executor, executor.output_variable, size if is_free else None)
        graph.check_for_prediction(model, executor)
        if size and args.batch_size and not is_free and not any(size in x.shape for _, x in graph.inputs):
            raise ValueError(f"the model's batch size is fixed, so it cannot be {size}")
        graph.feed({column: np.zeros(x.shape, np.float32) for column, x in graph.inputs})
        source = graph.network.proto
        network = lower(
            {x.name: x for _, x in graph.inputs},
            {entry.variable_name: graph.variables[entry.variable_name] for entry in executor.output_variable},
            {function.output[0]: function.name for function in source.function if function.output},
        )
    return _LoweredModel(network, source, _runs(args.samples, network, executor) if args.samples else [])


def _settings(args: argparse.Namespace, source: Message) -> export.NnbSettings:
    with blaming("--default-variable-type"):
        settings = export.NnbSettings(TypeRequest.parse(args.default_variable_type or "FLOAT32"))
    if not getattr(args, "settings", None):
        return settings
    yaml = _yaml()
    with blaming(f"'{args.settings}'"):
        try:
            content = yaml.safe_load(Path(args.settings).read_bytes())
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"it is not YAML: {error}") from None
        names = ({entry.name for entry in entries} for entries in (source.variable, source.function))
        types, implementations = export.parse_settings(content, *names)
    return settings._replace(variables=types, implementations=implementations)


def _level(args: argparse.Namespace) -> int | None:
    return None if args.api == -1 else args.api


def write_nnb(sources: Sequence[str], path: Path, args: argparse.Namespace) -> None:
    model = _lowered(sources, args)
    version = int((args.define_version or "nnb_2").removeprefix("nnb_"))
    settings = _settings(args, model.source)._replace(version=version, level=_level(args))
    network = export.finish(model.network, settings, model.runs)
    content = encode(network)
    errors = export.errors_on(model.runs, network, model.network) if model.runs else []
    with atomic_write(path) as stream:
        stream.write(content)
    note = f"; Spresense takes at most {_SPRESENSE_LEVEL}" if network.level > _SPRESENSE_LEVEL else ""
    print(f"Wrote {path}: version {network.version}, API level {network.level}{note}")
    print(f"Flash: {len(content)} bytes, beside the runtime's code")
    print(_ram(network))
    print("\n".join(_port_lines(network)))
    for name, relative, largest in errors:
        print(f"Error of {name!r} on the samples: {relative:.2%} (root mean square), at most {largest:.3g}")


def write_csrc(sources: Sequence[str], folder: Path, args: argparse.Namespace) -> None:
    model = _lowered(sources, args)
    network = export.finish(model.network, export.NnbSettings())
    files = runtime_source(network, model.source.name)
    for name, text in files.items():
        write_text(made_folder(folder) / name, text)
    print(f"Wrote {', '.join(files)} in {folder}")
    print(f"Flash: {sum(x.bytes for x, _ in network.constants())} bytes of parameters, beside the code")
    print(_ram(network))


def nnb_template_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="the model's files, and last the YAML file to write"
    )
    add_import_arguments(parser)
    parser.add_argument(
        "-b", "--batch-size", type=_options.batch_size_or_own, help="1 by default; -1 for the network's"
    )
    _options.add_nnb_types(parser)
    parser.epilog = """\
The type SIGN stores a parameter of 1 and -1 as bits.

- Batch normalisation is folded into the layer before it, unless the settings name a variable or
  -T has fraction bits.
- Values inside a function that is written as several, such as an LSTM's gates, stay float32.
  With -T and no fraction bits, so do constants other than weights and biases, and variables too
  large for the type.
- The bias of a fixed-point layer gets its output's type. A convolution of mixed types works in
  float32, with conversions around it."""


def nnb_template(args: argparse.Namespace) -> None:
    *sources, target = args.files
    if sources and Path(target).suffix.lower() not in (".yaml", ".yml"):
        raise ValueError(f"the last file is the one to write, and must end in .yaml or .yml, got '{target}'")
    model = _lowered(sources, args)
    content = export.template(model.network, _settings(args, model.source), model.runs)
    write_text(target, _yaml().safe_dump(content, sort_keys=False, allow_unicode=True))
    print(f"Wrote {target}")


def read_nnb(path: str) -> NnbNetwork:
    with reading(path) as stream:
        return decode(stream.read())


def _ram(network: NnbNetwork) -> str:
    return f"RAM:   {sum(network.buffer_bytes)} bytes of buffers, beside the runtime's records"


def _described(x: NnbVariable) -> str:
    return f"Name: {x.name} Type: {x.format} Shape: {list(x.shape)}"


def _port_lines(network: NnbNetwork) -> Iterator[str]:
    for role, ports in (("Input", network.inputs), ("Output", network.outputs)):
        yield from (f"  {role}[{k}]: {_described(x)}" for k, x in enumerate(ports))


def dump_lines(path: str, args: argparse.Namespace) -> Iterator[str]:
    network, limit = read_nnb(path), None if args.dump_limit < 0 else args.dump_limit
    variables = sorted(network.variables(), key=lambda x: int(x.name))
    yield f"NNB version {network.version}, API level {network.level}"
    yield f"{len(network.functions)} functions, {sum(x.size for x, _ in network.constants())} stored values"
    yield _ram(network)
    yield from _port_lines(network)
    for x in islice(variables, limit) if args.dump_variables or args.dump_verbose else ():
        yield f"  Variable: {_described(x)} {'Stored' if x.buffer is None else f'Buffer: {x.buffer}'}"
    for k, f in enumerate(
        islice(network.functions, limit) if args.dump_functions or args.dump_verbose else ()
    ):
        inputs, outputs = (", ".join(x.name for x in xs) for xs in (f.inputs, f.outputs))
        arguments = "".join(f" {name}={value}" for name, value in f.arguments.items())
        yield f"  Function[{k:^5}]: {f.kind}({inputs}) -> {outputs}{arguments}"
    if args.dump_variable_name is not None:
        if not (found := [x for x in variables if x.name == args.dump_variable_name]):
            raise ValueError("an NNB file's variables have only numbers; --dump-variables lists them")
        yield f"Variable {_described(found[0])}"
    if missing := sorted(
        {f.kind.removeprefix("Function") for f in network.functions if f.kind not in FUNCTIONS}
    ):
        yield f"Sony's C runtime does not implement the functions with the ids {', '.join(missing)}"
