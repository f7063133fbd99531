"""Write the API reference as HTML, with pdoc, from the docstrings of the modules that docs/api.md lists.

Usage: api_reference.py OUTPUT_FOLDER
"""

import importlib
import re
import sys
from pathlib import Path
from types import ModuleType

INDEX = Path(__file__).parents[1] / "docs" / "api.md"

# These have no __all__, and take their names from generated modules with `import *`.
GATHERING = ("nbla.function", "nbla.functions", "nbla.solvers")


def listed_modules() -> list[ModuleType]:
    names = re.findall(r"^\| `(nbla[\w.]*)` \|", INDEX.read_text("utf-8"), re.MULTILINE)
    return [importlib.import_module(name) for name in names]


def public_names(module: ModuleType) -> list[str]:
    """The functions and classes that a module offers."""
    members = {name: x for name, x in vars(module).items() if callable(x) and not name.startswith("_")}
    homes = {name: getattr(x, "__module__", "") for name, x in members.items()}
    if hasattr(module, "__all__"):
        return [name for name in members if name in module.__all__ and homes[name].startswith("nbla")]
    if module.__name__ in GATHERING:
        return [name for name in members if homes[name].startswith("nbla")]
    return [name for name in members if homes[name] == module.__name__]


def write(folder: Path) -> None:
    from pdoc import doc, render

    modules = listed_modules()
    for module in modules:
        vars(module)["__all__"] = sorted(public_names(module), key=str.lower)
    pages = {module.__name__: doc.Module(module) for module in modules}
    render.configure(docformat="google", show_source=False)
    files = {f"{name.replace('.', '/')}.html": render.html_module(pages[name], pages) for name in pages}
    files |= {"index.html": render.html_index(pages), "search.js": render.search_index(pages)}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    print(f"Wrote {len(pages)} modules; open {folder / 'index.html'}")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
