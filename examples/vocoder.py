"""Turn mel spectrograms back into sound with a normalising flow.

Follows Prenger, Valle and Catanzaro, "WaveGlow: A Flow-based Generative Network for Speech Synthesis" (2019),
with the activation normalisation of Kingma and Dhariwal, "Glow" (2018). The flow maps sound to white noise;
run backwards, it makes sound. The sounds are synthetic whispers: noise through three gliding resonances.
"""

import argparse
import math
import sys
from collections.abc import Sequence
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
from nnabla.function import PythonFunction
from nnabla.initializer import ConstantInitializer
from nnabla.parameter import get_parameter_or_create
from nnabla.utils.learning_rate_scheduler import CosineScheduler

SAMPLE_RATE = 8000
WINDOW, HOP, MEL_BANDS = 256, 64, 24
GROUP = 8  # consecutive samples that become the channels of one position
FLOWS = 4
WIDTH = 48
DILATIONS = (1, 2, 4)
BATCH_SIZE, SEGMENT = 8, 1024
LEARNING_RATE = 3e-3

Array = NDArray[Any]


class Result(NamedTuple):
    first_loss: float
    score: float  # the negative log likelihood, in nats for each sample
    baseline: float  # that of white noise as loud as the training sounds
    spectral_error: float  # between the log mel spectrograms of sounds and of their resyntheses
    spectral_baseline: float  # the same for that white noise


# ---------------------------------------------------------------- features


def mel_filters() -> Array:
    """Triangles over the frequencies, evenly spaced in mel = log(1 + f / 700)."""
    mels = np.log1p(np.linspace(0, SAMPLE_RATE / 2, WINDOW // 2 + 1) / 700)
    centres, spacing = np.linspace(0, mels[-1], MEL_BANDS + 2, retstep=True)
    return (1 - np.abs(mels - centres[1:-1, None]) / spacing).clip(0).astype(np.float32)


def log_mel(sound: nn.Variable) -> nn.Variable:
    """Shape (batch, MEL_BANDS, frames), with a frame every HOP samples."""
    real, imaginary = F.stft(sound, WINDOW, HOP, WINDOW)
    filters = nn.Variable.from_numpy_array(mel_filters()[:, :, None])
    return F.log(F.convolution(real**2 + imaginary**2, filters) + 1e-4)


def conditioning(sound: nn.Variable) -> nn.Variable:
    """The spectrogram, stretched to one column for each group of samples."""
    positions = sound.shape[1] // GROUP
    return F.interpolate(log_mel(sound) / 4, output_size=(positions + 1,), align_corners=True)[:, :, :-1]


# ---------------------------------------------------------------- the flow


class StartFromData(PythonFunction):
    """Passes on a shift and a log scale, which its first call sets so that they standardise x."""

    started = False

    @property
    def name(self) -> str:
        return "StartFromData"

    def min_outputs(self) -> int:
        return 2

    def setup_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        for parameter, output in zip(inputs[1:], outputs, strict=True):
            output.reset_shape(parameter.shape, True)

    def forward_impl(self, inputs: Sequence[nn.Variable], outputs: Sequence[nn.Variable]) -> None:
        x, shift, log_scale = inputs
        if not self.started:
            shift.d = -x.d.mean(axis=(0, 2), keepdims=True)
            log_scale.d = -np.log(x.d.std(axis=(0, 2), keepdims=True) + 1e-6)
            self.started = True
        outputs[0].d, outputs[1].d = shift.d, log_scale.d

    def backward_impl(
        self,
        inputs: Sequence[nn.Variable],
        outputs: Sequence[nn.Variable],
        propagate_down: Sequence[bool],
        accum: Sequence[bool],
    ) -> None:
        gradients = [np.zeros(inputs[0].shape, np.float32), outputs[0].g, outputs[1].g]
        for variable, gradient, wanted, add in zip(inputs, gradients, propagate_down, accum, strict=True):
            if wanted:
                variable.g = variable.g + gradient if add else gradient

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return False

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        return False


def flow_parameters() -> tuple[nn.Variable, nn.Variable, nn.Variable]:
    """A shift and a log scale for each channel, and a matrix that mixes them, at first a rotation."""
    shift = get_parameter_or_create("shift", (1, GROUP, 1), ConstantInitializer())
    log_scale = get_parameter_or_create("log_scale", (1, GROUP, 1), ConstantInitializer())
    rotation = np.linalg.qr(nn.random.prng.randn(1, GROUP, GROUP))[0]
    return shift, log_scale, get_parameter_or_create("mixing", rotation.shape, rotation)


def coupling(x: nn.Variable, condition: nn.Variable) -> tuple[nn.Variable, nn.Variable]:
    """From half of the channels, a shift and a log scale for the other half. At first both are 0."""
    h = PF.convolution(x, WIDTH, (1,), name="input")
    for layer, dilation in enumerate(DILATIONS):
        with nn.parameter_scope(f"layer{layer}"):
            gates = PF.convolution(h, 2 * WIDTH, (3,), pad=(dilation,), dilation=(dilation,), name="dilated")
            gates = gates + PF.convolution(condition, 2 * WIDTH, (1,), name="condition")
            gated = F.tanh(gates[:, :WIDTH]) * F.sigmoid(gates[:, WIDTH:])
            h = h + PF.convolution(gated, WIDTH, (1,), name="residual")
    both = PF.convolution(h, GROUP, (1,), w_init=ConstantInitializer(), name="output")
    return both[:, : GROUP // 2], both[:, GROUP // 2 :]


def mix(x: nn.Variable, matrix: nn.Variable) -> nn.Variable:
    return F.convolution(x, F.reshape(matrix, (GROUP, GROUP, 1)))


def negative_log_likelihood(sound: nn.Variable, start: bool = False) -> nn.Variable:
    """For each sample, on average. Each step of the flow adds the log determinant of its Jacobian."""
    condition = conditioning(sound)
    x = F.transpose(F.reshape(sound, (sound.shape[0], -1, GROUP)), (0, 2, 1))
    log_determinants = []
    for flow in range(FLOWS):
        with nn.parameter_scope(f"flow{flow}"):
            shift, log_scale, matrix = flow_parameters()
            if start:
                shift, log_scale = StartFromData()(x, shift, log_scale)
            x = mix((x + shift) * F.exp(log_scale), matrix)
            log_determinants += [F.mean(log_scale), F.sum(F.batch_logdet(matrix)) / GROUP]

            kept, changed = x[:, : GROUP // 2], x[:, GROUP // 2 :]
            shift, log_scale = coupling(kept, condition)
            x = F.concatenate(kept, (changed + shift) * F.exp(log_scale), axis=1)
            log_determinants.append(F.mean(log_scale) / 2)
    return (F.mean(x**2) + math.log(2 * math.pi)) / 2 - F.add_n(*log_determinants)


def synthesise(condition: nn.Variable, noise: nn.Variable) -> nn.Variable:
    """The flow, backwards."""
    x = noise
    for flow in reversed(range(FLOWS)):
        with nn.parameter_scope(f"flow{flow}"):
            kept, changed = x[:, : GROUP // 2], x[:, GROUP // 2 :]
            shift, log_scale = coupling(kept, condition)
            x = F.concatenate(kept, changed * F.exp(-log_scale) - shift, axis=1)

            shift, log_scale, matrix = flow_parameters()
            x = mix(x, F.batch_inv(matrix)) * F.exp(-log_scale) - shift
    return F.reshape(F.transpose(x, (0, 2, 1)), (x.shape[0], -1))


def train(sounds: Array, steps: int, rng: np.random.RandomState) -> list[float]:
    segments = np.lib.stride_tricks.sliding_window_view(sounds, SEGMENT, axis=1)
    sound = nn.Variable((BATCH_SIZE, SEGMENT))
    loss = negative_log_likelihood(sound, start=True)
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    schedule = CosineScheduler(LEARNING_RATE, steps)

    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        clips, starts = (rng.randint(count, size=BATCH_SIZE) for count in segments.shape[:2])
        sound.d = segments[clips, starts]
        solver.set_learning_rate(schedule.get_learning_rate(step))
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.clip_grad_by_norm(1.0)
        solver.update()
        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


# ---------------------------------------------------------------- the data and the picture


def whispers(count: int, rng: np.random.RandomState, length: int = 8192) -> Array:
    def glide(low: float, high: float) -> Array:
        """For each sample and sound, a value that moves between random ones."""
        times = np.linspace(0, 5, length)
        return np.stack([np.interp(times, range(6), rng.uniform(low, high, 6)) for _ in range(count)], axis=1)

    sounds = rng.randn(length, count)
    radius = 0.94
    for low, high in ((300, 900), (1000, 2300), (2600, 3400)):  # the formants of vowels, in hertz
        feedback = 2 * radius * np.cos(2 * np.pi * glide(low, high) / SAMPLE_RATE)
        for t in range(2, length):
            sounds[t] += feedback[t] * sounds[t - 1] - radius**2 * sounds[t - 2]
    return (sounds * np.exp(glide(-5.5, -3))).T.astype(np.float32)


def draw(path: Path, spectrograms: dict[str, Array]) -> None:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    for axes, (title, batch) in zip(figure.subplots(2), spectrograms.items(), strict=True):
        axes.imshow(np.hstack(list(batch[:2])), origin="lower", aspect="auto", cmap="magma", vmin=-5, vmax=7)
        axes.set(title=title, ylabel="mel band", xticks=[])
    figure.savefig(path, dpi=90)


# ---------------------------------------------------------------- the program


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=2400, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="vocoder.png", help="default: %(default)s")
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
    test, training = np.split(whispers(208, np.random.RandomState(0)), [8])
    losses = train(training, options.steps, rng)

    sound, loudness = nn.Variable.from_numpy_array(test), training.std()
    noise = nn.Variable.from_numpy_array(rng.randn(len(test), GROUP, test.shape[1] // GROUP))
    hiss = nn.Variable.from_numpy_array(loudness * rng.randn(*test.shape))
    true, made, white = (log_mel(x) for x in (sound, synthesise(conditioning(sound), noise), hiss))
    likelihood = negative_log_likelihood(sound)
    nn.forward_all([true, made, white, likelihood], clear_buffer=True)

    draw(options.output, {"Two held-out whispers": true.d, "The sound that the flow makes of them": made.d})
    baseline = float(np.mean((test / loudness) ** 2) + np.log(2 * np.pi * loudness**2)) / 2
    error, white_error = (float(np.abs(x.d - true.d).mean()) for x in (made, white))
    result = Result(losses[0], float(likelihood.d), baseline, error, white_error)
    print(f"first loss: {result.first_loss:.4f}")
    print(f"held-out nats for each sample: {result.score:.3f} (baseline: {baseline:.3f}, white noise)")
    print(f"held-out log mel error: {error:.2f} (baseline: {white_error:.2f}, white noise)")
    return result


if __name__ == "__main__":
    main()
