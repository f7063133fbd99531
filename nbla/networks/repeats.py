"""``Network`` messages as the core's declarations, and back with their loops unrolled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from nbla import _core
from nbla.formats import Message
from nbla.networks.functions import set_arguments


def _declaration(source: int, entry: Message) -> dict[str, Any]:
    common = {"name": entry.name, "type": entry.type, "loops": entry.repeat_id, "bytes": entry.ByteSize()}
    return common | {"source": source, "inputs": (), "outputs": (), "controlled_loop": ""}


def _function_declaration(source: int, function: Message) -> dict[str, Any]:
    control = function.repeat_param if function.type.startswith("Repeat") else function.recurrent_param
    ends = {"inputs": function.input, "outputs": function.output, "controlled_loop": control.repeat_id}
    return _declaration(source, function) | ends


def declarations_of(network: Message, functions: Iterable[Message]) -> dict[str, Any]:
    return {
        "rounds": {info.id: info.times for info in network.repeat_info},
        "variables": [_declaration(*entry) for entry in enumerate(network.variable)],
        "functions": [_function_declaration(*entry) for entry in enumerate(functions)],
    }


def _add_copy(entries: Message, entry: Message, name: str) -> Message:
    copy = entries.add()
    copy.CopyFrom(entry)
    copy.ClearField("repeat_id")
    copy.name = name
    return copy


def unroll(network: Message) -> Message:
    """A copy of ``network`` without loops."""
    copies = _core.unrolled(declarations_of(network, network.function))
    plain = type(network)(name=network.name, batch_size=network.batch_size)
    for copy in copies["variables"]:
        _add_copy(plain.variable, network.variable[copy["source"]], copy["name"])
    for copy in copies["functions"]:
        source = network.function[copy["source"]]
        function = _add_copy(plain.function, source, copy["name"])
        function.type, function.input[:], function.output[:] = copy["type"], copy["inputs"], copy["outputs"]
        function.ClearField("repeat_param")
        function.ClearField("recurrent_param")
        if source.type in ("RecurrentInput", "RecurrentOutput"):
            set_arguments(function, {"axis": source.recurrent_param.axis})
    return plain


def for_every_round(entries: Sequence[Message], network: Message) -> list[Message]:
    """A section's list of parameters, in which one that is inside a loop is listed for each round."""
    listed = [entry.variable_name for entry in entries]
    copies = _core.names_in_every_round(declarations_of(network, ()), listed)
    return [
        type(entry)(variable_name=name, learning_rate_multiplier=entry.learning_rate_multiplier)
        for entry, names in zip(entries, copies, strict=True)
        for name in names
    ]


def expand_loops(proto: Message) -> None:
    """Unroll each network of a model, and list the parameters of its sections for each round."""
    for network in (network for network in proto.network if network.repeat_info):
        for section in (*proto.optimizer, *proto.executor):
            if section.network_name == network.name:
                entries = for_every_round(section.parameter_variable, network)
                section.ClearField("parameter_variable")
                section.parameter_variable.extend(entries)
        network.CopyFrom(unroll(network))
