"""The variables and functions of a network as the callbacks of `NnpNetworkPass` see and change them."""

from __future__ import annotations

from nbla._core import Variable
from nbla.formats import Message
from nbla.networks.resolved import ResolvedNetwork


class EditableVariable:
    def __init__(self, proto: Message, built: dict[str, Variable]) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.parent: EditableFunction | None = None
        self.referrers: dict[str, EditableFunction] = {}
        """The functions that read it."""
        self.stop = False
        """Whether the network ends here."""
        self.need_grad: bool | None = None
        """For a parameter, a setting that replaces its own."""
        self._built = built

    @property
    def variable(self) -> Variable | None:
        """What stands for it in the graph. One that is set beforehand is used as it is."""
        return self._built.get(self.name)

    @variable.setter
    def variable(self, variable: Variable | None) -> None:
        self._built.pop(self.name, None)
        if variable is not None:
            self._built[self.name] = variable

    @property
    def num_referrers(self) -> int:
        return len(self.referrers)

    def rewire_on(self, source: EditableVariable) -> None:
        """Make the functions that read this variable read ``source`` instead."""
        for function in self.referrers.values():
            function.inputs = [source if x is self else x for x in function.inputs]
        source.referrers.update(self.referrers)
        self.referrers = {}


class EditableFunction:
    """Its arguments are in ``proto``, where they can be changed."""

    def __init__(self, proto: Message, variables: dict[str, EditableVariable]) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.inputs, self.outputs = (
            [variables[name] for name in names] for names in (proto.input, proto.output)
        )
        self.disabled = False
        for x in self.inputs:
            x.referrers[self.name] = self
        for y in self.outputs:
            y.parent = self

    def disable(self) -> None:
        """Take the function out. Outputs that are read further on become inputs of the network."""
        self.disabled = True
        for x in self.inputs:
            x.referrers.pop(self.name, None)
        for y in self.outputs:
            y.parent = None

    def updated_proto(self) -> Message:
        self.proto.input[:], self.proto.output[:] = (
            [x.name for x in self.inputs],
            [y.name for y in self.outputs],
        )
        return self.proto


class EditableNetwork:
    def __init__(self, network: ResolvedNetwork) -> None:
        self.network = network
        self.built: dict[str, Variable] = {}
        self.variables = {name: EditableVariable(v, self.built) for name, v in network.variables.items()}
        self.functions = {f.name: EditableFunction(f, self.variables) for f in network.functions}

    def commit(self) -> list[EditableFunction]:
        """Pass the changes on to the network, and give the functions that it has now."""
        for name, variable in self.variables.items():
            variable.proto.name = name
        kept = [function for function in self.functions.values() if not function.disabled]
        self.network.connect([function.updated_proto() for function in kept])
        self.network.stops = [name for name, variable in self.variables.items() if variable.stop]
        return kept
