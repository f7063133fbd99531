"""Write a stub for each module of nnabla and nnabla_ext: editors and mypy cannot follow an import hook.

Usage: alias_stubs.py FOLDER_THAT_HOLDS_NBLA OUTPUT_FOLDER
"""

import sys
from pathlib import Path

ALIASES = {"nnabla": "nbla", "nnabla_ext": "nbla.ext"}


def write_stubs(root: Path, output: Path, alias: str, package: str) -> None:
    folder = root.joinpath(*package.split("."))
    for source in folder.rglob("*.py"):
        relative = source.relative_to(folder).with_suffix("")
        parts = [part for part in relative.parts if part != "__init__"]
        if not any(part.startswith("_") for part in parts):
            stub = output / alias / relative.with_suffix(".pyi")
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.write_text(f"from {'.'.join([package, *parts])} import *\n", encoding="utf-8")
    (output / alias / "py.typed").touch()


if __name__ == "__main__":
    for alias, package in ALIASES.items():
        write_stubs(Path(sys.argv[1]), Path(sys.argv[2]), alias, package)
