"""Write the API reference as HTML, with pdoc, from docstrings and from the help of each command.

It covers the modules that docs/api.md lists.

Usage: api_reference.py OUTPUT_FOLDER
"""

import contextlib
import importlib
import io
import re
import sys
from pathlib import Path
from types import ModuleType

INDEX = Path(__file__).parents[1] / "docs" / "api.md"

# These have no __all__, and take their names from generated modules with `import *`.
GATHERING = ("nbla.graph.function", "nbla.functions", "nbla.solvers")


def public_names(module: ModuleType) -> list[str]:
    """The functions and classes that a module offers."""
    members = {name: x for name, x in vars(module).items() if callable(x) and not name.startswith("_")}
    homes = {name: getattr(x, "__module__", "") for name, x in members.items()}
    if hasattr(module, "__all__"):
        return [name for name in members if name in module.__all__ and homes[name].startswith("nbla")]
    if module.__name__ in GATHERING:
        return [name for name in members if homes[name].startswith("nbla")]
    return [name for name in members if homes[name] == module.__name__]


def as_listed(name: str) -> ModuleType:
    """The public part of a module, under the name by which programs import it."""
    home = importlib.import_module(name)
    members = {member: getattr(home, member) for member in sorted(public_names(home), key=str.lower)}
    module = ModuleType(name, home.__doc__)
    vars(module).update(members, __all__=list(members))
    return module


def commands() -> ModuleType:
    """A page with what ``nbla COMMAND --help`` prints, for each command."""
    from nbla import cli

    sections = []
    for name in cli.COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if cli.main([name, "--help"]):
                raise RuntimeError(f"nbla {name} --help failed")
        sections.append(f"## {name}\n\n```text\n{printed.getvalue()}```")
    return ModuleType("commands", "\n\n".join(sections))


def write(folder: Path) -> None:
    from pdoc import doc, render

    names = re.findall(r"^\| `(nbla[\w.]*)` \|", INDEX.read_text("utf-8"), re.MULTILINE)
    pages = {name: doc.Module(as_listed(name)) for name in names}
    pages["commands"] = doc.Module(commands())
    render.configure(docformat="google", show_source=False)
    files = {f"{name.replace('.', '/')}.html": render.html_module(pages[name], pages) for name in pages}
    files |= {"index.html": render.html_index(pages), "search.js": render.search_index(pages)}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    print(f"Wrote {len(pages)} pages; open {folder / 'index.html'}")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
