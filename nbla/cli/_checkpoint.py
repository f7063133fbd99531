"""What a training run has done so far, and the files that hold it.

A checkpoint is an ordinary .nnp with one more member, so that one rename commits all of it.
"""

from __future__ import annotations

import itertools
import json
import math
import re
import shutil
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from nbla.cli._output import write_text
from nbla.formats import FormatError, Message, reading
from nbla.formats.model import ModelContent
from nbla.formats.model_files import read_model, write_model

_MEMBER = "training_state.json"
REPORT = "monitoring_report.yml"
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
    param: int | None = None
    """The `param_checksum` that the run started with, or 0 for none. Older checkpoints do not say."""


def param_checksum(param: str | None, folder: Path) -> int | None:
    """The CRC-32 of the ``--param`` file, unless it lies in ``folder``, where the run may replace it."""
    if param is None or not Path(param).is_file() or Path(param).resolve().parent == folder.resolve():
        return None
    return zlib.crc32(Path(param).read_bytes())


def checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    paths = [path for path in folder.iterdir() if _NAME.fullmatch(path.name)]
    return sorted(paths, key=lambda path: (path.stat().st_mtime_ns, _epoch_of(path)))


def _epoch_of(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])


def set_aside(folder: Path, keep: set[Path]) -> None:
    """Move an earlier run's checkpoints to a new folder. Its results, and those in ``keep``, are copied."""
    found = checkpoints(folder)
    if not found:
        return
    candidates = (folder / f"earlier_run_{number}" for number in itertools.count(1))
    aside = next(candidate for candidate in candidates if not candidate.exists())
    aside.mkdir()
    for path in found:
        if path.resolve() in keep:
            shutil.copy2(path, aside)
        else:
            path.rename(aside / path.name)
    for path in filter(Path.exists, (folder / "results.nnp", folder / REPORT)):
        shutil.copy2(path, aside)
    print(f"The results of an earlier run are kept in {aside}")


def require_same_run(
    path: Path, saved: ModelContent, state: RunState, proto: Message, seed: int | None, param: int | None
) -> None:
    """Refuse a checkpoint that was not written for ``proto``, and for ``seed`` and ``param`` if given."""
    if _MEMBER not in saved.attachments:  # nnabla wrote it, and may have reworded the model.
        return
    agreement = {
        "network": saved.proto.network == proto.network,
        "optimizer": saved.proto.optimizer == proto.optimizer,
        "dataset": saved.proto.dataset == proto.dataset,
        "iter_per_epoch": saved.proto.training_config.iter_per_epoch == proto.training_config.iter_per_epoch,
        "seed": seed in (None, state.seed),
        "--param": param is None or state.param in (None, param),
    }
    for part, is_same in agreement.items():
        if not is_same:
            raise ValueError(
                f"'{path}' belongs to a run with another {part}. Leave out -r for a new run, and pass the "
                "checkpoint as --param to start that from its weights"
            )


def save(folder: Path, model: ModelContent, state: RunState, keep: set[Path]) -> None:
    """Write a checkpoint and only then remove the others, except those in ``keep``."""
    path = folder / f"results_current_{state.epoch}.nnp"
    model.attachments[_MEMBER] = json.dumps(asdict(state)).encode()
    write_model(path, None, model)
    for other in checkpoints(folder):
        if other != path and other.resolve() not in keep:
            other.unlink()


def load(path: Path, seed: int, iterations_per_epoch: int, ranks: int) -> tuple[ModelContent, RunState]:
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
    write_text(folder / REPORT, "".join(lines))


def _report_name(key: str) -> str:
    if key.startswith('"'):
        return str(json.loads(key))
    return key[1:-1].replace("''", "'") if key.startswith("'") else key


def read_report(path: Path) -> dict[str, dict[int, float]]:
    """The cost and each monitor's values by epoch, from the report that `write_report` or nnabla wrote."""
    series: dict[str, dict[int, float]] = {}
    epoch = None
    with reading(path) as stream:
        for number, line in enumerate(stream.read().decode("utf-8-sig", "replace").splitlines(), start=1):
            key, colon, value = line.strip().rpartition(":")
            try:
                if colon and not value and not line[0].isspace():
                    epoch = int(key)
                elif colon and epoch is not None:
                    value = value.replace(".inf", "inf").replace(".nan", "nan")
                    series.setdefault(_report_name(key), {})[epoch] = float(value)
                elif line.strip():
                    raise ValueError
            except ValueError:
                raise FormatError(
                    f"line {number} must be 'EPOCH:' or 'NAME: NUMBER', got {line[:80]!r}"
                ) from None
        if not series:
            raise FormatError("it has no epoch")
    return series
