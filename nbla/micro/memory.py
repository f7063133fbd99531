"""The order of the layers, which of them are tiled, and where their buffers lie in the workspace.

Neighbouring layers can be *tiled*: they take turns to compute one row each, so that of a buffer between them
only a ring of a few rows is kept. Nothing is computed twice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nbla import _core
from nbla.micro.arrays import CBuffer
from nbla.micro.layer import CLayer

ALIGNMENT = 8  # of the workspace, and of each buffer in it
_LONGEST_TILING = 24  # layers; it bounds the search


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass
class LayerStage:
    """One layer, or several that are tiled. All go by their numbers, as do buffers."""

    layers: list[int]
    turns: list[int] = field(default_factory=list)
    """The position in `layers` of the one that computes its next row."""
    rings: dict[int, int] = field(default_factory=dict)
    bytes: int = 0
    """That are live while it runs."""


@dataclass
class WorkspacePlan:
    stages: list[LayerStage]
    offsets: dict[int, int]
    bytes: int


def _temporaries(layer: CLayer) -> list[CBuffer]:
    return [buffer for buffer in layer.parameters if buffer.address is None]


def _orders(layers: Sequence[CLayer]) -> Iterator[list[CLayer]]:
    """As they come; and depth first from the results, with the inputs of each layer in either order."""
    yield list(layers)
    writers = {buffer: layer for layer in layers for buffer in layer.written}
    sources = {
        layer: [writers[x] for x in layer.parameters if writers.get(x, layer) is not layer]
        for layer in layers
    }
    read = {source for found in sources.values() for source in found}
    for direction in (1, -1):
        done: dict[CLayer, None] = {}
        pending = [layer for layer in layers if layer not in read][::direction]
        while pending:
            missing = [source for source in sources[pending[-1]][::direction] if source not in done]
            if missing:
                pending.append(missing[-1])
            else:
                done[pending.pop()] = None
        yield list(done)


class _Planner:
    """For one order of the layers."""

    def __init__(self, layers: Sequence[CLayer]) -> None:
        self.layers = layers
        self.first: dict[CBuffer, int] = {}
        self.last: dict[CBuffer, int] = {}
        for position, layer in enumerate(layers):
            for buffer in _temporaries(layer):
                self.first.setdefault(buffer, position)
                self.last[buffer] = position
        changes = [0] * (len(layers) + 1)
        for buffer, first in self.first.items():
            changes[first] += aligned(buffer.bytes)
            changes[self.last[buffer] + 1] -= aligned(buffer.bytes)
        self.singles, live = [], 0
        for position, layer in enumerate(layers):
            live += changes[position]
            saved = sum(aligned(y.bytes) for y in self._in_place(position))
            self.singles.append(LayerStage([layer.number], bytes=live - saved))
        self._tilings: dict[tuple[int, int], LayerStage | None] = {}

    def _in_place(self, position: int) -> dict[CBuffer, CBuffer]:
        """The dying input whose memory each output takes."""
        taken: dict[CBuffer, CBuffer] = {}
        for x, y in self.layers[position].overwrites:
            if (
                self.last.get(x) == position
                and y.address is None
                and y not in taken
                and x not in taken.values()
            ):
                taken[y] = x
        return taken

    def _tile(self, start: int, end: int) -> LayerStage | None:
        """Finds the turns and the rings, by asking each layer for a row only when another needs it."""
        layers = self.layers[start:end]
        rows = [layer.rows or 0 for layer in layers]
        writers = {y: k for k, layer in enumerate(layers) for y in layer.written}
        reads = [
            (k, x, window)
            for k, layer in enumerate(layers)
            for x, window in layer.reach.items()
            if writers.get(x, k) != k
        ]
        if not all(rows) or any(window is None for _, _, window in reads):
            return None
        needs = [[(writers[x], w) for k, x, w in reads if k == own and w] for own in range(len(layers))]
        inner = [y for y in writers if y.address is None and self.last[y] < end]
        readers = {y: [(k, w) for k, x, w in reads if x is y and w] for y in inner}
        stage = LayerStage([layer.number for layer in layers], rings={y.number: 1 for y in inner})
        done = [0] * len(layers)

        def advance(k: int) -> None:
            for source, window in needs[k]:
                while done[source] <= min(window.last(done[k]), rows[source] - 1):
                    advance(source)
            for y in layers[k].written:
                for reader, window in readers.get(y, ()):
                    if done[reader] < rows[reader]:
                        kept = done[k] + 1 - max(window.first(done[reader]), 0)
                        stage.rings[y.number] = max(stage.rings[y.number], kept)
            stage.turns.append(k)
            done[k] += 1

        leaders = [k for k in reversed(range(len(layers))) if set(layers[k].written) - set(inner)]
        while unfinished := [k for k in leaders if done[k] < rows[k]]:
            advance(min(unfinished, key=lambda k: done[k] / rows[k]))
        stage.bytes = self._outer_bytes(start, end) + sum(self._size(y, stage.rings) for y in inner)
        return stage

    def _outer_bytes(self, start: int, end: int) -> int:
        """Of the buffers that are live in these layers, and also before or after them."""
        return sum(
            aligned(buffer.bytes)
            for buffer, first in self.first.items()
            if first < start <= self.last[buffer] or first < end <= self.last[buffer]
        )

    @staticmethod
    def _size(buffer: CBuffer, rings: dict[int, int]) -> int:
        return aligned(buffer.bytes // buffer.rows * rings.get(buffer.number, buffer.rows))

    def stages_within(self, limit: int) -> list[LayerStage] | None:
        """Those with the fewest tiled layers, none of which needs more than ``limit`` bytes."""
        best: dict[int, tuple[int, list[LayerStage]]] = {0: (0, [])}  # for the layers before each position
        for end in range(1, len(self.layers) + 1):
            for start in reversed(range(max(end - _LONGEST_TILING, 0), end)):
                is_single = end - start == 1
                if not is_single and not (self.layers[start].rows and self.layers[end - 1].rows):
                    break
                if start not in best:
                    continue
                tiled = best[start][0] + (0 if is_single else end - start)
                if end in best and best[end][0] <= tiled:
                    continue
                stage = self.singles[start] if is_single else self._tiling(start, end, limit)
                if stage and stage.bytes <= limit:
                    best[end] = (tiled, [*best[start][1], stage])
        return best[len(self.layers)][1] if len(self.layers) in best else None

    def _tiling(self, start: int, end: int, limit: int) -> LayerStage | None:
        if (start, end) not in self._tilings and self._outer_bytes(start, end) <= limit:
            self._tilings[start, end] = self._tile(start, end)
        return self._tilings.get((start, end))

    def place(self, stages: list[LayerStage]) -> WorkspacePlan:
        stage_of = [number for number, stage in enumerate(stages) for _ in stage.layers]
        rings = {number: rows for stage in stages for number, rows in stage.rings.items()}
        blocks: list[tuple[int, int, int]] = []
        block_of: dict[CBuffer, int] = {}
        for buffer, first in self.first.items():
            last = stage_of[self.last[buffer]]
            taken = None if stages[stage_of[first]].turns else self._in_place(first).get(buffer)
            if taken:
                block = block_of[buffer] = block_of[taken]
                blocks[block] = (*blocks[block][:2], last)
            else:
                block_of[buffer] = len(blocks)
                blocks.append((self._size(buffer, rings), stage_of[first], last))
        offsets = _core.arena_offsets(blocks, ALIGNMENT)
        end = max((offset + size for offset, (size, _, _) in zip(offsets, blocks, strict=True)), default=0)
        return WorkspacePlan(
            stages, {buffer.number: offsets[block] for buffer, block in block_of.items()}, end
        )


def plans(layers: Sequence[CLayer], last_layers: Sequence[CLayer]) -> Iterator[WorkspacePlan]:
    """First the smallest that tiles nothing, and then ones that tile more and more."""
    planners = [_Planner([*order, *last_layers]) for order in _orders(layers)]
    planner, plan = min(((p, p.place(p.singles)) for p in planners), key=lambda pair: pair[1].bytes)
    yield plan
    while plan.stages and (stages := planner.stages_within(max(stage.bytes for stage in plan.stages) - 1)):
        plan = planner.place(stages)
        yield plan
