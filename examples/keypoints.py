"""Find and name the handwritten digits on a crumpled sheet.

Each digit is a peak in the heat map of its class (Zhou, Wang and Krähenbühl, "Objects as Points", 2019),
learned with the focal loss of Law and Deng, "CornerNet" (2018). The sheets are bent inside the graph by
thin-plate splines (Bookstein, "Principal Warps", 1989), which take each digit exactly to a random place.
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from tqdm import tqdm

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nnabla.initializer import ConstantInitializer
from nnabla.utils.learning_rate_scheduler import CosineScheduler

CLASSES = 10
DIGITS = 5  # on each sheet, which has room for 3 x 3
SIDE = 64
CELLS = 16  # along each side of a heat map
BATCH_SIZE = 8
LEARNING_RATE = 5e-3
TOLERANCE = 2  # how many pixels a detection may be off by
# Points are (x, y), from -1 to 1 across the sheet. These are the middles of its nine places.
PLACES = np.array([(x, y) for y, x in itertools.product((-0.6, 0.0, 0.6), repeat=2)])

Array = NDArray[Any]


class Result(NamedTuple):
    first_loss: float
    score: float  # the share of the digits that are found, with the right class and position
    baseline: float  # that of knowing every class, but taking the sheet for flat


class Sheets(NamedTuple):
    flat: Array  # (count, 1, 40, 40), before bending
    places: Array  # (count, DIGITS): the places that hold a digit
    classes: Array  # (count, DIGITS)
    moved: Array  # (count, 9, 2): where bending takes each place

    def centres(self) -> Array:
        return np.take_along_axis(self.moved, self.places[:, :, None], axis=1)


# ---------------------------------------------------------------- thin-plate splines


def grid_points(side: int) -> nn.Variable:
    """The middle of each cell of a square grid, row by row: shape (1, side * side, 2)."""
    ticks = (2 * np.arange(side) + 1) / side - 1
    return nn.Variable.from_numpy_array(np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(1, -1, 2))


def squared_distances(a: nn.Variable, b: nn.Variable) -> nn.Variable:
    """From each of the points a to each of the points b."""
    differences = F.reshape(a, (a.shape[0], -1, 1, 2)) - F.reshape(b, (b.shape[0], 1, -1, 2))
    return F.sum(differences**2, axis=3)


def spline_basis(points: nn.Variable, knots: nn.Variable) -> nn.Variable:
    """For each point: r^2 log r^2 of its distance from each knot, then x, y and 1."""
    squared = squared_distances(points, knots)
    affine = F.broadcast(F.pad(points, (0, 1), constant_value=1), (*squared.shape[:2], 3))
    return F.concatenate(squared * F.log(squared + 1e-9), affine, axis=2)


def bend(flat: nn.Variable, moved: nn.Variable) -> nn.Variable:
    """Fits the smoothest map that takes the moved places back, and reads the flat sheets through it."""
    batch, knots, _ = moved.shape
    # Each knot must land on its place, and the radial weights must have no affine part.
    landing = spline_basis(moved, moved)
    not_affine = F.pad(F.transpose(landing[:, :, knots:], (0, 2, 1)), (0, 3))
    places = nn.Variable.from_numpy_array(np.tile(PLACES, (batch, 1, 1)))
    weights = F.batch_matmul(F.batch_inv(F.concatenate(landing, not_affine, axis=1))[:, :, :knots], places)
    sources = F.batch_matmul(spline_basis(grid_points(SIDE), moved), weights)
    return F.warp_by_grid(flat, F.reshape(sources, (batch, SIDE, SIDE, 2)))


# ---------------------------------------------------------------- the detector


def detect(images: nn.Variable, training: bool) -> tuple[nn.Variable, nn.Variable]:
    """For each cell, a logit for each class, and the position of the centre within the cell."""
    h = images
    for layer, (channels, stride) in enumerate([(32, 2), (64, 2), (64, 1), (64, 1)]):
        with nn.parameter_scope(f"layer{layer}"):
            h = PF.convolution(h, channels, (3, 3), pad=(1, 1), stride=(stride, stride), with_bias=False)
            h = F.relu(PF.batch_normalization(h, batch_stat=training))
    # Nearly all cells are empty, so that is what the network starts by saying.
    logits = PF.convolution(h, CLASSES, (1, 1), b_init=ConstantInitializer(-4), name="heat")
    return logits, PF.convolution(h, 2, (1, 1), name="offset")


def offsets_at(offsets: nn.Variable, cells: nn.Variable) -> nn.Variable:
    """Those of some cells of each sheet, which are numbered row by row: shape (batch, DIGITS, 2)."""
    batch = offsets.shape[0]
    by_cell = F.transpose(F.reshape(offsets, (batch, 2, -1)), (0, 2, 1))
    sheets = F.broadcast(F.reshape(F.arange(0, batch), (batch, 1)), cells.shape)
    return F.gather_nd(by_cell, F.stack(sheets, cells))


def focal_loss(logits: nn.Variable, heat: nn.Variable) -> nn.Variable:
    """Cells that are already right count for little, and so do mistakes close to a centre."""
    p, centre = F.sigmoid(logits), F.greater_scalar(heat, 0.999)
    missed = centre * (1 - p) ** 2 * F.log_sigmoid(logits)
    invented = (1 - heat) ** 4 * p**2 * F.log_sigmoid(-logits)
    return -F.sum(missed + invented) / (logits.shape[0] * DIGITS)


def targets(sheets: Sheets) -> tuple[Array, Array, Array]:
    """Heat maps with a bell around each digit's cell, those cells, and the centres' offsets within them."""
    corners, offsets = np.divmod((sheets.centres() + 1) / 2 * CELLS, 1)
    profiles = np.exp(-((np.arange(CELLS) - corners[..., None]) ** 2) / 2)
    bells = profiles[:, :, 1, :, None] * profiles[:, :, 0, None, :]
    heat = np.zeros((len(bells), CLASSES, CELLS, CELLS))
    np.maximum.at(heat, (np.arange(len(bells))[:, None], sheets.classes), bells)
    return heat, corners @ (1, CELLS), offsets


def train(images: Array, labels: Array, steps: int, rng: np.random.RandomState) -> list[float]:
    example = make_sheets(images, labels, BATCH_SIZE, rng)
    flat, moved = nn.Variable(example.flat.shape), nn.Variable(example.moved.shape)
    heat, cells, true_offsets = (nn.Variable(target.shape) for target in targets(example))
    logits, offsets = detect(bend(flat, moved), training=True)
    loss = focal_loss(logits, heat) + F.mean(F.absolute_error(offsets_at(offsets, cells), true_offsets))
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    schedule = CosineScheduler(LEARNING_RATE, steps)

    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        sheets = make_sheets(images, labels, BATCH_SIZE, rng)
        flat.d, moved.d = sheets.flat, sheets.moved
        heat.d, cells.d, true_offsets.d = targets(sheets)
        solver.set_learning_rate(schedule.get_learning_rate(step))
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


def predict(sheets: Sheets) -> tuple[Array, Array, Array]:
    """The bent sheets, and the classes and centres of the highest peaks in each."""
    images = bend(nn.Variable.from_numpy_array(sheets.flat), nn.Variable.from_numpy_array(sheets.moved))
    images.persistent = True
    logits, offsets = detect(images, training=False)
    heat = F.sigmoid(logits)
    highest_near = F.max_pooling(F.max(heat, axis=1, keepdims=True), (3, 3), stride=(1, 1), pad=(1, 1))
    _, peaks = F.top_k_data(heat * F.equal(heat, highest_near), DIGITS, with_index=True)

    classes = F.floor(peaks / CELLS**2)
    cells = peaks - classes * CELLS**2
    rows = F.floor(cells / CELLS)
    centres = (F.stack(cells - rows * CELLS, rows, axis=2) + offsets_at(offsets, cells)) * 2 / CELLS - 1
    classes.persistent = True
    centres.forward(clear_buffer=True)
    return images.d, classes.d.astype(int), centres.d


def share_found(sheets: Sheets, classes: Array, centres: Array) -> float:
    pixels = np.linalg.norm(sheets.centres()[:, :, None] - centres[:, None], axis=3) * SIDE / 2
    return float(
        ((pixels <= TOLERANCE) & (sheets.classes[:, :, None] == classes[:, None])).any(axis=2).mean()
    )


# ---------------------------------------------------------------- the data and the picture


def make_sheets(images: Array, labels: Array, count: int, rng: np.random.RandomState) -> Sheets:
    """Digits of 8 x 8 pixels, each in a place of 12 x 12, with a margin of 2 around all."""
    chosen = rng.randint(len(images), size=(count, DIGITS))
    places = rng.rand(count, len(PLACES)).argsort(axis=1)[:, :DIGITS]
    tiles = np.zeros((count, len(PLACES), 12, 12), np.float32)
    tiles[np.arange(count)[:, None], places, 2:-2, 2:-2] = images[chosen]
    flat = tiles.reshape(count, 3, 3, 12, 12).swapaxes(2, 3).reshape(count, 1, 36, 36)
    moved = PLACES + rng.uniform(-0.13, 0.13, (count, *PLACES.shape)) + rng.uniform(-0.1, 0.1, (count, 1, 2))
    return Sheets(np.pad(flat, ((0, 0), (0, 0), (2, 2), (2, 2))), places, labels[chosen], moved)


def draw(path: Path, images: Array, classes: Array, centres: Array) -> None:
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    figure.suptitle("Detections on held-out sheets")
    for sheet, axes in enumerate(figure.subplots(1, 4)):
        axes.imshow(images[sheet, 0], cmap="gray_r", extent=(-1, 1, 1, -1))
        axes.scatter(*centres[sheet].T, marker="+", color="red")
        for name, centre in zip(classes[sheet], centres[sheet], strict=True):
            axes.annotate(str(name), centre, (10, 4), textcoords="offset points", color="red")
        axes.set(xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


# ---------------------------------------------------------------- the program


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=2500, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="keypoints.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1 or not 0 <= options.seed < 2**31:
        parser.error("--steps must be positive, and --seed from 0 to 2147483647")
    if options.output.suffix != ".png" or not options.output.parent.is_dir():
        parser.error(f"--output must name a .png file in a folder that exists, got {options.output}")
    return options


def main(arguments: list[str] | None = None) -> Result:
    options = parse_arguments(arguments)
    nn.seed(options.seed)
    digits = load_digits()
    images, labels, held_out = digits.images / 16, digits.target, np.arange(len(digits.target)) % 5 == 0
    losses = train(images[~held_out], labels[~held_out], options.steps, np.random.RandomState(options.seed))

    test = make_sheets(images[held_out], labels[held_out], 100, np.random.RandomState(0))
    bent, classes, centres = predict(test)
    draw(options.output, bent, classes, centres)
    baseline = share_found(test, test.classes, PLACES[test.places])
    result = Result(losses[0], share_found(test, classes, centres), baseline)
    print(f"first loss: {result.first_loss:.4f}")
    print(
        f"held-out digits found: {result.score:.1%} (baseline: {baseline:.1%}, true classes on a flat sheet)"
    )
    return result


if __name__ == "__main__":
    main()
