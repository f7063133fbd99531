"""Search for a convolutional network while its weights are trained.

An LSTM controller samples a child network at each step. All children share one set of weights, so a child
is built, trained on one batch, scored on another and thrown away. REINFORCE turns the score into the
controller's gradient.

Pham, Guan, Zoph, Le and Dean, "Efficient Neural Architecture Search via Parameter Sharing", ICML 2018.
"""

import argparse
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

LAYERS = 4
CHANNELS = 32
SIDE = 12
BATCH = 32
CONTROLLER_SIZE = 64
ENTROPY_WEIGHT = 0.002
OPERATIONS = [
    ("convolution", 3),
    ("convolution", 5),
    ("separable", 3),
    ("separable", 5),
    ("mean", 3),
    ("max", 3),
]
# Two decisions for each layer: its operation, and which of the tensors before it is added to its result.
CHOICES = [count for layer in range(LAYERS) for count in (len(OPERATIONS), layer + 1)]


class Result(NamedTuple):
    first_loss: float
    score: float  # test accuracy of the controller's children
    baseline: float  # of always naming the commonest digit
    random_children: float  # of children drawn uniformly, with the same weights


class Examples(NamedTuple):
    images: NDArray[Any]
    labels: NDArray[Any]


class Sample(NamedTuple):
    decisions: list[int]
    log_probability: nn.Variable
    entropy: nn.Variable


# ---------------------------------------------------------------- the children


def operate(x: nn.Variable, kind: str, size: int) -> nn.Variable:
    kernel, pad = (size, size), (size // 2, size // 2)
    if kind == "mean":
        return F.average_pooling(x, kernel, stride=(1, 1), pad=pad)
    if kind == "max":
        return F.max_pooling(x, kernel, stride=(1, 1), pad=pad)
    h = F.relu(x)
    if kind == "separable":
        h = PF.depthwise_convolution(h, kernel, pad=pad, with_bias=False)
        h = PF.convolution(h, CHANNELS, (1, 1), with_bias=False)
    else:
        h = PF.convolution(h, CHANNELS, kernel, pad=pad, with_bias=False)
    # Running statistics would mix the children, so the batch's own are always used.
    return PF.batch_normalization(h, batch_stat=True)


def child(images: NDArray[Any], decisions: list[int]) -> nn.Variable:
    """Class scores. Children that choose the same operation for a layer share its scope and weights."""
    with nn.parameter_scope("child"):
        x = nn.Variable.from_numpy_array(images)
        tensors = [PF.batch_normalization(PF.convolution(x, CHANNELS, (3, 3), pad=(1, 1), with_bias=False))]
        for layer in range(LAYERS):
            operation, skip = decisions[2 * layer : 2 * layer + 2]
            with nn.parameter_scope(f"layer{layer}/operation{operation}"):
                tensors.append(operate(tensors[-1], *OPERATIONS[operation]) + tensors[skip])
        return PF.affine(PF.batch_normalization(F.max_pooling(tensors[-1], (SIDE, SIDE)), name="head"), 10)


def accuracy(data: Examples, decisions: list[int]) -> float:
    scores = child(data.images, decisions)
    scores.forward(clear_buffer=True)
    return float(np.mean(scores.d.argmax(axis=1) == data.labels))


# ---------------------------------------------------------------- the controller


def sample(rng: np.random.RandomState) -> Sample:
    """Each decision is the LSTM's next input, so the graph is computed as it is built."""
    decisions, log_probabilities, entropies = [], [], []
    with nn.parameter_scope("controller"), nn.auto_forward():
        x = h = c = F.constant(0, (1, CONTROLLER_SIZE))
        for position, count in enumerate(CHOICES):
            h, c = PF.lstm_cell(x, h, c, CONTROLLER_SIZE)
            with nn.parameter_scope(f"decision{position}"):
                # The tanh keeps every choice possible.
                log_p = F.log_softmax(2.5 * F.tanh(PF.affine(h, count)), axis=1)
                decision = int(np.argmax(log_p.d[0] + rng.gumbel(size=count)))
                x = PF.embed(nn.Variable.from_numpy_array(np.array([decision])), count, CONTROLLER_SIZE)
            decisions.append(decision)
            log_probabilities.append(log_p[0, decision])
            entropies.append(-F.sum(F.exp(log_p) * log_p))
    return Sample(decisions, F.add_n(*log_probabilities), F.add_n(*entropies))


# ---------------------------------------------------------------- the search


def scatter(data: Examples, rng: np.random.RandomState, count: int) -> Examples:
    """Some of the digits, each at a random place on a noisy ground."""
    chosen = rng.choice(len(data.labels), count, replace=False)
    images = rng.normal(0, 0.2, (count, 1, SIDE, SIDE)).astype(np.float32)
    for image, digit in zip(images, data.images[chosen], strict=True):
        top, left = rng.randint(SIDE - 7, size=2)
        image[0, top : top + 8, left : left + 8] += digit
    return Examples(images, data.labels[chosen])


def descend(loss: nn.Variable, solver: S.Solver) -> None:
    solver.zero_grad()
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    solver.update()  # It skips the weights that got no gradient.


def search(
    training: Examples, validation: Examples, steps: int, rng: np.random.RandomState
) -> tuple[list[float], list[float]]:
    """Returns each step's loss and reward."""
    # Building a child for each operation makes all the shared weights.
    for operation in range(len(OPERATIONS)):
        child(scatter(training, rng, BATCH).images, [operation, 0] * LAYERS)
    sample(rng)
    solvers = {"child": S.Adam(1e-2), "controller": S.Adam(2e-3)}
    for scope, solver in solvers.items():
        with nn.parameter_scope(scope):
            solver.set_parameters(nn.get_parameters())

    losses, rewards, usual_reward = [], [], 0.1
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for _ in progress:
        drawn = sample(rng)
        images, labels = scatter(training, rng, BATCH)
        targets = nn.Variable.from_numpy_array(labels[:, None])
        loss = F.mean(F.softmax_cross_entropy(child(images, drawn.decisions), targets))
        descend(loss, solvers["child"])

        reward = accuracy(scatter(validation, rng, BATCH), drawn.decisions)
        gain = (reward - usual_reward) * drawn.log_probability + ENTROPY_WEIGHT * drawn.entropy
        descend(-gain, solvers["controller"])
        usual_reward += 0.1 * (reward - usual_reward)

        losses.append(float(loss.d))
        rewards.append(reward)
        progress.set_postfix(loss=losses[-1], reward=usual_reward, refresh=False)
    return losses, rewards


def draw(rewards: list[float], children: list[list[int]], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    curve, table = figure.subplots(1, 2)
    curve.plot(rewards, ".", markersize=2)
    curve.set(xlabel="step", ylabel="validation accuracy", title="Each sampled child")
    shares = np.eye(len(OPERATIONS))[np.array(children)[:, ::2]].mean(axis=0)
    figure.colorbar(table.imshow(shares.T, cmap="Blues", vmin=0, vmax=1, aspect="auto"))
    table.set_yticks(range(len(OPERATIONS)), [f"{kind} {size}x{size}" for kind, size in OPERATIONS])
    table.set(xlabel="layer", title="What the controller chooses")
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1500, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="architecture_search.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    digits = load_digits()
    fifth = np.arange(len(digits.target)) % 5
    training, validation, test = (
        Examples(digits.images[part] / 16, digits.target[part])
        for part in (fifth > 1, fifth == 1, fifth == 0)
    )
    losses, rewards = search(training, validation, options.steps, rng)

    children = [sample(rng).decisions for _ in range(100)]
    uniform = [[int(rng.randint(count)) for count in CHOICES] for _ in range(20)]
    searched, unsearched = (
        float(np.mean([accuracy(scatter(test, rng, 100), decisions) for decisions in group]))
        for group in (children[:20], uniform)
    )
    commonest = float(np.mean(test.labels == np.bincount(training.labels).argmax()))
    draw(rewards, children, options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out accuracy: {searched:.1%} (random children: {unsearched:.1%}, baseline: {commonest:.1%})")
    return Result(losses[0], searched, commonest, unsearched)


if __name__ == "__main__":
    main()
