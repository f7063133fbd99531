"""nnabla's training of large models, on the memory budget."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbla._core import Context
from nbla.graph.planning import lower_thread_budget


class SwapInOutScheduler:
    """Makes ``size`` bytes this thread's memory budget for a ``with`` block, unless a smaller one is set.

    Values are computed again rather than swapped to the host, so the other arguments have no effect.
    """

    def __init__(
        self,
        h_ctx: Context,
        d_ctx: Context,
        size: float,
        prefetch_size: float = 0,
        save_host_mem: bool = True,
        save_host_mem_no_abort: bool = False,
    ) -> None:
        self._size = size
        self._restorers: list[Callable[[], object]] = []

    def start_scheduling(self) -> None:
        """Set the budget, until `end_scheduling`."""
        self._restorers.append(lower_thread_budget(self._size))

    def end_scheduling(self) -> None:
        """Restore the budget that `start_scheduling` found."""
        if not self._restorers:
            raise RuntimeError("end_scheduling was called without start_scheduling")
        self._restorers.pop()()

    def __enter__(self) -> SwapInOutScheduler:
        self.start_scheduling()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end_scheduling()

    # The planner sees a whole pass, so it needs no news of single functions or updates.

    def function_pre_hook(self, func: Any) -> None:
        """Does nothing."""

    def function_post_hook(self, func: Any) -> None:
        """Does nothing."""

    def update_pre_hook(self) -> None:
        """Does nothing."""

    def update_post_hook(self) -> None:
        """Does nothing."""
