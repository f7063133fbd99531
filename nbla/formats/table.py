"""CSV files as people save them: in any usual encoding, with any usual separator, under a title or not."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbla.formats import FormatError
from nbla.formats.numbers import decimal_mark, parse_number, readings
from nbla.formats.text import Decoded, decode

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 50
"""How many rows decide the separator and the header."""
_END = "\x03"
_PADDING = "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\x1a"


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without surrounding spaces, and without empty cells at the end."""


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    """Each as long as the header."""
    lines: list[int]
    separator: str

    @cached_property
    def _decimal_mark(self) -> str | None:
        data = [column for column, name in enumerate(self.header) if not is_comment(name)]
        return decimal_mark((row[column] for row in self.rows for column in data), self.separator)

    def place(self, row: int, column: int) -> str:
        name = self.header[column]
        return f"line {self.lines[row]}, column {repr(name) if name else column + 1}"

    def numbers(self, column: int) -> NDArray[np.float64]:
        cells = [row[column] for row in self.rows]
        text = "".join(cells)
        if "_" not in text and ("." not in text or self._decimal_mark == "."):
            with suppress(ValueError):
                return np.fromiter(map(float, cells), np.float64, len(cells))
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                values[row] = parse_number(cell, self._decimal_mark)
            except FormatError as error:
                is_text = self.header[column] and not any(map(readings, cells))
                remedy = "; to skip the column, put # before its name" if is_text else ""
                raise FormatError(f"{self.place(row, column)}: {error}{remedy}") from None
        return values

    def plain_numbers(self, column: int) -> list[str]:
        """The cells of a column of numbers, in a form that ``float`` reads."""
        cells = (row[column] for row in self.rows)
        return list(map(_with_decimal_point, cells, self.numbers(column).tolist()))

    def matrix(self, columns: Sequence[int]) -> NDArray[Any]:
        """The numbers as (rows, columns): float64, or int64 if they are integers that float64 would round."""
        values = np.stack([self.numbers(column) for column in columns], axis=1)
        if (np.abs(values) >= 2**53).any():
            with suppress(ValueError, OverflowError):
                return np.array([[int(row[column]) for column in columns] for row in self.rows], np.int64)
        return values


def _with_decimal_point(cell: str, value: float) -> str:
    try:
        return cell if float(cell) == value else repr(value)
    except ValueError:
        return repr(value)


def is_comment(name: str) -> bool:
    return name.startswith("#")


def decode_table(content: bytes) -> Decoded:
    """The text of a table."""
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise FormatError("it is a workbook or an archive, not text; save it as CSV")
    return decode(content)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not blank."""
    # A quotation mark that is never closed swallows the extra last line.
    lines = chain(io.StringIO(text, newline=""), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise FormatError(f"line {line}: a quotation mark is never closed")
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(f"line {line}: {error}; is a quotation mark never closed?") from None


def _prepare(text: str) -> tuple[str, str]:
    """The text without invisible padding, and the separators that it may use."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise FormatError(f"line {line} holds a zero byte, so this is not a text file")
    for character in _PADDING:
        text = text.replace(character, "")
    if declared := re.match(r'"?sep=([^"\r\n])"?(?=[\r\n])', text, re.IGNORECASE):
        return text[declared.end() :], declared[1]
    return text, _SEPARATORS


def _sample(text: str, separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(FormatError):  # Reading the whole file reports it.
        rows.extend(islice(_rows(text, separator), _SAMPLE_ROWS))
    return rows


def _header_index(rows: list[Row], is_value: Callable[[str], bool]) -> int:
    """The position of the header, below any rows that are plainly a title."""
    has_values = [any(map(is_value, row.cells)) for row in rows]
    widths = Counter(len(row.cells) for row, values in zip(rows, has_values, strict=True) if values)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    header = 0
    for index in range(1, len(rows)):
        above, row = rows[index - 1], rows[index]
        if all(map(is_value, above.cells)) and len(above.cells) >= width:
            break
        if has_values[index] or len(row.cells) < width:
            continue
        # Otherwise a first row of data that holds no number would pass for the header.
        current = rows[header].cells
        looks_like_title = (
            len(current) < len(row.cells)
            or row.line > above.line + 1
            or (len(current) == 1 and (is_comment(current[0]) or " " in current[0]))
        )
        if not looks_like_title:
            break
        header = index
    return header


def _fit(rows: list[Row], is_value: Callable[[str], bool]) -> tuple[int, int]:
    """How well a separator explains a file: how many rows it makes right, then how many columns."""
    if not rows:
        return 0, 0
    (_, header), *body = rows[_header_index(rows, is_value) :]
    if len(header) == 1 and re.match(r".*,|[^:]*[;\t|]", header[0]):
        return -1, 1  # Not a lone name, but several that another separator parts.
    data = [column for column, name in enumerate(header) if name and not is_comment(name)]
    if not data:
        return 0, len(header)
    right = sum(
        data[-1] < len(cells) <= len(header) and all(is_value(cells[column]) for column in data)
        for _, cells in body
    )
    return right, len(header)


def read_table(text: str, is_file: Callable[[str], bool]) -> Table:
    """A table under a header, whose cells are numbers, names of files, or in a ``#`` column anything."""

    def is_value(cell: str) -> bool:
        return is_file(cell) or bool(readings(cell))

    text, separators = _prepare(text)
    separator = max(separators, key=lambda separator: _fit(_sample(text, separator), is_value))
    rows = list(_rows(text, separator))
    if not rows:
        raise FormatError("the file is empty")
    (line, header), *body = rows[_header_index(rows[:_SAMPLE_ROWS], is_value) :]
    if all(is_value(name) for name in header if name):
        raise FormatError(f"line {line} holds values, but the first row must name the columns, as in x,y")
    if not body:
        raise FormatError(f"there are no rows below the header on line {line}")
    return _rectangle(header, body, separator, f"the header on line {line}")


def read_matrix(text: str) -> NDArray[Any]:
    """A table of numbers without a header."""
    text, separators = _prepare(text)

    def fit(separator: str) -> tuple[int, bool]:
        right = sum(all(map(readings, row.cells)) for row in _sample(text, separator))
        return right, separator in text

    separator = max(separators, key=fit)
    rows = list(_rows(text, separator))
    if not rows:
        raise FormatError("the file is empty")
    table = _rectangle([""] * len(rows[0].cells), rows, separator, f"line {rows[0].line}")
    return table.matrix(range(len(table.header)))


def _rectangle(header: list[str], body: list[Row], separator: str, model: str) -> Table:
    needed = max((column + 1 for column, name in enumerate(header) if not is_comment(name)), default=0)
    for line, cells in body:
        if len(cells) != len(header):
            if not needed <= len(cells) < len(header):
                raise FormatError(f"line {line} has {len(cells)} values, but {model} has {len(header)}")
            cells.extend([""] * (len(header) - len(cells)))
    return Table(header, [row.cells for row in body], [row.line for row in body], separator)


def spreadsheet_text(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would take it for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and not readings(cell) else cell
