"""Generate handwritten digits with a style-based GAN.

The generator, its path-length penalty and its weight average follow Karras et al., "Analyzing and Improving
the Image Quality of StyleGAN" (2020). The discriminator has spectral normalisation (Miyato et al., 2018), a
least-squares loss (Mao et al., 2017) and a penalty on its gradient at real images (Mescheder et al., 2018).
"""

import argparse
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
from nnabla.initializer import ConstantInitializer, NormalInitializer
from nnabla.parameter import get_parameter_or_create

SIDE = 16
LATENT = 64
WIDTHS = {4: 64, 8: 32, 16: 32}  # the generator's channels at each image size
BATCH_SIZE = 16
PENALTY_INTERVAL = 4  # The penalties change slowly, so they are applied now and then, that much stronger.
GRADIENT_PENALTY = 0.1
PATH_PENALTY = 0.5
AVERAGE_DECAY = 0.98

Array = NDArray[Any]


class Result(NamedTuple):
    first_loss: float
    score: float  # the Frechet distance between generated and held-out digits
    baseline: float  # that of images whose pixels are each taken from another training digit


# ---------------------------------------------------------------- the generator


def activate(x: nn.Variable) -> nn.Variable:
    return F.leaky_relu(x, 0.2) * math.sqrt(2)


def dense(x: nn.Variable, width: int, name: str, bias: float = 0.0) -> nn.Variable:
    """Weights are stored with unit variance and scaled when used, so that all learn at the same pace."""
    gain = 1 / math.sqrt(x.shape[1])
    w_init, b_init = NormalInitializer(), ConstantInitializer(bias)
    return PF.affine(x, width, w_init=w_init, b_init=b_init, apply_w=lambda w: w * gain, name=name)


def modulated_convolution(
    x: nn.Variable, style: nn.Variable, maps: int, kernel: int, name: str, demodulate: bool = True
) -> nn.Variable:
    """Each sample's style scales the weights. The batch becomes the groups of one convolution."""
    batch, channels, height, width = x.shape
    with nn.parameter_scope(name):
        shared = get_parameter_or_create("W", (1, maps, channels, kernel, kernel), NormalInitializer())
        bias = get_parameter_or_create("b", (1, maps, 1, 1), ConstantInitializer())
        scales = dense(style, channels, "style", bias=1.0) / math.sqrt(channels * kernel**2)
    weights = shared * F.reshape(scales, (batch, 1, channels, 1, 1))
    if demodulate:
        weights = weights * (F.sum(weights**2, axis=(2, 3, 4), keepdims=True) + 1e-8) ** -0.5
    y = F.convolution(
        F.reshape(x, (1, batch * channels, height, width)),
        F.reshape(weights, (batch * maps, channels, kernel, kernel)),
        pad=(kernel // 2, kernel // 2),
        group=batch,
    )
    return F.reshape(y, (batch, maps, height, width)) + bias


def generate(latent: nn.Variable, scope: str) -> tuple[nn.Variable, nn.Variable]:
    """Images, and the styles that they were made from. Each size adds its detail to the enlarged image."""
    with nn.parameter_scope(scope):
        style = activate(dense(activate(dense(latent, LATENT, "mapping1")), LATENT, "mapping2"))
        start = get_parameter_or_create("start", (1, WIDTHS[4], 4, 4), NormalInitializer())
        h = F.broadcast(start, (latent.shape[0], *start.shape[1:]))
        image = F.constant(0, (latent.shape[0], 1, 4, 4))
        for side, channels in WIDTHS.items():
            if side > 4:
                h, image = (F.interpolate(x, scale=(2, 2), half_pixel=True) for x in (h, image))
            h = activate(modulated_convolution(h, style, channels, 3, f"features{side}"))
            image = image + 0.2 * modulated_convolution(h, style, 1, 1, f"image{side}", demodulate=False)
    return image, style


def path_length_penalty(images: nn.Variable, style: nn.Variable, direction: nn.Variable) -> nn.Variable:
    """A step in style should change the image by the same amount everywhere, and in every direction."""
    (gradient,) = nn.grad([F.sum(images * direction) / SIDE], [style])
    lengths = (F.sum(gradient**2, axis=1) + 1e-8) ** 0.5
    return F.mean((lengths - F.mean(lengths, keepdims=True)) ** 2)


def parameters(scope: str) -> dict[str, nn.Variable]:
    with nn.parameter_scope(scope):
        return nn.get_parameters()


def moving_average(decay: float) -> nn.Variable:
    """A graph whose forward pass moves the averaged generator's weights towards the trained one's."""
    updates = []
    for name, weight in parameters("generator").items():
        average = get_parameter_or_create(f"average/{name}", weight.shape, weight.d.copy(), need_grad=False)
        updates.append(F.assign(average, decay * average + (1 - decay) * weight))
    return F.sink(*updates)


# ---------------------------------------------------------------- the discriminator


def discriminate(images: nn.Variable) -> nn.Variable:
    h = images
    with nn.parameter_scope("discriminator"):
        for layer, (channels, stride) in enumerate([(32, 2), (64, 2), (128, 1)]):
            with nn.parameter_scope(f"layer{layer}"):
                kernel = (2 + stride, 2 + stride)
                h = PF.convolution(h, channels, kernel, (1, 1), (stride, stride), apply_w=PF.spectral_norm)
            h = activate(h)
        return PF.affine(h, 1, apply_w=lambda w: PF.spectral_norm(w, dim=1), name="verdict")


def gradient_penalty(verdicts: nn.Variable, images: nn.Variable) -> nn.Variable:
    (gradient,) = nn.grad([F.sum(verdicts)], [images])
    return F.mean(F.sum(gradient**2, axis=(1, 2, 3)))


# ---------------------------------------------------------------- training


def learn(loss: nn.Variable, solver: S.Solver) -> float:
    solver.zero_grad()
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    solver.update()
    return float(loss.d)


def set_trainable(weights: dict[str, nn.Variable], trainable: bool) -> None:
    for weight in weights.values():
        weight.need_grad = trainable


def train(digits: Array, steps: int, rng: np.random.RandomState) -> list[float]:
    latent = nn.Variable((BATCH_SIZE, LATENT))
    direction = nn.Variable((BATCH_SIZE, 1, SIDE, SIDE))
    real = nn.Variable((BATCH_SIZE, 1, SIDE, SIDE), need_grad=True)

    fake, style = generate(latent, "generator")
    fake.persistent = True
    generator_loss = F.mean((discriminate(fake) - 1) ** 2)
    generator_penalty = PENALTY_INTERVAL * PATH_PENALTY * path_length_penalty(fake, style, direction)
    generator_losses = generator_loss, generator_loss + generator_penalty

    # The twin shares the images that the generator has just made, but passes no gradient back to it.
    verdicts = discriminate(F.concatenate(real, fake.get_unlinked_variable(need_grad=False), axis=0))
    on_real, on_fake = verdicts[:BATCH_SIZE], verdicts[BATCH_SIZE:]
    discriminator_loss = F.mean((on_real - 1) ** 2) + F.mean(on_fake**2)
    discriminator_penalty = PENALTY_INTERVAL * GRADIENT_PENALTY * gradient_penalty(on_real, real)
    discriminator_losses = discriminator_loss, discriminator_loss + discriminator_penalty

    generator_solver, discriminator_solver = S.Adam(1e-2, 0.0, 0.99), S.Adam(2e-3, 0.0, 0.99)
    generator_solver.set_parameters(parameters("generator"))
    discriminator_weights = parameters("discriminator")
    discriminator_solver.set_parameters(discriminator_weights)
    update_average = moving_average(AVERAGE_DECAY)

    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        penalised = step % PENALTY_INTERVAL == 0
        latent.d = rng.randn(*latent.shape)
        direction.d = rng.randn(*direction.shape)
        real.d = digits[rng.randint(len(digits), size=BATCH_SIZE)]

        set_trainable(discriminator_weights, False)
        losses.append(learn(generator_losses[penalised], generator_solver))
        set_trainable(discriminator_weights, True)
        critic = learn(discriminator_losses[penalised], discriminator_solver)
        update_average.forward(clear_buffer=True)
        progress.set_postfix(loss=losses[-1], discriminator=critic, refresh=False)
    return losses


def sample(latents: Array) -> Array:
    """Images by the averaged generator. Their number must be a multiple of the batch size."""
    latent = nn.Variable((BATCH_SIZE, LATENT))
    image, _ = generate(latent, "average")
    images = []
    for batch in latents.reshape(-1, BATCH_SIZE, LATENT):
        latent.d = batch
        image.forward(clear_buffer=True)
        images.append(image.d.clip(-1, 1))
    return np.concatenate(images)


# ---------------------------------------------------------------- the data, the score and the picture


def read_digits() -> tuple[Array, Array]:
    """The training images and the fifth that is held out, with values from -1 to 1."""
    small = nn.NdArray.from_numpy_array((load_digits().images[:, None] / 8 - 1).astype(np.float32))
    images = F.interpolate(small, output_size=(SIDE, SIDE), half_pixel=True).data
    held_out = np.arange(len(images)) % 5 == 0
    return images[~held_out], images[held_out]


def frechet_distance(first: Array, second: Array) -> float:
    """Between normal distributions fitted to the pixels: |m - n|^2 + trace(A + B - 2 sqrt(A B))."""
    x, y = (images.reshape(len(images), -1) for images in (first, second))
    a, b = np.cov(x.T), np.cov(y.T)
    root_trace = np.sqrt(np.linalg.eigvals(a @ b).real.clip(0)).sum()
    return float(((x.mean(axis=0) - y.mean(axis=0)) ** 2).sum() + np.trace(a + b) - 2 * root_trace)


def draw(path: Path, rng: np.random.RandomState) -> None:
    rows = 5
    start, end = rng.randn(2, rows, 1, LATENT)
    angles = np.linspace(0, np.pi / 2, BATCH_SIZE)[:, None]
    images = sample(np.cos(angles) * start + np.sin(angles) * end).reshape(rows, BATCH_SIZE, SIDE, SIDE)
    figure = Figure(figsize=(7, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.vstack([np.hstack(list(row)) for row in images]), cmap="gray_r", vmin=-1, vmax=1)
    axes.set_title("Generated digits. Each row walks from one random latent to another")
    axes.set_axis_off()
    figure.savefig(path, dpi=90)


# ---------------------------------------------------------------- the program


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1600, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="style_gan.png", help="default: %(default)s")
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

    draw(options.output, rng)
    generated = sample(rng.randn(32 * BATCH_SIZE, LATENT))
    shuffled = np.random.default_rng(options.seed).permuted(training, axis=0)
    result = Result(losses[0], frechet_distance(generated, test), frechet_distance(shuffled, test))
    print(f"first loss: {result.first_loss:.4f}")
    print(f"held-out Frechet distance: {result.score:.2f} (baseline: {result.baseline:.2f}, shuffled pixels)")
    return result


if __name__ == "__main__":
    main()
