"""Tables for notebooks. Every cell is text, whatever markup it seems to hold."""

from collections.abc import Sequence
from html import escape


def html_table(rows: Sequence[Sequence[str]], sides: str, caption: str = "") -> str:
    """The first row is the header. ``sides`` has ``<`` or ``>`` for each column, as in a format string."""

    def row(cells: Sequence[str], tag: str) -> str:
        aligned = zip(cells, ("left" if side == "<" else "right" for side in sides), strict=True)
        joined = "".join(
            f'<{tag} style="text-align: {side}; white-space: pre">{escape(cell)}</{tag}>'
            for cell, side in aligned
        )
        return f"<tr>{joined}</tr>"

    header, *body = rows
    lines = ["<table>", f"<caption>{escape(caption)}</caption>" if caption else "", row(header, "th")]
    return "\n".join([*lines, *(row(cells, "td") for cells in body), "</table>"])
