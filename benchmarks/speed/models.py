"""Whole models beside PyTorch, ONNX Runtime and nnabla 1.39."""

import contextlib
import functools
import math
import statistics
from dataclasses import dataclass

import machine
from report import Bench, milliseconds, print_header, print_row
from workers import WorkerError, in_turns
from workloads import CORE, MORE, WORKLOADS

ROUND_SECONDS = 0.5
CHECKED_STEPS = 3
EAGER_TORCH = ("PyTorch", "PyTorch NHWC")
LEAST_TORCH_MEGABYTES = 100  # below it, a process holds little but weights and library code


@dataclass
class Row:
    seconds: dict[str, float]
    first_seconds: dict[str, float]
    megabytes: dict[str, float]
    old_seconds: float | None = None  # on nnabla 1.39

    @property
    def speedup(self) -> float:
        return min(time for engine, time in self.seconds.items() if engine != "nbla") / self.seconds["nbla"]


def eager_torch(values: dict[str, float]) -> float:
    return min(values[engine] for engine in EAGER_TORCH if engine in values)


def peers_of(bench: Bench, name: str) -> list[str]:
    work = WORKLOADS[name]
    peers = list(EAGER_TORCH if len(work.shape) == 4 else EAGER_TORCH[:1])
    # torch.compile cannot differentiate twice, which a penalty on a gradient needs.
    if bench.with_compile and work.mode != "eager" and name != "gan-penalty":
        peers.append("torch.compile")
    # ONNX Runtime cannot be held to an instruction set.
    if work.mode == "infer" and not bench.environment:
        peers.append("ONNX Runtime")
    return peers


def old_seconds(bench: Bench, name: str) -> float | None:
    if "nnabla 1.39" not in bench.pythons:
        return None
    with bench.worker("nnabla 1.39", "engines") as worker:
        worker.call("start", name, "nnabla 1.39", 1)
        return float(worker.call("step_seconds", ROUND_SECONDS, 1))


def side_by_side(bench: Bench, name: str, engines: list[str]) -> Row:
    """The first engine is ours, and its results must be those of the second."""
    with contextlib.ExitStack() as stack:
        workers, starts = {}, {}
        for engine in engines:
            workers[engine] = stack.enter_context(bench.worker(engine, "engines"))
            starts[engine] = workers[engine].call("start", name, engine, CHECKED_STEPS)
        ours, theirs = (starts[engine]["results"] for engine in engines[:2])
        if not all(math.isclose(a, b, rel_tol=1e-2) for a, b in zip(ours, theirs, strict=True)):
            raise WorkerError(f"the results are {ours}, but PyTorch's are {theirs}")
        timers = {e: functools.partial(w.call, "step_seconds", ROUND_SECONDS, 2) for e, w in workers.items()}
        seconds = in_turns(timers, bench.rounds)
        megabytes = {engine: worker.call("peak_megabytes") for engine, worker in workers.items()}
    first_seconds = {engine: start["first_seconds"] for engine, start in starts.items()}
    return Row(seconds, first_seconds, megabytes)


def measure(bench: Bench, name: str) -> Row:
    row = side_by_side(bench, name, ["nbla", *peers_of(bench, name)])
    row.old_seconds = old_seconds(bench, name)
    return row


def share_of_limit(bench: Bench, name: str, seconds: float, peaks: dict[str, float]) -> str:
    """Of whichever limit binds. Winograd's convolutions count as direct ones, so it may pass 100%."""
    with bench.worker("nbla", "engines") as worker:
        work = worker.call("least_work", name)
    shares = {limit: work[limit] / peak / seconds for limit, peak in peaks.items()}
    limit = max(shares, key=shares.__getitem__)
    return f"{shares[limit]:.0%} of {'FMA' if limit == 'flops' else 'memory'}"


def draw(bench: Bench, rows: dict[str, Row]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(rows), [row.speedup for row in rows.values()]), fmt="%.1f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("nbla's speed over that of the fastest peer")
    axes.set_title(f"{machine.processor()}, {machine.cores()} cores, {bench.isa}")
    figure.savefig(bench.output / "models.png", dpi=90)


def check_targets(bench: Bench, rows: dict[str, Row]) -> None:
    core, more = ([row for name, row in rows.items() if name in group] for group in (CORE, MORE))
    least_mean, least_worst = (
        (1.3, 0) if bench.environment else (1.35, 0.95) if bench.with_compile else (1.6, 1)
    )
    for title, group, mean, worst in (("core", core, least_mean, least_worst), ("further", more, 1.5, 1)):
        if speedups := [row.speedup for row in group]:
            bench.target(f"{title} models, mean speed-up", statistics.geometric_mean(speedups), mean)
            if worst:
                bench.target(f"{title} models, least speed-up", min(speedups), worst)
    if memory := [
        row.megabytes["nbla"] / eager_torch(row.megabytes)
        for name, row in rows.items()
        if WORKLOADS[name].mode != "infer" and eager_torch(row.megabytes) >= LEAST_TORCH_MEGABYTES
    ]:
        bench.target("training memory over PyTorch's, mean", statistics.geometric_mean(memory), most=0.45)
    delays = [row.first_seconds["nbla"] / eager_torch(row.first_seconds) for row in rows.values()]
    bench.target("time to the first result over PyTorch's, worst", max(delays), most=1)


def run(bench: Bench) -> None:
    peaks = {
        "flops": machine.peak_flops(bench.isa, machine.cores()),
        "bytes": machine.peak_bytes_per_second(bench.isa, machine.cores()),
    }
    print(f"Peaks: {peaks['flops'] / 1e9:.0f} GFLOP/s and {peaks['bytes'] / 1e9:.0f} GB/s. Times are in ms.")
    others = ["torch.compile"] * bench.with_compile + ["ONNX Runtime"] * (not bench.environment)
    engines = ("nbla", "PyTorch", *others, "nnabla 1.39")
    print_header(
        "Model", *engines, "Speed-up", "Share of the peak", "MB, nbla / PyTorch", "First result, the same"
    )
    rows = {}
    for name in bench.chosen(WORKLOADS):
        try:
            row = rows[name] = measure(bench, name)
        except WorkerError as error:
            bench.fail(name, error)
            continue
        times = [
            row.seconds["nbla"],
            eager_torch(row.seconds),
            *map(row.seconds.get, others),
            row.old_seconds,
        ]
        print_row(
            [
                name,
                *map(milliseconds, times),
                f"{row.speedup:.2f}",
                share_of_limit(bench, name, row.seconds["nbla"], peaks),
                f"{row.megabytes['nbla']:.0f} / {eager_torch(row.megabytes):.0f}",
                f"{milliseconds(row.first_seconds['nbla'])} / {milliseconds(eager_torch(row.first_seconds))}",
            ]
        )
    print()
    if rows:
        check_targets(bench, rows)
        draw(bench, rows)
