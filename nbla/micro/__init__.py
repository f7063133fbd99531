"""Models as plain C, for microcontrollers. docs/microcontrollers.md describes the result."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla import deploy
from nbla.formats import atomic_write, find
from nbla.micro.memory import WorkspacePlan, plans
from nbla.micro.program import NotInCError, StepGraph
from nbla.micro.quantization import Calibration
from nbla.micro.source import SourceWriter
from nbla.micro.translation import ModelInterface, Translation, identifier

__all__ = ["CSource", "NotInCError", "save", "translate"]

_STANDARD_HEADERS = ("math", "stdint", "string")


class CSource(NamedTuple):
    """The two files of a model, and the memory that it needs."""

    code: str
    header: str
    constant_bytes: int
    """Of weights and tables, in flash."""
    code_bytes: int
    """An estimate for a Cortex-M4, without the C library."""
    workspace_bytes: int
    """Of RAM, with the state."""
    port_bytes: int
    """Of the inputs and outputs, which are the caller's."""


def _free_sizes(model: deploy.Model, batch_size: int | None, sizes: Mapping[str, int]) -> dict[str, int]:
    free = dict.fromkeys(size for x in model.inputs for size in x.shape if isinstance(size, str))
    for name in sizes:
        find(free, name, "free size")
    leading = [size for x in model.inputs for size in x.shape[:1] if isinstance(size, str)]
    if batch_size and not leading and not any(batch_size in x.shape for x in model.inputs):
        raise ValueError(f"the model's batch size is fixed, so it cannot be {batch_size}")
    batch = leading or (list(free) if list(free) == ["N"] else [])
    chosen = dict.fromkeys(batch, batch_size or 1) | dict(sizes)
    if missing := [name for name in free if name not in chosen]:
        raise ValueError(
            f"C source has fixed sizes, so give a number for each of {missing}, as in --size {missing[0]}=16"
        )
    return chosen


def _state_positions(model: deploy.Model, graph: StepGraph, state: Mapping[str, str]) -> dict[int, int]:
    inputs, outputs = (
        {port.name: k for k, port in enumerate(ports)} for ports in (model.inputs, model.outputs)
    )
    positions = {}
    for before, after in state.items():
        x, y = find(inputs, before, "input"), find(outputs, after, "output")
        old, new = (
            f"{graph.dtypes[value]} {graph.shapes[value]}" for value in (graph.inputs[x], graph.results[y])
        )
        if old != new:
            raise ValueError(f"the state {before!r} is {old}, but its next value {after!r} is {new}")
        positions[x] = y
    return positions


def _batches(
    graph: StepGraph, interface: ModelInterface, samples: Mapping[str, ArrayLike]
) -> Iterator[dict[int, NDArray[Any]]]:
    """The inputs of each run. Samples fill a batch in turn, and the last batch starts over at the first."""
    arrays = {}
    for position, (name, value) in enumerate(zip(interface.input_names, graph.inputs, strict=True)):
        if position in interface.state:
            continue
        array, shape = np.asarray(find(samples, name, "array of samples")), graph.shapes[value]
        if array.dtype.kind not in "biuf" or array.ndim == 0 or len(array) == 0:
            raise ValueError(
                f"the samples of {name!r} must be an array of numbers, with one or more on axis 0"
            )
        if shape and array.shape[1:] == shape[1:]:
            array = np.resize(array, (-(-len(array) // max(shape[0], 1)), *shape))
        if array.shape[1:] != shape:
            raise ValueError(
                f"the input {name!r} has the shape {shape}, so each sample must have that or {shape[1:]}, "
                f"got {array.shape[1:]}"
            )
        if not np.isfinite(array).all():
            raise ValueError(f"the samples of {name!r} must be finite")
        arrays[value] = np.require(array, graph.dtypes[value], ["C", "A"])
    counts = {len(array) for array in arrays.values()}
    if len(counts) > 1:
        raise ValueError(f"the inputs must have samples for equally many runs, got {sorted(counts)}")
    for run in range(max(counts, default=1)):
        yield {value: array[run, ...] for value, array in arrays.items()}


def _plan_within(translation: Translation, ram: int | None) -> WorkspacePlan:
    layers, split = translation.layers.layers, translation.first_state_layer
    needs = []
    for plan in plans(
        *([layer for layer in part if layer.written] for part in (layers[:split], layers[split:]))
    ):
        needs.append(translation.state_bytes + plan.bytes)
        if ram is None or needs[-1] <= ram:
            return plan
    raise ValueError(f"the model does not fit in {ram} bytes of RAM; the least that would do is {min(needs)}")


def translate(
    model: deploy.Model,
    name: str,
    *,
    batch_size: int | None = None,
    sizes: Mapping[str, int] | None = None,
    state: Mapping[str, str] | None = None,
    samples: Mapping[str, ArrayLike] | None = None,
    int8_inputs: bool = False,
    ram: int | None = None,
) -> CSource:
    """Write a compiled model as the text of ``NAME.c`` and ``NAME.h``.

    Args:
        batch_size: Of the inputs' first axes, where they are free. By default 1.
        sizes: A number for each other free size.
        state: For each input that is kept between runs, the output that is its next value.
        samples: Typical values of each input, along axis 0. With them the model is written in int8.
        int8_inputs: Float inputs are taken as int8 too, with scales that the header gives.
        ram: The most bytes that the workspace may have. Layers are tiled to meet it.

    Raises:
        NotInCError: The model has a function or a dtype that C lacks. It is a ``ValueError``.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]*", name) or name.lower() in _STANDARD_HEADERS:
        raise ValueError(
            f"{name!r} cannot name C source: use letters, digits, _, - and ., and no standard header's name"
        )
    if int8_inputs and samples is None:
        raise ValueError("int8 inputs need an int8 model, and so samples")
    graph = StepGraph(model._session, _free_sizes(model, batch_size, sizes or {}))
    positions = _state_positions(model, graph, state or {})
    names = ([port.name for port in ports] for ports in (model.inputs, model.outputs))
    interface = ModelInterface(next(names), next(names), positions, int8_inputs)
    calibration = None
    if samples is not None:
        carried = {graph.inputs[x]: graph.results[y] for x, y in positions.items()}
        calibration = Calibration(graph, _batches(graph, interface, samples), carried)

    translation = Translation(graph, calibration, interface)
    plan = _plan_within(translation, ram)
    if any(stage.turns for stage in plan.stages):
        translation = Translation(graph, calibration, interface, plan)
    writer = SourceWriter(("model_" if name[0].isdigit() else "") + identifier(name), translation, plan)
    return CSource(
        writer.code(f"{name}.h"),
        writer.header(),
        writer.constant_bytes,
        writer.code_bytes,
        writer.workspace_bytes,
        sum(port.buffer.bytes for port in writer.ports.values()),
    )


def save(path: str | os.PathLike[str], model: deploy.Model, **options: Any) -> CSource:
    """Write ``NAME.c`` at ``path``, and ``NAME.h`` beside it. The options are those of `translate`."""
    target = Path(path)
    if target.suffix != ".c":
        raise ValueError(f"the name of C source must end in .c, got '{target}'")
    source = translate(model, target.stem, **options)
    with atomic_write(target) as code, atomic_write(target.with_suffix(".h")) as header:
        code.write(source.code.encode())
        header.write(source.header.encode())
    return source
