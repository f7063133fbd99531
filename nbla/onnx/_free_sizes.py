"""An ONNX model as a program that builds its graph for any values of its symbolic sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from nbla.formats import find
from nbla.graph.sizes import example
from nbla.graph.variants import Ends
from nbla.onnx._import.program import DependsOnValues, Signature
from nbla.onnx._model import Model

# Of the product of an input's free sizes, at those that are tried. An input of integers takes memory at once.
_LARGEST_EXAMPLE = 2**26

NamedShapes: TypeAlias = Mapping[str, Sequence[int | str]]
"""By input, with a name for each free size."""


def _declared_shape(name: str, x: Signature, taken: set[str]) -> list[int | str]:
    """A size that the model leaves unnamed gets a name that is not ``taken``."""
    if x.shape is None:
        raise ValueError(f"the input {name!r} is declared with no shape; nbla compile takes one with --shape")
    shape = []
    for axis, size in enumerate(x.shape):
        if size is None:
            size = "N" if axis == 0 and "N" not in taken else f"{name}_{axis}"
            while size in taken:
                size += "_"
            taken.add(size)
        shape.append(size)
    return shape


def symbols(shapes: Iterable[Sequence[int | str | None]]) -> list[str]:
    return list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))


def input_shapes(
    inputs: Mapping[str, Signature], given: NamedShapes, fixed: Mapping[str, int]
) -> NamedShapes:
    """``given`` replaces declared shapes, and ``fixed`` has numbers for some names."""
    for name in given:
        find(inputs, name, "input")
    taken = set(symbols([*(x.shape or () for x in inputs.values()), *given.values()]))
    shapes = {
        name: given[name] if name in given else _declared_shape(name, x, taken) for name, x in inputs.items()
    }
    for name in fixed:
        find(dict.fromkeys(sorted(taken)), name, "symbolic size")
    return {
        name: [fixed.get(size, size) if isinstance(size, str) else size for size in shape]
        for name, shape in shapes.items()
    }


def builder(model: Model, shapes: NamedShapes, names: Sequence[str]) -> Callable[..., Ends]:
    """A function that takes a value for each of ``names``."""

    def build(*values: int) -> Ends:
        sizes = dict(zip(names, values, strict=True))
        for name, shape in shapes.items():
            if math.prod(example(sizes[n]) for n in shape if isinstance(n, str)) > _LARGEST_EXAMPLE:
                raise ValueError(f"the input {name!r} is too large to be tried at {sizes}")
        graph = model.graph(
            {name: [sizes[n] if isinstance(n, str) else n for n in shape] for name, shape in shapes.items()}
        )
        return graph.inputs, graph.outputs

    return build


@contextmanager
def blaming_values() -> Iterator[None]:
    """Where values decide the form of the graph, no choice of sizes would help, so only that is said."""
    try:
        yield
    except ValueError as error:
        cause = error.__cause__
        while cause is not None and not isinstance(cause, DependsOnValues):
            cause = cause.__cause__
        if cause is not None:
            raise cause from None
        raise
