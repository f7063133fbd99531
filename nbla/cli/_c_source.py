"""The part of ``compile`` that writes NAME.c and NAME.h."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

from nbla import deploy
from nbla.cli import _options
from nbla.cli._samples import read_samples
from nbla.formats import Message

_UNITS = {"": 1, "k": 1000, "ki": 1024, "m": 1000**2, "mi": 1024**2}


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
        if args.int8_inputs or args.ram is not None or args.state:
            raise ValueError("--int8-inputs, --ram and --state are for C source: -o NAME.c")
        return False
    if args.max_error is not None:
        raise ValueError("--max-error is not for C source")
    if args.kv_cache is not None:
        raise ValueError("--kv-cache is not for C source")
    if args.runner is not None:
        raise ValueError("--runner is not for C source")
    if args.precision not in (None, "float32", "int8"):
        raise ValueError(f"C source is in float32 or int8, not {args.precision}")
    if (args.precision == "int8") != bool(args.samples):
        raise ValueError(
            "for C source, --precision int8 and --samples go together: the samples set the scales"
        )
    if len(args.batch_size or ()) > 1:
        raise ValueError("C source has one batch size")
    return True


def write(
    args: argparse.Namespace, model: deploy.Model, sizes: Mapping[str, int], executor: Message | None
) -> None:
    from nbla import micro

    state = dict(args.state or ())
    inputs = [x for x in model.inputs if x.name not in state]
    samples = read_samples(args.samples, inputs, executor) if args.samples else None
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
