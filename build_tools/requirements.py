"""Print the requirements that pyproject.toml declares, so that pip can install them without the project.

Building and running always count; the arguments name extras and dependency groups to add.
"""

import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def requirements(names: list[str]) -> list[str]:
    settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))
    groups = settings["project"]["optional-dependencies"] | settings["dependency-groups"]
    added = [requirement for name in names for requirement in groups[name]]
    return [*settings["build-system"]["requires"], *settings["project"]["dependencies"], *added]


if __name__ == "__main__":
    print(*requirements(sys.argv[1:]), sep="\n")
