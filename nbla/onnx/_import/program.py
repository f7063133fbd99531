"""An ONNX model as plain objects, which do not keep the file's message and its weights alive."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class UnsupportedError(ValueError):
    """The model is valid, but uses something that nbla lacks."""


class DependsOnValues(ValueError):
    """The graph's shapes or steps follow from values that are not known yet."""

    def __init__(self, text: str = "a shape or a branch depends on the values of the model's inputs") -> None:
        super().__init__(text)


class Signature(NamedTuple):
    """What a model declares of an input or output."""

    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None
    """Each size is a number, a symbolic name, or None. The whole is None if the rank is open."""


@dataclass(eq=False)
class Node:
    op: str
    domain: str
    opsets: Mapping[str, int]
    """By domain."""
    name: str
    inputs: list[str]
    """With "" for an optional one that is absent; so too the outputs."""
    outputs: list[str]
    attributes: dict[str, Any]
    """Numbers, text, arrays, blocks, and lists of them."""
    reads: list[str]
    """Its inputs, and what its blocks take from the scopes around them."""
    body: Block | None = None
    """For a call of one of the model's own functions."""
    message: bytes = b""
    """The NodeProto, if ONNX may have to make a function body for it."""

    @property
    def opset(self) -> int:
        return self.opsets.get(self.domain, 0)

    def __str__(self) -> str:
        op = f"{self.domain}.{self.op}" if self.domain else self.op
        if self.name:
            return f"node {self.name!r} ({op})"
        return f"the {op} node that gives {next(filter(None, self.outputs), '')!r}"

    def blocks(self) -> Iterator[Block]:
        yield from (value for value in self.attributes.values() if isinstance(value, Block))


@dataclass(eq=False)
class Block:
    """A graph, a subgraph, or the body of a function."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    """Each comes after those that it reads from."""
    initializers: dict[str, Any] = field(default_factory=dict)
    """Tensors."""
    captured: list[str] = field(default_factory=list)
    """The names that it takes from the scopes around it."""
    signatures: dict[str, Signature] = field(default_factory=dict)
    """Of its inputs and outputs."""

    def nodes_between(self, given: Collection[str], wanted: Collection[str]) -> list[Node]:
        """The nodes that it takes to get the values ``wanted`` from those ``given``."""
        needed, nodes = set(wanted), []
        for node in reversed(self.nodes):
            if any(name in needed and name not in given for name in node.outputs):
                nodes.append(node)
                needed.update(node.reads)
        return nodes[::-1]


Array = NDArray[Any]
