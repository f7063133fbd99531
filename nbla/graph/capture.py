"""What is noted of a program's sizes while it builds one graph. The bindings call in here."""

from __future__ import annotations

import inspect
import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nbla._core import Function, ModelCapture, NdArray, Variable, current_capture, plain_shape
from nbla.graph import sizes
from nbla.graph.sizes import Operation, Size
from nbla.graph.types import Tensor, data_of

_LIBRARIES = (
    *(str(Path(file).parent) + os.sep for file in (Path(__file__).parent, np.__file__)),
    inspect.getfile(contextmanager),
)

_Term: TypeAlias = tuple[Operation, int, int, int]
_Sized: TypeAlias = list[tuple[int, int, Size]]
"""For each number that is an expression: its argument, its place in that, and the expression."""


class _Result(NamedTuple):
    """An output of a function. A variable would not do, since it can be rewired."""

    function: Function
    place: int


class Guard(NamedTuple):
    reason: str
    is_plain_number: bool
    """True if a size was used as a number, and false for a comparison."""
    compared: tuple[float, ...] = ()
    """The two sides of a comparison, in the example."""
    fixes_element: bool = False
    """True if the number follows from an element of a value."""


@contextmanager
def blaming_sizes_on(culprit: str) -> Iterator[None]:
    """Guards in the block name ``culprit``, rather than a line of the program."""
    capture = current_capture()
    if capture is None:
        yield
        return
    before, capture.culprit = capture.culprit, culprit
    try:
        yield
    finally:
        capture.culprit = before


def line_of_program() -> str:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return "the model"
    return f"line {frame.f_lineno} of {os.path.basename(frame.f_code.co_filename)}"


class Capture:
    """Holds the expressions and guards of one graph, which is built inside ``_core.capturing(capture)``."""

    def __init__(self, takes_pullbacks: bool = False, reads_values: bool = False) -> None:
        self.takes_pullbacks = takes_pullbacks  # Only a model graph can hold that op.
        self.reads_values = reads_values  # Whether sizes may follow from values, as in a model graph.
        self.has_read_values = False
        self.guards: list[Guard] = []
        self.thresholds: set[int] = set()  # The plain numbers that sizes were compared with.
        self.culprit: str | None = None
        self._terms: dict[_Term, int] = {}
        self._sizes: dict[int, Size] = {}  # By term, so that equal expressions are one object.
        self._guarded: set[int] = set()
        self._measured: dict[NdArray, int] = {}
        self._results: dict[NdArray, _Result] = {}  # Those whose shapes may follow the free sizes.
        self._leaves: dict[NdArray, tuple[Any, ...]] = {}
        self._arguments: dict[Function, _Sized] = {}
        self._fixed: set[Function] = set()  # Those whose results' values the program has read.
        self._shown: set[int] = set()  # The terms that it has turned into text.
        self._from_elements: set[int] = set()  # The terms that follow from elements of values.
        self._is_peeking = False

    # Expressions and guards.

    def _term(self, operation: Operation, first: int, second: int = 0, third: int = 0) -> int:
        return self._terms.setdefault((operation, first, second, third), len(self._terms))

    def _term_of(self, number: Any) -> int:
        if isinstance(number, Size):
            return number.term
        if isinstance(number, int) and -(2**63) <= number < 2**63:
            return self._term(Operation.INTEGER, number)
        return self._term(Operation.REAL, *struct.unpack("q", struct.pack("d", number)))

    def _size(self, term: int, value: float, text: str) -> Size:
        if term not in self._sizes:
            self._sizes[term] = Size(self, term, value, text)
        return self._sizes[term]

    def free_size(self, index: int, name: str, value: int) -> Size:
        return self._size(self._term(Operation.FREE_SIZE, index), value, name)

    def combined(self, operation: Operation, first: Any, second: Any, value: float, text: str) -> Size:
        operands = self._term_of(first), self._term_of(second)
        term = self._term(operation, *operands)
        if not self._from_elements.isdisjoint(operands):
            self._from_elements.add(term)
        if operation in (Operation.EQUAL, Operation.LESS):
            self._note_thresholds(first, second)
        return self._size(term, value, text)

    def _note_thresholds(self, *sides: Any) -> None:
        self.thresholds.update(side for side in sides if isinstance(side, int))

    def add_guard(self, size: Size, relation: str, other: Any, guard: Guard) -> None:
        """Refuse the sizes for which ``size relation other`` is false."""
        sides = [self._term_of(size), self._term_of(other)]
        operation = Operation.EQUAL if relation in ("==", "!=") else Operation.LESS
        condition = self._term(operation, *(sides[::-1] if relation in (">", "<=") else sides))
        if relation in ("!=", ">=", "<="):
            condition = self._term(Operation.EQUAL, condition, self._term_of(0))
        if condition not in self._guarded:
            self._guarded.add(condition)
            self._term(Operation.GUARD, condition, len(self.guards))
            self.guards.append(guard)

    def require(self, size: Size, relation: str, other: Any) -> None:
        reason = f"{self.culprit or line_of_program()} needs {size.text} {relation} {sizes.text_of(other)}"
        self._note_thresholds(other)
        self.add_guard(size, relation, other, Guard(reason, False, (size.value, sizes.example(other))))

    def fix(self, size: Size) -> None:
        reason = f"{self.culprit or line_of_program()} uses {size.text} as the plain number {size.value}"
        self.add_guard(
            size, "==", size.value, Guard(reason, True, fixes_element=size.term in self._from_elements)
        )

    def terms(self) -> list[_Term]:
        return list(self._terms)

    def measured(self) -> list[Variable]:
        """The results whose shapes were read, in the order that the terms count them."""
        results = (self._results[array] for array in self._measured)
        return [function.outputs[place] for function, place in results]

    def reads(self, size: Size) -> bool:
        """Whether a shape, an argument or another expression has ``size`` in it."""
        in_terms = (term[1:3] for term in self._terms if term[0].combines)
        in_arguments = ([n for _, _, n in sized] for sized in self._arguments.values())
        return any(size.term in operands for operands in in_terms) or any(
            n is size for numbers in (*in_arguments, *self._leaves.values()) for n in numbers
        )

    def note_text(self, size: Size) -> None:
        frame = inspect.currentframe()
        while frame is not None and frame.f_globals.get("__name__") in (__name__, sizes.__name__):
            frame = frame.f_back
        if frame is None or not frame.f_code.co_filename.startswith(_LIBRARIES):  # Theirs is for messages.
            self._shown.add(size.term)

    def note_name(self, name: str) -> None:
        """A parameter that is named after a size would be another at other sizes."""
        numbers = {int(digits) for digits in re.findall(r"[0-9]+", name)} if self._shown else ()
        for size in [self._sizes[term] for term in self._shown]:
            if int(abs(size.value)) in numbers:
                # It may be chance, which a capture at another size then shows.
                self.require(size, "==", size.value)

    # Shapes.

    def shape_of(self, tensor: Tensor, shape: tuple[int, ...]) -> tuple[Any, ...]:
        array = data_of(tensor)
        if array in self._leaves:
            return self._leaves[array]
        if array not in self._results:
            return shape
        index = self._measured.setdefault(array, len(self._measured))
        source = f"{self._results[array].function.name}'s result"
        return tuple(
            self._size(self._term(Operation.AXIS, index, 0, axis), size, f"axis {axis} of {source}")
            for axis, size in enumerate(shape)
        )

    def _fix_all(self, numbers: Iterable[Any]) -> None:
        for number in numbers:
            sizes.plain(number)

    def fix_shape(self, tensor: Tensor) -> None:
        self._fix_all(self.shape_of(tensor, plain_shape(tensor)))

    def fix_values(self, tensor: object) -> None:
        """Fix every size that the shape or the values of ``tensor`` follow from."""
        if not isinstance(tensor, Tensor) or self._is_peeking:
            return
        self.fix_shape(tensor)
        pending = [data_of(tensor)]
        while pending:
            array = pending.pop()
            if array in self._leaves:
                self._fix_all(self._leaves[array])
            elif array in self._results and (function := self._results[array].function) not in self._fixed:
                self._fixed.add(function)
                self._fix_all(size for _, _, size in self._arguments[function])
                pending += [x.data for x in function.inputs]

    def _is_own(self, number: object) -> bool:
        return isinstance(number, Size) and number.owner is self

    def examples(self, shape: Iterable[Any]) -> list[int]:
        return [size.value if self._is_own(size) else sizes.plain(size) for size in shape]

    def note_leaf(self, leaf: Variable, shape: Sequence[Any]) -> None:
        if any(map(self._is_own, shape)):
            self._leaves[leaf.data] = tuple(n if self._is_own(n) else sizes.plain(n) for n in shape)

    def follows_sizes(self, tensor: Tensor) -> bool:
        array = data_of(tensor)
        return array in self._results or array in self._leaves

    # Sizes that follow from values.

    @contextmanager
    def peeking(self) -> Iterator[None]:
        """Values that the block computes or reads fix no size, so they may serve only as examples."""
        before, self._is_peeking = self._is_peeking, True
        try:
            yield
        finally:
            self._is_peeking = before

    def follow_values(self, result: Variable) -> None:
        """Make the sizes of a function's only result terms, even if no free size goes into it."""
        assert self.reads_values and result.parent is not None
        self.has_read_values = True
        self._arguments.setdefault(result.parent, [])
        self._results[result.data] = _Result(result.parent, 0)

    def elements_of(self, result: Variable, reader: str) -> list[Size]:
        """The elements of a function's only result, which has been computed, as sizes."""
        self.follow_values(result)
        index = self._measured.setdefault(result.data, len(self._measured))
        with self.peeking():
            values = result.data.get_data("r").ravel().tolist()
        terms = [self._term(Operation.ELEMENT, index, 0, place) for place in range(len(values))]
        self._from_elements.update(terms)
        names = [f"element {place} of an input of {reader}" for place in range(len(values))]
        return list(map(self._size, terms, values, names))

    def example_elements(self) -> dict[int, float]:
        """The value of each term that is an element, by its number."""
        return {n: self._sizes[n].value for term, n in self._terms.items() if term[0] == Operation.ELEMENT}

    # Calls.

    def split_arguments(
        self, arguments: Sequence[Any], holds_numbers: Sequence[bool]
    ) -> tuple[tuple[Any, ...], _Sized]:
        """An op's arguments in the example, and the expressions among them."""
        plain, sized = list(arguments), []
        for index, (argument, has_numbers) in enumerate(zip(arguments, holds_numbers, strict=False)):
            is_list = np.iterable(argument) and not isinstance(argument, str | Tensor)
            if has_numbers and (is_list or isinstance(argument, Size)):
                items = list(argument) if is_list else [argument]
                sized += [(index, place, n) for place, n in enumerate(items) if self._is_own(n)]
                plain[index] = self.examples(items) if is_list else self.examples(items)[0]
        return tuple(plain), sized

    def sized_arguments(self, function: Function) -> _Sized:
        return self._arguments.get(function, [])

    def arguments_of(self, function: Function, plain: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse of `split_arguments`, by name."""
        arguments, names = dict(plain), list(plain)
        for index, place, size in self.sized_arguments(function):
            old = arguments[names[index]]
            is_list = isinstance(old, Sequence)
            arguments[names[index]] = [*old[:place], size, *old[place + 1 :]] if is_list else size
        return arguments

    @contextmanager
    def calling(
        self, operands: Sequence[Tensor | None], sized: _Sized, is_imperative: bool, has_targets: bool
    ) -> Iterator[list[Variable]]:
        """Surrounds the call of an op. The block adds the results to the list."""
        inputs = [x for x in operands if x is not None and self.follows_sizes(x)]
        results: list[Variable] = []
        try:
            yield results
        except Exception:
            # The program may catch this, and go a way that it would not go at other sizes.
            self._fix_all(size for _, _, size in sized)
            for x in inputs:
                self.fix_shape(x)
            raise
        function = results[0].parent
        if is_imperative or function is None:  # The results are plain arrays.
            self._fix_all(size for _, _, size in sized)
            for x in inputs:
                self.fix_values(x)
        elif sized or inputs:
            self._arguments[function] = list(sized)
            for index, y in enumerate(results):
                if not self.follows_sizes(y):
                    self._results[y.data] = _Result(function, index)
                if has_targets:
                    self.fix_shape(y)
            if inputs and function.name == "Split":  # The one op whose number of results is a size.
                sizes.plain(inputs[0].shape[function.arguments["axis"]])

    def follow(self, functions: Iterable[Function]) -> None:
        """For functions that C++ code has built, in order, and that have no size among their arguments."""
        for function in functions:
            if any(map(self.follows_sizes, function.inputs)):
                self._arguments.setdefault(function, [])
                for index, y in enumerate(function.outputs):
                    self._results[y.data] = _Result(function, index)

    def note_foreign_functions(self, functions: Iterable[Function], outputs: Iterable[Variable] = ()) -> None:
        """Fix what goes into functions that C++ code has built, or that were rewired onto a free shape.

        A twin of a result whose function is not among ``functions`` is a constant, so that is fixed too.
        """
        computed = dict.fromkeys(functions)
        with blaming_sizes_on("an unlinked variable"):
            for x in [*outputs, *(x for function in computed for x in function.inputs)]:
                result = self._results.get(x.data) if x.parent is None else None
                if result is not None and result.function not in computed:
                    self.fix_values(x)
        for function in computed:
            if function not in self._arguments:
                with blaming_sizes_on(f"{function.name}, which was built with plain numbers,"):
                    for x in function.inputs:
                        self.fix_shape(x)

    def add_to(
        self, model: ModelCapture, inputs: Mapping[str, Variable], outputs: Mapping[str, Variable]
    ) -> None:
        """Add the graph to ``model`` as a variant."""
        arguments = {
            function: [(argument, place, size.term) for argument, place, size in sized]
            for function, sized in self._arguments.items()
            if sized
        }
        leaves = {
            array: [(0, axis, size.term) for axis, size in enumerate(shape) if isinstance(size, Size)]
            for array, shape in self._leaves.items()
        }
        reasons = [guard.reason for guard in self.guards]
        model.add_variant(inputs, outputs, self.terms(), reasons, self.measured(), arguments, leaves)
