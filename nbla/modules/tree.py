"""A module as a tree of its submodules and layers, with the number of parameters in each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from nbla._core import Variable
from nbla.base.markup import html_table


class TreeRow(NamedTuple):
    path: str
    """The prefix of its parameters' names: empty, or with a slash at its end."""
    label: str
    """Its name, indented by its depth."""
    kind: str
    """A module's class, or the shapes of a layer's parameters."""
    parameters: int
    trainable: int


def prefixes_of(name: str) -> list[str]:
    """``@a/conv/W`` is in ``""``, ``@a/`` and ``@a/conv/``."""
    return ["", *(name[: place + 1] for place, letter in enumerate(name) if letter == "/")]


def tree_rows(classes: Mapping[str, str], parameters: Mapping[str, Variable]) -> list[TreeRow]:
    """A row for each module, given as its class by its path, and for each scope that holds parameters."""
    counts: dict[str, int] = defaultdict(int)
    trainable: dict[str, int] = defaultdict(int)
    layers: dict[str, dict[str, list[str]]] = defaultdict(dict)  # By the module's path, then the scope's.
    for name, variable in parameters.items():
        prefixes = prefixes_of(name)
        owner = next(prefix for prefix in reversed(prefixes) if prefix in classes)
        layer = name if prefixes[-1] == owner else prefixes[-1]  # One of the module itself has its own row.
        layers[owner].setdefault(layer, []).append(f"{name.removeprefix(layer)} {variable.shape}".lstrip())
        for path in (*(prefix for prefix in prefixes if prefix in classes), layer):
            counts[path] += variable.size
            trainable[path] += variable.size * variable.need_grad
    children = defaultdict(list)
    for path in filter(None, classes):
        children[prefixes_of(path)[-2]].append(path)

    def descend(path: str, name: str, indent: str) -> list[TreeRow]:
        rows = [TreeRow(path, indent + name, classes[path], counts[path], trainable[path])]
        for child in children[path]:
            rows += descend(child, child[len(path) + 1 : -1], indent + "  ")
        for scope, shapes in layers[path].items():
            label = f"{indent}  {scope.removeprefix(path).rstrip('/')}"
            rows.append(TreeRow(scope, label, ", ".join(shapes), counts[scope], trainable[scope]))
        return rows

    return descend("", "", "")


def tree_text(rows: list[TreeRow]) -> str:
    def line(row: TreeRow) -> str:
        text = f"{row.label}: {row.kind}" if row.label else row.kind
        if row.parameters:
            text += f" - {row.parameters:,} parameter{'s' * (row.parameters > 1)}"
        return text if row.trainable == row.parameters else f"{text}, {row.trainable:,} trainable"

    return "\n".join(map(line, rows))


def tree_html(rows: list[TreeRow]) -> str:
    cells = [(row.label, row.kind, f"{row.parameters:,}", f"{row.trainable:,}") for row in rows]
    return html_table([("layer", "kind", "parameters", "trainable"), *cells], "<<>>")
