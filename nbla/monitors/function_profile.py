"""Profile a Python function with cProfile."""

from __future__ import annotations

import atexit
import cProfile
import functools
import pstats
from collections.abc import Callable, Sequence
from typing import Any


class FunctionProfile:
    """Calls ``fn`` under a profiler.

    Args:
        condition: Takes the call's arguments, and says whether to profile it.
        print_freq: Print after so many profiled calls. What is left is printed when the program ends.
        sort_keys: For `pstats.Stats.sort_stats`.
        print_restrictions: For `pstats.Stats.print_stats`.
    """

    profiling = False
    """Whether one is at work. Python runs one profiler at a time, so an inner call counts for the outer."""

    def __init__(
        self,
        fn: Callable[..., Any],
        condition: Callable[..., bool] | None = None,
        profile_class: Callable[[], Any] = cProfile.Profile,
        print_freq: int = 0,
        sort_keys: Sequence[str] | None = None,
        print_restrictions: Sequence[str | float] | None = None,
    ) -> None:
        self.fn = fn
        self.condition = condition
        self.profile_class = profile_class
        self.print_freq = print_freq
        self.sort_keys = sort_keys or ("cumulative", "time", "calls")
        self.print_restrictions = print_restrictions or (40,)
        self.reset_stats()
        atexit.register(self.print_stats)

    def reset_stats(self) -> None:
        """Forget what has been measured."""
        self._profiler = self.profile_class()
        self.ncalls = 0

    def __call__(self, *args: Any, **kw: Any) -> Any:
        if FunctionProfile.profiling or (self.condition is not None and not self.condition(*args, **kw)):
            return self.fn(*args, **kw)
        FunctionProfile.profiling = True
        try:
            return self._profiler.runcall(self.fn, *args, **kw)
        finally:
            FunctionProfile.profiling = False
            self.ncalls += 1
            if self.print_freq and self.ncalls % self.print_freq == 0:
                self.print_stats()

    def print_stats(self, reset: bool = True) -> None:
        """Print what has been measured, and with ``reset`` start afresh."""
        if not self.ncalls:
            return
        print(f"{getattr(self.fn, '__qualname__', self.fn)}, called {self.ncalls} times")
        pstats.Stats(self._profiler).sort_stats(*self.sort_keys).print_stats(*self.print_restrictions)
        if reset:
            self.reset_stats()


def profile(
    fn: Callable[..., Any] | None = None,
    condition: Callable[..., bool] | None = None,
    profile_class: Callable[[], Any] = cProfile.Profile,
    print_freq: int = 0,
    sort_keys: Sequence[str] | None = None,
    print_restrictions: Sequence[str | float] | None = None,
) -> Callable[..., Any]:
    """`FunctionProfile` as a decorator, with or without arguments. The result keeps it as ``profiler``."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        profiler = FunctionProfile(
            function, condition, profile_class, print_freq, sort_keys, print_restrictions
        )

        @functools.wraps(function)
        def profiled(*args: Any, **kw: Any) -> Any:
            return profiler(*args, **kw)

        vars(profiled)["profiler"] = profiler
        return profiled

    return decorate if fn is None else decorate(fn)
