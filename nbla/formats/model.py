"""Everything that a model file can hold, to and from any of the formats."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO

from nbla.formats import (
    FormatError,
    Message,
    messages,
    protobuf,
)
from nbla.formats.states import StoredStates, states_from_message, states_to_message
from nbla.formats.stored import StoredParameter
from nbla.formats.suffixes import ARRAY_SUFFIXES, array_format

VERSION = "0.1"


@dataclass
class ModelContent:
    """The content of model files. Arrays are kept beside the message, whichever format they came in."""

    proto: Message = field(default_factory=messages.NNablaProtoBuf)
    """Networks, data sets, optimizers, monitors, executors and configuration."""
    parameters: dict[str, StoredParameter] = field(default_factory=dict)
    states: dict[str, StoredStates] = field(default_factory=dict)
    """Solver states, by the name of the optimizer."""
    attachments: dict[str, bytes] = field(default_factory=dict)
    """The ``.json`` members of an ``.nnp``, by name. The other formats have no place for them."""

    def add_parameters(self, parameters: Iterable[StoredParameter]) -> None:
        self.parameters.update((parameter.name, parameter) for parameter in parameters)

    def add_message(self, message: Message) -> None:
        """Take over an ``NNablaProtoBuf``, which loses its arrays."""
        for entry in message.parameter:
            name = entry.variable_name
            if not name:
                raise FormatError("a parameter has no variable_name")
            self.parameters[name] = StoredParameter(name, protobuf.get_array(entry, name), entry.need_grad)
        message.ClearField("parameter")
        for optimizer in message.optimizer:
            if optimizer.solver.states:
                self.states[optimizer.name] = states_from_message(optimizer)
                optimizer.solver.ClearField("states")
        self.proto.MergeFrom(message)

    def add_model(self, other: ModelContent) -> None:
        self.proto.MergeFrom(other.proto)
        self.parameters.update(other.parameters)

    def to_message(self) -> Message:
        """One ``NNablaProtoBuf`` with the parameters and the states in it."""
        protobuf.check_room(sum(parameter.values.size for parameter in self.parameters.values()))
        message = messages.NNablaProtoBuf()
        message.CopyFrom(self.proto)
        for name, values, need_grad in self.parameters.values():
            protobuf.set_array(message.parameter.add(variable_name=name, need_grad=need_grad), values, name)
        for optimizer in message.optimizer:
            if optimizer.name in self.states:
                states_to_message(optimizer, self.states[optimizer.name])
        if not message.ListFields():
            message.version = VERSION  # An empty file would pass for a damaged one.
        return message

    def read(self, stream: IO[bytes], suffix: str) -> None:
        """Add the content of a file in any format but ``.nnp``."""
        if suffix in ARRAY_SUFFIXES:
            self.add_parameters(array_format(suffix).read_parameters(stream))
        else:
            read = protobuf.read_binary if suffix == ".protobuf" else protobuf.read_text
            self.add_message(read(stream, messages.NNablaProtoBuf()))

    def write(self, stream: IO[bytes], suffix: str) -> None:
        """Write as much as the format holds, in any format but ``.nnp``."""
        if suffix in ARRAY_SUFFIXES:
            array_format(suffix).write_parameters(stream, list(self.parameters.values()))
        else:
            write = protobuf.write_binary if suffix == ".protobuf" else protobuf.write_text
            write(stream, self.to_message())
