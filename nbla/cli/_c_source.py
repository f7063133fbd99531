"""The part of ``compile`` that writes NAME.c and NAME.h."""

from __future__ import annotations

import argparse
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla import deploy
from nbla.cli import _options
from nbla.formats import Message, find

_UNITS = {"": 1, "k": 1000, "ki": 1024, "m": 1000**2, "mi": 1024**2}
_MOST_SAMPLES = 1000  # of a data set, spread evenly over it


def _bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(|[km]i?)b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 20000, 20kB or 32KiB, got {text!r}")
    return round(float(match[1]) * _UNITS[match[2]])


def _state(text: str) -> tuple[str, str]:
    before, _, after = text.partition("=")
    if not before or not after:
        raise argparse.ArgumentTypeError(f"expected INPUT=OUTPUT, such as h=next_h, got {text!r}")
    return before, after


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for C source").add_argument
    add("--precision", choices=["float32", "int8"], help="int8 needs --samples")
    add("--samples", metavar="FILE", help="typical inputs: a CSV data set, a cache folder, .npy or .npz")
    add("--int8-inputs", action="store_true", help="take the inputs as int8 too")
    add("--ram", type=_bytes, metavar="SIZE", help="tile layers until the workspace fits, such as 32KiB")
    add(
        "--state",
        type=_state,
        action=_options.Distinct,
        metavar="INPUT=OUTPUT",
        help="keep this output, as that input of the next run; may be repeated",
    )


def is_wanted(args: argparse.Namespace) -> bool:
    """Also checks that the flags fit together."""
    if Path(args.output).suffix.lower() != ".c":
        if args.precision == "int8" or args.samples or args.int8_inputs or args.ram is not None or args.state:
            raise ValueError("--samples, --int8-inputs, --ram and --state are for C source: -o NAME.c")
        return False
    if args.precision not in (None, "float32", "int8"):
        raise ValueError(f"C source is in float32 or int8, not {args.precision}")
    if (args.precision == "int8") != bool(args.samples):
        raise ValueError(
            "for C source, --precision int8 and --samples go together: the samples set the scales"
        )
    if len(args.batch_size or ()) > 1:
        raise ValueError("C source has one batch size")
    return True


def _read_arrays(path: str, names: list[str]) -> dict[str, NDArray[Any]]:
    try:
        content = np.load(path)
        if not isinstance(content, np.ndarray):
            with content:
                return {name: find(content, name, "array") for name in names}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"'{path}': {error}") from None
    if len(names) != 1:
        raise ValueError(f"the model has the inputs {names}, so its samples must be in an .npz file")
    return {names[0]: content}


def _read_data_set(path: str, inputs: list[deploy.Port], executor: Message | None) -> dict[str, NDArray[Any]]:
    """As ``forward`` would feed them."""
    from nbla.cli._datasets import open_source
    from nbla.data.source import read_at, stack

    columns = {entry.variable_name: entry.data_name for entry in executor.data_variable} if executor else {}
    source = open_source(path, not (executor and executor.no_image_normalization))
    positions = np.linspace(0, source.size - 1, min(source.size, _MOST_SAMPLES)).round().astype(int).tolist()
    stacked = stack([read_at(source, position) for position in positions], source.variables)
    arrays = dict(zip(source.variables, stacked, strict=True))
    samples = {}
    for x in inputs:
        array = samples[x.name] = find(arrays, columns.get(x.name) or x.name, "variable in the samples")
        sizes = [size for size in x.shape[1:] if isinstance(size, int)]
        if array.ndim <= 2 and len(sizes) == len(x.shape[1:]) and array[0].size == np.prod(sizes):
            samples[x.name] = array.reshape(-1, *sizes)
    return samples


def write(
    args: argparse.Namespace, model: deploy.Model, sizes: Mapping[str, int], executor: Message | None
) -> None:
    from nbla import micro

    state, samples = dict(args.state or ()), None
    inputs = [x for x in model.inputs if x.name not in state]
    if args.samples and os.path.splitext(args.samples)[1].lower() in (".npy", ".npz"):
        samples = _read_arrays(args.samples, [x.name for x in inputs])
    elif args.samples:
        samples = _read_data_set(args.samples, inputs, executor)
    source = micro.save(
        args.output,
        model,
        batch_size=args.batch_size[0] if args.batch_size else None,
        sizes=sizes,
        state=state,
        samples=samples,
        int8_inputs=args.int8_inputs,
        ram=args.ram,
    )
    print(f"Wrote {args.output} and {Path(args.output).with_suffix('.h')}")
    print(f"Flash: {source.constant_bytes} bytes of constants, and about {source.code_bytes} of code")
    print(
        f"RAM:   {source.workspace_bytes} bytes of workspace, and {source.port_bytes} of inputs and outputs"
    )
