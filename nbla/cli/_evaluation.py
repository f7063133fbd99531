"""Accuracy, precision, recall and the confusion matrix of a classifier, for forward."""

from __future__ import annotations

import importlib.util
import math
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.base.columns import aligned_lines
from nbla.cli._output import write_csv
from nbla.formats import atomic_write

_MOST_CLASSES = 4096  # The matrix grows as the square, and wider outputs are seldom classes.
_MOST_LISTED = 20  # Of more classes, only the means are printed, and the picture has no numbers.
_HEADER = ("class", "precision", "recall", "F1", "samples")


def _report_paths(stem: Path) -> list[Path]:
    return [Path(f"{stem}_{name}") for name in ("scores.csv", "confusion.csv", "confusion.png")]


def remove_report(stem: Path) -> None:
    """That of an earlier run would pass for the scores of the new results. Other files of its name stay."""
    paths = _report_paths(stem)
    if paths[0].is_file() and paths[0].read_bytes().startswith(",".join(_HEADER).encode()):
        for path in paths:
            path.unlink(missing_ok=True)


def label_column(output: str, candidates: Collection[str], is_only_output: bool) -> str | None:
    """The data set's variable that holds the truth for an output, among those that no executor reads."""
    for name in (output, output.rstrip("'")):  # Neural Network Console names the prediction of y so.
        if name in candidates:
            return name
    return next(iter(candidates)) if is_only_output and len(candidates) == 1 else None


class Evaluation:
    """Counts the predictions of one output, for as long as they and the labels look like a classifier's.

    Several numbers are scores of classes. One number is the probability of class 1.
    """

    def __init__(self, output: str, label: str, shape: tuple[int, ...]) -> None:
        self.output, self.label = output, label
        self.scores = math.prod(shape)
        self.classes = max(self.scores, 2)
        self.counts: Counter[tuple[int, int]] = Counter()  # By true and predicted class.
        is_vector = self.scores == max(shape, default=1)
        self.applies = is_vector and 0 < self.scores <= _MOST_CLASSES
        self.objection = ""
        """Why something that looked like a classifier has no scores."""

    def _true_class(self, label: NDArray[Any]) -> int | None:
        if label.size == self.scores > 1:
            is_one_hot = np.count_nonzero(label) == 1 and label.max() == 1
            return int(label.argmax()) if is_one_hot else None
        return int(label.item()) if label.size == 1 and float(label.item()).is_integer() else None

    def add(self, values: NDArray[Any], label: Any) -> None:
        if not self.applies:
            return
        truth = self._true_class(np.asarray(label))
        if truth is None or (self.scores == 1 and (truth not in (0, 1) or not 0 <= values.item() <= 1)):
            self.applies = False
        elif not 0 <= truth < self.classes:
            self.applies, self.objection = False, f"it has {self.classes} classes, but a label is {truth}"
        elif np.isnan(values).any():
            self.applies, self.objection = False, "it holds NaN"
        else:
            self.counts[truth, int(values.argmax() if self.scores > 1 else values.item() >= 0.5)] += 1

    def report(self, stem: Path) -> None:
        """Print the scores, and write them to files whose names start with ``stem``."""
        if self.objection:
            print(f"{self.output} is not scored against {self.label}: {self.objection}")
        if not self.applies:
            return
        matrix = np.zeros((self.classes, self.classes), np.int64)
        for place, count in self.counts.items():
            matrix[place] = count
        right, total = int(matrix.trace()), int(matrix.sum())
        print(f"Accuracy of {self.output} against {self.label}: {right / total:.4f} ({right} of {total})")
        header, *rows, mean = _score_rows(matrix)
        listed = rows if self.classes <= _MOST_LISTED else []
        print("\n".join(aligned_lines([header, *listed, mean], "<>>>>")))

        paths = _report_paths(stem)
        write_csv(paths[0], [header, *rows, mean, ("accuracy", *[f"{right / total:.4f}"] * 3, total)])
        counts = ([truth, *row] for truth, row in enumerate(matrix.tolist()))
        write_csv(paths[1], [["true \\ predicted", *range(self.classes)], *counts])
        if importlib.util.find_spec("matplotlib") is None:
            print(f"Wrote {paths[0]} and {paths[1]}. For a picture of the matrix, pip install matplotlib")
            return
        _draw(matrix, f"{self.output} against {self.label}", paths[2])
        print(f"Wrote {paths[0]}, {paths[1]} and {paths[2]}")


def _score_rows(matrix: NDArray[np.int64]) -> list[Sequence[str]]:
    """A header, each class, and the mean of those that occur. A ratio of nothing to nothing counts as 0."""
    right, true, predicted = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    scores = np.stack([right, right, 2 * right]) / np.maximum([predicted, true, true + predicted], 1)

    def row(name: object, values: NDArray[Any], samples: int) -> tuple[str, ...]:
        return str(name), *(f"{value:.4f}" for value in values), str(samples)

    return [
        _HEADER,
        *(row(number, scores[:, number], samples) for number, samples in enumerate(true)),
        row("mean", scores[:, true + predicted > 0].mean(axis=1), true.sum()),
    ]


def _draw(matrix: NDArray[np.int64], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(matrix, cmap="Blues", vmin=0), label="samples")
    axes.set(xlabel="predicted class", ylabel="true class")
    axes.set_title(title, parse_math=False)
    if len(matrix) <= _MOST_LISTED:
        axes.set(xticks=range(len(matrix)), yticks=range(len(matrix)))
        for (row, column), count in np.ndenumerate(matrix):
            colour = "white" if 2 * count > matrix.max() else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize="small")
    with atomic_write(path) as stream:
        figure.savefig(stream, format="png")
