"""Networks with a variable batch size.

A variable's shape has -1 on each axis that grows with the batch. So has a function's ``shape`` argument, as
far as nnabla 1.39 understands it: on one axis of a reshape, and on the first axis elsewhere. Any other size
is written out for the network's own ``batch_size``, and follows the -1 of the function's output.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from nbla._core import Variable
from nbla.formats import Message
from nbla.graph.auto_forward import auto_forward
from nbla.networks import BATCH, BUFFER
from nbla.networks.functions import Arguments, apply

_SOURCES = {"Constant", "Rand", "Randint", "Randn", "RandBinomial", "RandBeta", "RandGamma"}
_TO_THE_END = 2**31 - 1  # As the stop of a slice.

Shape = Sequence[int]


def resolve_shape(shape: Shape, batch_size: int) -> list[int]:
    return [batch_size if size < 0 else size for size in shape]


def resolve_arguments(function: Message, output: Shape, saved: int, batch_size: int) -> dict[str, Any]:
    """A function's arguments for ``batch_size``.

    Args:
        output: The declared shape of its first output.
        saved: The batch size of its network.
    """
    arguments = dict(Arguments(function))
    growing = [axis for axis, size in enumerate(output) if size < 0]
    if function.type == "Reshape":
        shape = arguments["shape"]
        if shape.count(BATCH) > 1:  # The batch size, and then a size to infer.
            shape[shape.index(BATCH)] = batch_size
        elif BATCH not in shape and len(growing) == 1 and len(shape) == len(output):
            shape[growing[0]] = -1
    elif function.type in _SOURCES or function.type == "Broadcast":
        arguments["shape"] = [
            size // saved * batch_size if axis in growing and size > 0 and size % saved == 0 else resolved
            for axis, (size, resolved) in enumerate(
                zip(arguments["shape"], resolve_shape(arguments["shape"], batch_size), strict=True)
            )
        ]
    elif function.type == "Slice" and len(arguments["stop"]) == len(output):
        for axis, bounds in enumerate(
            zip(arguments["start"], arguments["stop"], arguments["step"], strict=False)
        ):
            if axis in growing and bounds == (0, saved, 1):  # How 1.39 writes x[:, ...].
                arguments["stop"][axis] = _TO_THE_END
    return arguments


def _reshaped_axis(before: Shape, axis: int, after: Shape, batch_size: int, taken: Sequence[int]) -> int:
    """The axis of ``after`` that the growing ``axis`` of ``before`` ends up in, if not a ``taken`` one."""
    start, stop = math.prod(before[:axis]), math.prod(before[: axis + 1])
    touching = [
        index
        for index, size in enumerate(after)
        if size % batch_size == 0
        and math.prod(after[:index]) <= stop
        and start <= math.prod(after[: index + 1])
    ]
    if batch_size > 1:  # Then axes that only border on it are out of the question.
        touching = [i for i in touching if math.prod(after[:i]) < stop and start < math.prod(after[: i + 1])]
    else:  # Then nothing shows that two of them were merged.
        touching = [i for i in touching if i not in taken]
    if not touching:
        raise ValueError(f"a reshape from {before} to {after} mixes the samples")
    return min(touching, key=lambda index: after[index] != batch_size)


class _Trial:
    """Builds a network for another batch size, to find the axes that grow and to prove that they can."""

    def __init__(self, network: Message, built_for: int, grow_constants: bool) -> None:
        self.network = type(network)()
        self.network.CopyFrom(network)
        self.built_for, self.other = built_for, built_for + 1
        self.grow_constants = grow_constants
        self.declared = {variable.name: variable.shape.dim for variable in self.network.variable}
        self.shapes = {name: list(shape) for name, shape in self.declared.items()}

    def growing(self, name: str) -> list[int]:
        return [axis for axis, size in enumerate(self.declared[name]) if size == BATCH]

    def free_arguments(self, function: Message) -> None:
        """Make the sizes in a function's arguments follow the batch size."""
        arguments, output = Arguments(function), function.output[0]
        axes = self.growing(function.input[0]) if function.input else []
        before = self.shapes[function.input[0]] if function.input else []
        after = self.shapes[output]
        if function.type in ("GatherNd", "ScatterNd") and not self.growing(function.input[1]):
            indexed = function.input[0] if function.type == "GatherNd" else function.input[-1]
            if any(axis < self.shapes[function.input[1]][0] for axis in self.growing(indexed)):
                raise ValueError("a fixed list of indices picks from the batch")  # As in x[:, 0] = 1.
        if function.type == "Slice":
            stops = arguments["stop"]
            first = len(before) - len(stops)  # The bounds are those of the last axes.
            for axis in (axis for axis in axes if axis >= first):
                if after[axis] == before[axis] and arguments["step"][axis - first] == 1:
                    stops[axis - first] = _TO_THE_END
                elif after[axis] > 1:
                    raise ValueError("a slice takes a part of the batch")
            arguments["stop"] = stops
            return
        if function.type == "Reshape":
            sources, axes = axes, []
            for axis in sources:
                axes.append(_reshaped_axis(before, axis, after, self.built_for, axes))
        elif function.type in _SOURCES or function.type == "Broadcast":
            axes = [axis + len(after) - len(before) for axis in axes]
            if not axes and self.grow_constants and after[:1] == [self.built_for]:
                axes = [0]
        else:
            return
        shape = list(after)
        for axis in axes:
            self.declared[output][axis] = BATCH
            understood = after[axis] == self.built_for and (axis == 0 or function.type == "Reshape")
            shape[axis] = BATCH if understood else after[axis] // self.built_for * self.network.batch_size
        arguments["shape"] = shape

    def run(self, batch_axes: Mapping[str, int]) -> Message:
        for name, axis in batch_axes.items():
            self.declared[name][axis] = BATCH
        values = {name: Variable(resolve_shape(shape, self.other)) for name, shape in self.declared.items()}
        for function in self.network.function:
            self.free_arguments(function)
            shape = self.declared[function.output[0]]
            arguments = resolve_arguments(function, shape, self.network.batch_size, self.other)
            outputs = apply(function, [values[name] for name in function.input], arguments)
            for name, output in zip(function.output, outputs, strict=True):
                values[name] = output
                sizes = zip(self.shapes[name], output.shape, strict=True)
                self.declared[name][:] = [size if size == other else BATCH for size, other in sizes]
        return self.network


def free_axes(network: Message, built_for: int, axes: Mapping[str, int]) -> Message | None:
    """As `free_batch_size`, given the batch axis of each input that has one, and the size that it has now."""
    for grow_constants in (True, False) if axes and built_for > 0 else ():
        try:
            with auto_forward(False):
                return _Trial(network, built_for, grow_constants).run(axes)
        except (RuntimeError, ValueError, IndexError):
            continue
    return None


def free_batch_size(network: Message) -> Message | None:
    """A copy of ``network`` with a variable batch size, or None if it works for one size alone.

    ``network`` has no loops, and lists each function after those that it depends on.
    """
    computed = {name for function in network.function for name in function.output}
    inputs = {
        v.name: list(v.shape.dim) for v in network.variable if v.type == BUFFER and v.name not in computed
    }
    inputs = {name: shape for name, shape in inputs.items() if shape}
    if not inputs:
        return None
    size = network.batch_size
    if not any(size in shape[: None if size > 1 else 1] for shape in inputs.values()):
        size = next(iter(inputs.values()))[0]
    leading = {name: 0 for name, shape in inputs.items() if shape[0] == size}
    # Sequences and recurrent states have the batch further in.
    inner = {name: shape.index(size) for name, shape in inputs.items() if size in shape}
    return free_axes(network, size, leading) or free_axes(network, size, inner)
