"""Draw a graph with Graphviz."""

from __future__ import annotations

import importlib.util
import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import Any

from nbla._core import Function, Variable
from nbla.base.extras import import_extra
from nbla.parameters.graph_names import functions_of, parameter_names

_MOST_SHOWN_FUNCTIONS = 200  # A larger graph takes seconds to lay out, and cannot be read in a notebook.


def _graphviz() -> Any:
    return import_extra("graphviz", "graphviz", "drawing a graph")


def _label(lines: list[str]) -> Any:
    """The lines as plain text, whatever escapes or markup they seem to hold."""
    return _graphviz().nohtml(r"\n".join(line.replace("\\", r"\\") for line in lines))


class SimpleGraph:
    """Draws functions as boxes and variables as ellipses, which are blue if they need a gradient.

    Args:
        verbose: Add each function's arguments.
        fname_color_map: Colours by the name of a function, such as ``{"Convolution": "red"}``.
        vname_color_map: Colours by the name of a variable.
    """

    def __init__(
        self,
        format: str = "png",
        verbose: bool = False,
        fname_color_map: Mapping[str, str] | None = None,
        vname_color_map: Mapping[str, str] | None = None,
    ) -> None:
        self._format = format
        self._verbose = verbose
        self._function_colors = fname_color_map or {}
        self._variable_colors = vname_color_map or {}

    def _add_function(self, graph: Any, node: str, function: Function) -> None:
        name = function.info.type_name
        arguments = [f"{key}={value}" for key, value in function.info.args.items()] if self._verbose else []
        color = self._function_colors.get(name, "lightgray")
        graph.node(node, _label([name, *arguments]), shape="box", fillcolor=color)

    def _add_variable(self, graph: Any, node: str, variable: Variable, name: str) -> None:
        color = self._variable_colors.get(name) or self._variable_colors.get(variable.name)
        lines = [name, str(variable.shape)] if name else [str(variable.shape)]
        graph.node(node, _label(lines), fillcolor=color or ("lightblue" if variable.need_grad else "white"))

    def create_graphviz_digraph(
        self, vleaf: Variable, params: Mapping[str, Variable] | None = None, format: str | None = None
    ) -> Any:
        """The graph that ends in ``vleaf``. ``params`` names its parameters, if the registry does not."""
        graph = _graphviz().Digraph(format=format or self._format, node_attr={"style": "filled"})
        names = parameter_names(params)
        nodes: dict[Variable, str] = {}

        def node_of(variable: Variable) -> str:
            if variable not in nodes:
                nodes[variable] = f"v{len(nodes)}"
                self._add_variable(graph, nodes[variable], variable, names.get(variable, variable.name))
            return nodes[variable]

        for number, function in enumerate(functions_of(vleaf)):
            node = f"f{number}"
            self._add_function(graph, node, function)
            for x in function.inputs:
                graph.edge(node_of(x), node)
            for y in function.outputs:
                graph.edge(node, node_of(y))
        node_of(vleaf)
        return graph

    def save(
        self, vleaf: Variable, fpath: str | os.PathLike[str], cleanup: bool = False, format: str | None = None
    ) -> None:
        """Write the picture to ``<fpath>.<format>``, and unless ``cleanup`` its DOT source to ``fpath``."""
        self.create_graphviz_digraph(vleaf, format=format).render(fpath, cleanup=cleanup)

    def view(
        self,
        vleaf: Variable,
        fpath: str | os.PathLike[str] | None = None,
        cleanup: bool = True,
        format: str | None = None,
        params: Mapping[str, Variable] | None = None,
    ) -> None:
        """Draw the graph, by default in a temporary folder, and open it in the system's viewer."""
        graph = self.create_graphviz_digraph(vleaf, params, format)
        graph.view(fpath or os.path.join(tempfile.mkdtemp(prefix="nbla-graph-"), "graph"), cleanup=cleanup)


def notebook_picture(variable: Variable) -> str | None:
    """SVG of a graph that has not run yet. Otherwise, or without Graphviz, None: notebooks show ``repr``."""
    if variable.data._state != "unwritten" or not 0 < len(functions_of(variable)) <= _MOST_SHOWN_FUNCTIONS:
        return None
    if importlib.util.find_spec("graphviz") is None or shutil.which("dot") is None:
        return None
    return str(SimpleGraph("svg").create_graphviz_digraph(variable).pipe(encoding="utf-8"))
