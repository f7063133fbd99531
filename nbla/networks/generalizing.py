"""Freeing the batch size of a network that was built with plain numbers.

One walk follows the batch from the inputs, by `axis_rules`. An axis that holds it is outer x N x inner.
Where an axis only may hold it, such as that of a constant of the batch's size, a guess is followed too. The
functions further on show it to be right or wrong; if they leave it open, the size stays fixed.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from nbla.formats import Message
from nbla.graph.marks import NEW_PLACES, OPEN_AXES
from nbla.graph.variants import BatchSizeError
from nbla.networks import BUFFER, batch_numbers
from nbla.networks.axis_rules import CUT, FIXED, Call, Rule, rule_for
from nbla.networks.batch import SOURCES, TO_THE_END, declare_growing
from nbla.networks.batch_numbers import History
from nbla.networks.functions import Arguments


class FixedBatch(BatchSizeError):
    """A network is not known to be right at other batch sizes. The message says why."""


@dataclass
class Notes:
    """What a graph of variables tells beyond its ``Network`` message."""

    tags: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """Those of `nbla.graph.marks`, by function."""
    inferred_axes: dict[str, int] = field(default_factory=dict)
    """Where the program wrote -1, by reshape."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The constants that hold one value."""
    arrays: set[str] = field(default_factory=set)
    """The constants that the program has made itself."""
    own_constants: set[str] = field(default_factory=set)
    """Those that nbla has made, such as the stand-ins for a normalisation's statistics."""
    has_weights: bool = False
    """It has parameters that are not mere constants."""
    growing: dict[str, Sequence[int]] = field(default_factory=dict)
    """The axes that are known to follow the batch, of values that are made from a shape."""
    is_exact: bool = False
    """No scalar or constant was worked out from the batch size, or the caller deals with those that were."""


class _Guess(NamedTuple):
    """That an axis of the value ``name`` holds the batch."""

    name: str
    axis: int
    can_grow: bool = False
    """The value is made from a shape, which can be written to follow the batch."""
    is_random: bool = False
    is_rival: bool = False
    """The batch would be here in place of another axis. A reshape can leave that open."""
    is_weak: bool = False
    """It counts only if the network cannot work otherwise."""
    route: tuple[int, ...] = ()
    """The axis that it took at each reshape that left a choice."""


class _Place(NamedTuple):
    axis: int
    outer: int = 1
    """0 for a guess about a part of the axis, or about elements in another order."""
    guess: _Guess | None = None


def _prefixes(shape: Sequence[int]) -> list[int]:
    return list(itertools.accumulate(shape, operator.mul, initial=1))


def _unit_axes(shape: Sequence[int], prefix: int) -> list[int]:
    """The axes of size 1 that come after ``prefix`` elements."""
    return [
        axis for axis, before in enumerate(_prefixes(shape)[:-1]) if before == prefix and shape[axis] == 1
    ]


class _Walk:
    def __init__(self, network: Message, size: int, notes: Notes, grown: set[_Guess]) -> None:
        self.network, self.size, self.notes = network, size, notes
        self.grown = grown
        """The guesses that are right. A walk that adds to them has to be repeated."""
        self.wrong: set[_Guess] = set()
        self.open: dict[_Guess, str] = {}  # Those that would change the result, with where they came from.
        self.origins: dict[str, str] = {}
        self.shapes = {variable.name: list(variable.shape.dim) for variable in network.variable}
        self.places: dict[str, list[_Place]] = defaultdict(list)
        self.histories: dict[str, History] = defaultdict(History)
        self.lengths = {size}
        """Of the axes that have held the batch so far. With one sample, those say nothing."""
        self.stretched: set[tuple[str, int]] = set()  # The axes that a broadcast or a tile has lengthened.
        self.function: Message = None

    def refuse(self, reason: str) -> NoReturn:
        raise FixedBatch(f"{self.function.name} {reason}")

    def doubt(self, places: Iterable[_Place]) -> None:
        for guess in (place.guess for place in places if place.guess and not place.guess.is_weak):
            self.open.setdefault(guess, self.origins.get(guess.name, guess.name))

    def live(self, name: str) -> list[_Place]:
        return [place for place in self.places[name] if place.guess not in self.wrong]

    def run(self, axes: Mapping[str, int]) -> None:
        for name, axis in axes.items():
            self.places[name] = [_Place(axis)]
        for name in self.notes.arrays:
            self.histories[name] = History(is_constant=True)
            self.places[name] = self.axes_of_array(name)
        for name, number in self.notes.numbers.items():
            self.histories[name] = History(is_made=True, is_constant=True, number=number)
        for function in self.network.function:
            self.step(function)
        read = {name for function in self.network.function for name in function.input}
        for name in self.shapes:
            if name not in read or not name.startswith("@"):  # A name of its own makes it a result.
                self.doubt(self.places[name] if name not in self.notes.arrays else ())

    def require_one_reading(self) -> None:
        for guess, origin in self.open.items():
            if guess not in self.wrong:
                doubt = "may be the one that holds the batch" if guess.is_rival else "may be the batch size"
                raise FixedBatch(f"axis {guess.axis} of {origin} {doubt}")

    def step(self, function: Message) -> None:
        self.function = function
        inputs, outputs = (
            [self.shapes[name] for name in names] for names in (function.input, function.output)
        )
        call = Call(function.type, inputs, outputs, dict(Arguments(function)))
        histories = [self.histories[name] for name in function.input]
        self.note(*batch_numbers.after(call, histories, self.size))
        result = function.output[0]
        self.origins[result] = f"the result of {function.name}"
        if call.kind in SOURCES or call.kind in ("Arange", "Linspace"):
            self.places[result] = self.made_axes(call, range(len(outputs[0])))
        elif call.kind in ("Broadcast", "Tile"):
            self.places[result] = self.repeated(call)
        elif not any(map(self.live, function.input)):
            if call.kind in ("Slice", "TypedSlice"):
                self.places[result] = self.first_rows(call)
        elif call.kind == "Reshape":
            self.places[result] = self.reshaped(call)
        elif call.kind in ("Slice", "TypedSlice"):
            self.follow(call, self.slice_rule(call))
        elif call.kind in ("Concatenate", "TypedConcatenate"):
            self.concatenate(call)
        else:
            self.follow(call, rule_for(call))
        history, batch_axes = self.histories[result], self.batch_axes(result)
        if self.size > 1:
            self.lengths.update(outputs[0][axis] for axis in batch_axes if outputs[0][axis])
        tags = self.notes.tags.get(function.name, {})
        self.note(
            history, batch_numbers.suspicion_without_mixing(call, histories, tags, batch_axes, self.size)
        )
        if history.is_made and history.divided and history.number is None and batch_axes:
            self.note(history, "has a constant factor that may come from the batch size")

    def note(self, history: History, suspicion: str) -> None:
        if suspicion and not self.notes.is_exact:
            self.refuse(suspicion)
        self.histories.update(dict.fromkeys(self.function.output, history))

    def batch_axes(self, name: str) -> list[int]:
        return [place.axis for place in self.places[name] if place.guess is None]

    # Functions that make axes.

    def axes_of_array(self, name: str) -> list[_Place]:
        """A guess for each axis of a program's array that it may have made from the batch size."""
        shape = self.shapes[name]
        # For one sample, np.arange(N) and np.eye(N) leave a lone 0 or 1, which has no purpose otherwise.
        is_suspect = self.size > 1 or (math.prod(shape) == 1 and self.notes.numbers.get(name) in (-1, 0, 1))
        axes = [axis for axis, size in enumerate(shape) if size == self.size and is_suspect]
        return [_Place(axis, 1, _Guess(name, axis, is_weak=self.size == 1)) for axis in axes]

    def first_rows(self, call: Call) -> list[_Place]:
        """A guess for ``table[:N]``, which for one sample would be broadcast over any batch."""
        [before], [after], name = call.inputs, call.outputs, self.function.output[0]
        starts = enumerate(call.arguments["start"], call.rank - len(call.arguments["start"]))
        axes = [axis for axis, start in starts if start == 0 and before[axis] > after[axis] == self.size]
        return [_Place(axis, 1, _Guess(name, axis, is_weak=self.size <= 2)) for axis in axes]

    def made_axes(self, call: Call, axes: Iterable[int]) -> list[_Place]:
        """A guess for each of ``axes`` of the result whose size fits."""
        shape, places = call.outputs[0], []
        can_grow = call.kind in SOURCES or call.kind == "Broadcast"
        for axis in axes:
            if shape[axis] % self.size or not shape[axis] or (self.size == 1 and shape[axis] > 1 and axis):
                continue
            is_weak = axis > 0 if self.size == 1 and shape[axis] == 1 else shape[axis] not in self.lengths
            is_weak &= call.kind != "Tile"  # Its count is the batch size, whatever the size of the axis.
            guess = _Guess(
                self.function.output[0], axis, can_grow, call.kind.startswith("Rand"), False, is_weak
            )
            grows = guess in self.grown or axis in self.notes.growing.get(guess.name, ())
            places.append(_Place(axis, 1, None if grows else guess))
        if any(place.guess is None for place in places) and self.size == 1:
            return [place for place in places if not place.guess or place.guess.is_weak]
        return places

    def repeated(self, call: Call) -> list[_Place]:
        [before], [after] = call.inputs, call.outputs
        if (
            call.kind == "Tile"
            and self.size == 1
            and before == after
            and self.batch_axes(self.function.input[0])
        ):
            self.refuse("repeats the batch once, which may come from the batch size")
        added = len(after) - len(before)
        before = [1] * added + list(before)
        self.stretched.update((self.function.output[0], a) for a, n in enumerate(after) if n != before[a])
        places = []
        for place in self.live(self.function.input[0]):
            axis = place.axis + added
            copies = after[axis] // max(before[axis], 1)
            if copies == 1 or (call.kind == "Tile" and copies not in self.lengths):
                places.append(place._replace(axis=axis, outer=place.outer * copies))
            elif place.guess is None:
                self.refuse("repeats the batch a number of times that may come from the batch size")
        taken = [place.axis for place in places if place.guess is None]
        new = [axis for axis, size in enumerate(before) if size == 1 and axis not in taken]
        if call.kind == "Tile":
            new = [a for a, n in enumerate(after) if n > before[a] and n // before[a] in self.lengths]
        made = self.made_axes(call, new)
        if self.size == 1 and taken:  # A second batch would have to be shown.
            is_weak = before != list(after)  # Unless the function has no other purpose.
            made = [p._replace(guess=p.guess._replace(is_weak=is_weak)) if p.guess else p for p in made]
            made = [p._replace(guess=None) if p.guess in self.grown else p for p in made]
        return places + made

    # Reshapes.

    def targets(self, call: Call, place: _Place) -> list[_Place]:
        """Where a reshape may put the batch, with the likeliest first. Only one sample leaves a choice."""
        [before], [after] = call.inputs, call.outputs
        known = self.notes.tags.get(self.function.name, {}).get(NEW_PLACES)
        if known is not None:
            return [] if known[place.axis] is None else [place._replace(axis=known[place.axis])]
        start, prefixes = math.prod(before[: place.axis]) * place.outer, _prefixes(after)
        if 0 in after or not start:
            return []
        axes = [
            axis
            for axis in range(len(after))
            if start % prefixes[axis] == 0 and prefixes[axis + 1] % (start * self.size) == 0
        ]
        if self.size == 1:
            old, new = _unit_axes(before, start), _unit_axes(after, start)
            follows_ones = place.axis in old[1:]
            axes = axes if follows_ones else new or axes
            if place.axis in old and new and len(new) == len(old):
                axes = [new[old.index(place.axis)]]
            elif old[:1] == [place.axis] and 0 < len(new) < len(old):
                axes = new[:1]
            elif axes[:1] == [self.notes.inferred_axes.get(self.function.name)]:
                axes = axes[:1]
        return [place._replace(axis=axis, outer=start // prefixes[axis]) for axis in axes]

    def other_readings(self, call: Call, source: _Place, target: _Place) -> list[int]:
        """The axes on which a reshape has the batch if it was meant to put the elements in another order."""
        [before], [after] = call.inputs, call.outputs
        if NEW_PLACES in self.notes.tags.get(self.function.name, {}):
            return []
        inferred = self.notes.inferred_axes.get(self.function.name)
        twins = [axis for axis, size in enumerate(after) if size in (self.size, before[source.axis])]
        suspects = twins if inferred is None else [*twins, inferred]
        if inferred == target.axis and target.axis == 0:
            return []
        if before == after:  # It may well have a purpose at other sizes.
            return list(range(len(after))) if self.size == 1 else suspects
        if self.size == 1 and not self.notes.has_weights and inferred not in (None, target.axis):
            # (1, -1) flattens each sample in a network, but in any other graph it may make one row of all.
            return [inferred, *twins] if target.axis else [inferred]
        drops_ones = len(after) < len(before) and before[source.axis : source.axis + 2] == [1, 1]
        if drops_ones and target.axis > 0 and inferred != target.axis:  # (2, N, 1) may become (2 N, 1).
            return [target.axis - 1, *suspects]
        if before[: source.axis + 1] == after[: target.axis + 1] and after[target.axis] == self.size:
            return []
        if after[target.axis] == self.size and (source.axis, source.outer, target.axis) == (0, 1, 0):
            return [axis for axis in twins if after[axis] != self.size]
        if after[target.axis] == self.size:
            return suspects
        merges_axes = math.prod(after[: target.axis + 1]) in _prefixes(before)
        return twins if merges_axes and self.size > 1 else suspects

    def reshaped(self, call: Call) -> list[_Place]:
        name, places, moves = self.function.output[0], [], []
        for place in self.live(self.function.input[0]):
            targets = self.targets(call, place)
            if place.guess is not None:
                inferred = [p for p in targets if p.axis == self.notes.inferred_axes.get(self.function.name)]
                guess, targets = place.guess, inferred or targets
                routed = [p._replace(guess=guess._replace(route=(*guess.route, p.axis))) for p in targets]
                places += routed if len(targets) > 1 else targets
                self.doubt([] if targets else [place])
                continue
            if not targets:
                self.refuse(f"mixes up the samples, from {call.inputs[0]} to {call.outputs[0]}")
            first, *rivals = targets
            moves.append((place, first))
            places += [first, *(p._replace(guess=_Guess(name, p.axis, is_rival=True)) for p in rivals)]
        taken = [target.axis for _, target in moves]
        sizes = [call.outputs[0][axis] for axis in taken]
        if len(set(taken)) < len(taken) or (len(taken) > 1 and sizes != [self.size] * 2):
            self.refuse("has the batch size in its shape more often than a file can say")
        for move in moves:
            others = (axis for axis in self.other_readings(call, *move) if axis not in taken)
            places += [_Place(axis, 0, _Guess(name, axis, is_rival=True)) for axis in others]
        # A rival that has joined the batch again makes no difference from here on.
        kept = (p for p in places if not (p.guess and p.guess.is_rival and p._replace(guess=None) in places))
        return list(dict.fromkeys(kept))

    # Functions with labels.

    def slice_rule(self, call: Call) -> Rule:
        open_axes = self.notes.tags.get(self.function.name, {}).get(OPEN_AXES, ())
        labels: list[Hashable] = list(range(call.rank))
        bounds = zip(*(call.arguments[name] for name in ("start", "stop", "step")), strict=True)
        for axis, (start, stop, step) in enumerate(bounds, call.rank - len(call.arguments["stop"])):
            if (start, step) != (0, 1) or not (axis in open_axes or stop >= TO_THE_END):
                labels[axis] = CUT
        return Rule([labels], [labels])

    def concatenate(self, call: Call) -> None:
        """Batches of one layout can be joined, which multiplies the outer factor."""
        [axis], names = call.axes("axis"), self.function.input
        found = [[p for p in self.places[name] if p.axis == axis and not p.guess] for name in names]
        if not all(found):  # What fixes the size of the whole axis fixes that of its parts.
            self.follow(call, rule_for(call))
            parts = (p._replace(outer=0) for name in names for p in self.live(name) if p.axis == axis)
            self.places[self.function.output[0]] += dict.fromkeys(parts)
            return
        outers = [places[0].outer for places in found]
        if len({shape[axis] // outer for shape, outer in zip(call.inputs, outers, strict=True)}) > 1:
            self.refuse("joins batches of different layouts")
        self.follow(call, rule_for(call), joined=axis)
        self.places[self.function.output[0]].append(_Place(axis, sum(outers)))

    def follow(self, call: Call, rule: Rule | None, joined: int | None = None) -> None:
        if rule is None:
            if any(map(self.batch_axes, self.function.input)):
                self.refuse("has no rule for other batch sizes")
            return self.doubt(place for name in self.function.input for place in self.places[name])
        sides: dict[Hashable, list[tuple[str, int]]] = defaultdict(list)
        for index, name in enumerate(self.function.input):
            labels = rule.inputs[index] if index < len(rule.inputs) else [FIXED] * len(self.shapes[name])
            for axis, label in enumerate(labels[: len(self.shapes[name])]):
                sides[label].append((name, axis))
        rivals = [p for name in self.function.input for p in self.live(name) if p.guess and p.guess.is_rival]
        for label, members in sides.items():
            places = self.meet(label, [side for side in members if side[1] != joined], rule)
            if joined is not None and label == CUT:
                self.doubt(p for name, axis in members for p in self.places[name] if p.axis == axis)
            is_kept = any(label in labels for labels in rule.outputs)
            if label in rule.mixes or not is_kept:
                self.doubt(places)
                if any(place.guess is None for place in places):
                    self.doubt(rivals)
                    self.mix(call, rule)
            for name, labels in zip(self.function.output, rule.outputs, strict=False):
                axes = [axis for axis, other in enumerate(labels) if other == label]
                self.places[name] += [place._replace(axis=axis) for axis in axes for place in places]

    def mix(self, call: Call, rule: Rule) -> None:
        merged = math.prod(call.inputs[0]) // max(math.prod(call.outputs[0]), 1)
        counts = {self.size, merged} if merged > 1 and merged % self.size == 0 else {self.size}
        self.note(*batch_numbers.after_mixing(self.histories[self.function.output[0]], rule.mixing, counts))

    def meet(self, label: Hashable, members: Sequence[tuple[str, int]], rule: Rule) -> list[_Place]:
        """The places on the axes that share a label. They decide the guesses that they can."""
        found = {(name, axis): [p for p in self.live(name) if p.axis == axis] for name, axis in members}
        sure = {side: p for side, places in found.items() for p in places if p.guess is None}
        guessed = [p for places in found.values() for p in places if p.guess is not None]
        if label in (FIXED, CUT):
            if sure:
                self.refuse(
                    "cuts the batch at fixed places" if label == CUT else "takes one size on the batch's axis"
                )
            if label == FIXED:
                self.rule_out(guessed)
            else:
                self.doubt(p for p in guessed if self.size > 1 or (p.guess and p.guess.is_rival))
            return []
        sizes = {(name, axis): self.shapes[name][axis] for name, axis in members}
        # No function broadcasts along the inner axis of a product.
        stretches = rule.broadcasts and label != "inner"
        longest = max(sizes.values(), default=0)
        if not sure:
            plain = [sizes[side] for side in found if not (found[side] or self.may_be_copied(*side))]
            for side, places in found.items():
                for guess in (p.guess for p in places if p.guess):
                    ones_count = not stretches or (self.size == 1 and not guess.is_rival and guess.can_grow)
                    if sizes[side] != longest or any(size > 1 or ones_count for size in plain):
                        self.wrong.add(guess)
            return list(dict.fromkeys(p._replace(axis=0) for p in guessed if p.guess not in self.wrong))
        # A constant is the same all along its axis, so it fits any layout.
        outers = {p.outer for (name, _), p in sure.items() if not self.histories[name].is_made}
        if len(outers) > 1 or any(sizes[side] != longest for side in sure):
            self.refuse("pairs the batch with an axis of another layout")
        for side in found.keys() - sure.keys():
            self.match_batch(found[side], stretches and sizes[side] == 1)
        self.doubt(p for p in guessed if p.guess and p.guess.is_rival)
        self.doubt(p for side in sure for p in found[side])  # The axis may hold the batch twice.
        if not stretches and len(sure) > 1:
            self.exclude_rivals(sure)
        return [_Place(0, min(outers or {p.outer for p in sure.values()}))]

    def rule_out(self, places: Iterable[_Place]) -> None:
        """Guesses about an axis that cannot be a batch. Without weights, it may still count repetitions."""
        reads_weights = any(
            not (self.places[name] or self.histories[name].is_constant or name in self.notes.own_constants)
            for name in self.function.input
        )
        for place in places:
            if guess := place.guess:
                if reads_weights or guess.is_weak or (guess.name, guess.axis) not in self.stretched:
                    self.wrong.add(guess)
                else:
                    self.doubt([place])

    def may_be_copied(self, name: str, axis: int) -> bool:
        """Whether a size may have been taken from the value that it meets, so that it shows nothing."""
        history = self.histories[name]
        if self.size == 1:  # Arrays and masks are what shows an ordinary network to be one.
            return history.is_made
        return history.is_constant or (name, axis) in self.stretched

    def match_batch(self, places: Sequence[_Place], stretches: bool) -> None:
        """An axis meets the batch, and is not known to hold it."""
        guesses = [p.guess for p in places if p.guess and not p.guess.is_rival]
        can_grow = all(guess.can_grow for guess in guesses) and all(place.outer for place in places)
        if not can_grow or not (guesses or stretches):
            self.refuse("pairs the batch with an axis of a fixed size")
        for guess in guesses:  # Each sample gets noise of its own. Other constants may just be broadcast.
            if not stretches or guess.is_random:
                self.grown.add(guess._replace(route=()))

    def exclude_rivals(self, sure: Iterable[tuple[str, int]]) -> None:
        """If one operand has no rival, the axes that must match its batch hold theirs."""
        names = [name for name, _ in sure if not self.histories[name].is_made]
        rivals = [{p.guess for p in self.live(name) if p.guess and p.guess.is_rival} for name in names]
        if not all(rivals):  # The operand may have lost a rival that is open, as in a sum over its axis.
            self.wrong.update(guess for found in rivals for guess in found if guess not in self.open)


def free_axes(network: Message, built_for: int, axes: Mapping[str, int], notes: Notes) -> Message:
    """As `free_batch_size`, given the batch axis of each input that has one, and the size that it has now."""
    if not axes or built_for < 1:
        raise FixedBatch("no input has a batch axis")
    grown: set[_Guess] = set()
    while True:
        known, walk = len(grown), _Walk(network, built_for, notes, grown)
        try:
            walk.run(axes)
        except FixedBatch:
            if len(grown) == known:
                raise
        if len(grown) == known:
            break
    walk.require_one_reading()
    return declare_growing(network, built_for, {name: walk.batch_axes(name) for name in walk.shapes})


def free_batch_size(network: Message, notes: Notes) -> Message:
    """A copy of ``network`` with a variable batch size.

    ``network`` has no loops, and lists each function after those that it depends on.

    Raises:
        FixedBatch: It works for one size alone, or can be read in two ways.
    """
    computed = {name for function in network.function for name in function.output}
    leaves = (v for v in network.variable if v.type == BUFFER and v.name not in computed)
    inputs = {v.name: list(v.shape.dim) for v in leaves if v.shape.dim}
    size = network.batch_size
    if inputs and not any(size in shape[: None if size > 1 else 1] for shape in inputs.values()):
        size = next(iter(inputs.values()))[0]
    leading = {name: 0 for name, shape in inputs.items() if shape[0] == size}
    # Sequences and recurrent states have the batch further in.
    inner = {name: shape.index(size) for name, shape in inputs.items() if size in shape}
    try:
        return free_axes(network, size, leading, notes)
    except FixedBatch:
        if inner == leading or any(inputs[name].count(size) > 1 for name in inner.keys() - leading.keys()):
            raise
    return free_axes(network, size, inner, notes)
