"""Learn several tasks one after another without forgetting the early ones.

Each task is to read digits whose pixels are shuffled in its own way. After a task, the gradients of single
samples show how much each weight matters to it (the diagonal of the Fisher information), and a spring of
that stiffness ties the weight to its value. A second network learns the same batches without springs.

Kirkpatrick et al., "Overcoming catastrophic forgetting in neural networks", PNAS 114(13), 2017.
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

TASKS = 4
PIXELS = 16 * 16
WIDTH = 400
BATCH = 64
STIFFNESS = 200
FISHER_SAMPLES = 300
NOISE = 0.5  # on the training images, which are few enough to be learned by heart


class Result(NamedTuple):
    first_loss: float
    score: float  # mean test accuracy on all tasks, at the end
    baseline: float  # of the network without springs


class Examples(NamedTuple):
    images: NDArray[Any]
    labels: NDArray[Any]


def perceptron(x: nn.Variable, name: str) -> nn.Variable:
    with nn.parameter_scope(name):
        for layer in ("first", "second"):
            x = F.relu(PF.affine(x, WIDTH, name=layer))
        return PF.affine(x, 10, name="last")


class Learner:
    def __init__(self, name: str, stiffness: float) -> None:
        self.name = name
        self.images, self.labels = nn.Variable((BATCH, PIXELS)), nn.Variable((BATCH, 1))
        self.loss = F.mean(F.softmax_cross_entropy(perceptron(self.images, name), self.labels))
        with nn.parameter_scope(name):
            parameters = nn.get_parameters()
        self.solver = S.Momentum(0.02)
        self.solver.set_parameters(parameters)

        # Springs on one weight add up to one spring, so the graph is the same for any number of tasks.
        self.weights = list(parameters.values())
        self.fishers = [nn.Variable.from_numpy_array(np.zeros(w.shape, np.float32)) for w in self.weights]
        self.anchors = [nn.Variable.from_numpy_array(w.d) for w in self.weights]
        if stiffness:
            for weight, fisher, anchor in zip(self.weights, self.fishers, self.anchors, strict=True):
                self.loss = self.loss + stiffness / 2 * F.sum(fisher * (weight - anchor) ** 2)

    def learn(self, images: NDArray[Any], labels: NDArray[Any]) -> float:
        self.images.d, self.labels.d = images, labels[:, None]
        self.solver.zero_grad()
        self.loss.forward(clear_no_need_grad=True)
        self.loss.backward(clear_buffer=True)
        self.solver.update()
        return float(self.loss.d)

    def consolidate(self, images: NDArray[Any], rng: np.random.RandomState) -> None:
        """Adds the mean squared gradient of log p(label | image), with labels that the network draws."""
        labels = np.argmax(self.scores(images) + rng.gumbel(size=(len(images), 10)), axis=1)
        image, label = nn.Variable((1, PIXELS)), nn.Variable((1, 1))
        loss = F.softmax_cross_entropy(perceptron(image, self.name), label)
        for index in range(len(images)):
            image.d, label.d = images[index], labels[index]
            self.solver.zero_grad()
            loss.forward(clear_no_need_grad=True)
            loss.backward(clear_buffer=True)
            for fisher, weight in zip(self.fishers, self.weights, strict=True):
                fisher.data += weight.grad**2 / len(images)
        for anchor, weight in zip(self.anchors, self.weights, strict=True):
            anchor.data.copy_from(weight.data)

    def scores(self, images: NDArray[Any]) -> NDArray[Any]:
        scores = perceptron(nn.Variable.from_numpy_array(images), self.name)
        scores.forward(clear_buffer=True)
        return scores.d.copy()

    def accuracy(self, data: Examples) -> float:
        return float(np.mean(self.scores(data.images).argmax(axis=1) == data.labels))


def train(
    training: list[Examples], tests: list[Examples], steps: int, rng: np.random.RandomState
) -> tuple[list[float], NDArray[Any]]:
    """Returns each step's loss, and test accuracies of shape (tasks learned, 2 networks, tasks)."""
    elastic, plain = Learner("elastic", STIFFNESS), Learner("plain", 0)
    losses, accuracies = [], []
    progress = tqdm(total=steps, unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for data, task_steps in zip(training, np.array_split(np.arange(steps), TASKS), strict=True):
        for _ in task_steps:
            chosen = rng.randint(len(data.labels), size=BATCH)
            images = data.images[chosen] + NOISE * rng.randn(BATCH, PIXELS)
            losses.append(elastic.learn(images, data.labels[chosen]))
            plain.learn(images, data.labels[chosen])
            progress.set_postfix(loss=losses[-1], refresh=False)
            progress.update()
        elastic.consolidate(data.images[:FISHER_SAMPLES] + NOISE * rng.randn(FISHER_SAMPLES, PIXELS), rng)
        accuracies.append([[learner.accuracy(test) for test in tests] for learner in (elastic, plain)])
    progress.close()
    return losses, np.array(accuracies)


def draw(accuracies: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for network, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        for task in range(TASKS):
            axes.plot(range(task + 1, TASKS + 1), accuracies[task:, network, task], "o-")
        axes.set_xticks(range(1, TASKS + 1))
        axes.set(xlabel="tasks learned", title=("With springs", "Without")[network])
    figure.axes[0].set_ylabel("test accuracy on each task")
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1000, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default="elastic_weight_consolidation.png", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    digits = load_digits()
    held_out = np.arange(len(digits.target)) % 5 == 0
    enlarged = np.kron(digits.images, np.ones((1, 2, 2))).reshape(-1, PIXELS) / 16
    centred = enlarged - enlarged[~held_out].mean(axis=0)
    tasks = [centred[:, rng.permutation(PIXELS)] for _ in range(TASKS)]
    training = [Examples(images[~held_out], digits.target[~held_out]) for images in tasks]
    tests = [Examples(images[held_out], digits.target[held_out]) for images in tasks]
    losses, accuracies = train(training, tests, options.steps, rng)

    score, baseline = accuracies[-1].mean(axis=1).tolist()
    draw(accuracies, options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out accuracy on all tasks: {score:.1%} (baseline, without springs: {baseline:.1%})")
    return Result(losses[0], score, baseline)


if __name__ == "__main__":
    main()
