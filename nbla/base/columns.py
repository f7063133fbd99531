"""Tables as plain text."""

from collections.abc import Sequence


def aligned_lines(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """``sides`` has a ``<`` or ``>`` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))
        for row in rows
    ]
