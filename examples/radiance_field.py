"""Learn a scene from photographs of it, and show it from new directions.

Follows Mildenhall et al., "NeRF: Representing Scenes as Neural Radiance Fields for View Synthesis" (2020):
a coarse network finds where along each ray the matter is, and a fine one is sampled there. The photographs
are ray-traced on the spot. The program runs under auto-forward, so each function computes as it is called.

With --checkpoint FOLDER it saves its state as it goes, and resumes from there when it is run again.
"""

import argparse
import math
import shutil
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

SIDE = 40
CAMERA_DISTANCE, NEAR, FAR = 4.0, 2.5, 5.5
COARSE_SAMPLES, FINE_SAMPLES = 16, 16
WIDTHS = {"coarse": 64, "fine": 128}
BATCH_SIZE = 128
LEARNING_RATE = 5e-3
HALF_LIFE = 400  # of the learning rate, in steps
CHECKPOINT_INTERVAL = 250
# Each has a centre, a radius and a colour.
BALLS = [
    ((0.0, 0.0, -0.1), 0.6, (0.9, 0.2, 0.2)),
    ((0.8, 0.3, 0.1), 0.35, (0.2, 0.7, 0.3)),
    ((-0.5, 0.7, -0.2), 0.4, (0.2, 0.4, 0.9)),
    ((-0.4, -0.7, 0.2), 0.3, (0.9, 0.7, 0.1)),
    ((0.0, 0.1, 0.7), 0.25, (0.7, 0.3, 0.8)),
]
LIGHT = np.array([0.48, 0.36, 0.8])

Array = NDArray[Any]


class Result(NamedTuple):
    first_loss: float
    score: float  # the peak signal-to-noise ratio of new views, in decibels
    baseline: float  # that of the mean training photograph


class Rays(NamedTuple):
    origins: Array  # (count, 3), as are the others
    directions: Array
    colours: Array


# ---------------------------------------------------------------- the model


def encode(x: nn.NdArray, octaves: int) -> nn.Variable:
    """Coordinates with their sines and cosines. From here on there is a graph, for the gradients."""
    angles = F.concatenate(*(x * 2.0**octave for octave in range(octaves)), axis=2)
    code = F.concatenate(x, F.sin(angles), F.cos(angles), axis=2)
    return nn.Variable(code.shape).apply(data=code)


def field(points: nn.NdArray, directions: nn.NdArray, name: str) -> tuple[nn.Variable, nn.Variable]:
    """The density and the colour at each point. Only the colour depends on where it is seen from."""
    width = WIDTHS[name]
    with nn.parameter_scope(name):
        h = encode(points, octaves=5)
        for layer in range(3):
            h = F.relu(PF.affine(h, width, base_axis=2, name=f"layer{layer}"))
        density = F.softplus(10 * PF.affine(h, 1, base_axis=2, name="density") - 1)
        view = PF.affine(encode(directions, octaves=2), width // 2, base_axis=2, name="view")
        h = F.relu(PF.affine(h, width // 2, base_axis=2, name="surface") + view)
        return density, F.sigmoid(PF.affine(h, 3, base_axis=2, name="colour"))


def march(
    origins: nn.NdArray, directions: nn.NdArray, depths: nn.NdArray, name: str
) -> tuple[nn.Variable, nn.Variable]:
    """Each ray's colour against white, and the share that the stretch between two depths has in it."""
    depths = F.reshape(depths, (*depths.shape, 1))
    starts, ends = depths[:, :-1], depths[:, 1:]
    density, colour = field(origins + directions * (starts + ends) / 2, directions, name)
    lengths = nn.Variable(density.shape).apply(data=ends - starts)
    transparency = F.exp(-density * lengths)
    shares = (1 - transparency) * F.cumprod(transparency + 1e-10, axis=1, exclusive=True)
    return 1 + F.sum(shares * (colour - 1), axis=1), shares


def resample(depths: nn.NdArray, shares: nn.NdArray, quantiles: nn.NdArray) -> nn.NdArray:
    """More depths, drawn in proportion to the shares by inverting their running sum."""
    running = F.pad(F.cumsum(F.reshape(shares, shares.shape[:2]) + 1e-3, axis=1), (1, 0))
    targets = quantiles * running[:, -1:]
    after = F.clip_by_value(F.searchsorted(running, targets, right=True), 1, COARSE_SAMPLES)
    low, high = (F.gather(running, index, axis=1, batch_dims=1) for index in (after - 1, after))
    start, end = (F.gather(depths, index, axis=1, batch_dims=1) for index in (after - 1, after))
    return start + (end - start) * (targets - low) / (high - low)


def strata(count: int, parts: int, rng: np.random.RandomState | None) -> nn.NdArray:
    """For each ray, a number in each of some equal parts of [0, 1]: at random, or else in the middle."""
    offsets = rng.rand(count, parts) if rng else np.full((count, parts), 0.5)
    return nn.NdArray.from_numpy_array(((np.arange(parts) + offsets) / parts).astype(np.float32))


def render(rays: Rays, rng: np.random.RandomState | None = None) -> tuple[nn.Variable, nn.Variable]:
    """The rays' colours by the coarse network and by the fine one."""
    count = len(rays.origins)
    origins, directions = (nn.NdArray.from_numpy_array(x[:, None]) for x in (rays.origins, rays.directions))
    depths = NEAR + (FAR - NEAR) * strata(count, COARSE_SAMPLES + 1, rng)
    coarse, shares = march(origins, directions, depths, "coarse")
    # Functions of NdArrays record nothing, so no gradient flows through the choice of depths.
    more = resample(depths, shares.data, strata(count, FINE_SAMPLES, rng))
    fine, _ = march(origins, directions, F.sort(F.concatenate(depths, more, axis=1), axis=1), "fine")
    return coarse, fine


# ---------------------------------------------------------------- training


def checkpoints(folder: Path) -> dict[int, Path]:
    return {int(path.name[5:]): path for path in folder.glob("step-*") if path.name[5:].isdecimal()}


def save(folder: Path, step: int, solver: S.Solver) -> None:
    """A checkpoint gets its name only once it is whole, so an interruption leaves the one before."""
    older = checkpoints(folder)
    unfinished = folder / "unfinished"
    unfinished.mkdir(parents=True, exist_ok=True)
    nn.save_parameters(str(unfinished / "parameters.h5"))
    solver.save_states(str(unfinished / "solver.h5"))
    unfinished.rename(folder / f"step-{step}")
    for path in older.values():
        shutil.rmtree(path)


def resume(folder: Path, solver: S.Solver) -> int:
    """Loads the latest checkpoint, if there is one, and returns the number of steps already taken."""
    if not (saved := checkpoints(folder)):
        return 0
    step = max(saved)
    nn.load_parameters(str(saved[step] / "parameters.h5"))
    solver.load_states(str(saved[step] / "solver.h5"))
    print(f"resuming after step {step}")
    return step


def train(rays: Rays, steps: int, seed: int, folder: Path | None) -> list[float]:
    render(Rays(*(x[:1] for x in rays)))  # This makes the parameters.
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    done = resume(folder, solver) if folder else 0

    losses = []
    progress = tqdm(range(done, steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        # All depends on the step's number alone, so a resumed run is the same as an unbroken one.
        rng = np.random.RandomState([seed, step])
        solver.set_learning_rate(LEARNING_RATE * min((step + 1) / 20, 0.5 ** (step / HALF_LIFE)))
        chosen = rng.randint(len(rays.origins), size=BATCH_SIZE)
        batch = Rays(*(x[chosen] for x in rays))

        coarse, fine = render(batch, rng)
        colours = nn.Variable.from_numpy_array(batch.colours)
        loss = F.mean(F.squared_error(coarse, colours) + F.squared_error(fine, colours))
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.update()

        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
        if folder and ((step + 1) % CHECKPOINT_INTERVAL == 0 or step + 1 == steps):
            save(folder, step + 1, solver)
    return losses


# ---------------------------------------------------------------- the scene and the picture


def unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def photograph(azimuth: float, elevation: float) -> Rays:
    """The ray of each pixel of a camera that looks at the origin, and the colour that it meets."""
    backward = unit(np.array([math.cos(azimuth), math.sin(azimuth), math.tan(elevation)]))
    right = unit(np.cross([0, 0, 1], backward))
    x, y = np.reshape(np.meshgrid(*2 * [np.linspace(-0.3, 0.3, SIDE)]), (2, -1, 1))
    origin, directions = (
        CAMERA_DISTANCE * backward,
        unit(x * right + y * np.cross(right, backward) - backward),
    )

    colours, nearest = np.ones_like(directions), np.full(len(directions), np.inf)
    for centre, radius, colour in BALLS:
        closest = directions @ (centre - origin)
        squared_half_chord = radius**2 + closest**2 - np.sum((centre - origin) ** 2)
        depths = closest - np.sqrt(squared_half_chord.clip(0))
        hit = (squared_half_chord > 0) & (depths < nearest)
        normals = unit(origin + depths[hit, None] * directions[hit] - centre)
        colours[hit], nearest[hit] = np.outer(0.6 + 0.4 * normals @ LIGHT, colour), depths[hit]
    origins = np.broadcast_to(origin, directions.shape)
    return Rays(*(x.astype(np.float32) for x in (origins, directions, colours)))


def psnr(images: Array, truth: Array) -> float:
    return -10 * math.log10(np.mean((images - truth) ** 2))


def draw(path: Path, truth: Array, rendered: Array) -> None:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    titles = "Held-out photographs", "The same views, rendered from the learned field"
    for axes, views, title in zip(figure.subplots(2), (truth, rendered), titles, strict=True):
        axes.imshow(np.hstack(list(views.reshape(-1, SIDE, SIDE, 3).clip(0, 1))))
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


# ---------------------------------------------------------------- the program


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1500, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="radiance_field.png", help="default: %(default)s")
    parser.add_argument("--checkpoint", type=Path, metavar="FOLDER", help="where to save and resume from")
    options = parser.parse_args(arguments)
    if options.steps < 1 or not 0 <= options.seed < 2**31:
        parser.error("--steps must be positive, and --seed from 0 to 2147483647")
    if options.output.suffix != ".png" or not options.output.parent.is_dir():
        parser.error(f"--output must name a .png file in a folder that exists, got {options.output}")
    if options.checkpoint and options.checkpoint.is_file():
        parser.error(f"--checkpoint must name a folder, but {options.checkpoint} is a file")
    return options


def main(arguments: list[str] | None = None) -> Result:
    options = parse_arguments(arguments)
    nn.seed(options.seed)
    cameras = np.random.RandomState(0).uniform((0, -0.2), (2 * math.pi, 1.0), size=(60, 2))
    training = [photograph(*camera) for camera in cameras]
    test = [photograph(2 * math.pi * view / 5, 0.4) for view in range(5)]

    with nn.auto_forward():
        rays = Rays(*(np.concatenate(parts) for parts in zip(*training, strict=True)))
        losses = train(rays, options.steps, options.seed, options.checkpoint)
        with nn.no_grad():
            rendered = np.stack([render(view)[1].d for view in test])

    truth = np.stack([view.colours for view in test])
    draw(options.output, truth, rendered)
    baseline = psnr(np.mean([view.colours for view in training], axis=0), truth)
    result = Result(losses[0] if losses else math.nan, psnr(rendered, truth), baseline)
    print(f"first loss: {result.first_loss:.4f}" if losses else "no steps were left to take")
    print(f"held-out PSNR: {result.score:.1f} dB (baseline: {baseline:.1f} dB, the mean photograph)")
    return result


if __name__ == "__main__":
    main()
