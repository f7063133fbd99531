"""Enlarge a video four times, with the detail that earlier frames give away.

The generator sees each small frame together with its own last result, moved by an estimated optical flow
(Sajjadi, Vemulapalli and Brown, "Frame-Recurrent Video Super-Resolution", 2018). It is trained on clips that
play forwards and then backwards, and should make the same frames both ways (the ping-pong loss of Chu et al.,
"Learning Temporal Coherence via Self-Supervision for GAN-based Video Generation", 2020).

Images are channels-last throughout. The videos are pans over generated drawings.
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
from PIL import Image, ImageDraw
from tqdm import tqdm

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nnabla.initializer import ConstantInitializer
from nnabla.utils.learning_rate_scheduler import CosineScheduler, LinearWarmupScheduler

SCALE = 4
WIDTH = 48
BLOCKS = 2
BATCH_SIZE, FRAMES, SIDE = 4, 3, 48  # SIDE is that of the large frames
SPEED = 3  # the most large pixels that the camera moves between frames
LEARNING_RATE = 2e-3

Array = NDArray[Any]


class Result(NamedTuple):
    first_loss: float
    score: float  # the peak signal-to-noise ratio, in decibels
    baseline: float  # that of bilinear enlargement


# ---------------------------------------------------------------- the model


def convolve(x: nn.Variable, channels: int, name: str, silent: bool = False) -> nn.Variable:
    """A silent layer starts by giving zeros."""
    w_init = ConstantInitializer(0) if silent else None
    return PF.convolution(x, channels, (3, 3), pad=(1, 1), channel_last=True, w_init=w_init, name=name)


def enlarge(x: nn.Variable, factor: int = SCALE) -> nn.Variable:
    return F.interpolate(x, scale=(factor, factor), half_pixel=True, channel_last=True)


def shrink(x: nn.Variable) -> nn.Variable:
    return F.average_pooling(x, (SCALE, SCALE), channel_last=True)


def space_to_depth(x: nn.Variable) -> nn.Variable:
    batch, height, width, _ = x.shape
    blocks = F.reshape(x, (batch, height // SCALE, SCALE, width // SCALE, -1))
    return F.reshape(F.transpose(blocks, (0, 1, 3, 2, 4)), (batch, height // SCALE, width // SCALE, -1))


def depth_to_space(x: nn.Variable) -> nn.Variable:
    batch, height, width, _ = x.shape
    blocks = F.reshape(x, (batch, height, width, SCALE, -1))
    return F.reshape(F.transpose(blocks, (0, 1, 3, 2, 4)), (batch, height * SCALE, width * SCALE, -1))


def warp(image: nn.Variable, flow: nn.Variable) -> nn.Variable:
    """`warp_by_flow` has no channels-last form."""
    moved = F.warp_by_flow(F.transpose(image, (0, 3, 1, 2)), F.transpose(flow, (0, 3, 1, 2)))
    return F.transpose(moved, (0, 2, 3, 1))


def estimate_flow(before: nn.Variable, after: nn.Variable) -> nn.Variable:
    """For each pixel of the later frame, where it was in the earlier one."""
    with nn.parameter_scope("flow"):
        h = F.leaky_relu(convolve(F.concatenate(after, 4 * (after - before), axis=3), 32, "first"), 0.2)
        h = F.leaky_relu(convolve(h, 32, "second"), 0.2)
        h = F.leaky_relu(convolve(F.average_pooling(h, (2, 2), channel_last=True), 64, "third"), 0.2)
        return enlarge(2 * F.tanh(convolve(h, 2, "output", silent=True)), 2)


def generate(frame: nn.Variable, recalled: nn.Variable) -> nn.Variable:
    """A large frame, from the small one and from what the frames before suggest."""
    with nn.parameter_scope("generator"):
        h = F.relu(convolve(F.concatenate(frame, space_to_depth(recalled), axis=3), WIDTH, "input"))
        for block in range(BLOCKS):
            h = h + convolve(F.relu(convolve(h, WIDTH, f"block{block}/first")), WIDTH, f"block{block}/second")
        return enlarge(frame) + depth_to_space(convolve(h, 3 * SCALE**2, "output", silent=True))


def super_resolve(video: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
    """The large video, and how badly the flow explains the small one. Time is axis 1."""
    frames = F.split(video, axis=1)
    results = [generate(frames[0], enlarge(frames[0]))]
    mismatches = []
    for before, after in itertools.pairwise(frames):
        flow = estimate_flow(before, after)
        mismatches.append(F.mean(F.squared_error(warp(before, flow), after)))
        results.append(generate(after, warp(results[-1], SCALE * enlarge(flow))))
    return F.stack(*results, axis=1), F.add_n(*mismatches) / len(mismatches)


def ping_pong_loss(video: nn.Variable) -> nn.Variable:
    there_and_back = F.concatenate(video, video[:, -2::-1], axis=1)
    result, mismatch = super_resolve(shrink(there_and_back))
    drift = F.mean(F.squared_error(result[:, : FRAMES - 1], result[:, : FRAMES - 1 : -1]))
    return F.mean(F.squared_error(result, there_and_back)) + mismatch + 0.1 * drift


def train(drawings: Array, steps: int, rng: np.random.RandomState) -> list[float]:
    video = nn.Variable((BATCH_SIZE, FRAMES, SIDE, SIDE, 3))
    loss = ping_pong_loss(video)
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    schedule = LinearWarmupScheduler(CosineScheduler(LEARNING_RATE, steps), steps // 20 + 1)

    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        chosen = rng.randint(len(drawings), size=BATCH_SIZE)
        video.d = np.stack([pan(drawings[index], FRAMES, SIDE, rng) for index in chosen])
        solver.set_learning_rate(schedule.get_learning_rate(step))
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


# ---------------------------------------------------------------- the data and the picture


def drawing(rng: np.random.RandomState, side: int = 160) -> Array:
    """Discs, rings and triangles, from -0.5 to 0.5. They are drawn twice as large, for smooth edges."""
    image = Image.new("RGB", (2 * side, 2 * side), "gray")
    pen = ImageDraw.Draw(image)
    for shape in range(75):
        x, y, radius = rng.uniform((0, 0, 15), (2 * side, 2 * side, 60))
        colour = tuple(rng.randint(256, size=3).tolist())
        box = x - radius, y - radius, x + radius, y + radius
        if shape % 3 == 0:
            pen.ellipse(box, fill=colour)
        elif shape % 3 == 1:
            pen.ellipse(box, outline=colour, width=8)
        else:
            pen.regular_polygon((x, y, radius), 3, rotation=rng.randint(120), fill=colour)
    return np.asarray(image.reduce(2), np.float32) / 255 - 0.5


def pan(picture: Array, frames: int, side: int, rng: np.random.RandomState) -> Array:
    margin = SPEED * frames
    start = rng.randint(margin, len(picture) - side - margin, size=2)
    corners = start + np.cumsum(rng.randint(-SPEED, SPEED + 1, size=(frames, 2)), axis=0)
    return np.stack([picture[top : top + side, left : left + side] for top, left in corners])


def psnr(video: Array, truth: Array) -> float:
    return -10 * math.log10(np.mean((video.clip(-0.5, 0.5) - truth) ** 2))


def draw(path: Path, videos: dict[str, Array]) -> None:
    figure = Figure(figsize=(8, 2.3), layout="constrained")
    for axes, (title, video) in zip(figure.subplots(1, len(videos)), videos.items(), strict=True):
        axes.imshow((video[0, -1, :56, :56] + 0.5).clip(0, 1), interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


# ---------------------------------------------------------------- the program


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=2000, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default="video_super_resolution.png", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    if options.steps < 1 or not 0 <= options.seed < 2**31:
        parser.error("--steps must be positive, and --seed from 0 to 2147483647")
    if options.output.suffix != ".png" or not options.output.parent.is_dir():
        parser.error(f"--output must name a .png file in a folder that exists, got {options.output}")
    return options


def main(arguments: list[str] | None = None) -> Result:
    options = parse_arguments(arguments)
    nn.seed(options.seed)
    data_rng = np.random.RandomState(0)
    truth = np.stack([pan(drawing(data_rng), 8, 96, data_rng) for _ in range(6)])
    drawings = np.stack([drawing(data_rng) for _ in range(60)])
    losses = train(drawings, options.steps, np.random.RandomState(options.seed))

    small = shrink(nn.Variable.from_numpy_array(truth))
    bilinear, (learned, _) = enlarge(small), super_resolve(small)
    blocky = F.unpooling(small, (SCALE, SCALE), channel_last=True)
    nn.forward_all([blocky, bilinear, learned], clear_buffer=True)
    draw(options.output, {"Input": blocky.d, "Bilinear": bilinear.d, "Learned": learned.d, "Truth": truth})
    result = Result(losses[0], psnr(learned.d, truth), psnr(bilinear.d, truth))
    print(f"first loss: {result.first_loss:.4f}")
    print(f"held-out PSNR: {result.score:.2f} dB (baseline: {result.baseline:.2f} dB, bilinear enlargement)")
    return result


if __name__ == "__main__":
    main()
