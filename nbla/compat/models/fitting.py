"""Fitting an image into a network's input without distortion."""


def fitted_size(size: tuple[int, ...], height: int, width: int) -> tuple[int, int]:
    """The largest (height, width) with the proportions of ``size`` that fits, rounded down."""
    rows, columns = size[:2]
    if width * rows < height * columns:
        return max(rows * width // columns, 1), width
    return height, max(columns * height // rows, 1)
