"""Networks with a variable batch size.

A variable's shape has -1 on each axis that grows with the batch. So has a function's ``shape`` argument, as
far as nnabla 1.39 understands it: on one axis of a reshape, and on the first axis elsewhere. Any other size
is written out for the network's own ``batch_size``, and follows the -1 of the function's output.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nbla.formats import Message
from nbla.networks import BATCH
from nbla.networks.functions import Arguments

SOURCES = {"Constant", "Rand", "Randint", "Randn", "RandBinomial", "RandBeta", "RandGamma"}
TO_THE_END = 2**31 - 1  # As the stop of a slice.

Shape = Sequence[int]


def resolve_shape(shape: Shape, batch_size: int) -> list[int]:
    return [batch_size if size < 0 else size for size in shape]


def declare_growing(network: Message, built_for: int, axes: Mapping[str, Sequence[int]]) -> Message:
    """A copy of a network of plain sizes, in which ``axes`` of each variable grow with the batch."""
    result = type(network)()
    result.CopyFrom(network)
    ranks = {variable.name: len(variable.shape.dim) for variable in network.variable}
    for function in result.function:
        arguments, growing = Arguments(function), axes[function.output[0]]
        if growing and function.type in ("Slice", "TypedSlice"):
            stops, rank = arguments["stop"], ranks[function.output[0]]
            first = rank - len(stops)  # The bounds are those of the last axes.
            arguments["stop"] = [TO_THE_END if a in growing else stop for a, stop in enumerate(stops, first)]
        elif growing and function.type in (*SOURCES, "Broadcast", "Reshape"):
            shape = arguments["shape"]
            for axis in growing:
                understood = shape[axis] == built_for and (axis == 0 or function.type == "Reshape")
                shape[axis] = BATCH if understood else shape[axis] // built_for * network.batch_size
            arguments["shape"] = shape
    for variable in result.variable:
        for axis in axes[variable.name]:
            variable.shape.dim[axis] = BATCH
    return result
