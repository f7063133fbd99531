"""Generate handwritten digits with a diffusion model.

A U-Net learns to undo the noise that was added to an image (Ho, Jain and Abbeel, "Denoising Diffusion
Probabilistic Models", 2020), with the cosine schedule and the long sampling strides of Nichol and Dhariwal
(2021). It predicts the velocity of Salimans and Ho (2022), which gives both the image and the noise.
"""

import argparse
import itertools
import math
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
from nnabla.utils.learning_rate_scheduler import CosineScheduler, LinearWarmupScheduler

SIDE = 16
WIDTHS = (32, 64, 64)  # channels at 16, 8 and 4 pixels a side
HEADS = 2
BATCH_SIZE = 16
LEARNING_RATE = 3e-3
TIMES = 1000
SAMPLING_STEPS = 40
# At each time, a noisy image is cos(angle) image + sin(angle) noise.
ANGLES = np.linspace(0.01, 0.99, TIMES).reshape(-1, 1, 1, 1) * np.pi / 2

Array = NDArray[Any]


class Result(NamedTuple):
    first_loss: float
    score: float  # the mean squared error of the predicted velocity
    baseline: float  # that of taking every image for the mean digit, give or take its variance


# ---------------------------------------------------------------- the model


def embed_time(times: nn.Variable) -> nn.Variable:
    frequencies = F.exp(F.arange(0, 32) * (-math.log(10000) / 32))
    angles = F.reshape(times, (-1, 1)) * F.reshape(frequencies, (1, -1))
    h = F.swish(PF.affine(F.concatenate(F.sin(angles), F.cos(angles), axis=1), 128, name="time1"))
    return F.swish(PF.affine(h, 128, name="time2"))


def convolve(x: nn.Variable, channels: int, name: str, silent: bool = False) -> nn.Variable:
    """Normalise, activate and convolve. A silent layer starts by giving zeros."""
    h = F.swish(PF.group_normalization(x, 8, name=name))
    w_init = ConstantInitializer(0) if silent else None
    return PF.convolution(h, channels, (3, 3), pad=(1, 1), w_init=w_init, name=name)


def residual_block(x: nn.Variable, time: nn.Variable, channels: int) -> nn.Variable:
    h = convolve(x, channels, "first") + F.reshape(PF.affine(time, channels), (-1, channels, 1, 1))
    shortcut = x if x.shape[1] == channels else PF.convolution(x, channels, (1, 1), name="shortcut")
    return shortcut + convolve(h, channels, "second")


def attention(x: nn.Variable) -> nn.Variable:
    batch, channels, height, width = x.shape
    depth = channels // HEADS
    h = PF.convolution(PF.group_normalization(x, 8, name="attention"), 3 * channels, (1, 1), name="attention")
    query, key, value = F.split(F.reshape(h, (batch * HEADS, 3, depth, height * width)), axis=1)
    weights = F.softmax(F.batch_matmul(query, key, transpose_a=True) / math.sqrt(depth), axis=2)
    h = F.reshape(F.batch_matmul(value, weights, transpose_b=True), x.shape)
    return x + PF.convolution(h, channels, (1, 1), name="projection")


def predict_velocity(images: nn.Variable, times: nn.Variable) -> nn.Variable:
    time = embed_time(times)
    h = PF.convolution(images, WIDTHS[0], (3, 3), pad=(1, 1), name="input")
    skips = []
    for level, channels in enumerate(WIDTHS[:-1]):
        with nn.parameter_scope(f"down{level}"):
            h = residual_block(h, time, channels)
            skips.append(attention(h) if level > 0 else h)
        h = F.average_pooling(skips[-1], (2, 2))
    with nn.parameter_scope("middle"):
        h = attention(residual_block(h, time, WIDTHS[-1]))
    for level, skip in reversed(list(enumerate(skips))):
        with nn.parameter_scope(f"up{level}"):
            h = residual_block(F.concatenate(F.unpooling(h, (2, 2)), skip, axis=1), time, WIDTHS[level])
    return convolve(h, 1, "output", silent=True)


# ---------------------------------------------------------------- training and sampling


def rotate(first: Array, second: Array, angle: Array) -> tuple[Array, Array]:
    """Turns an image and noise into a noisy image and its velocity. The opposite angle turns them back."""
    return np.cos(angle) * first + np.sin(angle) * second, np.cos(angle) * second - np.sin(angle) * first


def train(digits: Array, steps: int, rng: np.random.RandomState) -> list[float]:
    shape = (BATCH_SIZE, 1, SIDE, SIDE)
    noisy, velocity, times = nn.Variable(shape), nn.Variable(shape), nn.Variable((BATCH_SIZE,))
    loss = F.mean(F.squared_error(predict_velocity(noisy, times), velocity))
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    schedule = LinearWarmupScheduler(CosineScheduler(LEARNING_RATE, steps), steps // 20 + 1)

    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        images, drawn = digits[rng.randint(len(digits), size=BATCH_SIZE)], rng.randint(TIMES, size=BATCH_SIZE)
        times.d = drawn
        noisy.d, velocity.d = rotate(images, rng.randn(*shape), ANGLES[drawn])

        solver.set_learning_rate(schedule.get_learning_rate(step))
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


def sample(count: int, rng: np.random.RandomState) -> Array:
    """The images after each stride, from pure noise to digits."""
    images, times = nn.Variable((count, 1, SIDE, SIDE)), nn.Variable((count,))
    velocity = predict_velocity(images, times)
    path = [rng.randn(*images.shape)]
    stops = np.linspace(TIMES - 1, 0, SAMPLING_STEPS + 1).astype(int)
    for now, then in itertools.pairwise(stops):
        images.d, times.d = path[-1], now
        velocity.forward(clear_buffer=True)
        clean, noise = rotate(path[-1], velocity.d, -ANGLES[now])
        # Some of the noise is drawn anew, as in the true reverse process.
        kept = np.tan(ANGLES[then]) / np.tan(ANGLES[now])
        noise = kept * noise + np.sqrt(1 - kept**2) * rng.randn(*noise.shape)
        path.append(rotate(clean.clip(-1, 1), noise, ANGLES[then])[0])
    return np.stack(path)


def evaluate(training: Array, test: Array, rng: np.random.RandomState) -> tuple[float, float]:
    """The error of the model, and of the best guess if pixels were independent and normal."""
    times = np.linspace(0, TIMES - 1, len(test)).astype(int)
    noisy, velocity = rotate(test, rng.randn(*test.shape), ANGLES[times])
    predicted = predict_velocity(nn.Variable.from_numpy_array(noisy), nn.Variable.from_numpy_array(times))
    predicted.forward(clear_buffer=True)

    cos, sin = np.cos(ANGLES[times]), np.sin(ANGLES[times])
    mean, variance = training.mean(axis=0), training.var(axis=0)
    guess = cos * sin * (1 - variance) * (noisy - cos * mean) / (cos**2 * variance + sin**2) - sin * mean
    return float(np.mean((predicted.d - velocity) ** 2)), float(np.mean((guess - velocity) ** 2))


# ---------------------------------------------------------------- the data and the picture


def read_digits() -> tuple[Array, Array]:
    """The training images and the fifth that is held out, with values from -1 to 1."""
    small = nn.NdArray.from_numpy_array((load_digits().images[:, None] / 8 - 1).astype(np.float32))
    images = F.interpolate(small, output_size=(SIDE, SIDE), half_pixel=True).data
    held_out = np.arange(len(images)) % 5 == 0
    return images[~held_out], images[held_out]


def draw(path: Path, strides: Array) -> None:
    shown = strides[np.linspace(0, SAMPLING_STEPS, 5).astype(int), :, 0]
    figure = Figure(figsize=(7, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.vstack([np.hstack(row) for row in shown]), cmap="gray_r", vmin=-1, vmax=1)
    axes.set_title("Sampling: each column turns noise into a new digit")
    axes.set_axis_off()
    figure.savefig(path, dpi=90)


# ---------------------------------------------------------------- the program


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1800, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="diffusion.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1 or not 0 <= options.seed < 2**31:
        parser.error("--steps must be positive, and --seed from 0 to 2147483647")
    if options.output.suffix != ".png" or not options.output.parent.is_dir():
        parser.error(f"--output must name a .png file in a folder that exists, got {options.output}")
    return options


def main(arguments: list[str] | None = None) -> Result:
    options = parse_arguments(arguments)
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)
    training, test = read_digits()
    losses = train(training, options.steps, rng)

    draw(options.output, sample(16, rng))
    result = Result(losses[0], *evaluate(training, test, rng))
    print(f"first loss: {result.first_loss:.4f}")
    print(f"held-out squared error: {result.score:.4f} (baseline: {result.baseline:.4f}, independent pixels)")
    return result


if __name__ == "__main__":
    main()
