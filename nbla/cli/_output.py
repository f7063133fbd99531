"""Text files, spreadsheets and progress."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from nbla.formats import atomic_write

_FORMULA_STARTS = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")  # With the full-width forms of the signs.
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|-inf", re.ASCII)


def made_folder(path: str | Path) -> Path:
    if os.path.isfile(path):
        raise NotADirectoryError(f"'{path}' is a file, but the results need a folder")
    os.makedirs(path, exist_ok=True)
    return Path(path)


def write_text(path: str | Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode())


def inert(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gains the apostrophe that marks it as text."""
    is_formula = cell.lstrip(" ").startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def inert_path(name: str) -> str:
    """The same for the name of a file, which must still lead to the file."""
    return name if inert(name) == name else f"./{name}"


def _quoted(cell: str) -> str:
    # The csv module leaves semicolons and tabs bare, and many spreadsheets split at those.
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', cell) else cell


def write_csv(path: str | Path, rows: Iterable[Iterable[object]], marked: bool = False) -> None:
    """Write UTF-8, atomically. ``marked`` adds the byte-order mark by which spreadsheets recognise it."""
    with atomic_write(path) as stream:
        if marked:
            stream.write("\ufeff".encode())
        for row in rows:
            stream.write((",".join(_quoted(inert(str(cell))) for cell in row) + "\n").encode())


class ProgressFile:
    """A file of one line that says how far the work is, which Neural Network Console reads."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._written = -float("inf")

    def report(self, title: str, fraction: float) -> None:
        """Writes at most once a second."""
        if time.monotonic() - self._written > 1:
            self._written = time.monotonic()
            self._path.write_text(f"{title} ({fraction:.2%})", "utf-8")

    def clear(self) -> None:
        self._path.write_text("")


@contextmanager
def progress(
    title: str, total: int, folder: Path | None = None, done: int = 0
) -> Iterator[Callable[[int], None]]:
    """A function that advances a bar on the terminal, and a line in the folder's progress.txt."""
    file = ProgressFile(folder / "progress.txt") if folder else None

    def advance(count: int) -> None:
        nonlocal done
        done += count
        bar.update(count)
        if file:
            file.report(title, done / total)

    with tqdm(desc=title, total=total, initial=done, leave=False, disable=None) as bar:
        yield advance
    if file:
        file.clear()


def say(line: str) -> None:
    """Print a line without tearing a progress bar."""
    with tqdm.external_write_mode():
        print(line, flush=True)
