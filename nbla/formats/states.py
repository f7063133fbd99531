"""Solver states to and from .h5 and .protobuf files.

In HDF5 each parameter is a group, with a dataset for each array and one for the step count ``t``.
In protobuf the file is an ``Optimizer`` message, with the states in its solver.
"""

from __future__ import annotations

from typing import IO, Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from nbla.formats import FormatError, Message

SUFFIXES = (".h5", ".protobuf")


class StoredState(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    t: int


StoredStates: TypeAlias = dict[str, StoredState]
"""By the name of the parameter."""


def states_from_message(optimizer: Message) -> StoredStates:
    from nbla.formats.protobuf import get_array

    return {
        name: StoredState(
            {key: get_array(array, f"{name}/{key}") for key, array in state.state_parameter.items()}, state.t
        )
        for name, state in sorted(optimizer.solver.states.items())
    }


def states_to_message(optimizer: Message, states: StoredStates) -> None:
    from nbla.formats.protobuf import check_room, set_array

    check_room(sum(values.size for state in states.values() for values in state.arrays.values()))
    optimizer.solver.SetInParent()
    optimizer.solver.states.clear()
    for name, (arrays, t) in states.items():
        state = optimizer.solver.states[name]
        state.t = t
        for key, values in arrays.items():
            set_array(state.state_parameter[key], values, f"{name}/{key}")


def _read_h5(stream: IO[bytes]) -> StoredStates:
    from nbla.formats.h5 import open_datasets, read_array

    groups: dict[str, dict[str, NDArray[Any]]] = {}
    with open_datasets(stream) as datasets:
        for path, dataset in datasets.items():
            name, _, key = path.rpartition("/")
            groups.setdefault(name, {})[key] = read_array(dataset)
    states = {}
    for name, arrays in groups.items():
        t = arrays.pop("t", None)
        if t is None or t.shape != () or not 0 <= t < 2**32:
            raise FormatError(f"it is not a file of solver states: {name!r} has no step count t")
        states[name] = StoredState(arrays, int(t))
    return states


def _write_h5(stream: IO[bytes], states: StoredStates) -> None:
    from nbla.formats.h5 import create_dataset, new_file

    with new_file(stream) as file:
        for index, (name, (arrays, t)) in enumerate(states.items()):
            create_dataset(file, f"{name}/t", t).parent.attrs["index"] = index
            for position, (key, values) in enumerate(arrays.items()):
                create_dataset(file, f"{name}/{key}", values).attrs["index"] = position


def read_states(stream: IO[bytes], suffix: str) -> StoredStates:
    if suffix == ".h5":
        return _read_h5(stream)
    from nbla.formats import messages
    from nbla.formats.protobuf import read_binary

    optimizer = read_binary(stream, messages.Optimizer())
    if not optimizer.HasField("solver"):
        raise FormatError("it is not a file of solver states")
    return states_from_message(optimizer)


def write_states(stream: IO[bytes], suffix: str, states: StoredStates) -> None:
    if suffix == ".h5":
        _write_h5(stream, states)
        return
    from nbla.formats import messages
    from nbla.formats.protobuf import write_binary

    optimizer = messages.Optimizer()
    states_to_message(optimizer, states)
    write_binary(stream, optimizer)
