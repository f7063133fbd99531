"""dump, function_info and version."""

from __future__ import annotations

import argparse
import inspect
import re
from collections.abc import Iterator
from importlib import metadata
from itertools import islice
from pathlib import Path

from nbla import _core
from nbla.base.version import API_VERSION
from nbla.cli import _options
from nbla.cli._editing import add_import_arguments, import_model, is_nnb, refuse_foreign
from nbla.cli._output import write_text
from nbla.formats import Message
from nbla.formats.model import ModelContent
from nbla.formats.text import decode
from nbla.functions import bases
from nbla.loading.files import read_any_model
from nbla.networks.functions import portable_ops
from nbla.networks.sections import named

_NO_NNB_LIST = "function_info has no list for NNB; convert names each function that it cannot write"
_ROLES = {
    "data_variable": "(In) Data",
    "generator_variable": "(In) Generator",
    "loss_variable": "(Out)Loss",
    "monitor_variable": "(Out)Monitor",
    "output_variable": "(Out)Output",
}


def _network_lines(network: Message, shapes: dict[str, list[int]], args: argparse.Namespace) -> Iterator[str]:
    limit = None if args.dump_limit < 0 else args.dump_limit
    for index, variable in enumerate(islice(network.variable, limit) if args.dump_variables else ()):
        name = variable.name
        yield f"  Variable[{index:^5}]: Type: {variable.type:20} Name: {name} Shape: {shapes[name]}"
    for index, function in enumerate(islice(network.function, limit) if args.dump_functions else ()):
        start = f"  Function[{index:^5}]:"
        yield f"{start} Type: {function.type:20} Name: {function.name}"
        for side, names in (("Input", function.input), ("Output", function.output)):
            for position, name in enumerate(names):
                yield f"{start} {side:>7}{position}: Name: {name:20} Shape: {shapes.get(name)}"


def _shapes(network: Message) -> dict[str, list[int]]:
    return {variable.name: list(variable.shape.dim) for variable in network.variable}


def _summary(model: ModelContent, args: argparse.Namespace) -> Iterator[str]:
    proto, used = model.proto, set()
    for title, sections in (
        ("Optimizer", proto.optimizer),
        ("Monitor", proto.monitor),
        ("Executor", proto.executor),
    ):
        for index, section in enumerate(sections):
            start, network = f"  {title:9}[{index}]:", named(proto.network, section.network_name, "network")
            shapes = _shapes(network)
            used.add(network.name)
            yield f"{start} {section.name}"
            for field, role in _ROLES.items():
                for position, entry in enumerate(getattr(section, field, ())):
                    name = entry.variable_name
                    yield f"{start}  {role:14} variable[{position}]: Name:{name:30} Shape:{shapes.get(name)}"
            yield from (f"{start} {line}" for line in _network_lines(network, shapes, args))
    for index, network in enumerate(proto.network):
        if network.name not in used:
            start = f"  Network  [{index}]:"
            yield f"{start} {network.name}"
            yield from (f"{start} {line}" for line in _network_lines(network, _shapes(network), args))
    if not proto.network:
        for index, (name, values, _) in enumerate(model.parameters.values()):
            yield f"  Parameter[{index}]: Name:{name:30} Shape:{list(values.shape)}"
    count = sum(parameter.values.size for parameter in model.parameters.values())
    yield f"  {len(model.parameters)} stored parameters, with {count} values"


def dump_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="model or parameter files, which are merged")
    add("-v", "--dump-verbose", action="store_true", help="print the whole model as text, without values")
    add("-F", "--dump-functions", action="store_true", help="list each network's functions")
    add("-V", "--dump-variables", action="store_true", help="list each network's variables")
    add("--dump-limit", type=int, default=-1, metavar="COUNT", help="list at most so many of each")
    add("-n", "--dump-variable-name", metavar="NAME", help="print the shape of this variable")
    add_import_arguments(parser)


def dump(args: argparse.Namespace) -> None:
    if len(args.files) == 1 and is_nnb(args.files[0], args.import_format):
        from nbla.cli.nnb import dump_lines

        return print("\n".join(dump_lines(args.files[0], args)))
    model, name = import_model(args.files, args), args.dump_variable_name
    lines = [str(model.proto)] if args.dump_verbose else list(_summary(model, args))
    if name is not None:
        shapes = [found[name] for found in map(_shapes, model.proto.network) if name in found]
        if not shapes:
            raise ValueError(f"no network has a variable named '{name}'; --dump-variables lists them")
        lines += dict.fromkeys(f"Variable Name: {name:20} Shape: {shape}" for shape in shapes)
    print("\n".join(lines))


def used_functions(model: ModelContent) -> set[str]:
    """The types of function in the executors' networks, or in all if there is no executor."""
    run = {executor.network_name for executor in model.proto.executor}
    return {
        f.type for network in model.proto.network if network.name in run or not run for f in network.function
    }


def read_function_list(path: str) -> set[str]:
    """A name on each line. A line that starts with ; or # is a comment."""
    return set(re.findall(r"^[ \t]*(\w+)", decode(Path(path).read_bytes()).text, re.MULTILINE))


def function_info_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="models; without any, all functions are listed")
    add("-o", "--output", help="write the list to this text file")
    add("-c", "--config", help="keep only the functions that this text file lists")
    add("-x", "--exclude", default="", help="functions to leave out, with commas between them")
    add("-q", "--query", metavar="NAME", help="print the signature of a function, such as Affine")
    add("--nnp-no-expand-network", action="store_true", help="ignored")
    add("-f", "--all_support", choices=("ONNX", "NNB"), metavar="ONNX", help="keep only those that export")
    _options.add_refused(parser, _NO_NNB_LIST, "-t", "--target")
    _options.add_refused(parser, _NO_NNB_LIST, "--api")


def function_info(args: argparse.Namespace) -> None:
    ops = portable_ops()
    if args.query is not None:
        if args.query not in ops:
            raise ValueError(f"there is no function '{args.query}'; function_info alone lists them")
        name = ops[args.query].function_name
        print(f"{args.query}: {name}{inspect.signature(getattr(bases, name))}")
        return
    if args.output and Path(args.output).suffix.lower() in (".yaml", ".yml"):
        raise NotImplementedError("the YAML list is for building Sony's runtime, and nbla writes only a .txt")
    refuse_foreign(args.files)
    names = (
        set[str]().union(*(used_functions(read_any_model([path])) for path in args.files))
        if args.files
        else set(ops)
    )
    if args.all_support == "NNB":
        raise NotImplementedError(_NO_NNB_LIST)
    if args.all_support:
        from nbla.onnx._export.support import exported_functions

        names &= exported_functions().keys()
    if args.config:
        names &= read_function_list(args.config)
    text = "".join(f"{name}\n" for name in sorted(names.difference(args.exclude.replace(",", " ").split())))
    if args.output:
        write_text(args.output, text)
    else:
        print(text, end="")


def version_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def version(args: argparse.Namespace) -> None:
    try:
        build = f"nbla {metadata.version('nbla')}"
    except metadata.PackageNotFoundError:
        build = "nbla from its source folder"
    print(f"Version:{API_VERSION}, Build:{build}, kernels for {_core.active_isa()}")
