"""The shapes, operations and memory of each layer of a module, for inputs of some shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nbla._core import Function, Variable, ancestors
from nbla.base.columns import aligned_lines
from nbla.base.markup import html_table
from nbla.graph.origins import Origins
from nbla.modules.tree import TreeRow, prefixes_of

_MEGABYTE = 1e6
_HEADER = ("layer", "output", "parameters", "MFLOP", "activations MB")
_SIDES = "<<>>>"


@dataclass(frozen=True)
class LayerSummary:
    """A module or a layer. Its numbers include those of the layers within it."""

    path: str
    label: str
    shapes: tuple[tuple[int, ...], ...]
    """Of the values that it hands on."""
    parameters: int
    flops: float
    """Of its matrix products and convolutions in a forward pass. A multiplication and an addition are two."""
    activation_bytes: int
    """Of all its functions' results. A plan keeps far fewer: see `nbla.explain`."""


@dataclass(frozen=True, repr=False)
class Summary:
    """What `nbla.Module.summary` gives. Print it for the table."""

    layers: list[LayerSummary]
    """The whole module comes first."""
    trainable: int
    parameter_bytes: int

    def _rows(self) -> list[tuple[str, ...]]:
        def cells(layer: LayerSummary) -> tuple[str, ...]:
            shapes = ", ".join(map(str, layer.shapes))
            costs = f"{layer.flops / 1e6:,.2f}", f"{layer.activation_bytes / _MEGABYTE:,.2f}"
            return layer.label, shapes, f"{layer.parameters:,}", *costs

        return [_HEADER, *map(cells, self.layers)]

    def _totals(self) -> str:
        size = self.parameter_bytes / _MEGABYTE
        return f"{self.layers[0].parameters:,} parameters in {size:,.2f} MB, {self.trainable:,} trainable"

    def __repr__(self) -> str:
        return "\n".join([*aligned_lines(self._rows(), _SIDES), self._totals()])

    def _repr_html_(self) -> str:
        return html_table(self._rows(), _SIDES, self._totals())


def _variables_in(result: Any) -> Iterator[Variable]:
    if isinstance(result, Variable):
        yield result
    elif isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _variables_in(item)


def summarize(rows: list[TreeRow], parameters: Mapping[str, Variable], inputs: Any, result: Any) -> Summary:
    """For the graph from the variables in ``inputs`` to those in ``result``."""
    roots, earlier, origins = (
        list(_variables_in(result)),
        set(ancestors(list(_variables_in(inputs)))),
        Origins(),
    )
    if not roots:
        raise TypeError(f"summary: the module must return Variables, got {type(result).__name__}")
    places: dict[Function, list[str]] = {
        function: prefixes_of(origins.of(function).layer + "/")
        for function in ancestors(roots)
        if function not in earlier
    }
    flops: dict[str, float] = defaultdict(float)
    sizes: dict[str, int] = defaultdict(int)
    outputs: dict[str, dict[Variable, None]] = defaultdict(dict)

    def hand_on(y: Variable, reader: list[str]) -> None:
        for path in places.get(y.parent, ()) if y.parent else ():
            if path not in reader:
                outputs[path][y] = None

    for function, paths in places.items():
        cost = function._flops
        size = 0 if function.inplace_data(0) else sum(y.size * y.dtype.itemsize for y in function.outputs)
        for path in paths:
            flops[path] += cost
            sizes[path] += size
        for x in function.inputs:
            hand_on(x, paths)
    for root in roots:
        hand_on(root, [])

    def layer(row: TreeRow) -> LayerSummary:
        shapes = tuple(dict.fromkeys(y.shape for y in outputs[row.path]))
        path, label = row.path.rstrip("/"), row.label or row.kind
        return LayerSummary(path, label, shapes, row.parameters, flops[row.path], sizes[row.path])

    parameter_bytes = sum(x.size * x.dtype.itemsize for x in parameters.values())
    return Summary([layer(row) for row in rows], rows[0].trainable, parameter_bytes)
