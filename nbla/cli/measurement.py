"""profile and compare_with_cpu: one training step, looked at closely."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla._core import Function, set_function_seed, synchronize_gpu
from nbla.cli import _options
from nbla.cli._datasets import Datasets, next_batch
from nbla.cli._graphs import SEED, Batch, activated, current_parameters, read_config
from nbla.cli._optimizer import Optimizer
from nbla.cli._output import made_folder, write_csv
from nbla.formats.model import ModelContent

_WARM_UP_STEPS = 3
_MAX_STEPS = 100
_SECONDS = 1.0


def _mean_times(step: Callable[[Callable[[str | None], None]], None]) -> dict[str, float]:
    """Milliseconds by name. ``step`` gets a stopwatch, which books the time since its last call."""
    totals: dict[str, float] = {}
    last = 0.0

    def lap(name: str | None) -> None:
        nonlocal last
        synchronize_gpu(None)
        if name is not None:
            totals[name] = totals.get(name, 0.0) + time.perf_counter() - last
        last = time.perf_counter()

    for _ in range(_WARM_UP_STEPS):
        step(lambda name: None)
    count, deadline = 0, time.perf_counter() + _SECONDS
    while count < _MAX_STEPS and (not count or time.perf_counter() < deadline):
        lap(None)
        step(lap)
        count += 1
    return {name: 1000 * total / count for name, total in totals.items()}


def _profile(optimizer: Optimizer) -> dict[str, float]:
    graph, solver = optimizer.graph, optimizer.solver
    names = {graph.variables[name]: f.name for name in graph.needed if (f := graph.network.parent(name))}

    def whole(lap: Callable[[str | None], None]) -> None:
        batch = next_batch(optimizer.iterators)
        lap("load_dataset")
        graph.feed(batch)
        lap("let_data")
        optimizer.cost.forward(clear_no_need_grad=True)
        lap("forward_all")
        solver.zero_grad()
        optimizer.cost.backward(clear_buffer=True)
        lap("backward_all")
        solver.weight_decay(optimizer.section.solver.weight_decay)
        lap(f"weight_decay ({solver.name})")
        solver.update()
        lap(f"update ({solver.name})")

    def by_function(lap: Callable[[str | None], None]) -> None:
        def hooks(title: str) -> dict[str, Any]:
            def after(f: Function) -> None:
                name = names.get(f.outputs[0])
                lap(name and f"{title}_function ({name} : {f.name})")

            return {"function_pre_hook": lambda f: lap(None), "function_post_hook": after}

        optimizer.cost.forward(**hooks("forward"))
        solver.zero_grad()
        optimizer.cost.backward(**hooks("backward"))

    return _mean_times(whole) | _mean_times(by_function)


def profile_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_config(parser)
    _options.add_outdir(parser)
    parser.epilog = """\
profile.csv has the milliseconds of each part of a step, then of each function run alone,
unfused."""


def profile(args: argparse.Namespace) -> None:
    model = read_config(args.config, None, "optimizer")
    path = made_folder(args.outdir) / "profile.csv"
    rows: list[tuple[str, str]] = []
    with activated(model), Datasets(model.proto, args.config, SEED) as datasets:
        for section in model.proto.optimizer:
            rows.append(("time in ms", f"optimizer '{section.name}' with network '{section.network_name}'"))
            times = _profile(Optimizer(model, section, datasets))
            rows += [(name, f"{milliseconds:.6f}") for name, milliseconds in times.items()]
    write_csv(path, rows)
    print("\n".join(f"{value:>12}  {name}" for name, value in rows))


def _one_step(optimizer: Optimizer, batch: Batch) -> Iterator[tuple[str, NDArray[Any]]]:
    graph = optimizer.graph
    set_function_seed(SEED)
    graph.feed(batch)
    optimizer.cost.forward()
    for name, variable in graph.variables.items():
        if name in graph.needed and variable.parent is not None:
            yield f"forward ({name})", variable.d
    optimizer.solver.zero_grad()
    optimizer.cost.backward()
    parameters = optimizer.solver.get_parameters()
    for name, parameter in parameters.items():
        yield f"backward ({name})", parameter.g
    optimizer.update(0)
    for name, parameter in parameters.items():
        yield f"update ({name})", parameter.d


def _trace(
    model: ModelContent, config: str, batches: dict[str, Batch]
) -> dict[tuple[str, str], NDArray[np.float64]]:
    """Every value of a step of each optimizer. The first call leaves its parameters and batches behind."""
    with activated(model), Datasets(model.proto, config, SEED) as datasets:
        optimizers = [Optimizer(model, section, datasets) for section in model.proto.optimizer]
        model.parameters = current_parameters()
        values = {}
        for optimizer in optimizers:
            batch = batches.setdefault(optimizer.name, next_batch(optimizer.iterators))
            for name, array in _one_step(optimizer, batch):
                values[optimizer.name, name] = array.astype(np.float64)
    return values


def compare_with_cpu_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_config(parser)
    parser.add_argument("-c2", "--config2", required=True, help="the same model with a CPU context")
    _options.add_outdir(parser)
    parser.epilog = """\
Both run a step on the same weights and batch. Each value's difference goes to
compare_with_cpu.csv."""


def compare_with_cpu(args: argparse.Namespace) -> None:
    model, reference = (read_config(config, None, "optimizer") for config in (args.config, args.config2))
    batches: dict[str, Batch] = {}
    found = _trace(model, args.config, batches)
    reference.parameters, reference.states = model.parameters, model.states
    expected = _trace(reference, args.config2, batches)
    for key in found | expected:
        if key not in found or key not in expected or found[key].shape != expected[key].shape:
            raise ValueError(f"the two files must hold the same model, but differ at {key[1]} of '{key[0]}'")
    rows = []
    for key, values in found.items():
        error, size = values - expected[key], np.linalg.norm(values) + np.linalg.norm(expected[key])
        rows.append((*key, np.linalg.norm(error) / (size or 1), np.abs(error).max(initial=0)))
    path = made_folder(args.outdir) / "compare_with_cpu.csv"
    write_csv(path, [("optimizer", "value", "relative difference", "largest difference"), *rows])
    worst = rows[int(np.argmax([row[2] for row in rows]))]
    print(f"The largest relative difference is {worst[2]:.3g}, at {worst[1]}; all are in {path}")
