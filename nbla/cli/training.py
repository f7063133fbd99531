"""train: run a model file's optimizers, with monitors and checkpoints."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np

from nbla import _core
from nbla.cli import _checkpoint, _options, _ranks
from nbla.cli._checkpoint import RunState
from nbla.cli._datasets import Datasets, next_batch
from nbla.cli._graphs import (
    SEED,
    Batch,
    SectionGraph,
    activated,
    current_parameters,
    read_config,
    sum_of_means,
)
from nbla.cli._optimizer import Optimizer
from nbla.cli._output import made_folder, progress, say
from nbla.data.iterator import DataIterator
from nbla.formats import Message
from nbla.formats.model import ModelContent
from nbla.formats.model_files import write_model
from nbla.formats.states import StoredStates
from nbla.formats.stored import StoredParameter
from nbla.graph.planning import get_plan_mode, set_plan_mode
from nbla.parameters.registry import get_parameters

# As in nnabla: monitors run after each of the first epochs and then at intervals, and one of them by its
# name decides which weights are the best.
_EARLY_EPOCHS = 5
_DEFAULT_MONITOR_INTERVAL = 10
_DECIDING_MONITOR = "valid_error"
# Epochs that are shorter than this many saves share a checkpoint.
_WORK_PER_SAVE = 10

_Saved: TypeAlias = tuple[dict[str, StoredParameter], dict[str, StoredStates], RunState]


class _Monitor:
    def __init__(self, model: ModelContent, section: Message, datasets: Datasets) -> None:
        self.iterators = datasets.open(f"monitor {section.name}", section)
        batch_size = self.iterators[0].batch_size if self.iterators else None
        self.graph = SectionGraph(model, section, section.monitor_variable, batch_size)
        self.value = sum_of_means(self.graph.outputs)

    def measure(self) -> float:
        """The mean over as many whole batches as the data set holds."""
        count = max([1, *(iterator.size // iterator.batch_size for iterator in self.iterators)])
        total = 0.0
        for _ in range(count):
            self.graph.feed(next_batch(self.iterators))
            self.value.forward(clear_buffer=True)
            total += float(self.value.d)
        return _ranks.mean(total / count)


def _steps_per_epoch(config: Message) -> int:
    """The ranks share the batches of an epoch."""
    return math.ceil(int(config.iter_per_epoch) / _ranks.count())


def _input_files(args: argparse.Namespace) -> set[Path]:
    return {Path(name).resolve() for name in (args.config, args.param) if name}


class _Run:
    def __init__(
        self, model: ModelContent, state: RunState, datasets: Datasets, args: argparse.Namespace
    ) -> None:
        self.model, self.state, self.datasets = model, state, datasets
        self.config = model.proto.training_config
        self.folder, self.writes = Path(args.outdir), _ranks.rank() == 0
        self.inputs = _input_files(args)
        sections = sorted(model.proto.optimizer, key=lambda section: section.order)
        self.optimizers = [Optimizer(model, section, datasets) for section in sections]
        self.monitors = {section.name: _Monitor(model, section, datasets) for section in model.proto.monitor}
        datasets.set_state(state.iterators)
        _core.set_function_seed(state.seed + (_ranks.rank() << 32), state.draws)
        _ranks.copy_from_first(get_parameters(grad_only=False).values())

    def train_epoch(self, advance: Callable[[int], None]) -> float:
        """The mean cost of an iteration."""
        state, total, steps = self.state, 0.0, 0
        # For generator variables, which then need no saved state.
        np.random.seed([state.seed, state.epoch * _ranks.count() + _ranks.rank()])
        for optimizer in self.optimizers:
            optimizer.begin_epoch(state.epoch)
        for _ in range(_steps_per_epoch(self.config)):
            active = [optimizer for optimizer in self.optimizers if optimizer.is_active(state.iteration)]
            drawn: dict[DataIterator, Batch] = {}
            for optimizer in active:
                total += optimizer.step(state.iteration, next_batch(optimizer.iterators, drawn))
            if math.isnan(total):
                raise RuntimeError(
                    f"the cost became NaN at iteration {state.iteration + 1}, in epoch {state.epoch + 1}; "
                    "check the data, or lower the learning rate"
                )
            steps += bool(active)
            state.iteration += 1
            advance(1)
        state.epoch += 1
        # Each rank has running statistics of its own. Monitors are to measure those that are saved.
        _ranks.copy_from_first(get_parameters(grad_only=False).values())
        return _ranks.mean(total / max(steps, 1))

    def monitor(self) -> dict[str, float]:
        epoch, interval = self.state.epoch, self.config.monitor_interval or _DEFAULT_MONITOR_INTERVAL
        if epoch > _EARLY_EPOCHS and epoch % interval and epoch < self.config.max_epoch:
            return {}
        stream = _core.get_function_seed()
        values = {name: monitor.measure() for name, monitor in self.monitors.items()}
        _core.set_function_seed(*stream)  # Training draws the same, however often it is watched.
        return values

    def save_result(self) -> None:
        write_model(self.folder / "results.nnp", None, ModelContent(self.model.proto, current_parameters()))

    def save_checkpoint(self) -> None:
        self.state.draws = _core.get_function_seed()[1]
        self.state.iterators = self.datasets.get_state()
        states = {optimizer.name: optimizer.solver.stored_states() for optimizer in self.optimizers}
        model = ModelContent(self.model.proto, current_parameters(), states)
        _checkpoint.save(self.folder, model, self.state, self.inputs)

    def keep_if_best(self, error: float) -> None:
        best = self.state.best_error
        if self.config.save_best and error < math.inf and (best is None or error <= best):
            self.save_result()
            self.state.best_error = error

    def train(self) -> None:
        state, epochs, length = self.state, self.config.max_epoch, _steps_per_epoch(self.config)
        first_epoch, started = state.epoch, time.monotonic()
        next_save = started
        # A checkpoint that this run started from is still in the folder, and must not be the latest one.
        if self.writes and first_epoch == 0 and _checkpoint.checkpoints(self.folder):
            self.save_checkpoint()
        folder = self.folder if self.writes else None
        with progress("Training", epochs * length, folder, state.epoch * length) as advance:
            while length and state.epoch < epochs:
                cost, values = self.train_epoch(advance), self.monitor()
                state.history[state.epoch - 1] = {"cost": cost, **values}
                if not self.writes:
                    continue
                self.keep_if_best(values.get(_DECIDING_MONITOR, math.inf))
                now = time.monotonic()
                if now >= next_save or state.epoch == epochs:
                    _checkpoint.write_report(self.folder, state)
                    # Gradients that wait for their update are not saved, so no run could resume here.
                    if not any(optimizer.accumulating for optimizer in self.optimizers):
                        self.save_checkpoint()
                        next_save = now + _WORK_PER_SAVE * (time.monotonic() - now)
                elapsed = time.monotonic() - started
                expected = elapsed * (epochs - first_epoch) / (state.epoch - first_epoch)
                watched = ", ".join(f"{name}={value:.6f}" for name, value in values.items())
                say(
                    f"epoch {state.epoch} of {epochs} cost={cost:.6f}  {f'{{{watched}}} ' if values else ''}"
                    f"time=({elapsed:.1f}s /{expected:.1f}s)"
                )
        if self.writes and (
            not self.config.save_best
            or state.best_error is None
            or not (self.folder / "results.nnp").exists()
        ):
            self.save_result()


def _forget_stored_weights(model: ModelContent, config: str) -> None:
    """As in nnabla, a run starts from the initializers. What has none keeps its values, rather than zeros."""
    fresh = {v.name for network in model.proto.network for v in network.variable if v.initializer.type}
    if not fresh.isdisjoint(model.parameters):
        print(
            f"Starting from the initializers; to start from the weights in {config}, pass it as --param too"
        )
        model.parameters = {name: stored for name, stored in model.parameters.items() if name not in fresh}
        model.states = {}


def train_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_config(parser)
    _options.add_param(parser)
    _options.add_outdir(parser)
    add = parser.add_argument
    add("-r", "--resume", action="store_true", help="go on from the checkpoint in the output folder")
    add("-C", "--context", help="cpu or cudnn[:DEVICE], in place of the model's own context")
    add("--seed", type=int, help="for initial weights, shuffling and random functions")
    add("-O", "--enable-ooc", action="store_true", help="ignored; NBLA_MEMORY_BUDGET caps memory")
    add("-m", "--ooc-gpu-memory-size", metavar="SIZE", help="ignored")
    add("-w", "--ooc-window-length", metavar="SIZE", help="ignored")
    parser.epilog = """\
The output folder gets:

- results.nnp: The trained model. With save_best, the latest weights for which the monitor
  valid_error was lowest.
- results_current_EPOCH.nnp: The latest checkpoint, which is also an ordinary model file.
- monitoring_report.yml: The cost and the monitors' values, by epoch from 0.
- progress.txt: How far the run is; empty once it has ended.

The model file's settings mean:

- initializer: Training starts from it, even if the file holds weights; pass those with -p. A
  parameter without one starts from its stored values.
- loss_variable: The optimizer minimises the sum of their means. A cost of NaN stops the run.
- learning_rate_multiplier: Multiplies each of the parameter's steps. At 0, the parameter is not
  trained.
- update_interval: The gradients of so many batches are added up for one update.
- start_iter, end_iter: The optimizer's first and last iteration, counted from 1.
- several optimizers: They run by order, then as listed. Those that share a data set see the
  same batch.
- monitor: Runs after each of the first five epochs, every monitor_interval (10) epochs and the
  last, over whole batches.
- uri: Relative to the working folder, or else to the model file. A cache_dir is read if it
  holds a cache, and never written.

A checkpoint holds the parameters, the solvers' states, and the positions in each data set and
in the random stream. It replaces the one before only once it is whole on the disk. One is
written after every epoch, except where that would take more than a tenth of the time, or where
gradients wait for an update_interval to end. A run without -r first moves an earlier run's
checkpoint to earlier_run_N/ in its folder, with a copy of that run's results. -r refuses a
checkpoint of other networks, optimizers or data sets, or of another iter_per_epoch, --seed or
-p; to go on from its weights, pass it with -p."""


def _resume(
    folder: Path, args: argparse.Namespace, proto: Message, seed: int, param: int | None
) -> _Saved | None:
    """The parameters, the solvers' states and the progress that the last checkpoint holds."""
    found = _checkpoint.checkpoints(folder)
    if not found:
        print(f"There is no checkpoint in {folder}, so training starts from the beginning")
        return None
    saved, state = _checkpoint.load(found[-1], seed, _steps_per_epoch(proto.training_config), _ranks.count())
    _checkpoint.require_same_run(found[-1], saved, state, proto, args.seed, param)
    print(f"Resuming from {found[-1]}")
    return saved.parameters, saved.states, state


def train(args: argparse.Namespace) -> None:
    with _ranks.joined(args.mpi), _planned_from_the_start():
        _train(args)


@contextmanager
def _planned_from_the_start() -> Iterator[None]:
    """The interpreter's last bits differ from a plan's, so a resumed run must not begin with it."""
    mode = get_plan_mode()
    set_plan_mode("always" if mode == "auto" else mode)
    try:
        yield
    finally:
        set_plan_mode(mode)


def _train(args: argparse.Namespace) -> None:
    model = read_config(args.config, args.param, "optimizer")
    config = model.proto.training_config
    if min(config.max_epoch, config.iter_per_epoch, config.monitor_interval) < 0:
        raise ValueError(f"the training_config of '{args.config}' has a negative count")
    seed = SEED if args.seed is None else args.seed
    folder, saved = Path(args.outdir), None
    param = _checkpoint.param_checksum(args.param, folder)
    state = RunState(seed, ranks=_ranks.count(), param=param or 0)
    if _ranks.rank() == 0:
        made_folder(folder)
        saved = _resume(folder, args, model.proto, seed, param) if args.resume else None
        if saved is None:
            _checkpoint.set_aside(folder, _input_files(args))
    if saved := _ranks.of_first(saved):
        parameters, model.states, state = saved
        model.parameters.update(parameters)
    elif args.param is None:
        _forget_stored_weights(model, args.config)
    if not config.max_epoch or not config.iter_per_epoch:
        print(
            "The training_config has no max_epoch or no iter_per_epoch, so the weights are saved as they are"
        )
    with (
        activated(model, state.seed, args.context),
        Datasets(model.proto, args.config, state.seed) as datasets,
    ):
        _Run(model, state, datasets, args).train()
    print(f"Training completed: {folder / 'results.nnp'}")
