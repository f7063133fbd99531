"""Where a function was built: in which layer, and by which line of the user's program."""

from __future__ import annotations

import linecache
import os
from types import CodeType
from typing import Any, NamedTuple

from nbla._core import Function, Setting

shows_source: Setting[bool] = Setting(True)
"""False in the command line, which has no program of the user's."""


class Origin(NamedTuple):
    """What is unknown is empty."""

    layer: str = ""
    """As in the names of parameters, such as ``@blocks.2/qkv/affine``."""
    file: str = ""
    line: int = 0

    @property
    def source(self) -> str:
        """Such as ``model.py:12``."""
        return f"{os.path.basename(self.file)}:{self.line}" if self.file else ""

    def note(self) -> str:
        """Indented lines that follow a message."""
        places = [f"in layer '{self.layer}'"] if self.layer else []
        if self.file:
            places.append(f'built in "{self.file}", line {self.line}')
        code = linecache.getline(self.file, self.line).strip() if self.file else ""
        return (f"\n  {', '.join(places)}" if places else "") + (f"\n    {code}" if code else "")


def _line_at(code: CodeType, instruction: int) -> int:
    lines = (line for start, end, line in code.co_lines() if start <= instruction < end and line is not None)
    return next(lines, code.co_firstlineno)


def _entered(layer: Any) -> list[Any]:
    """The scopes' names and the live modules in a value of ``layer_setting``, the outermost first."""
    parts = []
    while layer is not None:
        layer, part = layer
        parts.append(part if isinstance(part, str) else part())
    return [part for part in reversed(parts) if part is not None]


class Origins:
    """Finds the origins of many functions, and walks each tree of modules only once."""

    def __init__(self) -> None:
        self._prefixes: dict[int, dict[int, str]] = {}

    def _prefix(self, modules: list[Any]) -> str | None:
        """That of the innermost module's parameters, in the outermost module that holds it.

        The innermost may be an ONNX model, which has no prefix unless a module holds it.
        """
        innermost = modules[-1]
        for outer in modules:
            if id(outer) not in self._prefixes:
                self._prefixes[id(outer)] = {id(part): prefix for prefix, part in outer._walk_with_imported()}
            if id(innermost) in self._prefixes[id(outer)]:
                return self._prefixes[id(outer)][id(innermost)]
        return None

    def _path(self, layer: Any) -> list[str]:
        path, modules = "", []
        for part in _entered(layer):
            if isinstance(part, str):
                path += f"/{part}"
            else:
                modules.append(part)
                prefix = self._prefix(modules)
                path = path if prefix is None else prefix
        return [name for name in path.split("/") if name]

    def of(self, function: Function) -> Origin:
        layer, code, instruction = function._origin
        path = self._path(layer)
        # A layer fetches its parameters inside its scope, and then calls its function outside.
        inner = (self._path(x._parameter_layer) for x in function.inputs if x._is_parameter)
        name = "/".join(next((other for other in inner if other[: len(path)] == path), path))
        if code is None or not shows_source.get():
            return Origin(name)
        return Origin(name, code.co_filename, _line_at(code, instruction))


def origin_note(function: Function) -> str:
    """What an error adds to its message."""
    return Origins().of(function).note()
