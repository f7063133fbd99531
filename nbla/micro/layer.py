"""One C function in the making.

A kernel writes its loops and reads and writes elements through a `CLayer`, which notes the rows that each
access touches. So any kernel whose outermost loop is independent from row to row can be tiled, with no code
of its own.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nbla.micro.arrays import CBuffer, StridedArray, added, c_type, grouped, literal, scaled
from nbla.micro.program import NotInCError

ROW = "row"
"""The variable of an outermost loop, or the parameter that replaces it in a tiled layer."""
_COUNTERS = "ijmn"  # by the depth of a loop
_MOST_FLOAT_TERMS = 4096  # A longer sum would lose too many digits.
_MANTISSA_BITS = 23  # of a multiplier, above the 8 bits of its shift


class SlidingWindow(NamedTuple):
    """Tap ``t`` of output ``o`` reads the input ``o * stride - pad + t * dilation``."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    def first(self, output: int) -> int:
        return output * self.stride - self.pad

    def last(self, output: int) -> int:
        return self.first(output) + (self.taps - 1) * self.dilation


SAME_ROW = SlidingWindow()


def multiplier(factor: float) -> int:
    """``mantissa << 8 | shift`` with ``factor = mantissa / 2**shift``, for the C function ``requantize``."""
    shift = min(max(_MANTISSA_BITS - math.frexp(factor)[1], 1), 62)
    return min(round(factor * 2.0**shift), 2**_MANTISSA_BITS - 1) << 8 | shift


def converted(expression: str, source: DTypeLike, target: DTypeLike) -> str:
    before, after = np.dtype(source), np.dtype(target)
    if before == after:
        return expression
    if after.kind == "b":
        return f"{grouped(expression)} != 0"
    if before.kind == "f" and after == np.uint64:
        raise NotInCError("a conversion of floats to uint64 cannot be written as C")
    if before.kind == "f" and after.kind != "f":
        expression = f"to_integer({expression})"
    return f"({c_type(after)}){grouped(expression)}"


class CLayer:
    def __init__(self, number: int, title: str, is_tiled: bool, rings: Mapping[int, int]) -> None:
        """``rings`` has the number of rows that are kept of each buffer within a tile."""
        self.number, self.title, self.is_tiled, self.rings = number, title, is_tiled, rings
        self.parameters: dict[CBuffer, str] = {}
        self.written: list[CBuffer] = []
        self.reach: dict[CBuffer, SlidingWindow | None] = {}
        """The rows of each buffer that one row of the layer touches. None stands for any."""
        self.overwrites: list[tuple[CBuffer, CBuffer]] = []
        """Each input whose memory an output may take."""
        self.can_fail = False
        self.needs_all_rows = False
        self._row_counts: set[int] = set()
        self._windows = {ROW: SAME_ROW}
        self._seen: set[StridedArray] = set()
        self._names: Counter[str] = Counter()
        self._lines: list[str] = []
        self._variables: dict[int, str] = {}  # by the line that declares them
        self._depth = 0

    @property
    def rows(self) -> int | None:
        """How many calls make the whole result, if the layer can run a row at a time."""
        if self.needs_all_rows or len(self._row_counts) != 1:
            return None
        (rows,) = self._row_counts
        is_by_row = all(self.reach[y] == SAME_ROW and y.rows == rows for y in self.written)
        return rows if is_by_row else None

    # Statements

    def line(self, text: str) -> None:
        self.needs_all_rows |= self._depth == 0
        self._lines.append("  " * (self._depth + 1) + text)

    def definition(self, text: str) -> None:
        """Of a constant, which all rows can share."""
        self._lines.append("  " * (self._depth + 1) + text)

    def _new_name(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}_{self._names[stem]}"

    def variable(self, stem: str, expression: str, kind: str = "const float") -> str:
        name = self._variables[len(self._lines)] = self._new_name(stem)
        self.line(f"{kind} {name} = {expression};")
        return name

    def new_sum(self, terms: int, stem: str = "sum", start: str = "0") -> tuple[str, str]:
        """A variable for so many float terms, and the expression that reads it as a float."""
        is_long = terms > _MOST_FLOAT_TERMS
        name = self.variable(stem, start, "double" if is_long else "float")
        return name, f"(float){name}" if is_long else name

    def fail_if(self, condition: str) -> None:
        self.can_fail = True
        self.line(f"if ({condition}) return 1;")

    @contextmanager
    def loop(self, size: int, stem: str = "") -> Iterator[str]:
        if size == 1:
            yield "0"
            return
        letter = _COUNTERS[(self._depth - 1) % len(_COUNTERS)]
        name = ROW if self._depth == 0 else self._new_name(stem or letter)
        if name == ROW:
            self._row_counts.add(size)
        is_one_row = name == ROW and self.is_tiled
        self.definition("{" if is_one_row else f"for (int {name} = 0; {name} < {size}; ++{name}) {{")
        self._depth += 1
        yield name
        self._depth -= 1
        self.definition("}")

    @contextmanager
    def loops(
        self, shape: Sequence[int], axes: Iterable[int], outer: Sequence[str] = ()
    ) -> Iterator[list[str]]:
        """A loop for each of ``axes``. On the other axes the index is that of ``outer``, or 0."""
        index = list(outer) or ["0"] * len(shape)
        with ExitStack() as stack:
            for axis in axes:
                index[axis] = stack.enter_context(self.loop(shape[axis]))
            yield index

    @contextmanager
    def elements(self, array: StridedArray, skipped: Iterable[int] = ()) -> Iterator[list[str]]:
        """Walks an array in the order of its memory."""
        left_out = set(skipped)
        with self.loops(array.shape, (axis for axis in array.order() if axis not in left_out)) as index:
            yield index

    def position(self, output: str, tap: str, window: SlidingWindow) -> str:
        expression = added(scaled(output, window.stride), scaled(tap, window.dilation), -window.pad)
        if output == ROW and expression != ROW:
            self._windows[expression] = window
        return expression

    @contextmanager
    def taps(
        self, output: str, window: SlidingWindow, outputs: int, inputs: int
    ) -> Iterator[tuple[str, str]]:
        """Gives each tap that is not in the padding, and its position."""
        with self.loop(window.taps, "tap") as tap:
            position = self.position(output, tap, window)
            tests = [f"{position} >= 0"] * (window.first(0) < 0)
            tests += [f"{position} < {inputs}"] * (window.last(outputs - 1) >= inputs)
            with self.only_if(" && ".join(tests)):
                yield tap, position

    @contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        if not condition:
            yield
            return
        self.line(f"if ({condition}) {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    # Elements

    def pointer(
        self, buffer: CBuffer, reach: SlidingWindow | None = None, writes: bool = False, stem: str = ""
    ) -> str:
        if buffer not in self.parameters:
            usual = "y" if writes else "x" if buffer.constant is None else "w"
            self.parameters[buffer] = self._new_name(stem or usual)
        if writes and buffer not in self.written:
            self.written.append(buffer)
        self.reach[buffer] = reach if self.reach.get(buffer, reach) == reach else None
        return self.parameters[buffer]

    def element(self, array: StridedArray, index: Sequence[str], writes: bool = False) -> str:
        """As it is stored. The array is broadcast to the shape of ``index``."""
        buffer, own = array.buffer, list(index[len(index) - array.ndim :])
        if buffer.count == 0:  # Only a loop that never runs can ask.
            return "0"
        if buffer.constant is not None and buffer.count == 1:
            return literal(buffer.constant.item(), buffer.dtype)
        axis = array.row_axis()
        pointer = self.pointer(buffer, None if axis is None else self._windows.get(own[axis]), writes)
        self._seen.add(array)
        if axis is not None and buffer.number in self.rings:
            own[axis] = f"{grouped(own[axis])} % {self.rings[buffer.number]}"
        terms = (scaled(own[axis], array.strides[axis]) for axis in array.order() if array.shape[axis] > 1)
        return f"{pointer}[{added(*terms, array.offset)}]"

    def in_units(self, array: StridedArray, index: Sequence[str]) -> str:
        """An element, as a multiple of `StridedArray.unit` if it has one."""
        quantization = array.buffer.quantization
        element = self.element(array, index)
        return grouped(added(element, -quantization.zero)) if quantization else element

    def load(self, array: StridedArray, index: Sequence[str]) -> str:
        element = self.in_units(array, index)
        return element if array.unit is None else f"((float){element} * {literal(array.unit)})"

    def store(
        self, array: StridedArray, index: Sequence[str], expression: str, unit: float | None = None
    ) -> None:
        """With a ``unit``, the expression is an integer multiple of it."""
        quantization = array.buffer.quantization
        if quantization and unit is not None:
            scale = multiplier(unit / quantization.scale)
            expression = f"requantize({expression}, {scale:#x}, {quantization.zero}, -128, 127)"
        elif quantization:
            expression = f"quantize({expression}, {literal(1 / quantization.scale)}, {quantization.zero})"
        elif unit is not None:
            expression = f"(float){grouped(expression)} * {literal(unit)}"
        self.line(f"{self.element(array, index, writes=True)} = {expression};")

    def move(self, x: StridedArray, source: Sequence[str], y: StridedArray, target: Sequence[str]) -> None:
        if x.buffer.quantization == y.buffer.quantization:
            element = converted(self.element(x, source), x.buffer.dtype, y.buffer.dtype)
            self.line(f"{self.element(y, target, writes=True)} = {element};")
        elif x.unit is not None and (y.unit is not None or y.buffer.dtype == np.float32):
            self.store(y, target, self.in_units(x, source), x.unit)
        else:
            before, after = (a.buffer.dtype if a.unit is None else np.float32 for a in (x, y))
            self.store(y, target, converted(self.load(x, source), before, after))

    def copy(self, x: StridedArray, y: StridedArray) -> None:
        if y.size:
            with self.elements(y) as index:
                self.move(x, index, y, index)

    def may_overwrite(self, x: StridedArray, y: StridedArray) -> None:
        """Says that the layer is done with each element of x before it writes that of y."""
        is_alike = x.buffer.dtype == y.buffer.dtype and x.shape == y.shape and x.is_dense_in(y.order())
        if is_alike and x.is_whole_buffer() and [a for a in self._seen if a.buffer is x.buffer] == [x]:
            self.overwrites.append((x.buffer, y.buffer))

    # The text

    def signature(self) -> str:
        parameters = [
            f"{'' if buffer in self.written else 'const '}{c_type(buffer.dtype)} *{name}"
            for buffer, name in self.parameters.items()
        ]
        return ", ".join(parameters + [f"int {ROW}"] * self.is_tiled)

    def body(self) -> str:
        """A formula may ignore an operand, which a compiler would warn of."""
        mentions = Counter(re.findall(r"\w+", "\n".join(self._lines)))
        lines = [f"  (void){name};" for name in self.parameters.values() if not mentions[name]]
        for number, line in enumerate(self._lines):
            name = self._variables.get(number)
            lines.append(f"{line} (void){name};" if name and mentions[name] == 1 else line)
        return "\n".join(lines + ["  return 0;"] * self.can_fail)
