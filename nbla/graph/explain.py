"""A graph's plan, as a table and as a picture."""

from __future__ import annotations

import base64
import html
import importlib.util
import io
import itertools
import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from nbla import _core
from nbla._core import Variable
from nbla.base.columns import aligned_lines
from nbla.base.extras import import_extra
from nbla.base.markup import html_table
from nbla.graph.auto_forward import get_auto_forward
from nbla.graph.origins import Origin, Origins
from nbla.graph.scaling import (
    DEFAULT_BANDWIDTH,
    Scaling,
    check_simulated_machine,
    simulate_plan,
    thread_counts_to_record,
)

MEGABYTE = 1e6
WIDEST_OPS = 60


@dataclass(frozen=True)
class Step:
    """One kernel call."""

    backward: bool
    repeated: bool
    """It makes again what was dropped to meet the memory budget."""
    function: str
    """The function that it came from; of several that were fused, the last."""
    ops: tuple[str, ...]
    """What was fused into it. A prime marks a gradient."""
    kernels: tuple[str, ...]
    shape: tuple[int, ...]
    seconds: float
    flops: float
    precision: str
    live_bytes: int
    """Of the arena, while it runs."""
    origin: Origin
    """The layer and the line of source that built its function."""

    @property
    def phase(self) -> str:
        return "repeat" if self.repeated else "backward" if self.backward else "forward"


@dataclass(frozen=True)
class Block:
    """A value's place in the arena, from step ``first`` to step ``last``."""

    offset: int
    bytes: int
    first: int
    last: int


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` gives. Print it for the table."""

    steps: list[Step]
    blocks: list[Block]
    arena_bytes: int
    result_bytes: int
    """Results and gradients that variables keep, outside the arena."""
    scaling: Scaling | None = None
    """The simulation, if ``threads`` was given."""
    why_interpreted: str = ""
    """What keeps the program's own passes from using this plan, if anything."""

    def _table(self) -> tuple[list[tuple[str, ...]], str]:
        """The rows, and the side that each column is aligned to."""
        header = ("step", "pass", "function", "ops", "kernel", "shape", "ms", "GFLOP/s", "live MB")
        rows = [header, *(_cells(number, step) for number, step in enumerate(self.steps))]
        optional = [
            ("precision", [step.precision for step in self.steps], "float32"),
            ("layer", [step.origin.layer for step in self.steps], ""),
            ("source", [step.origin.source for step in self.steps], ""),
        ]
        for heading, cells, usual in optional:
            if any(cell != usual for cell in cells):
                rows = [(*row, cell) for row, cell in zip(rows, [heading, *cells], strict=True)]
        return rows, "><<<<<>>>".ljust(len(rows[0]), "<")

    def _lines_below(self) -> list[str]:
        milliseconds = 1e3 * sum(step.seconds for step in self.steps)
        lines = [
            f"{len(self.steps)} steps in {milliseconds:.2f} ms; arena {self.arena_bytes / MEGABYTE:.1f} MB, "
            f"results and gradients {self.result_bytes / MEGABYTE:.1f} MB"
        ]
        if self.why_interpreted:
            lines.append(f"The graph is not planned when it runs, because {self.why_interpreted}.")
        if self.scaling:
            names = [(step.phase, step.function, "x".join(map(str, step.shape))) for step in self.steps]
            lines += ["", self.scaling.table(names)]
        return lines

    def __repr__(self) -> str:
        return "\n".join([*aligned_lines(*self._table()), *self._lines_below()])

    def _repr_html_(self) -> str:
        below = html.escape("\n".join(self._lines_below()))
        page = f"{html_table(*self._table())}\n<pre>{below}</pre>"
        if not self.blocks or importlib.util.find_spec("matplotlib") is None:
            return page
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        encoded = base64.b64encode(picture.getvalue()).decode()
        return f'{page}\n<img alt="the arena over time" src="data:image/png;base64,{encoded}">'

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw the arena over time, save the picture if there is a ``path``, and return the figure."""
        figures = import_extra("matplotlib.figure", "plot", "a picture")
        figure = figures.Figure(figsize=(10, 5), layout="constrained")
        axes = figure.subplots()
        for phase, colour in (("forward", "tab:blue"), ("repeat", "tab:green"), ("backward", "tab:orange")):
            blocks = [block for block in self.blocks if self.steps[block.first].phase == phase]
            if blocks:
                axes.barh(
                    y=[block.offset / MEGABYTE for block in blocks],
                    width=[block.last + 1 - block.first for block in blocks],
                    height=[block.bytes / MEGABYTE for block in blocks],
                    left=[block.first for block in blocks],
                    align="edge",
                    color=colour,
                    edgecolor="white",
                    linewidth=0.3,
                    label=phase,
                )
        axes.set(xlabel="step", ylabel="offset in the arena (MB)")
        if self.blocks:
            figure.legend(title="made by", loc="outside right upper")
        if path is not None:
            figure.savefig(path)
        return figure


def _cells(number: int, step: Step) -> tuple[str, ...]:
    ops = " + ".join(step.ops)
    return (
        str(number),
        step.phase,
        step.function,
        ops if len(ops) <= WIDEST_OPS else f"{ops[: WIDEST_OPS - 13]}... ({len(step.ops)} ops)",
        " ".join(dict.fromkeys(step.kernels)),
        "x".join(map(str, step.shape)),
        f"{1e3 * step.seconds:.3f}",
        f"{step.flops / step.seconds / 1e9:.0f}" if step.flops and step.seconds else "",
        f"{step.live_bytes / MEGABYTE:.1f}",
    )


def _live_bytes(blocks: list[Block], steps: int) -> list[int]:
    changes: dict[int, int] = defaultdict(int)
    starts = {(block.offset, block.first) for block in blocks if block.bytes}
    for block in blocks:
        # A value that is overwritten in place counts once in the step that overwrites it.
        overwritten = block.last > block.first and (block.offset, block.last) in starts
        changes[block.first] += block.bytes
        changes[block.last + (not overwritten)] -= block.bytes
    return list(itertools.accumulate(changes[step] for step in range(steps)))


def _why_interpreted() -> str:
    if _core.get_plan_mode() == "off":
        return "the plan mode is 'off' (NBLA_PLAN, set_plan_mode)"
    if _core.function_pre_hooks or _core.function_post_hooks:
        return "a hook is set for every function (set_function_pre_hook, set_function_post_hook)"
    return "auto-forward runs each function as it is called" if get_auto_forward() else ""


def _steps(calls: list[dict[str, Any]], blocks: list[Block]) -> list[Step]:
    steps, origins = [], Origins()
    for call, size in zip(calls, _live_bytes(blocks, len(calls)), strict=True):
        node = call.pop("node")
        steps.append(Step(**call, live_bytes=size, origin=Origin() if node is None else origins.of(node)))
    return steps


def explain(
    variable: Variable,
    clear_buffer: bool | None = None,
    clear_no_need_grad: bool | None = None,
    timed: bool = True,
    threads: int | None = None,
    bandwidth: float | None = DEFAULT_BANDWIDTH,
) -> Explanation:
    """Plan ``variable`` and time each step, on the graph's present values. Nothing in the graph changes.

    The flags are those of `Variable.forward`. By default they are those of the variable's last forward pass,
    or before any, the usual ones for training if it needs a gradient and for inference if not. With
    ``clear_no_need_grad``, the plan covers ``backward(clear_buffer=True)`` as well. Without ``timed``
    nothing runs, and the steps have neither times nor kernels. If the graph cannot be planned, a RuntimeError
    says why, and at which function.

    With ``threads``, timed or not, the plan also runs a few times on one core, and is then replayed on so
    many simulated ones. Their memory delivers ``bandwidth`` bytes a second, or any amount if that is None.

    Each row of the table is one kernel call, with these columns:

    - pass: ``forward``, ``backward``, or ``repeat`` for a call that the budget makes run again.
    - function: the function that the step came from; of several fused ones, the last.
    - ops: what was fused. A prime marks a gradient; ``Cast`` is a change of dtype or layout.
    - kernel: the algorithm of a product or convolution.
    - shape: of its largest result.
    - ms, GFLOP/s: measured once. Winograd is credited with the operations of a direct convolution.
    - live MB: of the arena, while the step runs.
    - precision: shown if any step rounds.

    The picture has a bar for each value: its place in the arena, against the steps for which it lives.

    The figures for ``threads`` are simulated. Each step is cut as so many threads would cut it, every task is
    timed three times on one core, and the tasks are replayed by the pool's rules. The ten steps that lose the
    most time are listed, with what limits each:

    - ``serial``: work outside any job.
    - ``few tasks``: fewer tasks than cores.
    - ``uneven tasks``: cores wait for the last task.
    - ``finer cut``: the tasks together take longer than the step did whole, as when each packs the same
      weights.
    - ``pool``: handing out jobs and waiting for their end.
    - ``pair``: the step runs together with a neighbour, on half the cores each. They share the pair's time.
    - ``memory``: moving the step's operands and results once takes longer, at ``bandwidth``.

    The pool's cost is the round trip of an empty job between two cores, measured at the time. It counts once
    for up to 4 threads, twice for 16 and three times for 64.

    The simulated cores are all alike and keep the speed of one. The simulation knows nothing of lower clock
    rates under load, of SMT, or of data that moves between cores' caches, so expect a real machine to be
    slower. It covers the plan, and not the solver's update.
    """
    if threads is not None:
        check_simulated_machine(threads, bandwidth)
    recorded = thread_counts_to_record(threads) if threads else []
    report = _core.plan_report(variable, clear_buffer, clear_no_need_grad, timed, recorded)
    scaling = simulate_plan(report["recordings"], threads, bandwidth) if threads else None
    blocks = [Block(**block) for block in report["blocks"]]
    sizes = report["arena_bytes"], report["separate_bytes"]
    return Explanation(_steps(report["calls"], blocks), blocks, *sizes, scaling, _why_interpreted())
