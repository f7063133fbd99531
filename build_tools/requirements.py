"""Print the requirements that pyproject.toml declares, so that pip can install them without the project.

Building and running always count; the arguments name extras and dependency groups to add.
With --oldest, each lower bound becomes a pin on that release and its patches.
"""

import re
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


def oldest(requirement: str) -> str:
    return re.sub(r">=([0-9.]+)", r"==\1.*", requirement)


if __name__ == "__main__":
    lines = requirements([name for name in sys.argv[1:] if name != "--oldest"])
    print(*map(oldest, lines) if "--oldest" in sys.argv else lines, sep="\n")
