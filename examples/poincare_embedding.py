"""Embed a hierarchy in the hyperbolic disc, where a tree fits in two dimensions.

The data say only which nodes are ancestors of which. No solver knows the geometry of the disc, so the
update is written out, on ``NdArray``s.

Nickel and Kiela, "Poincaré Embeddings for Learning Hierarchical Representations", NIPS 2017.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import nnabla as nn
import nnabla.functions as F
from nnabla.initializer import UniformInitializer

BRANCHING = 4
NODES = sum(BRANCHING**level for level in range(6))  # The parent of node i is (i - 1) // BRANCHING.
DIMENSIONS = 2
BATCH = 256
NEGATIVES = 50
LEARNING_RATE = 0.05  # for each pair
MARGIN = 1e-4  # Points stay this far inside the rim.


class Result(NamedTuple):
    first_loss: float
    score: float  # mean rank of a held-out ancestor among the nodes that are not ancestors
    baseline: float  # in a random order


def ancestry() -> NDArray[Any]:
    """Entry (i, j) says whether j is an ancestor of i."""
    is_ancestor = np.zeros((NODES, NODES), bool)
    for node in range(1, NODES):
        parent = (node - 1) // BRANCHING
        is_ancestor[node] = is_ancestor[parent]
        is_ancestor[node, parent] = True
    return is_ancestor


# ---------------------------------------------------------------- the model


def squared_norm(x: nn.Variable | nn.NdArray) -> Any:
    return F.sum(x**2, axis=x.ndim - 1, keepdims=True)


def distance(u: nn.Variable, v: nn.Variable) -> nn.Variable:
    ratio = squared_norm(u - v) / ((1 - squared_norm(u)) * (1 - squared_norm(v)))
    # The slope of acosh is infinite at 1.
    return F.acosh(F.maximum_scalar(1 + 2 * ratio, 1 + 1e-6))


def riemannian_update(points: nn.Variable, rate: float) -> None:
    """A step against the gradient in the disc's own metric. Points that leave the disc are pulled back."""
    moved = points.data - rate / 4 * (1 - squared_norm(points.data)) ** 2 * points.grad
    excess = F.maximum_scalar(squared_norm(moved) ** 0.5 / (1 - MARGIN), 1)
    points.data.copy_from(moved / excess)


def train(points: nn.Variable, known: NDArray[Any], steps: int, rng: np.random.RandomState) -> list[float]:
    # The first candidate is an ancestor, and should be nearer than the others, which are drawn at random.
    nodes, candidates = nn.Variable((BATCH, 1)), nn.Variable((BATCH, 1 + NEGATIVES))
    excluded = nn.Variable(candidates.shape)
    distances = F.reshape(distance(F.embed(nodes, points), F.embed(candidates, points)), candidates.shape)
    loss = -F.mean(F.log_softmax(-distances - 100 * excluded, axis=1)[:, 0])

    pairs, no_negative = np.argwhere(known), known | np.eye(NODES, dtype=bool)
    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        batch = pairs[rng.randint(len(pairs), size=BATCH)]
        negatives = rng.randint(NODES, size=NEGATIVES)
        nodes.d = batch[:, :1]
        candidates.d[:, 0], candidates.d[:, 1:] = batch[:, 1], negatives
        excluded.d[:, 0], excluded.d[:, 1:] = 0, no_negative[batch[:, :1], negatives]
        points.grad.zero()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        # A slow start lets the branches find their directions before they move outwards.
        riemannian_update(points, BATCH * LEARNING_RATE * min(1, 0.01 + (2 * step / steps) ** 2))
        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


# ---------------------------------------------------------------- the program


def mean_rank(points: nn.Variable, pairs: NDArray[Any], rivals: NDArray[Any]) -> float:
    """For each pair (node, ancestor), 1 + the number of its rivals that are at least as near."""
    nodes = F.embed(nn.Variable.from_numpy_array(pairs[:, :1]), points)
    distances = distance(nodes, F.reshape(points, (1, NODES, DIMENSIONS)))
    distances.forward(clear_buffer=True)
    table = distances.d[:, :, 0]
    farther = table > np.take_along_axis(table, pairs[:, 1:], axis=1)
    return 1 + float(np.sum(rivals & ~farther, axis=1).mean())


def draw(points: NDArray[Any], is_ancestor: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    children = np.arange(1, NODES)
    branches = (is_ancestor | np.eye(NODES, dtype=bool))[children, 1 : 1 + BRANCHING].argmax(axis=1)
    radii = np.linalg.norm(points, axis=1, keepdims=True)
    views = {"In the disc": points, "At true distance from the centre": points / radii * np.arctanh(radii)}
    for axes, (title, places) in zip(figure.subplots(1, 2), views.items(), strict=True):
        edges = np.stack([places[children], places[(children - 1) // BRANCHING]], axis=1)
        lines = LineCollection(list(edges), colors=[f"C{branch}" for branch in branches], linewidths=0.5)
        axes.add_collection(lines)
        axes.autoscale()
        axes.set(aspect=1, title=title)
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=20000, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="poincare_embedding.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    is_ancestor = ancestry()
    held_out = is_ancestor & (rng.rand(NODES, NODES) < 0.05)
    points = nn.parameter.get_parameter_or_create(
        "points", (NODES, DIMENSIONS), UniformInitializer((-0.01, 0.01))
    )
    losses = train(points, is_ancestor & ~held_out, options.steps, rng)

    pairs = np.argwhere(held_out)
    rivals = ~(is_ancestor | np.eye(NODES, dtype=bool))[pairs[:, 0]]
    score, baseline = mean_rank(points, pairs, rivals), 1 + float(rivals.sum(axis=1).mean()) / 2
    draw(points.d, is_ancestor, options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out mean rank: {score:.1f} (baseline, a random order: {baseline:.1f})")
    return Result(losses[0], score, baseline)


if __name__ == "__main__":
    main()
