"""A CSV data set's own cells, for the commands that copy them."""

from __future__ import annotations

from collections.abc import Callable

from nbla.cli._output import inert_path
from nbla.data.file_loaders import is_loadable
from nbla.formats.table import Table, is_comment


def clean_rows(table: Table, rename: Callable[[str], str]) -> list[list[str]]:
    """The rows, with decimal points in the numbers and ``rename`` applied to the names of files."""
    columns = []
    for index, heading in enumerate(table.header):
        cells = [row[index] for row in table.rows]
        if is_comment(heading) or not any(cells):
            columns.append(cells)
        elif is_loadable(cells[0]):
            columns.append([inert_path(rename(cell)) for cell in cells])
        else:
            columns.append(table.plain_numbers(index))
    return [list(row) for row in zip(*columns, strict=True)]
