"""Write a stub for each second name of a module: editors and mypy cannot follow an import hook.

Usage: alias_stubs.py FOLDER_THAT_HOLDS_NBLA OUTPUT_FOLDER
"""

import runpy
import sys
from collections.abc import Iterator
from pathlib import Path


def modules_within(root: Path, package: str) -> Iterator[list[str]]:
    """The names of its public modules, in parts and relative to it. The first is the package itself."""
    yield []
    folder = root.joinpath(*package.split("."))
    for source in sorted(folder.rglob("*.py")):
        parts = [part for part in source.relative_to(folder).with_suffix("").parts if part != "__init__"]
        if parts and not any(part.startswith("_") for part in parts):
            yield parts


def second_names(root: Path) -> dict[str, str]:
    """Each with the real name of its module."""
    table = runpy.run_path(str(root / "nbla/compat/aliases.py"))
    roots, aliases, home_of = table["ROOTS"], table["ALIASES"], table["home_of"]
    packages = [*roots, *(f"{top}.{name}" for top in ("nbla", "nnabla") for name in aliases)]
    names = [".".join([name, *parts]) for name in packages for parts in modules_within(root, home_of(name))]
    return {name: home_of(name) for name in names if home_of(name) != name}


def write_stubs(root: Path, output: Path) -> None:
    homes = second_names(root)
    for name, home in homes.items():
        path = output.joinpath(*name.split("."))
        is_package = any(other.startswith(f"{name}.") for other in homes)
        stub = path / "__init__.pyi" if is_package else path.with_suffix(".pyi")
        stub.parent.mkdir(parents=True, exist_ok=True)
        stub.write_text(f"from {home} import *\n", encoding="utf-8")
        if "." not in name:
            (path / "py.typed").touch()


if __name__ == "__main__":
    write_stubs(Path(sys.argv[1]), Path(sys.argv[2]))
