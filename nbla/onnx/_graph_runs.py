"""Running a model as a graph of variables, where no session can: on a GPU, under hooks, and in training."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nbla._core import NdArray, Variable, forward_all
from nbla.onnx._captured import Arrays, Build
from nbla.onnx._import.dtypes import DType
from nbla.onnx._import.program import Array
from nbla.onnx._import.tensor import Tensor, storable
from nbla.onnx._import.tracing import Guard, Trace

MAX_GRAPHS = 16
"""How many graphs a model keeps, with their plans, for the shapes that it saw last."""


def _hand_over(output: Variable, dtype: DType) -> Array:
    """An output's values, which the graph lets go of so that they need no copy."""
    values = NdArray(output.shape).copy_from(output.data)
    output.data.clear()
    return values.data.astype(dtype, copy=False)


class _KeptGraph(NamedTuple):
    inputs: dict[str, Variable]
    outputs: list[tuple[Variable, DType]]
    guards: list[Guard]

    def results(self) -> Arrays:
        return [_hand_over(y, dtype) for y, dtype in self.outputs]

    def run(self, feeds: Mapping[str, Array]) -> Arrays | None:
        """None if the values ask for another graph."""
        for name, variable in self.inputs.items():
            variable.data.data = storable(feeds[name])
        try:
            forward_all([*(y for y, _ in self.outputs), *(x for x, _ in self.guards)], clear_buffer=True)
        except RuntimeError:
            if self.guards:  # Perhaps on a path that these inputs do not take.
                return None
            raise
        holds = all(np.array_equal(x.data.get_data("r"), values, equal_nan=True) for x, values in self.guards)
        return self.results() if holds else None


class GraphRuns:
    """One graph for each of the last sets of shapes. Threads take turns on them."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, _KeptGraph] = {}  # The last used comes last.
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self._graphs.clear()

    @contextmanager
    def outdating(self) -> Iterator[None]:
        """For a block that changes the weights. Shapes and branches may have followed from the old ones."""
        with self._lock:
            yield
            self._graphs.clear()

    def run(self, feeds: Mapping[str, Array], outputs: Sequence[str], build: Build) -> Arrays:
        key = tuple(outputs), tuple((name, x.shape, x.dtype) for name, x in feeds.items())
        with self._lock:
            graph = self._graphs.get(key)
            results = graph.run(feeds) if graph else None
            self._graphs.pop(key, None)
            if graph is None or results is None:
                graph, results = _build_and_run(feeds, outputs, build)
            self._graphs[key] = graph
            if len(self._graphs) > MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            return results


def _build_and_run(
    feeds: Mapping[str, Array], names: Sequence[str], build: Build
) -> tuple[_KeptGraph, Arrays]:
    inputs = {name: Variable.from_numpy_array(storable(x), need_grad=False) for name, x in feeds.items()}
    trace = Trace(inputs.values(), have_values=True)
    outputs = build(trace, {name: Tensor.typed(feeds[name].dtype, x) for name, x in inputs.items()}, names)
    if trace.guards:  # Go on from the very values that were seen.
        for y, _ in outputs:
            trace.compute(y)
    else:
        forward_all([y for y, _ in outputs], clear_buffer=True)
    graph = _KeptGraph(inputs, outputs, trace.guards)
    results = graph.results()
    trace.release()
    return graph, results
