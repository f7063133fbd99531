"""Capturing a program for all of its sizes.

One capture serves every size that passes its guards. Other sizes are tried only to find those that need a
capture of their own, and to report early. A size that no variant serves is refused when the model runs.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from nbla._core import ModelCapture, Variable, ancestors, capturing
from nbla.graph.auto_forward import auto_forward
from nbla.graph.capture import Capture, Guard
from nbla.graph.fed_leaves import fed_leaf_error, holds_a_fed_batch, unlisted_leaves
from nbla.graph.sizes import Size

Ends: TypeAlias = tuple[Mapping[str, Variable], Mapping[str, Variable]]
"""The inputs and the outputs of a graph, by name."""
Parameters: TypeAlias = Callable[[], Iterable[Variable]]
"""Gives the registered ones, which building a graph may add to."""
OnVariant: TypeAlias = Callable[[ModelCapture, Sequence[int], Ends, Capture], None]
"""Is told of each new variant, with the sizes and the graph of its example."""
_Sizes: TypeAlias = tuple[int, ...]
_Shape: TypeAlias = tuple[int, ...]

_FAULTS = (RuntimeError, ValueError, IndexError, ArithmeticError, AssertionError)
MOST_VARIANTS = 32
REMEDY = "Pass the size to nbla's functions, as in F.arange(0, n) or F.constant(0, (n, 8)), or fix it"

# The first capture is at the first of these that the program takes. Primes are unlikely to equal another
# size; the multiples of 32 are for networks that halve an image several times, the small ones for short
# tables, and the last for axes that are split into heads or groups.
_FIRST_EXAMPLES = (
    (29, 31, 37, 41, 43, 47, 53, 59),
    (64, 96, 160, 224, 288, 352),
    (2, 3, 5, 7),
    (24, 48, 72, 120),
)
# Each free size takes these values in turn, while the others keep their examples.
_SMALL_TRIALS = (1, 0, 2, 3, 4, 5, 6, 7, 8)
_LARGE_TRIALS = (256, 1000, 100_003)
# An output may follow a size only up to some bound, as 30 seconds of sound do. Only shapes are worked out
# for these; the second is for models that would overflow at the first.
_HUGE_TRIALS = (2**28 + 1, 2**22 + 1)
_MOST_COMPARED_TRIALS = 16
_MOST_THRESHOLDS = 2 * MOST_VARIANTS
_LARGEST_THRESHOLD = 2**20  # An input of integers takes its memory as soon as it is made.
_MOST_SIZES_AT_CORNERS = 4  # Up to so many free sizes, every mix of 0, 1 and the example is tried.
_MOST_TIED_SIZES = 6  # Up to so many sizes that cannot change alone, every group of them changes together.


def _first_examples(count: int) -> Iterator[_Sizes]:
    """Distinct sizes if the program takes them; or else equal ones, of which one may be the sum of two."""
    for examples in _FIRST_EXAMPLES:
        yield tuple(itertools.islice(itertools.cycle(examples), count))
    units = [examples[0] for examples in _FIRST_EXAMPLES]
    yield from ((unit,) * count for unit in units)
    for unit, total in itertools.product((units[0], 1), range(count)):
        yield tuple(2 * unit if k == total else unit for k in range(count))
    yield (1,) * count


def _with_size(sizes: _Sizes, place: int, value: int) -> _Sizes:
    return (*sizes[:place], value, *sizes[place + 1 :])


class BatchSizeError(ValueError):
    """A graph cannot be saved for every value of its free sizes."""


class _Refusal(Exception):
    """The program itself does not take some sizes."""


class _OtherRanks(Exception):
    """All variants of a model must give outputs of the same ranks."""


class _Search:
    def __init__(
        self,
        build: Callable[..., Ends],
        names: Sequence[str],
        listed: Sequence[int],
        parameters: Parameters,
        on_variant: OnVariant | None = None,
    ) -> None:
        self.build, self.names, self.listed, self.on_variant = build, names, listed, on_variant
        self.parameters = parameters
        self.model = ModelCapture(names)
        self.guards: list[list[Guard]] = []  # Of each variant.
        self.thresholds: set[int] = set()  # Of them all.
        self.readings: list[list[list[int | str]]] = []  # For each axis of each input, what it may stand for.
        self.outputs: Sequence[Variable] = ()
        self.used: set[str] = set()  # The free sizes that some expression reads.
        self.seen: dict[_Sizes, list[_Shape]] = {}  # The outputs' shapes at sizes that some variant serves.
        self.cause = "it takes no other that was tried"  # For a size that turns out to have one value.
        self.knows_outputs = True  # Whether those sizes are enough to tell what the shapes follow.

    def capture(self, values: _Sizes) -> None:
        capture = Capture(takes_pullbacks=len(self.names) > bool(self.listed), reads_values=True)
        with capturing(capture), auto_forward(False):
            sizes = [capture.free_size(k, self.names[k], value) for k, value in enumerate(values)]
            arguments: list[Size | int] = list(sizes)
            if self.listed:
                reason = f"it was compiled for {self.names[0]} = {' or '.join(map(str, self.listed))}"
                capture.add_guard(sizes[0], "==", values[0], Guard(reason, False))
                arguments[0] = values[0]
            try:
                inputs, outputs = checked_ends(self.build(*arguments))
            except Exception as error:
                # Until the program has built a graph, most kinds of error are mistakes in it.
                if not self.guards and not isinstance(error, _FAULTS):
                    raise
                raise _Refusal from error
            self.outputs = list(outputs.values())
            capture.note_foreign_functions(ancestors(list(self.outputs)), self.outputs)
            readings = [[self.readings_of(n, sizes) for n in x.shape] for x in inputs.values()]
        self.refuse_fed_batches(capture, inputs, values)
        ranks = [y.ndim for y in self.outputs]
        if self.seen and ranks != [len(shape) for shape in next(iter(self.seen.values()))]:
            raise _OtherRanks
        capture.add_to(self.model, inputs, outputs)
        if self.on_variant:
            self.on_variant(self.model, values, (inputs, outputs), capture)
        self.guards.append(capture.guards)
        self.thresholds.update(n for n in capture.thresholds if max(_SMALL_TRIALS) <= n <= _LARGEST_THRESHOLD)
        self.used.update(name for name, size in zip(self.names, sizes, strict=True) if capture.reads(size))
        self.declare_inputs(list(inputs), readings)
        self.serve(values, len(self.guards) - 1)

    def refuse_fed_batches(self, capture: Capture, inputs: Mapping[str, Variable], values: _Sizes) -> None:
        """A leaf that was fed and has the shape of a batch is an input that the program forgot to list."""

        def is_free(x: Variable) -> bool:
            return any(isinstance(size, Size) for size in capture.shape_of(x, x.shape))

        if self.listed:
            plain_batch_sizes = {values[0]}
        elif any(map(is_free, inputs.values())):
            plain_batch_sizes = set()
        else:
            plain_batch_sizes = {size for x in inputs.values() for size in x.shape[:1]}
        leaves = unlisted_leaves([*inputs.values(), *self.parameters()], self.outputs)
        batches = (x for x in leaves if is_free(x) or plain_batch_sizes.intersection(x.shape[:1]))
        fed = list(filter(holds_a_fed_batch, batches))
        if fed and (any(map(is_free, fed)) or not self.keep_their_shapes(fed, values)):
            raise fed_leaf_error(fed[0].shape)

    def keep_their_shapes(self, fed: Sequence[Variable], values: _Sizes) -> bool:
        """Whether the graph of a larger batch shows that these leaves have the batch's size by chance."""
        if not self.listed:
            return False
        larger = 2 * values[0]
        try:
            with auto_forward(False):
                inputs, outputs = self.build(larger, *values[1:])
        except Exception:
            return False
        leaves = unlisted_leaves([*inputs.values(), *self.parameters()], outputs.values())
        shapes = [x.shape for x in leaves if x.shape[:1] == values[:1] and holds_a_fed_batch(x)]
        return any(larger in x.shape for x in inputs.values()) and shapes == [x.shape for x in fed]

    def readings_of(self, size: Size | int, sizes: Sequence[Size]) -> list[int | str]:
        if isinstance(size, Size):
            return [name for name, free in zip(self.names, sizes, strict=True) if free is size]
        return [size, self.names[0]] if self.listed and size == sizes[0].value else [size]

    def declare_inputs(self, names: list[str], readings: list[list[list[int | str]]]) -> None:
        for name, shape, earlier in zip(names, readings, self.readings or readings, strict=True):
            shape[:] = [[n for n in now if n in before] for now, before in zip(shape, earlier, strict=True)]
            if not all(shape):
                raise BatchSizeError(
                    f"each size of the input {name!r} must be fixed or be one of {self.names}"
                )
        self.readings = readings
        self.model.declare_inputs([[axis[0] for axis in shape] for shape in readings])

    def serve(self, values: _Sizes, variant: int) -> Guard | None:
        """Note the outputs' shapes, or give the guard that fails. A shape rule's refusal is raised."""
        result = self.model.try_sizes(variant, values)
        if isinstance(result, int):
            return self.guards[variant][result]
        self.seen[values] = result
        return None

    def failed_guards(self, values: _Sizes) -> list[Guard]:
        """Empty if a variant serves the sizes, or if no guard is to blame."""
        failed = []
        for variant in range(len(self.guards)):
            try:
                guard = self.serve(values, variant)
            except _FAULTS:
                continue
            if guard is None:
                return []
            failed.append(guard)
        return failed

    def capture_first(self, prefix: _Sizes) -> _Sizes:
        count, causes = len(self.names) - len(prefix), []
        for examples in dict.fromkeys(_first_examples(count)):
            values = (*prefix, *examples)
            try:
                self.capture(values)
                return values
            except _Refusal as refusal:
                causes.append(refusal.__cause__ or refusal)
                self.cause = str(causes[0])
        if not count:
            raise causes[0]
        raise self.not_for_every_size(str(causes[0])) from causes[0]

    def not_for_every_size(self, cause: str) -> BatchSizeError:
        free = " and ".join(self.names[bool(self.listed) :])
        return BatchSizeError(f"the model does not work for every {free}: {cause}")

    def trials(self, first: _Sizes, free: Sequence[int]) -> Iterator[tuple[_Sizes, bool]]:
        """Sizes, and whether they are as ordinary as the first."""

        def changed(places: Sequence[int], values: Sequence[int]) -> _Sizes:
            new = dict(zip(places, values, strict=True))
            return tuple(new.get(k, value) for k, value in enumerate(first))

        for k in free:
            yield from ((changed([k], [value]), True) for value in (first[k] * 3, first[k] + 1))
        if len(free) <= _MOST_SIZES_AT_CORNERS:
            for corner in itertools.product(*((first[k], 1, 0) for k in free)):
                yield changed(free, corner), False
        for value in (1, 2, *(first[k] for k in free)):
            yield changed(free, [value] * len(free)), False
        sides = (n for guard in self.guards[0] for n in guard.compared if isinstance(n, int) and n > 8)
        compared = sorted(set(sides).difference(first))[:_MOST_COMPARED_TRIALS]
        for k in free:
            for value in (*_SMALL_TRIALS, *compared, *_LARGE_TRIALS):
                yield changed([k], [value]), False

    def tied_trials(self, first: _Sizes, free: Sequence[int]) -> Iterator[tuple[_Sizes, bool]]:
        """For sizes that must be equal, or add up. They follow `trials`, which shows those."""
        tied = [k for k in free if _with_size(first, k, first[k] * 3) not in self.seen]
        if len(tied) < 2:
            return
        yield tuple(value * 3 if k in tied else value for k, value in enumerate(first)), True
        if len(tied) > _MOST_TIED_SIZES:
            self.knows_outputs = False
            return
        for count in range(2, len(tied) + 1):
            for group in itertools.combinations(tied, count):
                least = min(first[k] for k in group)
                for change in (1, 1 - least, -least, 1000):
                    yield tuple(value + change * (k in group) for k, value in enumerate(first)), False

    def threshold_trials(self, first: _Sizes, free: Sequence[int]) -> Iterator[tuple[_Sizes, bool]]:
        """At and past each number that a size is compared with. A new variant may bring further numbers."""
        tried: set[int] = set()
        while (untried := self.thresholds - tried) and len(tried) < _MOST_THRESHOLDS:
            tried.add(threshold := min(untried))
            for k, value in itertools.product(free, (threshold, threshold + 1)):
                yield _with_size(first, k, value), False

    def capture_rest(self, first: _Sizes) -> None:
        free = [k for k in range(bool(self.listed), len(first)) if self.is_in_an_input(self.names[k])]
        tried = {first}
        kinds = (self.trials, self.tied_trials, self.threshold_trials)
        for values, is_ordinary in (trial for trials in kinds for trial in trials(first, free)):
            if values in tried:
                continue
            tried.add(values)
            failed = self.failed_guards(values)
            # Where an op refuses an empty array, the program may have another way for it.
            if not failed and (values in self.seen or 0 not in values):
                continue
            plain = [guard for guard in failed if guard.is_plain_number]
            if plain and is_ordinary:
                self.cause = f"{plain[0].reason}. {REMEDY}"
                if self.program_takes(values):
                    raise self.not_for_every_size(self.cause)
            if len(self.guards) == MOST_VARIANTS * max(len(self.listed), 1):
                return
            try:
                self.capture(values)
            except _Refusal:
                continue
            except _OtherRanks:
                if 0 not in values:
                    cause = f"{failed[0].reason}, or the outputs have other ranks"
                    raise self.not_for_every_size(cause) from None

    def program_takes(self, values: _Sizes) -> bool:
        try:
            # Only a capture can build a graph whose shapes depend on values.
            with capturing(Capture(reads_values=True)), auto_forward(False):
                self.build(*values)
        except Exception:
            return False
        return True

    def is_in_an_input(self, name: str) -> bool:
        return any(axis[0] == name for shape in self.readings for axis in shape)

    def require_sizes_in_inputs(self) -> None:
        """The inputs' shapes are all that tells a run its sizes."""
        for k, name in enumerate(self.names):
            varies = len(self.listed) > 1 if k == 0 and self.listed else name in self.used
            if varies and not self.is_in_an_input(name):
                raise BatchSizeError(f"the graph depends on {name}, but no input has an axis of that size")

    def require_sizes_to_vary(self) -> None:
        """A size is not free if the program takes just one value of it."""
        for k in range(bool(self.listed), len(self.names)):
            if self.is_in_an_input(self.names[k]) and len({values[k] for values in self.seen} - {0}) == 1:
                raise self.not_for_every_size(self.cause)

    def run(self) -> None:
        firsts = [self.capture_first((size,)) for size in self.listed] or [self.capture_first(())]
        self.require_sizes_in_inputs()
        for first in firsts:
            self.capture_rest(first)
        self.require_sizes_to_vary()

    def note_shapes_at_huge_sizes(self) -> None:
        first = next(iter(self.seen))
        for k, huge in itertools.product(range(bool(self.listed), len(first)), _HUGE_TRIALS):
            self.failed_guards(_with_size(first, k, huge))
        for huge in _HUGE_TRIALS:  # For sizes that must be equal.
            self.failed_guards(first[: bool(self.listed)] + (huge,) * (len(first) - bool(self.listed)))

    def output_size(self, output: int, axis: int) -> int | str | None:
        """A claim that each run checks."""
        if not self.knows_outputs:
            return None
        found = {values: shapes[output][axis] for values, shapes in self.seen.items()}
        size = next(iter(found.values()))
        if set(found.values()) == {size}:
            return size if size >= 0 else None
        for k, name in enumerate(self.names):
            if all(values[k] == size for values, size in found.items()):
                return name
        return None

    def pieces(self, rewrite: Callable[[ModelCapture], ModelCapture] | None) -> list[memoryview]:
        self.note_shapes_at_huge_sizes()
        ranks = map(len, next(iter(self.seen.values())))
        shapes = [[self.output_size(i, axis) for axis in range(rank)] for i, rank in enumerate(ranks)]
        self.model.declare_examples(min(self.seen, key=lambda values: (0 in values, sum(values))))
        return (rewrite(self.model) if rewrite else self.model).pieces(shapes)


def free_sizes_of(build: Callable[..., Ends]) -> list[str]:
    """The parameters that have no default, or else the first."""
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(build).parameters.values()
    positional = [parameter for parameter in parameters if parameter.kind in kinds]
    if not positional and any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return ["N"]
    return [p.name for p in [p for p in positional if p.default is p.empty] or positional[:1]]


def checked_ends(built: Ends) -> Ends:
    if not (isinstance(built, Sequence) and len(built) == 2 and all(isinstance(x, Mapping) for x in built)):
        raise TypeError("build must return two dictionaries of Variables: the inputs and the outputs")
    for group, kind in zip(built, ("inputs", "outputs"), strict=True):
        for x in group.values():
            if not isinstance(x, Variable):
                raise TypeError(f"{kind} must hold Variables, got {type(x).__name__}")
    return built


def capture_model(
    build: Callable[..., Ends],
    names: Sequence[str],
    listed: Sequence[int] = (),
    parameters: Parameters = tuple,
    rewrite: Callable[[ModelCapture], ModelCapture] | None = None,
) -> tuple[list[memoryview], Sequence[Variable]]:
    """The pieces of a .nbla file, and the outputs of one of the graphs.

    Args:
        build: It takes a size for each of ``names``.
        listed: The only values of the first size, if it is not free.
        rewrite: Gives the model to write, from the one that was captured.
    """
    search = _Search(build, names, listed, parameters)
    search.run()
    return search.pieces(rewrite), search.outputs


def capture_variants(
    build: Callable[..., Ends], names: Sequence[str], parameters: Parameters, on_variant: OnVariant
) -> ModelCapture:
    """As `capture_model`, for the writer of another format."""
    search = _Search(build, names, (), parameters, on_variant)
    search.run()
    return search.model
