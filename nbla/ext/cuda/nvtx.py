"""Annotations for NVIDIA's profilers. Work on the CPU does not appear there, so they record nothing."""


def mark(msg: str) -> None:
    """Mark a moment."""


def range_push(msg: str) -> None:
    """Open a named range."""


def range_pop() -> None:
    """Close the innermost range."""
