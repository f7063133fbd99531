"""Annotations for NVIDIA's profilers. They are accepted, and record nothing."""


def mark(msg: str) -> None:
    """Mark a moment."""


def range_push(msg: str) -> None:
    """Open a named range."""


def range_pop() -> None:
    """Close the innermost range."""
