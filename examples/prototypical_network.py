"""Recognise characters of a new alphabet after seeing each of them once.

A network maps images to vectors. A class is the mean vector of its examples, its prototype, and an image
belongs to the nearest one. The characters are generated: a few strokes, which each writer bends, turns and
shifts.

Snell, Swersky and Zemel, "Prototypical Networks for Few-shot Learning", NIPS 2017.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S

SIDE = 28
CHANNELS = 64
WAYS = 10  # classes in an episode
SHOTS = 1  # labelled examples of each
QUERIES = 3  # images of each to classify
WRITERS = 10
STROKES = 3


class Result(NamedTuple):
    first_loss: float
    score: float  # accuracy on characters that training never saw
    baseline: float  # of the nearest prototype in pixels


# ---------------------------------------------------------------- the characters


def write_alphabet(characters: int, rng: np.random.RandomState) -> NDArray[Any]:
    """Images of shape (characters, WRITERS, 1, SIDE, SIDE). Points of the plane are complex numbers."""

    def scatter(*shape: int) -> NDArray[Any]:
        return rng.uniform(-1, 1, shape) + 1j * rng.uniform(-1, 1, shape)

    # A stroke is a Bézier curve with three control points.
    controls = 10 * scatter(characters, 1, STROKES, 3) + 1.2 * scatter(characters, WRITERS, STROKES, 3)
    controls = controls * (1 + 0.2 * scatter(characters, WRITERS, 1, 1)) + 2 * scatter(
        characters, WRITERS, 1, 1
    )
    t = np.linspace(0, 1, 20)
    points = (controls @ np.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2])).reshape(
        characters, WRITERS, 1, -1, 1
    )
    # Each point leaves a round blot, which is the product of a row and a column.
    pixels = np.arange(SIDE) - (SIDE - 1) / 2
    rows, columns = (
        np.exp(-np.minimum((pixels - x) ** 2, 20), dtype=np.float32) for x in (points.imag, points.real)
    )
    return np.minimum(rows.swapaxes(-1, -2) @ columns, 1)


def episode(alphabet: NDArray[Any], rng: np.random.RandomState) -> NDArray[Any]:
    """Shape (SHOTS + QUERIES, WAYS, 1, SIDE, SIDE): a row for each writer, a column for each class."""
    characters = rng.choice(len(alphabet), WAYS, replace=False)
    return alphabet[characters, rng.choice(WRITERS, (SHOTS + QUERIES, 1), replace=False)]


# ---------------------------------------------------------------- the model


def embed(images: nn.Variable, training: bool) -> nn.Variable:
    h = F.reshape(images, (-1, 1, SIDE, SIDE))
    for block in range(4):
        with nn.parameter_scope(f"block{block}"):
            h = PF.convolution(h, CHANNELS, (3, 3), pad=(1, 1), with_bias=False)
            h = F.max_pooling(F.relu(PF.batch_normalization(h, batch_stat=training)), (2, 2))
    return h


def nearness(features: nn.Variable) -> nn.Variable:
    """Minus the squared distance from each query to each prototype: shape (QUERIES, WAYS, WAYS)."""
    vectors = F.reshape(features, (SHOTS + QUERIES, WAYS, -1))
    prototypes = F.reshape(F.mean(vectors[:SHOTS], axis=0), (1, 1, WAYS, -1))
    queries = F.reshape(vectors[SHOTS:], (QUERIES, WAYS, 1, -1))
    return -F.sum((queries - prototypes) ** 2, axis=3)


def train(alphabet: NDArray[Any], steps: int, rng: np.random.RandomState) -> list[float]:
    images = nn.Variable((SHOTS + QUERIES, WAYS, 1, SIDE, SIDE))
    labels = nn.Variable.from_numpy_array(np.tile(np.arange(WAYS)[:, None], (QUERIES, 1, 1)))
    loss = F.mean(F.softmax_cross_entropy(nearness(embed(images, training=True)), labels))
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())

    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        images.d = episode(alphabet, rng)
        solver.set_learning_rate(3e-3 * min(1, 2 * (1 - step / steps)))
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


def classify(episodes: list[NDArray[Any]], by_pixels: bool) -> NDArray[Any]:
    """The class chosen for each query: shape (episodes, QUERIES, WAYS)."""
    images = nn.Variable(episodes[0].shape)
    scores = nearness(images if by_pixels else embed(images, training=False))
    choices = []
    for values in episodes:
        images.d = values
        scores.forward(clear_buffer=True)
        choices.append(scores.d.argmax(axis=2))
    return np.array(choices)


# ---------------------------------------------------------------- the program


def draw(images: NDArray[Any], choices: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(7, 3.1), layout="constrained")
    figure.suptitle("One example of each new character, and queries: blue if right, red if wrong")
    grid = figure.subplots(SHOTS + QUERIES, WAYS, subplot_kw={"xticks": [], "yticks": []})
    for (row, column), axes in np.ndenumerate(grid):
        colours = "Greys" if row < SHOTS else "Blues" if choices[row - SHOTS, column] == column else "Reds"
        axes.imshow(images[row, column, 0].round(1), cmap=colours, interpolation="nearest")
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1000, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default="prototypical_network.png", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    losses = train(write_alphabet(600, rng), options.steps, rng)
    unseen = write_alphabet(100, rng)
    episodes = [episode(unseen, rng) for _ in range(30)]
    choices = classify(episodes, by_pixels=False)
    score = float(np.mean(choices == np.arange(WAYS)))
    baseline = float(np.mean(classify(episodes, by_pixels=True) == np.arange(WAYS)))
    draw(episodes[0], choices[0], options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out accuracy: {score:.1%} (baseline, the nearest in pixels: {baseline:.1%})")
    return Result(losses[0], score, baseline)


if __name__ == "__main__":
    main()
