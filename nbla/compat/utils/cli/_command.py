"""Running a command on an object that holds its options."""

import argparse
import importlib
from typing import Any, NoReturn

from nbla.cli import COMMANDS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{self.prog}: {message}")


def run_command(name: str, options: Any) -> bool:
    """Return True, as nnabla's commands do when they succeed. A failure raises.

    Programs give an option as text or as a value, or leave it out. So the attributes of ``options`` go
    through the command's own parser, which converts them, checks them and fills in the defaults.
    """
    module = importlib.import_module(f"nbla.cli.{COMMANDS[name][0]}")
    parser = _Parser(prog=name, add_help=False)
    getattr(module, f"{name}_arguments")(parser)
    flags, positionals = [], []
    for action in parser._actions:
        value = getattr(options, action.dest, None)
        if value is None:
            continue
        if not action.option_strings:
            positionals.append(str(value))
        elif action.nargs != 0:
            flags.append(f"{action.option_strings[-1]}={value}")
        elif value:
            flags.append(action.option_strings[-1])
    words = [*flags, "--", *positionals] if positionals else flags
    getattr(module, name)(parser.parse_args(words, argparse.Namespace(mpi=getattr(options, "mpi", False))))
    return True
