"""decode_param and encode_param: a text file for each parameter, with its shape and then a value a line."""

from __future__ import annotations

import argparse
import math
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from nbla.cli import _options
from nbla.cli._output import made_folder, write_text
from nbla.formats import FormatError, reading
from nbla.formats.parameters import read_parameters, write_parameters
from nbla.formats.stored import StoredParameter
from nbla.formats.table import decode_table


def _file_name(name: str) -> str:
    """A slash becomes a tilde. A real tilde, and what some systems forbid, is written as in a URL."""
    escaped = re.sub(r'^\.|[~%\\:*?"<>|\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", name)
    return escaped.replace("/", "~") + ".txt"


def decode_param_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-p", "--param", required=True, help="a parameter or model file")
    _options.add_outdir(parser)
    parser.epilog = "A file has the shape, and then one value a line."


def decode_param(args: argparse.Namespace) -> None:
    parameters = read_parameters(args.param, None)
    if not parameters:
        raise ValueError(f"'{args.param}' holds no parameters")
    folder = made_folder(args.outdir)
    for name, values, _ in parameters:
        write_text(folder / _file_name(name), "\n".join(map(str, [values.shape, *values.ravel().tolist()])))
    print(f"Wrote {len(parameters)} parameters to {folder}")


def _read(path: Path) -> StoredParameter:
    with reading(path) as stream:
        heading, _, body = decode_table(stream.read()).text.strip().partition("\n")
        if not re.fullmatch(r"\([\d, ]*\)", heading.strip()):
            raise FormatError(f"the first line must be a shape such as (6, 3), got {heading[:40]!r}")
        shape = tuple(map(int, re.findall(r"\d+", heading)))
        try:
            values = np.array(body.split(), np.float32)
        except ValueError as error:
            raise FormatError(str(error)) from None
        if values.size != math.prod(shape):
            raise FormatError(
                f"the shape {shape} needs {math.prod(shape)} values, but there are {values.size}"
            )
    return StoredParameter(unquote(path.stem.replace("~", "/")), values.reshape(shape), True)


def encode_param_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-i", "--indir", required=True, help="a folder as decode_param writes it")
    parser.add_argument("-p", "--param", required=True, help="the parameter file to write")


def encode_param(args: argparse.Namespace) -> None:
    paths = sorted(path for path in Path(args.indir).iterdir() if not path.name.startswith("."))
    parameters = [_read(path) for path in paths if path.suffix.lower() == ".txt"]
    if not parameters:
        raise ValueError(f"'{args.indir}' holds no .txt files")
    write_parameters(args.param, None, parameters)
    print(f"Wrote {len(parameters)} parameters to {args.param}")
