"""A network whose names have been looked up, and from which a graph of variables is built."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from nbla._core import Topology, Variable, no_grad_setting
from nbla.formats import Message, blaming
from nbla.networks import BUFFER
from nbla.networks.batch import resolve_shape
from nbla.networks.dtypes import read_dtype
from nbla.networks.functions import Arguments, apply, require_arguments
from nbla.networks.repeats import declarations_of, unroll


class ResolvedNetwork:
    """An unrolled copy of a ``Network`` message, checked for names that are missing or used twice."""

    def __init__(self, network: Message) -> None:
        self.proto = unroll(network)
        self.variables: dict[str, Message] = {variable.name: variable for variable in self.proto.variable}
        self.stops: list[str] = []
        """Variables at which the network is to end."""
        self._shapes = {name: list(variable.shape.dim) for name, variable in self.variables.items()}
        self.connect(list(self.proto.function))
        for function in self.functions:
            require_arguments(function)

    def connect(self, functions: Sequence[Message]) -> None:
        """Make the network consist of ``functions``, with the inputs and outputs that they list now."""
        self.functions = functions
        self.topology = Topology(declarations_of(self.proto, functions))

    def parent(self, name: str) -> Message | None:
        """The function that computes a variable."""
        position = self.topology.parent(name)
        return None if position is None else self.functions[position]

    def outputs(self) -> list[str]:
        return self.topology.ends(self.stops)

    def leaves(self, given: Collection[str] = ()) -> list[str]:
        """What the outputs are computed from, if there are variables for those ``given`` already."""
        needed = self.topology.ancestors(self.outputs(), list(given))
        return [name for name in needed if name in given or self.topology.parent(name) is None]

    def inputs(self) -> list[str]:
        return [name for name in self.leaves() if self.variables[name].type == BUFFER]

    def build(
        self,
        parameters: Mapping[str, Variable],
        batch_size: int | None = None,
        given: dict[str, Variable] | None = None,
        before: Callable[[int], None] | None = None,
    ) -> dict[str, Variable]:
        """Build the graph, and return its variables by name.

        Args:
            batch_size: By default the network's own. Variables that are given overrule it. Under capture it
                may be a free size.
            given: Variables to use as they are. It gains the others as they are built.
            before: Called with the position of each function once its inputs exist.
        """
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        built = {} if given is None else given
        leaves, order = self.leaves(built), self.topology.order(self.outputs(), list(built))
        saved = max(self.proto.batch_size, 1)
        shapes = (
            zip(self._shapes[name], built[name].shape, strict=False) for name in leaves if name in built
        )
        sizes = (size for shape in shapes for declared, size in shape if declared < 0)
        batch_size = next(sizes, saved if batch_size is None else batch_size)
        for name in leaves:
            if name not in built:
                with blaming(f"variable {name!r}"):
                    built[name] = _leaf(self.variables[name], parameters, batch_size)
        for position in order:
            if before is not None:
                before(position)
            function = self.functions[position]
            inputs, output = [built[name] for name in function.input], self.variables[function.output[0]]
            with blaming(f"function {function.name!r}"):
                results = apply(function, inputs, Arguments(function), output.shape.dim, saved, batch_size)
            for name, result in zip(function.output, results, strict=True):
                built.setdefault(name, result.apply(name=name))
        return {name: built[name] for name in self.variables if name in built}


def _leaf(declared: Message, parameters: Mapping[str, Variable], batch_size: int) -> Variable:
    if declared.type == BUFFER:
        leaf = Variable(resolve_shape(declared.shape.dim, batch_size))
        read_dtype(declared, leaf)
    else:
        parameter = parameters[declared.name]
        leaf = parameter.get_unlinked_variable(False) if no_grad_setting.get() else parameter
    return leaf.apply(name=declared.name)
