"""Time a graph as a whole and function by function."""

from __future__ import annotations

import csv
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TextIO

from nbla import _core
from nbla._core import Function, Variable
from nbla.base.version import API_VERSION
from nbla.devices.choice import import_extension_module
from nbla.formats.table import spreadsheet_text
from nbla.monitors.inspection.profile import device_clock
from nbla.parameters.graph_names import functions_of, parameter_names, scope_of
from nbla.solvers.base import Solver

_SCALES = {"s": 1.0, "m": 1e3, "u": 1e6, "n": 1e9}


def convert_time_scale(sec: float, format: str = "m") -> float:
    """Seconds as milli- (``"m"``), micro- (``"u"``) or nanoseconds (``"n"``)."""
    if format not in _SCALES:
        raise ValueError(f"the time scale must be one of {', '.join(_SCALES)}, got {format!r}")
    return sec * _SCALES[format]


def _nothing(*arguments: object) -> None:
    pass


class ProfileStat(NamedTuple):
    """The time of one function, as text in the profiler's ``time_scale``."""

    parameter_scope: str | None
    inputs_shape: list[tuple[int, ...]]
    args_info: Any
    function_name: str
    mean_time: str
    n_run: int


class GraphProfiler:
    """Times the graph that ends in the variable ``graph``, on the values that its inputs hold.

    Whole passes run as they do in training, fused; the times of single functions come from passes that run
    node by node, so they can add up to more.

    Args:
        solver: Also time a whole training step.
        n_run: How often to repeat each measurement, at most.
        max_measure_execution_time: Seconds after which to stop repeating one.
        time_scale: As for `convert_time_scale`.
        backward_accum: Let the backward passes add to the gradients, rather than start from zero.
    """

    def __init__(
        self,
        graph: Variable,
        device_id: int | str,
        ext_name: str,
        solver: Solver | None = None,
        n_run: int = 100,
        max_measure_execution_time: float = 1,
        time_scale: str = "m",
        backward_accum: bool = False,
    ) -> None:
        if n_run < 1:
            raise ValueError(f"GraphProfiler: n_run must be at least 1, got {n_run}")
        convert_time_scale(0, time_scale)
        self.graph = graph
        self.device_id = device_id
        self.ext_name = ext_name
        self.solver = solver
        self.ext_module = import_extension_module(ext_name)
        self.n_run = n_run
        self.max_measure_execution_time = max_measure_execution_time
        self.time_scale = time_scale
        self.backward_accum = backward_accum
        self.result: dict[str, Any] = {}
        self._now = device_clock(ext_name, device_id)
        self._functions = functions_of(graph)
        self._leaves = list(dict.fromkeys(x for f in self._functions for x in f.inputs if x.parent is None))
        self.name2val = parameter_names()

    def _format(self, seconds: float) -> str:
        return f"{convert_time_scale(seconds, self.time_scale):.8g}"

    def _repeat(self, work: Callable[[], object], prepare: Callable[[], object]) -> tuple[float, int]:
        """The seconds that all runs took together, and their number."""
        seconds, runs = 0.0, 0
        while runs == 0 or (runs < self.n_run and seconds < self.max_measure_execution_time):
            prepare()
            start = self._now()
            work()
            seconds += self._now() - start
            runs += 1
        return seconds, runs

    def _mean_time(self, work: Callable[[], object], prepare: Callable[[], object]) -> tuple[str, int]:
        """The mean time of a whole pass, and the number of runs."""
        for _ in range(2):  # A graph is planned by its second run.
            prepare()
            work()
        seconds, runs = self._repeat(work, prepare)
        return self._format(seconds / runs), runs

    def _measure_execution_time(self, execution: Callable[[], object]) -> tuple[str, int]:
        """`_mean_time` of a pass that needs no preparing. Programs override it, to leave out outliers."""
        return self._mean_time(execution, _nothing)

    def _record(self, name: str, measurement: tuple[str, int]) -> None:
        self.result[name], self.result[f"n_run_{name}"] = measurement

    def _time_functions(self, name: str, run: Callable[..., object], prepare: Callable[[], object]) -> None:
        seconds: dict[Function, float] = defaultdict(float)
        start = 0.0

        def before(f: Function) -> None:
            nonlocal start
            start = self._now()

        def after(f: Function) -> None:
            elapsed = self._now() - start
            seconds[f] += elapsed

        def work() -> None:
            run(function_pre_hook=before, function_post_hook=after)

        prepare()
        work()
        seconds.clear()
        _, runs = self._repeat(work, prepare)
        self.result[name] = [
            ProfileStat(
                scope_of(f, self.name2val),
                [x.shape for x in f.inputs],
                f.info.args.items(),
                f.info.type_name,
                self._format(seconds[f] / runs),
                runs if seconds[f] else 0,
            )
            for f in self._functions
        ]

    def _prepare_backward(self, **hooks: Any) -> None:
        self.graph.forward(clear_no_need_grad=not hooks, **hooks)
        if not self.backward_accum:
            for leaf in self._leaves:
                leaf.grad.zero()

    def training_function(self) -> None:
        """The training step that is timed."""
        if self.solver is None:
            raise ValueError("GraphProfiler: a training step needs a solver")
        self.solver.zero_grad()
        self.graph.forward(clear_no_need_grad=True)
        self.graph.backward(clear_buffer=True)
        self.solver.update()

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        """Put weights, running statistics, solver states and the random stream back after the block."""
        variables = list(self._leaves)
        states = self.solver.get_states() if self.solver else {}
        if self.solver:
            variables += self.solver.get_parameters().values()
            variables += [variable for state in states.values() for variable in state.pstate.values()]
        saved = {variable: variable.data.get_data("r").copy() for variable in variables}
        stream = _core.get_function_seed()
        try:
            yield
        finally:
            for variable, values in saved.items():
                variable.d = values
                variable.grad.zero()
            if self.solver:
                self.solver.set_states(states)
            _core.set_function_seed(*stream)

    def time_profiling_forward(self) -> None:
        """Time each function's forward step."""
        with self._undoing():
            self._time_functions("forward", self.graph.forward, _nothing)

    def time_profiling_backward(self) -> None:
        """Time each function's backward step."""
        with self._undoing():
            self._time_functions(
                "backward", self.graph.backward, lambda: self._prepare_backward(function_pre_hook=_nothing)
            )

    def time_profiling_whole_graph(self) -> None:
        """Time a forward pass, a backward pass and, with a solver, a training step."""
        forward = partial(self.graph.forward, clear_no_need_grad=True)
        backward = partial(self.graph.backward, clear_buffer=True)
        with self._undoing():
            self._record("forward_all", self._measure_execution_time(forward))
            self._record("backward_all", self._mean_time(backward, self._prepare_backward))
            if self.solver is not None:
                self._record("training", self._measure_execution_time(self.training_function))

    def run(self) -> None:
        """Take all measurements. The model is left as it was, but for its gradients, which are zero."""
        self.time_profiling_forward()
        self.time_profiling_backward()
        self.time_profiling_whole_graph()

    def get_result(self) -> dict[str, Any]:
        """Lists of `ProfileStat` under "forward" and "backward", and the times of whole passes."""
        if not self.result:
            raise RuntimeError("GraphProfiler has no result yet; call run() first")
        return self.result

    def print_result(self) -> None:
        """Print what `get_result` gives."""
        result = self.get_result()
        print(f"time scale: {self.time_scale}")
        for phase in ("forward", "backward"):
            print(f"{'-' * 17}{phase}{'-' * 20}", *result[phase], "", sep="\n")
        print(f"all forward: {result['forward_all']}, all backward: {result['backward_all']}")


class GraphProfilerCsvWriter:
    """Writes the result of a `GraphProfiler` to a text file, by default standard output."""

    def __init__(self, gb: GraphProfiler, file: TextIO | None = None) -> None:
        self.gb = gb
        self.file = file

    def write(self) -> None:
        """Write the settings, a row for each function, and the times of whole passes."""
        profiler, result = self.gb, self.gb.get_result()
        heading = "parameter_scope function_name inputs_shape args_info forward backward"
        rows: list[list[Any]] = [
            ["num. of run", profiler.n_run],
            ["device id", profiler.device_id],
            ["ext name", profiler.ext_name],
            ["time scale", profiler.time_scale],
            ["nnabla version", API_VERSION],
            [],
            [*heading.split(), "forward_n_run", "backward_n_run"],
        ]
        for forward, backward in zip(result["forward"], result["backward"], strict=True):
            names = map(spreadsheet_text, (forward.parameter_scope or "", forward.function_name))
            arguments = ", ".join(f"{name}: {value}" for name, value in forward.args_info)
            times = forward.mean_time, backward.mean_time, forward.n_run, backward.n_run
            rows.append([*names, forward.inputs_shape, arguments, *times])
        titles = {
            "forward_all": "forward all",
            "backward_all": "backward all",
            "training": "training(forward + backward + update)",
        }
        for name, title in titles.items():
            if name in result:
                rows += [[], [title, result[name]], [f"{name}_n_run", result[f"n_run_{name}"]]]
        csv.writer(self.file or sys.stdout, lineterminator="\n").writerows(rows)
