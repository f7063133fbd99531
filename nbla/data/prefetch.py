"""A thread that prepares the next result while the caller uses the last."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_EXIT_WAIT = 1.0
"""Seconds that the end of the process waits for work in progress."""


class Prefetcher(Generic[T]):
    """Runs ``work`` once for each `start`. Its thread ends with this object, or with the process."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._process: int | None = None
        self._outcome: list[tuple[Any, BaseException | None]] = []
        self._done: SimpleQueue[None] = SimpleQueue()
        self.started = False

    def start(self) -> None:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._requests: SimpleQueue[bool] = SimpleQueue()
            self._done = SimpleQueue()
            arguments = (self._work, self._requests, self._outcome, self._done)
            threading.Thread(target=_serve, args=arguments, name="nbla-prefetch", daemon=True).start()
            self._stop = weakref.finalize(self, self._requests.put, False)
            _alive.add(self)
        self.started = True
        self._requests.put(True)

    def wait(self) -> None:
        """Return once no work is in progress."""
        # The thread does not exist in the child of a fork.
        while self.started and not self._outcome and self._process == os.getpid():
            self._done.get()

    def peek(self) -> T | None:
        """The result of the work that was started, which stays for `take`. None if there is none."""
        self.wait()
        result: T | None = self._outcome[0][0] if self._outcome else None
        return result

    def replace(self, result: T) -> None:
        """Of what `peek` gave."""
        self._outcome[0] = result, None

    def take(self) -> T:
        """The result of the work that was started, or else of doing it now. Raises what the work raised."""
        self.wait()
        self.started = False
        if not self._outcome:
            return self._work()
        while not self._done.empty():
            self._done.get()
        result: T
        result, error = self._outcome.pop()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self.wait()
        self.started = False
        self._outcome.clear()
        if self._process is not None:
            self._stop()


def _serve(
    work: Callable[[], object],
    requests: SimpleQueue[bool],
    outcome: list[tuple[Any, BaseException | None]],
    done: SimpleQueue[None],
) -> None:
    while requests.get():
        try:
            outcome.append((work(), None))
        except BaseException as error:
            outcome.append((None, error))
        done.put(None)


_alive: weakref.WeakSet[Prefetcher[Any]] = weakref.WeakSet()


@atexit.register
def _let_work_end() -> None:
    """A thread that is cut off inside a library may hold a lock that the library needs to shut down."""
    deadline = time.monotonic() + _EXIT_WAIT
    for prefetcher in list(_alive):
        while prefetcher.started and not prefetcher._outcome and time.monotonic() < deadline:
            time.sleep(0.001)
