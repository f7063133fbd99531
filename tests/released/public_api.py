"""Lists what programs can rely on: Python's names and signatures, the commands' flags, and the headers.

python tests/released/public_api.py   # adds what is new to api.json, and never changes an entry
"""

import importlib
import inspect
import json
import re
from pathlib import Path

from nbla import cli

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("api.json")
PLAIN = (bool, int, float, str, tuple, list, type(None))


def parameter_text(parameter):
    """As in a def, with ``*=`` before a keyword-only name and ``...`` for a default that is an object."""
    mark = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**", parameter.KEYWORD_ONLY: "*="}
    name = mark.get(parameter.kind, "") + parameter.name
    if parameter.default is parameter.empty:
        return name
    return f"{name}={parameter.default!r}" if isinstance(parameter.default, PLAIN) else f"{name}=..."


def parameters_of(thing):
    try:
        return list(map(parameter_text, inspect.signature(thing).parameters.values()))
    except (TypeError, ValueError):
        return []


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "nbla"


def python_names():
    """Of the modules that docs/api.md lists."""
    recorded = json.loads(SNAPSHOT.read_text("utf-8"))
    for module_name in re.findall(
        r"^\| `(nbla[\w.]*)` \|", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE
    ):
        module = importlib.import_module(module_name)
        for name in getattr(module, "__all__", dir(module)):
            thing = getattr(module, name)
            is_own = hasattr(module, "__all__") or getattr(thing, "__module__", "") == module.__name__
            if name.startswith("_") or not (is_own or f"{module_name}.{name}" in recorded):
                continue
            yield f"{module_name}.{name}", parameters_of(thing) if callable(thing) else []
            for member in dir(thing) if inspect.isclass(thing) and is_ours(thing) else ():
                owner = next((base for base in thing.__mro__ if member in vars(base)), object)
                if not member.startswith("_") and is_ours(owner):
                    yield f"{module_name}.{name}.{member}", parameters_of(getattr(thing, member))


def command_flags():
    for command in cli.COMMANDS:
        yield f"nbla {command}", []
        parser = cli._parser(command)._subparsers._group_actions[0].choices[command]
        for action in parser._actions:
            yield from ((f"nbla {command} {flag}", []) for flag in action.option_strings)


def headers():
    """C++ declarations are held by the programs that tests/cpp compiles."""
    for header in sorted((ROOT / "include").rglob("*.h*")):
        yield f"#include <{header.relative_to(ROOT / 'include').as_posix()}>", []
    code = re.sub(
        r"/\*.*?\*/|//[^\n]*", "", (ROOT / "include/nbla/model.h").read_text("utf-8"), flags=re.DOTALL
    )
    for declaration in re.findall(r"[\w *]+\bnbla_\w+\([^)]*\);", code):
        yield " ".join(declaration.split()), []


def current():
    return dict([*python_names(), *command_flags(), *headers()])


def still_fits(old, new):
    """Whether every call with the parameters ``old`` works with ``new``, and means the same."""

    def by_position(parameters):
        return [text for text in parameters if not text.startswith("*")]

    def name_of(text):
        return re.match(r"(?:\*=)?([*\w]+)", text)[1]

    def is_kept(text):
        """A parameter may gain a default, and a keyword may gain a position."""
        bare = text.removeprefix("*=")
        return any(other.removeprefix("*=") == bare or name_of(other) == bare for other in new)

    added = [text.removeprefix("*=") for text in new if name_of(text) not in map(name_of, old)]
    return (
        list(map(name_of, by_position(old))) == list(map(name_of, by_position(new)))[: len(by_position(old))]
        and all(map(is_kept, old))
        and all("=" in text or text.startswith("*") for text in added)
    )


if __name__ == "__main__":
    entries = current() | (json.loads(SNAPSHOT.read_text("utf-8")) if SNAPSHOT.exists() else {})
    lines = (f"{json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
