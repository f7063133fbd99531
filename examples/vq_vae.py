"""Compress patches of photographs to a grid of codes, one byte for each 4 x 4 pixels.

The encoder's vectors are replaced by the nearest entries of a codebook. The gradient passes straight
through that step, and the codebook follows the vectors by moving averages, inside the same graph.

van den Oord, Vinyals and Kavukcuoglu, "Neural Discrete Representation Learning", NIPS 2017.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import load_sample_images
from tqdm import tqdm

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nnabla.initializer import ConstantInitializer, NormalInitializer
from nnabla.parameter import get_parameter_or_create

SIDE = 32
BATCH = 16
CHANNELS = 64
CODES = 256
CODE_SIZE = 16
DECAY = 0.95
COMMITMENT = 0.25


class Result(NamedTuple):
    first_loss: float
    score: float  # mean squared error on held-out patches
    baseline: float  # of filling each patch with its mean colour
    codes_used: int


class Quantized(NamedTuple):
    vectors: nn.Variable
    codes: nn.Variable
    commitment: nn.Variable  # the loss that keeps the encoder near its codes
    update: nn.Variable  # Its forward pass moves the codebook.


# ---------------------------------------------------------------- the model


def residual_blocks(x: nn.Variable) -> nn.Variable:
    for block in range(2):
        h = PF.convolution(F.relu(x), CHANNELS, (3, 3), pad=(1, 1), name=f"block{block}/first")
        x = x + PF.convolution(F.relu(h), CHANNELS, (1, 1), name=f"block{block}/second")
    return F.relu(x)


def encode(images: nn.Variable) -> nn.Variable:
    with nn.parameter_scope("encoder"):
        h = F.relu(PF.convolution(images, CHANNELS // 2, (4, 4), stride=(2, 2), pad=(1, 1), name="half"))
        h = PF.convolution(h, CHANNELS, (4, 4), stride=(2, 2), pad=(1, 1), name="quarter")
        return PF.convolution(residual_blocks(h), CODE_SIZE, (1, 1), name="vectors")


def decode(vectors: nn.Variable) -> nn.Variable:
    with nn.parameter_scope("decoder"):
        h = residual_blocks(PF.convolution(vectors, CHANNELS, (3, 3), pad=(1, 1), name="quarter"))
        h = F.relu(PF.deconvolution(h, CHANNELS // 2, (4, 4), stride=(2, 2), pad=(1, 1), name="half"))
        return PF.deconvolution(h, 3, (4, 4), stride=(2, 2), pad=(1, 1), name="images")


def quantize(encoded: nn.Variable) -> Quantized:
    # An entry is the mean of the vectors that chose it: a moving sum over a moving count.
    sums = get_parameter_or_create("sums", (CODES, CODE_SIZE), NormalInitializer(0.05), need_grad=False)
    counts = get_parameter_or_create("counts", (CODES, 1), ConstantInitializer(1), need_grad=False)
    codebook = sums / (counts + 1e-5)

    grid = F.transpose(encoded, (0, 2, 3, 1))
    vectors = F.reshape(grid, (-1, CODE_SIZE))
    # The twin has the same values but no history, so no gradient goes through it. Whoever runs the graph
    # must reach `vectors` before the twin: each expression below names it first.
    fixed = vectors.get_unlinked_variable(need_grad=False)
    # |v - e|^2, less |v|^2, which is the same for every entry e.
    entries = F.transpose(codebook, (1, 0))
    distances = F.sum(entries**2, axis=0, keepdims=True) - 2 * F.affine(fixed, entries)
    codes = F.min(distances, axis=1, only_index=True)
    nearest = F.embed(codes, codebook)
    straight_through = vectors + (nearest - fixed)

    members = F.transpose(F.one_hot(F.reshape(codes, (-1, 1)), (CODES,)), (1, 0))
    update = F.sink(
        F.assign(sums, DECAY * sums + (1 - DECAY) * F.affine(members, fixed)),
        F.assign(counts, DECAY * counts + (1 - DECAY) * F.sum(members, axis=1, keepdims=True)),
    )
    return Quantized(
        F.transpose(F.reshape(straight_through, grid.shape), (0, 3, 1, 2)),
        codes,
        F.mean(F.squared_error(vectors, nearest)),
        update,
    )


# ---------------------------------------------------------------- the program


def patches(photographs: NDArray[Any], count: int, rng: np.random.RandomState) -> NDArray[Any]:
    """Random squares, with values from -1 to 1."""
    number, _, height, width = photographs.shape
    corners = rng.randint([number, height - SIDE + 1, width - SIDE + 1], size=(count, 3))
    squares = [photographs[which, :, top : top + SIDE, left : left + SIDE] for which, top, left in corners]
    return np.array(squares, np.float32) / 127.5 - 1


def train(photographs: NDArray[Any], steps: int, rng: np.random.RandomState) -> list[float]:
    images = nn.Variable((BATCH, 3, SIDE, SIDE))
    quantized = quantize(encode(images))
    loss = F.mean(F.squared_error(decode(quantized.vectors), images)) + COMMITMENT * quantized.commitment
    iteration = F.sink(loss, quantized.update)
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())

    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        images.d = patches(photographs, BATCH, rng)
        solver.set_learning_rate(2e-3 * min(1, 2 * (1 - step / steps)))
        solver.zero_grad()
        iteration.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


def reconstruct(images: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The decoded images, and the codes that they came from."""
    quantized = quantize(encode(nn.Variable.from_numpy_array(images)))
    decoded = decode(quantized.vectors)
    nn.forward_all([decoded, quantized.codes], clear_buffer=True)
    return decoded.d.copy(), quantized.codes.d.reshape(len(images), SIDE // 4, SIDE // 4).copy()


def draw(images: NDArray[Any], codes: NDArray[Any], decoded: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(6, 2.7), layout="constrained")
    rows = figure.subplots(3, 7, subplot_kw={"xticks": [], "yticks": []})
    for column, (first, second, third) in enumerate(rows.T):
        second.imshow(codes[column], cmap="turbo", vmin=0, vmax=CODES - 1)
        for axes, image in ((first, images[column]), (third, decoded[column])):
            axes.imshow(np.clip((image.transpose(1, 2, 0) + 1) / 2, 0, 1), interpolation="nearest")
    for axes, label in zip(rows[:, 0], ("held out", "codes", "decoded"), strict=True):
        axes.set_ylabel(label)
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=3000, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="vq_vae.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    # scikit-learn's two photographs. A band of each, 64 pixels wide, is held out.
    photographs = np.stack(load_sample_images().images).transpose(0, 3, 1, 2)
    left, band, right = np.split(photographs, [224, 288], axis=3)
    losses = train(np.concatenate([left, right], axis=3), options.steps, rng)

    images = patches(band, 128, rng)
    decoded, codes = reconstruct(images)
    score, baseline = float(np.mean((decoded - images) ** 2)), float(images.var(axis=(2, 3)).mean())
    used = len(np.unique(codes))
    draw(images, codes, decoded, options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(
        f"held-out squared error: {score:.4f} with {used} codes (baseline, the mean colour: {baseline:.4f})"
    )
    return Result(losses[0], score, baseline, used)


if __name__ == "__main__":
    main()
