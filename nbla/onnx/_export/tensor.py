"""The ONNX graph under construction. It is whatever its outputs depend on; all else is dropped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nbla.graph.polynomials import UNNAMED, Polynomial, unknowns_in

Shape: TypeAlias = tuple[Any, ...]
"""Each size is an int or a `Polynomial`, and so is any other number that a converter gets."""
Ints: TypeAlias = Sequence[Any]
Floats: TypeAlias = Sequence[float]
Operand: TypeAlias = "Tensor | float"


class Unsupported(Exception):
    """ONNX cannot express something; or only from ``opset`` on."""

    def __init__(self, reason: str, opset: int | None = None) -> None:
        super().__init__(reason)
        self.opset = opset


class NeedsFixedSize(Unsupported):
    def __init__(self, number: Polynomial) -> None:
        self.can_be_fixed = all(size.text != UNNAMED for size in unknowns_in(number))
        reason = f"it needs a fixed size in place of {number}"
        super().__init__(reason if self.can_be_fixed else "the size of its input depends on values")


class Arithmetic(Protocol):
    """What the operators of tensors and sizes ask of the builder."""

    opset: int

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor: ...

    def node(self, op_type: str, *inputs: Tensor | None, shaped: Ints | None = None) -> Tensor: ...

    def elementwise(self, op_type: str, *operands: Operand, **keywords: Any) -> Tensor: ...

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor: ...


class Branch(NamedTuple):
    """As an attribute of a node: the subgraph behind these tensors."""

    results: Sequence[Tensor]


@dataclass(eq=False)
class Node:
    op_type: str
    inputs: list[Tensor | None]
    attributes: dict[str, Any]
    origin: str
    """The function that it is a part of."""
    outputs: list[Tensor] = field(default_factory=list)
    problem: Unsupported | None = None
    """Set where the node only stands in for what could not be translated."""


@dataclass(eq=False)
class Tensor:
    """An input, a constant or a node's output. Its operators add nodes, and broadcast."""

    builder: Arithmetic
    dtype: np.dtype[Any]
    known_shape: Shape | None = None
    """None for some of the values within a converter."""
    node: Node | None = None
    value: NDArray[Any] | None = None
    name: str = ""
    """That of an input, or else a wish. Names are made unique when the model is written."""

    @property
    def shape(self) -> Shape:
        assert self.known_shape is not None
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def made_by(self, op_type: str) -> Tensor | None:
        """The first input of its node, if that is of this type."""
        return self.node.inputs[0] if self.node and self.node.op_type == op_type else None

    def __add__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("Add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("Sub", self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("Mul", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("Div", self, other)

    def __radd__(self, other: float) -> Tensor:
        return self + other

    def __rsub__(self, other: float) -> Tensor:
        return self.builder.elementwise("Sub", other, self)

    def __rmul__(self, other: float) -> Tensor:
        return self * other

    def __rtruediv__(self, other: float) -> Tensor:
        return self.builder.elementwise("Div", other, self)

    def __neg__(self) -> Tensor:
        return self.builder.elementwise("Neg", self)

    def __abs__(self) -> Tensor:
        return self.builder.elementwise("Abs", self)

    def __lt__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("Less", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("Greater", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("LessOrEqual", self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("GreaterOrEqual", self, other)

    def equals(self, other: Operand) -> Tensor:
        return self.builder.elementwise("Equal", self, other)

    def __and__(self, other: Tensor) -> Tensor:
        return self.builder.elementwise("And", self, other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.builder.elementwise("Or", self, other)

    def __invert__(self) -> Tensor:
        return self.builder.elementwise("Not", self)


def nodes_behind(outputs: Iterable[Tensor]) -> list[Node]:
    """Each node after those that it reads, without those that are only in branches."""
    finished: dict[Node, bool] = {}
    order = []
    pending = _sources(list(outputs))
    while pending:
        node = pending[-1]
        if node not in finished:
            finished[node] = False
            pending += [source for source in _sources(node.inputs) if source not in finished]
        elif not finished[pending.pop()]:
            finished[node] = True
            order.append(node)
    return order


def _sources(tensors: Sequence[Tensor | None]) -> list[Node]:
    return [x.node for x in reversed(tensors) if x and x.node]
