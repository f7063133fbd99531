"""Many cores: whether the simulation predicts two, what it predicts for more, and what too many threads cost.

Whole steps are recorded, so the solver's update, the copy of the batch and the time in Python count.
"""

import dataclasses
import functools
import statistics
from collections.abc import Callable

import numpy as np

import machine
import nbla
import nbla.functions as F
import nbla.parametric_functions as PF
from engines import Run
from nbla import _core
from nbla.graph.scaling import MOST_THREADS, RECORDINGS, TaskTimes, pool_round_trip, simulate_step
from report import Bench
from workers import in_turns, median_seconds, wait_for_own_threads
from workloads import WORKLOADS

CHECKED = ("resnet23", "transformer", "lstm", "resnet50-infer", "transformer-infer")
# A workload, its batch size, and the least efficiency on each number of cores.
SIMULATED = (
    ("resnet50", 32, {16: 0.9, 64: 0.75}),
    ("transformer", 32, {16: 0.9, 64: 0.75}),
    ("resnet50-infer", 1, {16: 0.75}),
)
PAIRED = ((64, 128), (128, 128), (128, 256))  # batch sizes and widths
CROWD = 32
TURN_SECONDS = 0.1

ModelStep = Callable[[], object]


def warm_step(name: str, batch: int | None = None) -> ModelStep:
    work = WORKLOADS[name]
    run = Run(dataclasses.replace(work, shape=(batch or work.shape[0], *work.shape[1:])), "nbla")
    for _ in range(2 if work.mode == "infer" else 1):  # plans, and packs the weights
        run.step()
    return run.step


def recording(step: ModelStep, threads: int) -> TaskTimes:
    wait_for_own_threads()
    return _core.record_tasks(threads, step)


def real_seconds(step: ModelStep, threads: int) -> float:
    usual = nbla.get_num_threads()
    nbla.set_num_threads(threads)
    try:
        step()  # starts the threads
        return median_seconds(step, TURN_SECONDS, least_steps=1)
    finally:
        nbla.set_num_threads(usual)


def prediction(bench: Bench) -> None:
    counts = sorted({1, min(2, machine.cores())})
    round_trip = pool_round_trip()
    for name in CHECKED:
        step = warm_step(name)
        turns = [
            {threads: (real_seconds(step, threads), recording(step, threads)) for threads in counts}
            for _ in range(bench.rounds)
        ]
        whole = [turn[1][1] for turn in turns]
        for threads in counts:
            real, cut = zip(*(turn[threads] for turn in turns), strict=True)
            ratio = simulate_step(whole, cut, threads, round_trip).seconds / statistics.median(real)
            what = f"{name}, {threads} core(s): predicted {ratio:.2f} times the measured time, an error of"
            bench.target(what, abs(ratio - 1), most=0.1)


def efficiency(bench: Bench) -> None:
    round_trip = pool_round_trip()
    for name, batch, targets in SIMULATED:
        step = warm_step(name, batch)
        turns = [{threads: recording(step, threads) for threads in (1, *targets)} for _ in range(RECORDINGS)]
        whole = [turn[1] for turn in turns]
        for threads, least in targets.items():
            result = simulate_step(whole, [turn[threads] for turn in turns], threads, round_trip)
            what = f"{name} at batch {batch}, simulated efficiency on {threads} cores"
            bench.target(what, result.one_thread_seconds / result.seconds / threads, least)


def crowding(bench: Bench) -> None:
    cores = machine.cores()
    threads = min(max(CROWD, 2 * cores), MOST_THREADS)
    for name in CHECKED:
        step = warm_step(name)
        timers = {str(count): functools.partial(real_seconds, step, count) for count in (cores, threads)}
        seconds = in_turns(timers, bench.rounds)
        what = f"{name}, time of {threads} threads over that of {cores}, on {cores} cores"
        bench.target(what, seconds[str(threads)] / seconds[str(cores)], most=1.3)


def perceptron_loss(batch: int, width: int) -> nbla.Variable:
    nbla.clear_parameters()
    h = nbla.Variable.from_numpy_array(np.random.default_rng(0).standard_normal((batch, width), np.float32))
    for layer in range(6):
        h = F.relu(PF.affine(h, width, name=str(layer)))
    loss: nbla.Variable = F.mean(h)
    return loss


def measured_seconds(loss: nbla.Variable) -> float:
    parameters = nbla.get_parameters().values()

    def step() -> None:
        for parameter in parameters:
            parameter.grad.zero()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)

    return real_seconds(step, machine.cores())


def simulated_seconds(loss: nbla.Variable) -> float:
    scaling = nbla.explain(loss, threads=64, bandwidth=None).scaling
    assert scaling
    return scaling.seconds


def seconds_without(passes: list[str], timer: Callable[[nbla.Variable], float], loss: nbla.Variable) -> float:
    nbla.disable_passes(passes)
    try:
        return timer(loss)
    finally:
        nbla.disable_passes([])


def pairs(bench: Bench) -> None:
    for batch, width in PAIRED:
        loss = perceptron_loss(batch, width)
        for kind, timer in {"measured": measured_seconds, "simulated on 64 cores": simulated_seconds}.items():
            apart, paired = (functools.partial(seconds_without, off, timer, loss) for off in (["pairs"], []))
            seconds = in_turns({"apart": apart, "paired": paired}, bench.rounds)
            gain = seconds["apart"] / seconds["paired"]
            print(f"{batch}x{width} perceptron, gain of pairs, {kind}: {gain:.2f}")


CASES = {"prediction": prediction, "efficiency": efficiency, "crowding": crowding, "pairs": pairs}


def run(bench: Bench) -> None:
    _core.select_isa(bench.isa)
    for name in bench.chosen(CASES):
        CASES[name](bench)
