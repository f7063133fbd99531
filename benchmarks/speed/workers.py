"""Each library is timed in a process of its own, which waits while the others take their turns.

Run as a script, this is that process: it answers calls of one module's functions, a line of JSON each.
The module lies in this folder or the one above.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

NAP_SECONDS = 0.005


class WorkerError(RuntimeError):
    pass


class Worker:
    def __init__(self, python: str, module: str, environment: Mapping[str, str] | None = None) -> None:
        inherited = dict(os.environ)
        if python != sys.executable:  # it may be what makes nbla importable, and would hide nnabla 1.39
            inherited.pop("PYTHONPATH", None)
        self._process = subprocess.Popen(
            [python, __file__, module],
            env=inherited | dict(environment or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def call(self, function: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([function, arguments]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise WorkerError(f"the process ended with status {self._process.wait()}")
        answer = json.loads(line)
        if "error" in answer:
            raise WorkerError(answer["error"])
        return answer["result"]

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def call_in_own_process(python: str, module: str, function: str, *arguments: Any) -> Any:
    with Worker(python, module) as worker:
        return worker.call(function, *arguments)


def median_seconds(step: Callable[[], object], seconds: float, least_steps: int = 2) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < least_steps or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of each timer's results. They take turns, so that a slow spell hits them all."""
    results = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in timers}


def wait_for_own_threads() -> None:
    """A library's threads spin for a while after its last call, and would slow down the next library."""
    for _ in range(200):
        used = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - used < NAP_SECONDS / 10:
            return


def serve(module_name: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # libraries print banners
    sys.path.insert(1, str(Path(__file__).parents[1]))
    module = importlib.import_module(module_name)
    for line in sys.stdin:
        function, arguments = json.loads(line)
        try:
            answer = {"result": getattr(module, function)(*arguments)}
        except Exception as error:
            answer = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:400]}
        wait_for_own_threads()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
