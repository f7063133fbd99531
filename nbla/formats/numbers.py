"""Numbers as spreadsheets write them: with a decimal point or comma, and with digits in groups."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.formats import FormatError

_MINUS_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NO_GROUPS = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)"
    return re.compile(
        rf"[+-]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number."""
    cell = cell.translate(_MINUS_SIGNS)
    return {
        mark: float(cell.translate(_NO_GROUPS[mark]))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that a file uses, judged by the cells that can be read in one way only."""
    proven: set[str] = set()
    commas = False
    for cell in cells:
        if "," in cell or ("." in cell and "." not in proven):
            marks = readings(cell)
            commas = commas or ("," in cell and bool(marks))
            if len(marks) == 1:
                proven.update(marks)
    if len(proven) == 1:
        return proven.pop()
    # Semicolons are what spreadsheets put between cells where 1.234 means 1234.
    return "." if not commas and separator != ";" else None


def parse_number(cell: str, mark: str | None) -> float:
    values = readings(cell)
    if not values:
        raise FormatError(f"{cell[:80]!r} is not a number" if cell else "the cell is empty")
    if mark in values:
        return values[mark]
    first, *others = values.values()
    if others and others[0] != first and first == first:
        raise FormatError(
            f"{cell!r} could mean {first:g} or {others[0]:g}, and the other cells do not settle it; "
            "save the file with commas between cells, decimal points and no thousands separators"
        )
    return first


def fits_float32(numbers: NDArray[Any]) -> bool:
    """Whether float32 holds every one of the numbers exactly."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array_equal(numbers.astype(np.float32).astype(numbers.dtype), numbers, equal_nan=True)
