"""Executors that name a network's inputs and outputs in a dictionary, as in ``"output": {"score": y}``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nbla.formats import Message
from nbla.networks.sections import Description


def apply_names(
    network: Message, executors: Sequence[Description], name_of: Callable[[Any], str]
) -> list[Description]:
    """Rename variables of ``network`` as its ``executors`` ask, and return those with lists of the new names.

    Args:
        name_of: The present name of a dictionary's value, or "" if the key already is one.
    """
    new_names: dict[str, str] = {}

    def columns(listed: Any) -> list[tuple[str, str]]:
        """The name of each column, with the present name of its variable."""
        if not isinstance(listed, Mapping):
            return [(name, name) for name in ([listed] if isinstance(listed, str) else listed)]
        pairs = [(key, name_of(variable) or key) for key, variable in listed.items()]
        for column, name in pairs:
            new_names.setdefault(name, column)  # Of two executors that disagree, the first names it.
        return pairs

    keys = ("data", "output", "generator_variables")
    lists = [{key: columns(e[key]) for key in keys if e.get(key) is not None} for e in executors]
    _rename(network, new_names)
    results: list[Description] = []
    for executor, listed in zip(executors, lists, strict=True):
        result: dict[str, Any] = dict(executor, remp={})
        remapped = executor.get("remp", {})
        for key, pairs in listed.items():
            result[key] = [new_names.get(name, name) for _, name in pairs]
            for column, name in pairs:
                result["remp"][new_names.get(name, name)] = remapped.get(column, column)
        result["remp"] = {**remapped, **result["remp"]}
        results.append(result)
    return results


def _rename(network: Message, new_names: Mapping[str, str]) -> None:
    taken = {variable.name for variable in network.variable}.difference(new_names)
    for name in new_names.values():
        if name in taken:
            raise ValueError(f"two variables of the network {network.name!r} would be named {name!r}")
        taken.add(name)
    for variable in network.variable:
        variable.name = new_names.get(variable.name, variable.name)
    for function in network.function:
        function.input[:] = [new_names.get(name, name) for name in function.input]
        function.output[:] = [new_names.get(name, name) for name in function.output]
