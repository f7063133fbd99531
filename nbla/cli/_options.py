"""Flags and kinds of value that several commands share."""

from __future__ import annotations

import argparse
from typing import Any

OWN_BATCH_SIZE = -1


class Distinct(argparse.Action):
    """Collects the values of a flag that may be repeated. Pairs must differ in their name."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, value: Any, flag: object = None
    ) -> None:
        def key(entry: Any) -> Any:
            return entry[0] if isinstance(entry, tuple) else entry

        earlier = getattr(namespace, self.dest) or []
        if key(value) in map(key, earlier):
            raise argparse.ArgumentError(self, f"{key(value)!r} is given twice")
        setattr(namespace, self.dest, [*earlier, value])


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def batch_size(text: str) -> int | None:
    """-1 stands for the size in the model file."""
    return None if text == "-1" else positive(text)


def batch_size_or_own(text: str) -> int:
    """For a flag whose absence means something else than the size in the model file."""
    return batch_size(text) or OWN_BATCH_SIZE


def add_nnb_types(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for NNB").add_argument
    add(
        "-T",
        "--default-variable-type",
        metavar="TYPE",
        help="FLOAT32, FIXED16, FIXED8, or such as FIXED16_12",
    )
    add("--samples", metavar="FILE", help="typical inputs, which choose the fraction bits: CSV, .npy or .npz")
    add("--api", type=int, metavar="LEVEL", help="the file's API level; by default the lowest that serves")


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", required=True, help="the model: an .nntxt, .nnp or .protobuf file")


def add_param(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-p", "--param", help="a file of parameters, which replace the model's own")


def add_outdir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--outdir", required=True, help="the folder for the results; made if missing")


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected NAME=N, such as sequence_length=128, got {text!r}")
    return name, positive(size)


def add_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size", type=_size, action=Distinct, metavar="NAME=N", help="fix a symbolic size of an ONNX model"
    )


def add_refused(parser: argparse.ArgumentParser, reason: str, *flags: str) -> None:
    """A flag of nnabla's that nbla knows, so that it can say why it does not serve it."""

    class Refuse(argparse.Action):
        def __call__(self, *_: object, **__: object) -> None:
            raise NotImplementedError(f"{flags[-1]}: {reason}")

    parser.add_argument(*flags, action=Refuse, nargs="?", help=argparse.SUPPRESS)
