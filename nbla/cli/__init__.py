"""The ``nbla`` command, also installed as ``nnabla_cli``.

A command ``NAME`` is two functions of its module: ``NAME_arguments(parser)`` and ``NAME(args)``. Only the
module of the command that runs is imported.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from nbla.graph.origins import shows_source

# name: (module, summary)
COMMANDS = {
    "train": ("training", "Train the optimizers of a model file."),
    "forward": ("prediction", "Run a model's executors on a data set, and write the results as CSV."),
    "infer": ("prediction", "Run a model's executors on raw binary inputs."),
    "profile": ("measurement", "Time each part of a training step."),
    "compare_with_cpu": ("measurement", "Compare the values and gradients of two model files."),
    "dump": ("inspection", "List what a model file holds."),
    "function_info": ("inspection", "List the functions that a model uses, or that nbla has."),
    "config": ("building", "Print what a C or C++ program needs to build against nbla."),
    "version": ("inspection", "Print the version."),
    "doctor": ("doctor", "Report on this machine's processor, GPUs and libraries, and what is missing."),
    "convert": (
        "conversion",
        "Convert between .nnp, .onnx, .nntxt, .protobuf, .h5 and .safetensors, or to NNB.",
    ),
    "nnb_template": ("nnb", "Write the settings that convert takes for an NNB file."),
    "optimize": ("optimization", "Simplify a model's executors for inference."),
    "compile": ("compilation", "Turn a model into one executable, a .nbla file or C source."),
    "encode_param": ("parameter_text", "Make a parameter file from a folder of text files."),
    "decode_param": ("parameter_text", "Write each parameter as a text file."),
    "create_image_classification_dataset": ("image_datasets", "Make a data set from a folder per class."),
    "create_object_detection_dataset": ("image_datasets", "Make a data set from images and their boxes."),
    "conv_dataset": ("packing", "Decode a CSV data set into a cache folder."),
    "create_tar": ("packing", "Pack a CSV data set and its files into one archive."),
    "plot_series": ("pictures", "Plot the report of train, or the .series.txt files of MonitorSeries."),
    "plot_timer": ("pictures", "Plot the .timer.txt files of MonitorTimeElapsed."),
    "draw_graph": ("pictures", "Draw the networks of a model file."),
}

_ABSENT = {
    "upload": "nbla does not upload to Sony's cloud; create_tar packs a data set for an upload by hand",
}

# The library raises these for what it is given. Anything else is a fault of its own, and keeps its traceback.
_MISTAKES = (ValueError, OSError, RuntimeError, ImportError, MemoryError, OverflowError)


def _refusing_repeats(kind: type[argparse.Action]) -> type[argparse.Action]:
    class Once(kind):  # type: ignore[misc,valid-type]
        is_given = False

        def __call__(self, *arguments: Any) -> None:
            if self.is_given:
                raise argparse.ArgumentError(self, "it is given twice")
            self.is_given = True
            super().__call__(*arguments)

    return Once


class _Parser(argparse.ArgumentParser):
    """It serves one command line, on which only a flag that collects its values may be repeated."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for action in (None, "store", "store_true", "store_false"):
            self.register("action", action, _refusing_repeats(self._registry_get("action", action)))

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(prog="nbla", description="Train, run, inspect and convert models.")
    parser.add_argument(
        "-m", "--mpi", action="store_true", help="for train: use MPI even if no mpirun is noticed"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if name == chosen:
            module = importlib.import_module(f"{__name__}.{module_name}")
            getattr(module, f"{name}_arguments")(command)
            command.set_defaults(run=getattr(module, name))
    return parser


def _one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None and error.strerror:
        return f"'{error.filename}': {error.strerror}"
    return " ".join(str(error).split()) or type(error).__name__


def _escape_unprintable_letters() -> None:
    """On Windows a pipe or a file has the system's code page, which may lack the letters of a name."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.encoding.lower().startswith("utf"):
        sys.stdout.reconfigure(errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. ``NBLA_TRACEBACK=1`` lets errors through."""
    words = list(sys.argv[1:] if argv is None else argv)
    chosen = next((word for word in words if not word.startswith("-")), None)
    _escape_unprintable_letters()
    try:
        if chosen in _ABSENT:
            raise NotImplementedError(_ABSENT[chosen])
        args = _parser(chosen).parse_args(words or ["--help"])
        if args.mpi and chosen != "train":
            raise NotImplementedError("only train runs on several processes, so leave out mpirun and --mpi")
        with shows_source.within(False):
            args.run(args)
        sys.stdout.flush()
    except SystemExit as request:
        return int(request.code or 0)
    except KeyboardInterrupt:
        print(f"nbla {chosen}: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as head, has seen enough. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _MISTAKES as error:
        if os.environ.get("NBLA_TRACEBACK") == "1":
            raise
        print(f"nbla {chosen}: error: {_one_line(error)}", file=sys.stderr)
        return 1
    return 0
