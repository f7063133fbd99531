"""Write graphs, and anything else that tensorboardX can, for TensorBoard."""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING, Any

from nbla._core import Variable
from nbla.base.extras import import_extra
from nbla.parameters.graph_names import functions_of, parameter_names, scoped_name

if TYPE_CHECKING:
    from typing_extensions import Self


def _tensorboard(module: str = "") -> Any:
    return import_extra(f"tensorboardX{module}", "tensorboard", "writing for TensorBoard")


class _GraphDef:
    """A graph in TensorBoard's form, where a node is an op and ``node:1`` its second output."""

    def __init__(self) -> None:
        self.message = _tensorboard(".proto.graph_pb2").GraphDef()
        self.message.versions.producer = 22
        self._counts: Counter[str] = Counter()
        self._taken: set[str] = set()

    def add(self, name: str, op: str, inputs: list[str], outputs: list[Variable]) -> Any:
        name = unique = name.replace(":", "_")
        while unique in self._taken:
            self._counts[name] += 1
            unique = f"{name}_{self._counts[name]}"
        self._taken.add(unique)
        node = self.message.node.add(name=unique, op=op, input=inputs)
        for output in outputs:
            shape = node.attr["_output_shapes"].list.shape.add()
            for size in output.shape:
                shape.dim.add(size=size)
        return node


class TBGraphWriter:
    """A log in ``log_dir``, with the methods of tensorboardX's SummaryWriter, such as ``add_scalar``."""

    def __init__(self, log_dir: str | os.PathLike[str] = "log", comment: str = "", **kwargs: Any) -> None:
        self._writer = _tensorboard().SummaryWriter(os.fspath(log_dir), comment, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._writer, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()

    def from_variable(self, leaf: Variable, output_name: str = "output") -> None:
        """Write the graph that ends in ``leaf``, grouped by the scopes of its parameters."""
        graph, names = _GraphDef(), parameter_names()
        sources: dict[Variable, str] = {}

        def source_of(x: Variable) -> str:
            if x not in sources:
                name, op = (names[x], "Parameter") if x in names else (x.name or "input", "Input")
                sources[x] = graph.add(name, op, [], [x]).name
            return sources[x]

        for function in functions_of(leaf):
            inputs = [source_of(x) for x in function.inputs]
            node = graph.add(scoped_name(function, names), function.info.type_name, inputs, function.outputs)
            for key, value in function.info.args.items():
                node.attr[key].s = str(value).encode()
            for index, y in enumerate(function.outputs):
                sources[y] = f"{node.name}:{index}" if index else node.name
        graph.add(output_name, "Output", [source_of(leaf)], [leaf])
        self.from_graph_def(graph.message)

    def from_graph_def(self, graph_def: Any) -> None:
        """Write a TensorBoard ``GraphDef`` message."""
        event = _tensorboard(".proto.event_pb2").Event(graph_def=graph_def.SerializeToString())
        self._writer._get_file_writer().add_event(event)
