"""A network as objects that can be edited, and from which a graph of variables is built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from nbla._core import Variable, no_grad_setting
from nbla.formats import FormatError, Message
from nbla.networks import BUFFER, PARAMETER
from nbla.networks.batch import resolve_arguments, resolve_shape
from nbla.networks.dtypes import read_dtype
from nbla.networks.functions import apply, require_arguments
from nbla.networks.repeats import unroll


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Put ``culprit`` in front of the message of an error in the block."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{culprit}: {error}") from error.__cause__
    except RuntimeError as error:
        raise RuntimeError(f"{culprit}: {error}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"{culprit}: {error}") from error


class Value:
    """A variable of a draft."""

    def __init__(self, proto: Message) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.variable: Variable | None = None
        """What stands for it in the graph. One that is set beforehand is used as it is."""
        self.parent: Node | None = None
        self.referrers: dict[str, Node] = {}
        """The functions that read it."""
        self.stop = False
        """Whether the network ends here."""
        self.need_grad: bool | None = None
        """For a parameter, a setting that replaces its own."""
        self.batch_axes = [axis for axis, size in enumerate(proto.shape.dim) if size < 0]

    @property
    def num_referrers(self) -> int:
        return len(self.referrers)

    def rewire_on(self, source: Value) -> None:
        """Make the functions that read this value read ``source`` instead."""
        for node in self.referrers.values():
            node.inputs = [source if value is self else value for value in node.inputs]
        source.referrers.update(self.referrers)
        self.referrers = {}


class Node:
    """A function of a draft. Its arguments are in ``proto``, where they can be changed."""

    def __init__(self, proto: Message, inputs: list[Value], outputs: list[Value]) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.inputs, self.outputs = inputs, outputs
        self.disabled = False
        for value in inputs:
            value.referrers[self.name] = self
        for value in outputs:
            if value.parent is not None or value.proto.type == PARAMETER:
                raise FormatError(f"{self.name!r} writes {value.name!r}, which already has a source")
            value.parent = self

    def disable(self) -> None:
        """Take the function out. Outputs that are read further on become inputs of the network."""
        self.disabled = True
        for value in self.inputs:
            value.referrers.pop(self.name, None)
        for value in self.outputs:
            value.parent = None


def _sources(node: Node) -> list[Node]:
    return [value.parent for value in node.inputs if value.parent is not None and value.variable is None]


def _in_order(last: Iterable[Node]) -> list[Node]:
    """``last`` and all that they depend on, each after its sources."""
    finished: dict[Node, bool] = {}
    order = []
    pending = list(last)[::-1]
    while pending:
        node = pending[-1]
        if node not in finished:
            finished[node] = False
            for source in reversed(_sources(node)):
                if finished.get(source) is False:
                    raise FormatError(f"the function {source.name!r} depends on its own output")
                pending.append(source)
        elif not finished[pending.pop()]:
            finished[node] = True
            order.append(node)
    return order


class Draft:
    """An unrolled copy of a ``Network`` message, checked for names that are missing or used twice."""

    def __init__(self, network: Message) -> None:
        self.proto = unroll(network)
        self.values: dict[str, Value] = {}
        self.nodes: dict[str, Node] = {}
        for variable in self.proto.variable:
            if variable.name in self.values:
                raise FormatError(f"the variable {variable.name!r} is declared twice")
            if variable.type not in (BUFFER, PARAMETER):
                raise FormatError(
                    f"the variable {variable.name!r} must have the type {BUFFER!r} or {PARAMETER!r}, "
                    f"got {variable.type!r}"
                )
            self.values[variable.name] = Value(variable)
        for index, function in enumerate(self.proto.function):
            if not function.name or function.name in self.nodes:
                function.name = f"{function.name or function.type}#{index}"
            if not function.output:
                raise FormatError(f"the function {function.name!r} has no output")
            require_arguments(function)
            inputs, outputs = self._find(function, function.input), self._find(function, function.output)
            self.nodes[function.name] = Node(function, inputs, outputs)
        _in_order(self.nodes.values())

    def _find(self, function: Message, names: Iterable[str]) -> list[Value]:
        try:
            return [self.values[name] for name in names]
        except KeyError as error:
            raise FormatError(f"the function {function.name!r} uses {error}, which is not declared") from None

    def outputs(self) -> list[Value]:
        """Where the network ends: at each stop, and at the unread values that come after no stop."""
        beyond: set[Node] = set()
        for node in _in_order(node for node in self.nodes.values() if not node.disabled):
            if any(value.stop or value.parent in beyond for value in node.inputs):
                beyond.add(node)
        return [
            value
            for value in self.values.values()
            if value.stop or not (value.referrers or value.parent is None or value.parent in beyond)
        ]

    def needed(self) -> tuple[list[Node], list[Value]]:
        """The functions behind the outputs in an order to build them in, and the values to start from."""
        outputs = self.outputs()
        nodes = _in_order(value.parent for value in outputs if value.parent and value.variable is None)
        read = {*outputs, *(value for node in nodes for value in node.inputs)}
        leaves = [
            v for v in self.values.values() if v in read and (v.parent is None or v.variable is not None)
        ]
        return nodes, leaves

    def inputs(self) -> list[Value]:
        return [value for value in self.needed()[1] if value.proto.type == BUFFER]

    def build(
        self,
        parameters: Mapping[str, Variable],
        batch_size: int | None = None,
        before: Callable[[Node], None] | None = None,
    ) -> dict[str, Variable]:
        """Build the graph, and return its variables by name. A draft can be built once.

        Args:
            batch_size: By default the network's own. Variables that were set beforehand overrule it.
                Under capture it may be a free size.
            before: Called for each function once its inputs exist.
        """
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        nodes, leaves = self.needed()
        given = [(value.variable.shape, value.batch_axes) for value in leaves if value.variable is not None]
        saved = max(self.proto.batch_size, 1)
        sizes = (shape[axis] for shape, axes in given for axis in axes if axis < len(shape))
        batch_size = next(sizes, saved if batch_size is None else batch_size)
        for value in leaves:
            if value.variable is None:
                with blaming(f"variable {value.name!r}"):
                    value.variable = _leaf(value, parameters, batch_size)
        for node in nodes:
            if before is not None:
                before(node)
            inputs = [value.variable for value in node.inputs if value.variable is not None]
            with blaming(f"function {node.name!r}"):
                arguments = resolve_arguments(node.proto, node.outputs[0].proto.shape.dim, saved, batch_size)
                results = apply(node.proto, inputs, arguments)
            for value, result in zip(node.outputs, results, strict=True):
                value.variable = value.variable or result.apply(name=value.name)
        return {name: value.variable for name, value in self.values.items() if value.variable is not None}


def _leaf(value: Value, parameters: Mapping[str, Variable], batch_size: int) -> Variable:
    if value.proto.type == BUFFER:
        leaf = Variable(resolve_shape(value.proto.shape.dim, batch_size)).apply(name=value.name)
        read_dtype(value.proto, leaf)
        return leaf
    parameter = parameters[value.name].apply(name=value.name)
    need_grad = False if no_grad_setting.get() else value.need_grad
    if need_grad is None:
        return parameter
    return parameter.get_unlinked_variable(need_grad).apply(name=value.name)
