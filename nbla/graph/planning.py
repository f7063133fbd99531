"""The planner's settings. Each starts from an environment variable."""

import numbers
import os
import re
from collections.abc import Callable, Iterable
from fractions import Fraction

from nbla import _core

_UNITS = {"": 1} | {
    prefix + binary: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for binary, base in (("", 1000), ("i", 1024))
}
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{0,20})?)\s*([kmgt]i?)?b?\s*", re.IGNORECASE)


def get_plan_mode() -> str:
    """The mode of `set_plan_mode`."""
    return _core.get_plan_mode()


def set_plan_mode(mode: str) -> None:
    """Plan graphs that are worth it (``"auto"``), all (``"always"``) or none (``"off"``): ``NBLA_PLAN``."""
    _core.set_plan_mode(mode)


def get_memory_budget() -> int | None:
    """In bytes; None if there is no budget."""
    return _core.get_memory_budget() or None


def set_memory_budget(size: float | str | None) -> None:
    """Cap each plan's arena, at the cost of computing some values twice: ``NBLA_MEMORY_BUDGET``.

    Results do not change. If a graph cannot meet the budget, its ``forward`` raises MemoryError before
    anything runs, and names the least that would do.

    Args:
        size: Bytes, as a number or as text such as ``"500MB"`` or ``"2GiB"``. None removes the cap.
    """
    _core.set_memory_budget(0 if size is None else _bytes_in(size))


def lower_thread_budget(size: float | str) -> Callable[[], object]:
    """Lower the budget to ``size`` for this thread alone, until it calls the function that is returned."""
    wanted = _bytes_in(size)
    outer = _core.exchange_thread_budget(min(wanted, get_memory_budget() or wanted))
    return lambda: _core.exchange_thread_budget(outer)


def _bytes_in(size: float | str) -> int:
    count: float | Fraction = 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        count = Fraction(match[1]) * _UNITS[(match[2] or "").lower()]
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        count = size
    if not 1 <= count < 2**63:
        raise ValueError(
            "the memory budget (NBLA_MEMORY_BUDGET) must be a positive number of bytes, "
            f"such as 500000000, '500MB' or '2GiB', got {size!r}"
        )
    return int(count)


def disable_passes(names: Iterable[str]) -> None:
    """Switch these passes of the planner off, and all others on: ``NBLA_DISABLE_PASSES``, with commas."""
    _core.disable_passes([names] if isinstance(names, str) else names)


set_plan_mode(os.environ.get("NBLA_PLAN") or "auto")
set_memory_budget(os.environ.get("NBLA_MEMORY_BUDGET") or None)
disable_passes(os.environ.get("NBLA_DISABLE_PASSES", "").replace(",", " ").split())
