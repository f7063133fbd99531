"""A dynamic batch axis.

Converters and the core's formulas work with plain sizes. So a network is translated for three batch sizes,
and each constant that differs between the results is replaced by its formula: two of them give it, and the
third must agree. That is sound only since `nbla.networks.generalizing` has shown each size of the network
to be a constant or a multiple of the batch size, and converters pin the sizes that they build tables for.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbla.networks.generalizing import FixedBatch
from nbla.onnx._export.builder import Builder, Graph
from nbla.onnx._export.tensor import Node, Tensor

BATCH = "batch"
_LONGEST_FORMULA = 64  # The elements of a constant that may follow the batch size.


class _Law(NamedTuple):
    """``factor * batch**power + offset``"""

    factor: float
    power: int
    offset: float = 0

    def __str__(self) -> str:
        product = "*".join([f"{self.factor:g}"] * (self.factor != 1) + [BATCH] * self.power)
        return product + (f"{self.offset:+g}" if self.offset else "")


def _fit(batches: Sequence[int], values: Sequence[float], where: str) -> _Law:
    if len(set(values)) == 1:
        return _Law(0, 1, values[0])
    slope = (values[1] - values[0]) / (batches[1] - batches[0])
    laws = [_Law(values[0] / batches[0] ** power, power) for power in (1, 2, 3, -1, -2)]
    for law in (*laws, _Law(slope, 1, values[0] - slope * batches[0])):
        predicted = [law.factor * batch**law.power + law.offset for batch in batches]
        if isinstance(values[0], int):
            if predicted == list(values) and law.factor % 1 == 0 and law.power > 0:
                return law
        elif np.allclose(predicted, values, rtol=3e-7, atol=0):  # They were rounded to float32.
            return law
    raise FixedBatch(f"{where} depends on the batch size in a way that has no simple formula")


def unusual_batches(example: Graph, least: int) -> list[int]:
    """Primes that divide no size in the graph, so that nothing equals the batch size by chance."""
    tensors = (x for node in example.nodes() for x in (*node.inputs, *node.outputs) if x)
    sizes = {size for x in tensors for size in x.known_shape or () if size}
    primes = (
        n for n in itertools.count(max(least, 100) + 1) if all(n % k for k in range(2, math.isqrt(n) + 1))
    )
    unusual = list(itertools.islice((n for n in primes if all(size % n for size in sizes)), 20))
    return [unusual[0], unusual[1], unusual[-1]]


def _wiring(graph: Graph, nodes: Sequence[Node]) -> Iterator[tuple[str, object]]:
    """All about each node but the values of its constants."""
    computed = (*graph.inputs.values(), *(y for node in nodes for y in node.outputs))
    numbers = {x: number for number, x in enumerate(computed)}
    yield from graph.builder.pinned
    for node in nodes:
        inputs = [x and (numbers[x] if x.value is None else x.shape) for x in node.inputs]
        yield node.origin, (node.op_type, node.attributes, inputs)
    yield "an output", [numbers.get(y, y.shape) for y in graph.outputs.values()]


def _same(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.__array_interface__ == b.__array_interface__ or np.array_equal(
        a, b, equal_nan=a.dtype.kind == "f"
    )


class _Comparison:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, graph.nodes()
        self.count = 1
        self.values: dict[tuple[Node, int], dict[int, NDArray[Any]]] = {}
        """For each constant input that differs, its values in those of the other graphs where it does."""
        self.shapes = {name: [x.shape] for name, x in (graph.inputs | graph.outputs).items()}

    def add(self, other: Graph) -> None:
        nodes = other.nodes()
        for ours, theirs in zip(_wiring(self.graph, self.nodes), _wiring(other, nodes), strict=False):
            if ours != theirs:
                raise FixedBatch(f"{ours[0]} takes another form for another batch size")
        for node, twin in zip(self.nodes, nodes, strict=True):
            for index, (x, y) in enumerate(zip(node.inputs, twin.inputs, strict=True)):
                if x and y and x.value is not None and y.value is not None and not _same(x.value, y.value):
                    self.values.setdefault((node, index), {})[self.count] = y.value
        for name, x in (other.inputs | other.outputs).items():
            self.shapes[name].append(x.shape)
        self.count += 1


def _formula(g: Builder, batch: Tensor, laws: Sequence[_Law], like: Tensor) -> Tensor:
    def constant(numbers: Sequence[float]) -> Tensor:
        return g.constant(np.reshape(np.array(numbers, like.dtype), like.shape))

    batch = g.cast(batch, like.dtype)
    terms = [constant([law.offset for law in laws])] if any(law.offset for law in laws) else []
    for power in sorted({law.power for law in laws if law.factor}):
        term = constant([law.factor if law.power == power else 0 for law in laws])
        for _ in range(abs(power)):
            term = term * batch if power > 0 else term / batch
        terms.append(term)
    return sum(terms[1:], terms[0])


def with_any_batch(batches: Sequence[int], translate: Callable[[int], Graph]) -> Graph:
    """One graph for all that ``translate`` gives for any batch size, from those for three ``batches``."""
    comparison = _Comparison(translate(batches[0]))
    for size in batches[1:]:
        comparison.add(translate(size))
    graph, g = comparison.graph, comparison.graph.builder
    for name, shapes in comparison.shapes.items():
        if name in graph.inputs or not graph.outputs[name].sized_by_values:
            laws = [_fit(batches, sizes, repr(name)) for sizes in zip(*shapes, strict=True)]
            graph.sizes[name] = [str(law) if law.factor else int(law.offset) for law in laws]
    carrier = next((name for name in graph.inputs if BATCH in graph.sizes[name]), None)
    if carrier is None:
        raise FixedBatch("no input has a batch axis")
    g.origin = BATCH
    shape = g.node("Shape", graph.inputs[carrier], shaped=[graph.inputs[carrier].ndim])
    batch = g.take(shape, graph.sizes[carrier].index(BATCH), 0)
    for (node, index), others in comparison.values.items():
        x = node.inputs[index]
        assert x is not None and x.value is not None
        if x.value.size > _LONGEST_FORMULA:
            raise FixedBatch(f"{node.origin} has a table that depends on the batch size")
        samples = [others.get(number, x.value).ravel().tolist() for number in range(len(batches))]
        laws = [_fit(batches, values, node.origin) for values in zip(*samples, strict=True)]
        g.origin = node.origin
        is_shape = node.op_type == "Reshape" and index == 1 and x.value.all()
        if is_shape and sum(law.factor != 0 for law in laws) == 1:
            node.inputs[index] = g.constant([-1 if law.factor else law.offset for law in laws], np.int64)
        else:
            node.inputs[index] = _formula(g, batch, laws, x)
    return graph
