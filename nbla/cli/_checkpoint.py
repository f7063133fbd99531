"""What a training run has done so far, and the files that hold it.

A checkpoint is an ordinary .nnp with one more member, so that one rename commits all of it.
"""

from __future__ import annotations

import json
import math
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from nbla.cli._output import write_text
from nbla.formats import FormatError
from nbla.formats.model import Model
from nbla.formats.model_files import read_model, write_model

_MEMBER = "training_state.json"
_NAME = re.compile(r"results_current_(\d+)\.nnp")


@dataclass
class RunState:
    seed: int
    epoch: int = 0
    """How many have ended."""
    iteration: int = 0
    draws: int = 0
    """How far the stream of the random functions has advanced."""
    iterators: dict[str, dict[str, int]] = field(default_factory=dict)
    best_error: float | None = None
    history: dict[int, dict[str, float]] = field(default_factory=dict)
    """The cost and the monitors' values, by epoch."""
    ranks: int = 1
    """How many processes shared the data."""


def checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    paths = [path for path in folder.iterdir() if _NAME.fullmatch(path.name)]
    return sorted(paths, key=lambda path: (path.stat().st_mtime_ns, _epoch_of(path)))


def _epoch_of(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])


def save(folder: Path, model: Model, state: RunState, keep: set[Path]) -> None:
    """Write a checkpoint and only then remove the others, except those in ``keep``."""
    path = folder / f"results_current_{state.epoch}.nnp"
    model.attachments[_MEMBER] = json.dumps(asdict(state)).encode()
    write_model(path, None, model)
    for other in checkpoints(folder):
        if other != path and other.resolve() not in keep:
            other.unlink()


def load(path: Path, seed: int, iterations_per_epoch: int, ranks: int) -> tuple[Model, RunState]:
    model = read_model([path])
    if _MEMBER not in model.attachments:
        print(f"{path.name} holds no position in the data, so the data sets start afresh")
        return model, RunState(seed, _epoch_of(path), _epoch_of(path) * iterations_per_epoch, ranks=ranks)
    try:
        state = RunState(**json.loads(model.attachments[_MEMBER]))
        counts = [state.seed, state.epoch, state.iteration, state.draws, state.ranks]
        counts += [count for position in state.iterators.values() for count in position.values()]
        if not all(isinstance(count, int) and 0 <= count < 2**63 for count in counts):
            raise ValueError("a count is not a whole number")
        state.best_error = None if state.best_error is None else float(state.best_error)
        state.history = {
            int(epoch): {name: float(value) for name, value in values.items()}
            for epoch, values in state.history.items()
        }
    except (ValueError, TypeError, AttributeError) as error:
        raise FormatError(f"cannot resume from '{path}': {_MEMBER} is damaged ({error})") from None
    if state.ranks != ranks:
        print(f"{path.name} was written by {state.ranks} ranks, not {ranks}, so the data sets start afresh")
        state.ranks, state.iterators, state.iteration = ranks, {}, state.epoch * iterations_per_epoch
    return model, state


def _yaml_number(value: float) -> str:
    if math.isfinite(value):
        return np.format_float_positional(value, trim="0")  # YAML 1.1 takes 1e-05 for text.
    return str(value).replace("inf", ".inf").replace("nan", ".nan")


def write_report(folder: Path, state: RunState) -> None:
    lines = []
    for epoch, values in state.history.items():
        lines.append(f"{epoch}:\n")
        for name, value in values.items():
            key = name if re.fullmatch(r"[A-Za-z_]\w*", name) else json.dumps(name)
            lines.append(f"  {key}: {_yaml_number(value)}\n")
    write_text(folder / "monitoring_report.yml", "".join(lines))
