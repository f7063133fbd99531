"""Unrolling the loops of a network.

A variable or function with ``repeat_id: "r"`` exists once for each round of the loop ``r``. Its name gains
``_r[0]``, ``_r[1]``, ..., or has ``{r}`` replaced by ``[0]``, ``[1]``, ... Five types of function lead
into a loop, from round to round, and out of it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from nbla.formats import FormatError, Message
from nbla.networks.functions import set_arguments

MAX_NESTING = 8
MAX_ENTRIES = 1_000_000
"""Variables and functions of one network, once it is unrolled."""
MAX_BYTES = 256 * 2**20
"""The size of its message, likewise."""

_REPLACEMENTS = {
    "RepeatStart": "Identity",  # Inputs: the value for the first round, and the one from the round before.
    "Delay": "Identity",  # The same, in the other order.
    "RepeatEnd": "Identity",  # The value of the last round.
    "RecurrentInput": "Split",  # One slice for each round.
    "RecurrentOutput": "Stack",  # The values of all rounds.
}
_ONCE_PER_LOOP = ("RepeatEnd", "RecurrentInput", "RecurrentOutput")

Rounds = dict[str, int]
"""The current round of each enclosing loop."""


def _loop_of(function: Message) -> str | None:
    """The loop that a function controls."""
    if function.type not in _REPLACEMENTS:
        return None
    control = function.repeat_param if function.type.startswith("Repeat") else function.recurrent_param
    return str(control.repeat_id)


def _numbered(name: str, loops: Sequence[str], rounds: Rounds) -> str:
    numbered = name
    for loop in loops:
        if loop not in rounds:
            raise FormatError(f"{name!r} is used outside its loop {loop!r}")
        mark, index = f"{{{loop}}}", f"[{rounds[loop]}]"
        numbered = numbered.replace(mark, index) if mark in numbered else f"{numbered}_{loop}{index}"
    return numbered


class _Unroller:
    def __init__(self, network: Message) -> None:
        self.times = {info.id: info.times for info in network.repeat_info}
        self.loops = {variable.name: list(variable.repeat_id) for variable in network.variable}
        self._check_size(network)

    def _check_size(self, network: Message) -> None:
        entries = size = 0
        controls = [*(None for _ in network.variable), *map(_loop_of, network.function)]
        for entry, control in zip([*network.variable, *network.function], controls, strict=True):
            loops = {*entry.repeat_id, *([] if control is None else [control])}
            if len(entry.repeat_id) > MAX_NESTING:
                raise FormatError(f"{entry.name!r} is in more than {MAX_NESTING} loops, which is the limit")
            if len(set(entry.repeat_id)) < len(entry.repeat_id):
                raise FormatError(f"{entry.name!r} lists a repeat_id twice")
            for loop in loops:
                if self.times.get(loop, 0) < 1:
                    raise FormatError(f"{entry.name!r} needs a repeat_info for {loop!r}, with times above 0")
            copies = math.prod(self.times[loop] for loop in loops)
            entries += copies
            size += copies * entry.ByteSize()
        if entries > MAX_ENTRIES or size > MAX_BYTES:
            raise FormatError(
                f"its repeats make {entries} variables and functions of {size} bytes; "
                f"the limits are {MAX_ENTRIES} and {MAX_BYTES}"
            )

    def copies(self, entry: Message, loops: Sequence[str], into: Message) -> Iterator[tuple[Message, Rounds]]:
        """Add ``entry`` to a list once for each round of ``loops``."""
        for indices in itertools.product(*(range(self.times[loop]) for loop in loops)):
            rounds = dict(zip(loops, indices, strict=True))
            copy = into.add()
            copy.CopyFrom(entry)
            copy.ClearField("repeat_id")
            copy.name = _numbered(entry.name, loops, rounds)
            yield copy, rounds

    def names(self, variables: Sequence[str], *rounds: Rounds) -> list[str]:
        return [_numbered(name, self.loops.get(name, ()), each) for each in rounds for name in variables]

    def connect(self, function: Message, rounds: Rounds) -> None:
        """Turn the copy of a function for ``rounds`` into an ordinary function."""
        kind, loop = function.type, _loop_of(function)
        inputs, reads, writes = list(function.input), [rounds], [rounds]
        if kind in _ONCE_PER_LOOP and loop is not None:
            every = [rounds | {loop: index} for index in range(self.times[loop])]
            if kind == "RecurrentInput":
                writes = every
            else:
                reads = every if kind == "RecurrentOutput" else every[-1:]
        elif loop is not None:
            if len(inputs) != 2 or loop not in rounds:
                raise FormatError(f"the {kind} {function.name!r} needs two inputs and the repeat_id {loop!r}")
            first, later = inputs if kind == "RepeatStart" else reversed(inputs)
            inputs, reads = (
                ([later], [rounds | {loop: rounds[loop] - 1}]) if rounds[loop] else ([first], reads)
            )
        function.input[:] = self.names(inputs, *reads)
        function.output[:] = self.names(function.output, *writes)
        function.type = _REPLACEMENTS.get(kind, kind)
        if kind.startswith("Recurrent") and loop is not None:
            set_arguments(function, {"axis": function.recurrent_param.axis})
        function.ClearField("repeat_param")
        function.ClearField("recurrent_param")


def unroll(network: Message) -> Message:
    """A copy of ``network`` without loops."""
    unroller = _Unroller(network)
    plain = type(network)(name=network.name, batch_size=network.batch_size)
    for variable in network.variable:
        for _ in unroller.copies(variable, variable.repeat_id, plain.variable):
            pass
    for function in network.function:
        own = _loop_of(function) if function.type in _ONCE_PER_LOOP else None
        loops = [loop for loop in function.repeat_id if loop != own]
        for copy, rounds in unroller.copies(function, loops, plain.function):
            unroller.connect(copy, rounds)
    return plain
