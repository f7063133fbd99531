"""How a plan would run on many cores, simulated from the times of its tasks on one.

The replay follows the pool's rules (``src/cpp/core/threads/worker_pool.cpp``) for cores that are all alike.
"""

from __future__ import annotations

import heapq
import math
import numbers
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nbla import _core
from nbla.base.columns import aligned_lines

DEFAULT_BANDWIDTH = 100e9  # bytes a second: about what four channels of DDR4 deliver
MOST_THREADS = 256  # of the pool
RECORDINGS = 3
USUAL_ROUND_TRIP = 1e-6  # seconds; it stands in where there is no second core to measure with
SHOWN_STEPS = 10

# The seconds outside any job, those of each task of each job, and the same for both halves of each pair.
TaskTimes = tuple[float, Sequence[Sequence[float]], Sequence["TaskTimes"]]


@dataclass(frozen=True)
class SimulatedStep:
    """One kernel call."""

    one_thread_seconds: float
    """Measured."""
    seconds: float
    """Simulated."""
    tasks: int
    """In its longest job."""
    limit: str
    """What costs it most: "serial", "few tasks", "uneven tasks", "finer cut", "pool", "pair" or "memory"."""


@dataclass(frozen=True)
class Scaling:
    """A plan on ``threads`` simulated cores."""

    threads: int
    bandwidth: float | None
    """Of the memory, in bytes a second."""
    round_trip: float
    """The seconds that the pool takes to hand an empty job to another core and see it done."""
    steps: list[SimulatedStep]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def one_thread_seconds(self) -> float:
        return sum(step.one_thread_seconds for step in self.steps)

    @property
    def efficiency(self) -> float:
        """The speed-up over one thread, divided by the number of threads."""
        return self._efficiency(self.one_thread_seconds, self.seconds)

    def _efficiency(self, one_thread_seconds: float, seconds: float) -> float:
        return one_thread_seconds / (self.threads * seconds) if seconds else 1.0

    def summary(self) -> str:
        memory = f"memory of {self.bandwidth / 1e9:g} GB/s" if self.bandwidth else "no limit on bandwidth"
        return (
            f"Simulated on {self.threads} cores, with {memory}: {1e3 * self.seconds:.2f} ms against "
            f"{1e3 * self.one_thread_seconds:.2f} ms on one, an efficiency of {self.efficiency:.0%}"
        )

    def table(self, names: Sequence[tuple[str, str, str]]) -> str:
        """The summary, and the steps that lose the most time. Each has a pass, a function and a shape."""
        losses = [step.seconds - step.one_thread_seconds / self.threads for step in self.steps]
        losing = [number for number, loss in enumerate(losses) if loss > 0]
        worst = sorted(losing, key=lambda number: -losses[number])[:SHOWN_STEPS]
        header = ("step", "pass", "function", "shape", "tasks", "simulated ms", "efficiency", "limit")
        rows = [
            header,
            *((str(number), *names[number], *self._cells(self.steps[number])) for number in worst),
        ]
        return "\n".join([self.summary(), *(aligned_lines(rows, "><<<>>><") if worst else ())])

    def _cells(self, step: SimulatedStep) -> tuple[str, ...]:
        efficiency = self._efficiency(step.one_thread_seconds, step.seconds)
        return str(step.tasks), f"{1e3 * step.seconds:.3f}", f"{efficiency:.0%}", step.limit


def check_simulated_machine(threads: int, bandwidth: float | None) -> None:
    if not isinstance(threads, numbers.Integral) or not 1 <= threads <= MOST_THREADS:
        raise ValueError(f"explain: threads must be a whole number from 1 to {MOST_THREADS}, got {threads!r}")
    if bandwidth is not None and not bandwidth > 0:
        raise ValueError(f"explain: bandwidth must be positive, or None for no limit, got {bandwidth!r}")


def thread_counts_to_record(threads: int) -> list[int]:
    """Runs that are cut for one thread and for many take turns, so that a slow spell hits both."""
    return [1, threads] * RECORDINGS


def pool_round_trip() -> float:
    return _core.measure_job_round_trip() or USUAL_ROUND_TRIP


def typical_tasks(runs: Sequence[Sequence[float]]) -> list[float]:
    """The median time of a job, shared out in proportion to each task's least time.

    One task that an interrupt has hit would otherwise hold up all the simulated cores.
    """
    least = list(map(min, zip(*runs, strict=True)))
    scale = statistics.median(map(sum, runs)) / (sum(least) or 1)
    return [scale * seconds for seconds in least]


def typical_times(recordings: Sequence[TaskTimes]) -> TaskTimes:
    """Of the recordings that were cut like the last."""
    cuts = [(list(map(len, jobs)), len(halves)) for _, jobs, halves in recordings]
    alike = [times for times, cut in zip(recordings, cuts, strict=True) if cut == cuts[-1]]
    serial, jobs, halves = zip(*alike, strict=True)
    return (
        statistics.median(serial),
        list(map(typical_tasks, zip(*jobs, strict=True))),
        list(map(typical_times, zip(*halves, strict=True))),
    )


def handover_seconds(seats: int, round_trip: float) -> float:
    """Until a worker starts, and again until the caller hears that it is done.

    Only two cores can be measured everywhere. Four times as many are taken to add as much again.
    """
    return round_trip / 2 * math.ceil(math.log2(seats) / 2)


def replay_job(tasks: Sequence[float], threads: int, round_trip: float) -> float:
    """The seconds from the posting of a job to its end."""
    seats = min(len(tasks), threads)
    handover = handover_seconds(seats, round_trip)
    look = round_trip / 4  # at another thread's share: one cache line, of the four in a round trip
    starts = [-(-len(tasks) * seat // seats) for seat in range(seats + 1)]
    front, back = starts[:-1], starts[1:]
    doublings = [1 << power for power in range((seats - 1).bit_length())]
    distances = [[0, *doublings, *(range(3, seats) if seat == 0 else ())] for seat in range(seats)]
    free_at = [(handover if seat else 0.0, seat) for seat in range(seats)]
    end = 0.0
    while free_at:
        now, seat = heapq.heappop(free_at)
        victim = (seat + distances[seat][0]) % seats
        now += look if victim != seat else 0
        if front[victim] == back[victim]:
            del distances[seat][0]
        else:
            if victim == seat:
                now += tasks[front[seat]]
                front[seat] += 1
            else:
                back[victim] -= 1
                now += tasks[back[victim]]
            end = max(end, now + (handover if seat else 0))
        if distances[seat]:
            heapq.heappush(free_at, (now, seat))
    return end


def replay_pairs(halves: Sequence[TaskTimes], threads: int, round_trip: float) -> float:
    """A pair lasts as long as its slower half, and the job that starts both."""
    seconds = [
        serial + sum(replay_job(job, threads // 2, round_trip) for job in jobs) for serial, jobs, _ in halves
    ]
    return sum(max(pair) + round_trip for pair in zip(seconds[::2], seconds[1::2], strict=True))


def simulate_step(
    whole: Sequence[TaskTimes],
    cut: Sequence[TaskTimes],
    threads: int,
    round_trip: float,
    memory_seconds: float = 0,
) -> SimulatedStep:
    """From recordings for one thread and for ``threads``. The operands take ``memory_seconds`` to move."""
    alone = statistics.median(serial for serial, *_ in whole)
    serial, jobs, halves = typical_times(cut)
    work = sum(map(sum, jobs))
    replayed = sum(replay_job(job, threads, round_trip) for job in jobs)
    pool = sum(2 * handover_seconds(min(len(job), threads), round_trip) for job in jobs)
    on_own_seats = sum(sum(job) / min(len(job), threads) for job in jobs)
    paired = replay_pairs(halves, threads, round_trip)
    paired_work = sum(own_serial + sum(map(sum, own_jobs)) for own_serial, own_jobs, _ in halves)
    # A step may read only a part of its operands. What one core did in that time, many can.
    seconds = max(serial + replayed + paired, min(memory_seconds, alone))
    losses = {
        "serial": serial - serial / threads,
        "few tasks": on_own_seats - work / threads,
        "uneven tasks": replayed - pool - on_own_seats,
        "finer cut": (serial + work + paired_work - alone) / threads,
        "pool": pool,
        "pair": paired - paired_work / threads,
        "memory": seconds - serial - replayed - paired,
    }
    all_jobs = [*jobs, *(job for _, own_jobs, _ in halves for job in own_jobs)]
    tasks = len(max(all_jobs, key=sum)) if all_jobs else 1
    return SimulatedStep(alone, seconds, tasks, max(losses, key=losses.__getitem__))


def simulate_plan(
    calls: Sequence[tuple[int, Sequence[TaskTimes]]], threads: int, bandwidth: float | None
) -> Scaling:
    """Each call is the bytes of its operands and results, and the recordings of `thread_counts_to_record`."""
    round_trip = pool_round_trip()
    steps: list[SimulatedStep] = []
    while len(steps) < len(calls):
        cut = calls[len(steps)][1][1::2]
        is_pair = bool(cut[-1][2])  # The first call of a pair has the recordings of both.
        members = calls[len(steps) : len(steps) + 1 + is_pair]
        alone = [statistics.median(serial for serial, *_ in runs[::2]) for _, runs in members]
        memory_seconds = sum(size for size, _ in members) / bandwidth if bandwidth else 0
        whole = simulate_step([(sum(alone), [], [])], cut, threads, round_trip, memory_seconds)
        for own in alone:
            share = own / sum(alone) if sum(alone) else 1 / len(alone)
            steps.append(replace(whole, one_thread_seconds=own, seconds=whole.seconds * share))
    return Scaling(threads, bandwidth, round_trip, steps)
