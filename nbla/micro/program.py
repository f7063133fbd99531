"""A model's steps at fixed sizes, after the planner's folding and fusion."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from nbla import _core

ABSENT = -1
"""The value of an optional input that was not given."""
_NEUTRAL = {"ConvForward": 0, "MaxPooling": -math.inf}  # the padding that each op has of its own


class NotInCError(ValueError):
    """The model has a function or a dtype that cannot be written as C."""


@dataclass(eq=False)
class ProgramStep:
    """A kernel or a view. Its inputs and outputs are the numbers of values."""

    op: str
    owner: str
    """The function of the model that it is a part of."""
    arguments: dict[str, Any]
    inputs: list[int]
    outputs: list[int]
    number: int = -1
    is_view: bool = False
    # In int8, a sum takes over the scaling that follows it, and a product the clamp.
    factor: float = 1.0
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def refusal(self, reason: str = "") -> NotInCError:
        return NotInCError(f"{self.owner} cannot be written as C{reason and ' '}{reason}")


class StepGraph:
    def __init__(self, session: _core.ModelSession, sizes: Mapping[str, int]) -> None:
        self.core = _core.FixedProgram(session, dict(sizes))
        self.inputs, self.results = self.core.ports()
        values = self.core.values()
        self.shapes = [shape for shape, _, _ in values]
        self.dtypes = [dtype for _, dtype, _ in values]
        steps = [
            ProgramStep(*fields, number=number, is_view=self.core.is_view(number))
            for number, fields in enumerate(self.core.steps())
        ]
        self.groups = [[steps[number] for number in group] for group in self.core.fused_steps()]
        """In the order in which they run. The steps of a group are one loop."""
        self._find_readers()
        constants = [value for value in {*self.readers, *self.results} - {ABSENT} if values[value][2]]
        self.constants = dict(zip(constants, self.evaluate({}, constants), strict=True))
        known = {ABSENT, *self.inputs, *constants, *(value for step in steps for value in step.outputs)}
        for step in steps:
            if not known.issuperset(step.inputs):  # It reads a random key.
                raise step.refusal()
        self._fold_padding()

    @property
    def steps(self) -> list[ProgramStep]:
        return [step for group in self.groups for step in group]

    def evaluate(self, given: Mapping[int, NDArray[Any]], wanted: Sequence[int]) -> list[NDArray[Any]]:
        """Runs nbla's own kernels, from the ``given`` values on."""
        return self.core.evaluate(list(given), list(given.values()), list(wanted))

    def formula(self, step: ProgramStep) -> tuple[list[ProgramStep], list[int]]:
        """What the step does to one element, and which values are the results. See fixed_program.hpp."""
        steps, results = self.core.formula(step.number)
        return [ProgramStep(*fields) for fields in steps], results

    def is_read(self, value: int) -> bool:
        return bool(self.readers[value]) or value in self.results

    def only_reader(self, value: int) -> ProgramStep | None:
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 and value not in self.results else None

    def scalar(self, value: int) -> float | None:
        """The number in a constant of one element."""
        constant = self.constants.get(value)
        return float(constant.item()) if constant is not None and constant.size == 1 else None

    def remove(self, steps: set[ProgramStep]) -> None:
        groups = ([step for step in group if step not in steps] for group in self.groups)
        self.groups = [group for group in groups if group]
        self._find_readers()

    def _find_readers(self) -> None:
        self.readers: defaultdict[int, list[ProgramStep]] = defaultdict(list)
        for step in self.steps:
            for value in step.inputs:
                self.readers[value].append(step)

    def _fold_padding(self) -> None:
        """A window takes over padding that adds nothing to it, so that its input needs no larger copy."""
        folded = set()
        for step in self.steps:
            reader = self.only_reader(step.outputs[0])
            if step.op != "Extend" or reader is None or reader.inputs[0] != step.outputs[0]:
                continue
            if (step.arguments["border"], step.arguments["value"]) != ("constant", _NEUTRAL.get(reader.op)):
                continue
            before, after = self.shapes[step.inputs[0]], self.shapes[step.outputs[0]]
            offsets, pad = step.arguments["offsets"], reader.arguments["pad"]
            first = len(before) - len(pad) - reader.arguments.get("channel_last", False)
            windowed = range(first, first + len(pad))
            if all(
                0 <= offset <= larger - size and size and (axis in windowed or larger == size)
                for axis, (offset, size, larger) in enumerate(zip(offsets, before, after, strict=True))
            ):
                reader.inputs[0] = step.inputs[0]
                reader.arguments["pad"] = [
                    own + offsets[axis] for own, axis in zip(pad, windowed, strict=True)
                ]
                folded.add(step)
        self.remove(folded)
