"""Time blocks of a program, and the functions that run in them."""

from __future__ import annotations

import csv
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from nbla._core import Function
from nbla.devices.choice import import_extension_module
from nbla.formats.table import spreadsheet_text

_SUMMARY = "summary"


def device_clock(ext_name: str, device_id: int | str) -> Callable[[], float]:
    """A clock in seconds that first waits for the device's work to end."""
    synchronize = import_extension_module(ext_name).synchronize

    def now() -> float:
        synchronize(device_id=str(device_id))
        return time.perf_counter()

    return now


def _label(key: Function | str) -> str:
    return key if isinstance(key, str) else key.info.type_name


class TimeProfiler:
    """Times each `scope`, and within it each function that its hooks see."""

    def __init__(self, ext_name: str, device_id: int | str) -> None:
        self._now = device_clock(ext_name, device_id)
        self._seconds: dict[str, dict[Function | str, list[float]]] = {_SUMMARY: {}}
        self._scopes: list[str] = []
        self._starts: dict[Function | str, float] = {}

    @contextmanager
    def scope(self, scope_name: str) -> Iterator[None]:
        """Time a block. Nested scopes are named ``outer/inner``."""
        self._scopes.append(scope_name)
        start = self._now()
        try:
            yield
            self._record(_SUMMARY, "/".join(self._scopes), self._now() - start)
        finally:
            self._scopes.pop()

    def _record(self, scope: str, key: Function | str, seconds: float) -> None:
        self._seconds.setdefault(scope, {}).setdefault(key, []).append(seconds)

    def _before(self, key: Function | str = "Solver") -> None:
        self._starts[key] = self._now()

    def _after(self, key: Function | str = "Solver") -> None:
        seconds = self._now() - self._starts.pop(key)
        self._record("/".join(self._scopes) or "unscoped", key, seconds)

    @property
    def pre_hook(self) -> Callable[..., None]:
        """The hook to run before each function of a pass, or each parameter of a solver."""
        return self._before

    @property
    def post_hook(self) -> Callable[..., None]:
        """The hook to run after it."""
        return self._after

    def calc_elapsed_time(self, names: str | Iterable[str] | None = None) -> None:
        """Wait for the device. Nothing else is left to do: a time is final once it is taken."""
        self._now()

    def average(self, start_index: int = 0) -> dict[str, dict[Function | str, dict[str, Any]]]:
        """Mean milliseconds from run ``start_index`` on: of scopes under "summary", of functions by scope."""

        def mean(runs: list[float]) -> dict[str, Any]:
            runs = runs[start_index:] or runs[-1:]
            return {"time": 1e3 * fmean(runs), "num": len(runs), "scale": "ms"}

        return {
            scope: {key: mean(runs) for key, runs in entries.items()}
            for scope, entries in self._seconds.items()
        }

    def __call__(self, *args: object, **kwargs: object) -> None:
        """Print the means, without the first run."""
        for scope, entries in self.average(1).items():
            print(f"### {scope} ###")
            for key, entry in entries.items():
                print(f"{_label(key)}: {entry['time']} [ms]")
            print()

    def to_csv(self, out_dir: str | os.PathLike[str] = "./", ignore_init: bool = True) -> None:
        """Write ``profile_summary.csv`` and ``profile_detail.csv``. ``ignore_init`` skips the first run."""
        scopes = self.average(int(ignore_init))
        summary = [["scope", "time", "scale", "num"]]
        for key, entry in scopes.pop(_SUMMARY).items():
            summary.append([spreadsheet_text(_label(key)), entry["time"], entry["scale"], entry["num"]])

        fields = ("scale", "time", "num")
        detail = [["scope", "original_key", *(f"{field}_{scope}" for scope in scopes for field in fields)]]
        seen: dict[str, int] = {}
        for key in dict.fromkeys(key for entries in scopes.values() for key in entries):
            label = spreadsheet_text(_label(key))
            seen[label] = seen.get(label, -1) + 1
            cells = [entries.get(key, {}).get(field, "") for entries in scopes.values() for field in fields]
            detail.append([f"{label}_{seen[label]}", label, *cells])

        os.makedirs(out_dir, exist_ok=True)
        for name, rows in (("summary", summary), ("detail", detail)):
            with open(
                os.path.join(out_dir, f"profile_{name}.csv"), "w", newline="", encoding="utf-8"
            ) as file:
                csv.writer(file).writerows(rows)
