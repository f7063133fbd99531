"""Train a classifier that fits a memory budget, and let each layer find its own number of bits.

Each quantiser learns its step size and its range, which together give its bits. Rounding passes the
gradient straight through, and a penalty on the size of the weights pushes the bits down until they fit.

Uhlich et al., "Mixed Precision DNNs: All you need is a good parametrization", ICLR 2020.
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

CHANNELS = [32, 32, 64, 64, 128]
BATCH = 64
FIRST_BITS = 8
BUDGET = 2.5  # bits for each weight, on average
PENALTY = 0.1


class Result(NamedTuple):
    first_loss: float
    score: float  # test accuracy
    baseline: float  # of always naming the commonest digit
    bits: float  # for each weight, on average


# ---------------------------------------------------------------- the quantiser


def step_and_range(name: str, first_range: float) -> tuple[nn.Variable, nn.Variable]:
    """Both are learned as logarithms, which keeps them positive. The range is at least one step."""
    first_step = first_range / (2 ** (FIRST_BITS - 1) - 1)
    step, limit = (
        F.exp(nn.parameter.get_parameter_or_create(f"{name}/{part}", (1,), np.log([first], dtype=np.float32)))
        for part, first in (("step", first_step), ("range", first_range))
    )
    return F.minimum2(step, limit), limit


def quantize(x: nn.Variable, step: nn.Variable, limit: nn.Variable) -> nn.Variable:
    step, limit = F.reshape(step, (1,) * x.ndim), F.reshape(limit, (1,) * x.ndim)
    # The gradient of `round` is that of the identity.
    return step * F.round(F.maximum2(F.minimum2(x, limit), -limit) / step)


def count_bits(step: nn.Variable, limit: nn.Variable) -> nn.Variable:
    """For the whole numbers from -n to n, where n = round(limit / step). `ceil` passes its gradient too."""
    return F.ceil(F.log(2 * F.round(limit / step) + 1) / math.log(2))


# ---------------------------------------------------------------- the model


class Network:
    def __init__(self, images: nn.Variable, training: bool) -> None:
        self.bits: list[nn.Variable] = []  # of each layer's weights
        self.sizes: list[int] = []
        h = images
        for layer, channels in enumerate(CHANNELS):
            with nn.parameter_scope(f"layer{layer}"):
                h = PF.convolution(h, channels, (3, 3), pad=(1, 1), with_bias=False, apply_w=self.weights)
                h = F.relu(PF.batch_normalization(h, batch_stat=training))
                h = quantize(F.max_pooling(h, (2, 2)) if layer == 1 else h, *step_and_range("activations", 4))
        with nn.parameter_scope("classifier"):
            self.scores = PF.affine(F.global_average_pooling(h), 10, apply_w=self.weights)

    def weights(self, w: nn.Variable) -> nn.Variable:
        step, limit = step_and_range("weights", float(abs(w.d).max()))
        self.bits.append(count_bits(step, limit))
        self.sizes.append(w.size)
        return quantize(w, step, limit)


def train(
    all_images: NDArray[Any], all_labels: NDArray[Any], steps: int, rng: np.random.RandomState
) -> tuple[list[float], NDArray[Any]]:
    """Returns each step's loss, and its bits for each layer."""
    images, labels = nn.Variable((BATCH, 1, 8, 8)), nn.Variable((BATCH, 1))
    network = Network(images, training=True)
    bits = F.concatenate(*network.bits, axis=0).apply(persistent=True)
    mean_bits = F.sum(bits * nn.Variable.from_numpy_array(np.array(network.sizes) / sum(network.sizes)))
    loss = F.mean(F.softmax_cross_entropy(network.scores, labels)) + PENALTY * F.relu(mean_bits - BUDGET) ** 2

    # The quantisers have much further to go than the weights.
    weights, quantizers = S.Adam(), S.Adam()
    parameters = nn.get_parameters()
    quantizers.set_parameters(
        {name: parameters.pop(name) for name in list(parameters) if name.endswith(("step", "range"))}
    )
    weights.set_parameters(parameters)

    losses, history = [], []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        chosen = rng.randint(len(all_labels), size=BATCH)
        images.d, labels.d = all_images[chosen], all_labels[chosen, None]
        weights.zero_grad()
        quantizers.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        for solver, rate in ((weights, 2e-3), (quantizers, 5e-2)):
            solver.set_learning_rate(rate * (1 - step / steps))
            solver.update()
        losses.append(float(loss.d))
        history.append(bits.d.copy())
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses, np.array(history)


# ---------------------------------------------------------------- the program


def draw(history: NDArray[Any], sizes: list[int], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    curve, bars = figure.subplots(1, 2)
    curve.plot(np.average(history, axis=1, weights=sizes), label="network")
    curve.axhline(BUDGET, color="grey", linestyle="--", label="budget")
    curve.set(xlabel="step", ylabel="bits for each weight", title="Training")
    curve.legend()
    bars.bar(range(len(sizes)), history[-1], tick_label=[f"{size:,}" for size in sizes])
    bars.set(xlabel="weights in the layer", ylabel="bits", title="Each layer at the end")
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=2000, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default="learned_quantization.png", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    digits = load_digits()
    images, labels = digits.images[:, None] / 16, digits.target
    held_out = np.arange(len(labels)) % 5 == 0
    losses, history = train(images[~held_out], labels[~held_out], options.steps, rng)

    network = Network(nn.Variable.from_numpy_array(images[held_out]), training=False)
    nn.forward_all([network.scores, *network.bits], clear_buffer=True)
    score = float(np.mean(network.scores.d.argmax(axis=1) == labels[held_out]))
    baseline = float(np.mean(labels[held_out] == np.bincount(labels[~held_out]).argmax()))
    bits = float(np.average([layer.d[0] for layer in network.bits], weights=network.sizes))
    draw(history, network.sizes, options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out accuracy: {score:.1%} at {bits:.2f} bits for each weight (baseline: {baseline:.1%})")
    return Result(losses[0], score, baseline, bits)


if __name__ == "__main__":
    main()
