"""convert: from one model format to another, whole or in parts."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nbla.cli import _options
from nbla.cli._editing import (
    FORMATS,
    REFUSALS,
    WEIGHT_SUFFIXES,
    add_import_arguments,
    for_executors,
    import_model,
    is_nnb,
    is_onnx,
    refuse_foreign,
)
from nbla.cli.inspection import read_function_list, used_functions
from nbla.formats import Message
from nbla.formats.model import ModelContent
from nbla.formats.model_files import write_model
from nbla.formats.protobuf import MAX_MESSAGE_BYTES
from nbla.formats.suffixes import ARRAY_SUFFIXES
from nbla.networks import PARAMETER
from nbla.networks.resolved import ResolvedNetwork

_FOREIGN_FLAGS = {
    "TF_PB": [
        "--inputs",
        "--outputs",
        "--enable-optimize-pb",
        "--channel-last",
        "--quantization",
        "--dataset",
    ],
}
_NNB_VERSIONS = ("nnb_2", "nnb_3")
_NNB_FLAGS = ("default_variable_type", "settings", "samples", "api")


def _ranges(text: str, count: int) -> Iterator[range]:
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d*)(-?)(\d*)\s*", part)
        if match is None or not part.strip():
            raise ValueError(f"--split takes ranges of functions such as 0-2,3-, got {text!r}")
        first, last = int(match[1] or 0), int(match[3] or count - 1) if match[2] else int(match[1])
        if not first <= last < count:
            raise ValueError(f"--split: {part!r} is not a range within the functions 0-{count - 1}")
        yield range(first, last + 1)


def _executor_for(whole: Message, network: Message, positions: range) -> Message:
    """An executor whose inputs and outputs are the values that cross the ends of a run of functions."""
    inside = [network.function[position] for position in positions]
    outside = [function for position, function in enumerate(network.function) if position not in positions]
    written = dict.fromkeys(name for function in inside for name in function.output)
    wanted = {name for function in outside for name in function.input}
    wanted |= {entry.variable_name for entry in whole.output_variable}
    supplied = {variable.name for variable in network.variable if variable.type == PARAMETER}
    supplied |= {entry.variable_name for entry in whole.generator_variable}
    columns = {
        entry.variable_name: entry.data_name for entry in (*whole.data_variable, *whole.output_variable)
    }
    part = type(whole)()
    part.CopyFrom(whole)
    for field in ("data_variable", "output_variable", "loss_variable", "need_back_propagation"):
        part.ClearField(field)
    for name in dict.fromkeys(name for function in inside for name in function.input):
        if name not in written and name not in supplied:
            part.data_variable.add(variable_name=name, data_name=columns.get(name, name))
    for name in written:
        if name in wanted:
            part.output_variable.add(variable_name=name, data_name=columns.get(name, name))
    return part


def _split(model: ModelContent, text: str, path: Path) -> dict[Path, ModelContent]:
    if len(model.proto.executor) != 1:
        raise ValueError("--split works on one executor; choose it with -E")
    model = for_executors(model, model.proto.executor)
    (executor,), (network,) = model.proto.executor, model.proto.network
    parts = {}
    for positions in _ranges(text, len(network.function)):
        part = for_executors(model, [_executor_for(executor, network, positions)])
        parts[path.with_stem(f"{path.stem}_{positions[0]}_{positions[-1]}")] = part
    return parts


def _version(text: str) -> int | str:
    """The number of an opset, or a version of NNB as it was written."""
    if text in _NNB_VERSIONS:
        return text
    number = {"opset_tensorrt": "11", "opset_snpe": "7"}.get(text, text.removeprefix("opset_"))
    if not number.isdecimal():
        raise argparse.ArgumentTypeError(
            f"expected an opset such as opset_17, or nnb_2 or nnb_3, got {text!r}"
        )
    return int(number)


def _check_flags(args: argparse.Namespace, to_onnx: bool) -> None:
    for_onnx = ("define_version", "ir_version")
    for_nnp = ("nnp_parameter_h5", "nnp_parameter_nntxt", "nnp_exclude_parameter")
    for name in for_nnp if to_onnx else for_onnx:
        if getattr(args, name):
            flag = name.replace("_", "-") if to_onnx else name
            raise ValueError(
                f"--{flag} {'does not apply' if to_onnx else 'applies only'} when ONNX is written"
            )


def _write(path: Path, model: ModelContent, args: argparse.Namespace) -> None:
    if is_onnx(str(path), args.export_format):
        from nbla.onnx._export.networks import export_model

        export_model(model, path, args.batch_size, args.define_version, args.ir_version)
        return
    for network in model.proto.network:
        network.batch_size = args.batch_size or network.batch_size
    if args.nnp_parameter_nntxt and path.suffix.lower() == ".nnp":
        model.proto, model.parameters = ModelContent(model.proto, model.parameters).to_message(), {}
    is_large = 4 * sum(parameter.values.size for parameter in model.parameters.values()) > MAX_MESSAGE_BYTES
    write_model(path, None, model, ".h5" if args.nnp_parameter_h5 or is_large else ".protobuf")


def _export_with_free_sizes(sources: Sequence[str], path: Path, args: argparse.Namespace) -> bool:
    """Write a compiled or an ONNX model as ONNX. False if the sources have to be read as networks."""
    source, *others = sources
    edits = args.batch_size or args.split or args.config or args.nnp_import_executor_index is not None
    is_compiled = source.lower().endswith(".nbla")
    if is_compiled and (others or edits or args.size):
        raise ValueError("a .nbla file is converted alone and whole, with the sizes that it has")
    has_weights_alone = len(others) < 2 and all(name.lower().endswith(WEIGHT_SUFFIXES) for name in others)
    if not is_compiled and (edits or not has_weights_alone or not is_onnx(source, args.import_format)):
        return False
    from nbla import deploy, onnx
    from nbla.onnx._export import programs, writing

    if is_compiled:
        name, graph = "main", programs.graph_of_compiled(deploy.load(source), args.define_version)
    else:
        model = onnx.load(source)
        for weights in others:
            model._load_tuned(weights)
        try:
            name, graph = (
                model.name,
                programs.graph_of_imported(model, dict(args.size or ()), args.define_version),
            )
        except deploy.BatchSizeError as error:
            if all(isinstance(size, int) for x in model.inputs.values() for size in (x.shape or ())[1:]):
                return False  # As a network, it gets a fixed batch size and a warning.
            raise ValueError(f"{error}\n--size NAME=SIZE fixes a size") from None
    writing.write(graph, path, name or "main", args.ir_version)
    return True


def convert_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="the files to merge, and last the file to write")
    add_import_arguments(parser)
    add(
        "-O",
        "--export-format",
        choices=FORMATS,
        metavar="NNP|ONNX|NNB|CSRC",
        help="by default, the suffix tells",
    )
    add("-f", "--force", action="store_true", help="ignored: an existing file is always replaced")
    add(
        "-b",
        "--batch-size",
        type=_options.batch_size_or_own,
        help="the networks' new default; fixed in ONNX and NNB",
    )
    add(
        "-d",
        "--define_version",
        type=_version,
        metavar="opset_N|nnb_N",
        help="by default opset_17 or later, or nnb_2",
    )
    add("--ir_version", type=_options.positive, help="ONNX's IR version; by default, the opset's own")
    add("-S", "--split", metavar="RANGES", help="write runs of functions, such as 0-2,3-, as separate files")
    add("-c", "--config", help="a list of functions; fail if the executors use any other")
    add(
        "-s",
        "--settings",
        metavar="YAML",
        help="the types of an NNB file's variables, as nnb_template writes them",
    )
    _options.add_nnb_types(parser)
    placement = parser.add_mutually_exclusive_group().add_argument
    placement("--nnp-parameter-h5", action="store_true", help="store an .nnp's parameters as HDF5")
    placement("--nnp-parameter-nntxt", action="store_true", help="store them within the network's text")
    placement("--nnp-exclude-parameter", action="store_true", help="leave them out")
    _options.add_refused(parser, "nbla writes the format of nnabla 1.39 only", "--nnp-version")
    for kind, flags in _FOREIGN_FLAGS.items():
        for spellings in flags:
            _options.add_refused(parser, REFUSALS[kind], *spellings.split())
    parser.epilog = """\
To ONNX, -d takes opsets from 7 on; opset_tensorrt is 11, and opset_snpe is 7. From ONNX, the
batch size is 1 or the model's own unless -b is given.

NNB and CSRC hold the first executor. The batch size is 1 by default, and -b -1 takes the
network's own. --api goes up to 44; the default is 1, or 4 for average pooling that leaves out
its padding. nnb_3 counts buffers in bytes; buffers shrink with fixed point in both versions.

CSRC writes NAME_inference.c and .h, NAME_parameters.c and .h, NAME_example.c and a GNUmakefile,
where NAME is the letters and digits of the network's name."""


def _check_nnb_flags(args: argparse.Namespace, to_nnb: bool) -> None:
    given = [name.replace("_", "-") for name in _NNB_FLAGS if getattr(args, name) is not None]
    given += ["define_version nnb_N"] if args.define_version in _NNB_VERSIONS else []
    if given and not to_nnb:
        raise ValueError(f"--{given[0]} applies only when NNB is written")


def _write_for_c_runtime(sources: Sequence[str], path: Path, args: argparse.Namespace) -> None:
    from nbla.cli import nnb

    others = (
        "split",
        "config",
        "ir_version",
        "nnp_parameter_h5",
        "nnp_parameter_nntxt",
        "nnp_exclude_parameter",
    )
    given = [name for name in others if getattr(args, name)]
    if given or isinstance(args.define_version, int):
        flag = given[0].replace("_", "-").replace("ir-", "ir_") if given else "define_version opset_N"
        raise ValueError(f"--{flag} does not apply when NNB or CSRC is written")
    (nnb.write_csrc if args.export_format == "CSRC" else nnb.write_nnb)(sources, path, args)


def convert(args: argparse.Namespace) -> None:
    *sources, target = args.files
    _check_nnb_flags(args, is_nnb(target, args.export_format))
    if is_nnb(target, args.export_format) or args.export_format == "CSRC":
        return _write_for_c_runtime(sources, Path(target), args)
    if args.batch_size == _options.OWN_BATCH_SIZE:
        args.batch_size = None
    refuse_foreign([target], args.export_format)
    if not sources:
        raise ValueError("expected the files to read, and then the file to write")
    _check_flags(args, is_onnx(target, args.export_format))
    path = Path(target)
    if is_onnx(target, args.export_format) and _export_with_free_sizes(sources, path, args):
        return print(f"Wrote {path}")
    model = import_model(sources, args, args.batch_size)
    if args.config and (others := used_functions(model) - read_function_list(args.config)):
        raise ValueError(f"the model uses {', '.join(sorted(others))}, which '{args.config}' does not list")
    for network in model.proto.network:
        ResolvedNetwork(network)
    if args.nnp_exclude_parameter:
        model.parameters, model.states = {}, {}
    if path.suffix.lower() in ARRAY_SUFFIXES and not model.parameters:
        raise ValueError(f"a {path.suffix} file holds only parameters, and the model has none")
    for name, part in (_split(model, args.split, path) if args.split else {path: model}).items():
        _write(name, part, args)
        print(f"Wrote {name}")
