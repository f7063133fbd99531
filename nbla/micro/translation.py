"""From a model's steps to its layers, with the caller's arrays at either end."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbla.micro.arrays import StridedArray, c_type
from nbla.micro.kernels import KERNELS, chains, movement
from nbla.micro.layers import LayerList
from nbla.micro.memory import WorkspacePlan, aligned
from nbla.micro.program import ProgramStep, StepGraph
from nbla.micro.quantization import Calibration

_LONGEST_NAME = 40  # C99 tells apart the first 63 characters of an identifier


class ModelInterface(NamedTuple):
    input_names: Sequence[str]
    output_names: Sequence[str]
    state: Mapping[int, int]
    """The position among the outputs that each state input, by its position, is fed from."""
    int8_inputs: bool


def identifier(name: str) -> str:
    """Only this much of a model's names ever reaches C. It may begin with a digit."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST_NAME]


def workspace_pointer(kind: str, offset: int) -> str:
    return f"({kind} *)(memory + {offset})"


class Translation:
    def __init__(
        self,
        graph: StepGraph,
        calibration: Calibration | None,
        interface: ModelInterface,
        plan: WorkspacePlan | None = None,
    ) -> None:
        """A ``plan`` that was made for an earlier translation says which layers are tiled."""
        stages = [stage for stage in plan.stages if stage.turns] if plan else []
        tiled = {number for stage in stages for number in stage.layers}
        rings = {number: rows for stage in stages for number, rows in stage.rings.items()}
        self.layers = LayerList(graph, calibration, tiled, rings)
        self.inputs: dict[str, StridedArray] = {}  # by their names in C
        self.outputs: dict[str, StridedArray] = {}
        self.state_bytes = 0
        """At the start of the workspace."""

        self._add_inputs(interface)
        for group in graph.groups:
            self._add_steps(group)
        for position, name in enumerate(interface.output_names):
            if position not in interface.state.values():
                self._add_output(name, graph.results[position])
        updates = [(self._next_state(graph.results[y]), graph.inputs[x]) for x, y in interface.state.items()]
        self.first_state_layer = len(self.layers.layers)
        """Those from here on overwrite the state, so they must run last."""
        for new, old in updates:
            layer = self.layers.new_layer("next_state")
            layer.needs_all_rows = True
            layer.copy(new, self.layers.arrays[old])

    def _port_name(self, kind: str, name: str) -> str:
        """Upper case alone does not tell two apart, since the header's macros have it."""
        taken = {port.upper() for port in (*self.inputs, *self.outputs)}
        stem = chosen = f"{kind}_{identifier(name)}".rstrip("_")
        for number in range(2, len(taken) + 2):
            if chosen.upper() in taken:
                chosen = f"{stem}_{number}"
        return chosen

    def _add_inputs(self, interface: ModelInterface) -> None:
        graph, calibration = self.layers.graph, self.layers.calibration
        for position, (name, value) in enumerate(zip(interface.input_names, graph.inputs, strict=True)):
            is_state, dtype = position in interface.state, graph.dtypes[value]
            is_int8 = interface.int8_inputs and dtype == "float32" and not is_state
            quantization = calibration.quantization(value) if calibration and is_int8 else None
            x = self.layers.arrays[value] = self.layers.new_array(
                graph.shapes[value], dtype, None, quantization
            )
            if is_state:
                x.buffer.address = workspace_pointer(c_type(dtype), self.state_bytes)
                self.state_bytes += aligned(x.buffer.bytes)
            else:
                x.buffer.address = self._port_name("input", name)
                self.inputs[x.buffer.address] = x

    def _add_steps(self, group: Sequence[ProgramStep]) -> None:
        layers, step = self.layers, group[0]
        results = [value for member in group for value in member.outputs]
        if not any(math.prod(layers.graph.shapes[value]) for value in results):
            for value in results:
                layers.result(value, exact=True)
        elif step.is_view:
            movement.view(layers, step)
        elif step.op in KERNELS:
            KERNELS[step.op](layers, step)
        else:
            chains.chain(layers, group)

    def _array_of(self, value: int) -> StridedArray:
        constant = self.layers.graph.constants.get(value)
        return self.layers.arrays[value] if constant is None else self.layers.constant(constant)

    def _add_output(self, name: str, value: int) -> None:
        """The last layer writes straight into the caller's array, if it has the right form."""
        y = result = self._array_of(value)
        is_plain = result.is_whole_buffer() and result.is_dense_in(range(result.ndim)) and result.unit is None
        if result.buffer.address or not is_plain:
            y = self.layers.new_array(result.shape, self.layers.graph.dtypes[value])
            self.layers.new_layer("copy" if result.unit is None else "dequantization").copy(result, y)
        y.buffer.address = self._port_name("output", name)
        self.outputs[y.buffer.address] = y

    def _next_state(self, value: int) -> StridedArray:
        """It must not be a view of an old state, which may be overwritten first."""
        result = self._array_of(value)
        is_outside = result.buffer.address and result.buffer.constant is None
        return self.layers.contiguous_copy(result) if is_outside else result
