"""Classify handwritten digits from three labelled images of each, and many without a label.

Two random distortions of one image should get the same class (the Pi-model of Laine and Aila, "Temporal
Ensembling for Semi-Supervised Learning", 2017). The network learns for each image how far to trust that
(Kendall and Gal, "What Uncertainties Do We Need in Bayesian Deep Learning for Computer Vision?", 2017), and a
decoder rebuilds the image from its features.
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
from nnabla.utils.learning_rate_scheduler import CosineScheduler

CLASSES = 10
LABELS_PER_CLASS = 3
SIDE = 16
BATCH_SIZE = 48
LEARNING_RATE = 2e-3
LEAST_VARIANCE = 0.1

Array = NDArray[Any]


class Result(NamedTuple):
    first_loss: float
    score: float  # accuracy
    baseline: float  # that of copying the nearest labelled image's class


class Digits(NamedTuple):
    images: Array  # (count, 1, SIDE, SIDE), from 0 to 1
    labels: Array  # (count,)


class Prediction(NamedTuple):
    scores: nn.Variable
    variance: nn.Variable  # of the difference between the probabilities of two distortions
    features: nn.Variable


# ---------------------------------------------------------------- the model


def convolve(x: nn.Variable, channels: int, training: bool, name: str) -> nn.Variable:
    h = PF.convolution(x, channels, (3, 3), pad=(1, 1), with_bias=False, name=name)
    return F.leaky_relu(PF.batch_normalization(h, batch_stat=training, name=name))


def classify(images: nn.Variable, training: bool) -> Prediction:
    """Every call uses the same parameters, because it gives them the same names."""
    with nn.parameter_scope("encoder"):
        h = F.max_pooling(convolve(images, 32, training, "first"), (2, 2))
        h = convolve(h, 64, training, "second")
        h = F.max_pooling(convolve(h, 64, training, "third"), (2, 2))
        features = convolve(h, 128, training, "fourth")
        pooled = F.global_average_pooling(features)
        scores = PF.affine(pooled, CLASSES, name="classes")
    variance = LEAST_VARIANCE + F.softplus(PF.affine(pooled, 1, name="uncertainty"))
    return Prediction(scores, variance, features)


def decode(features: nn.Variable) -> nn.Variable:
    with nn.parameter_scope("decoder"):
        h = F.leaky_relu(PF.deconvolution(features, 32, (4, 4), pad=(1, 1), stride=(2, 2), name="first"))
        return PF.deconvolution(h, 1, (4, 4), pad=(1, 1), stride=(2, 2), name="second")


def distort(images: nn.Variable) -> nn.Variable:
    distorted = F.image_augmentation(
        images,
        pad=(1, 1),
        min_scale=0.9,
        max_scale=1.1,
        angle=0.25,
        aspect_ratio=1.3,
        distortion=0.1,
        contrast=1.3,
        noise=0.2,
    )
    return distorted.apply(need_grad=False)


def entropy(probabilities: nn.Variable) -> nn.Variable:
    return -F.sum(probabilities * F.log(probabilities + 1e-6), axis=-1)


def unlabelled_loss(images: nn.Variable) -> nn.Variable:
    view = distort(images)
    first, second = classify(view, training=True), classify(distort(images), training=True)
    p, q = F.softmax(first.scores), F.softmax(second.scores)

    # The negative log likelihood of p - q under a normal distribution. A large variance excuses a
    # disagreement, at a price.
    variance = (first.variance + second.variance) / 2
    disagreement = F.sum(F.squared_error(p, q), axis=1, keepdims=True)
    consistency = F.mean(disagreement / variance + F.log(variance)) / 2
    # Agreeing is easy by being unsure, or by giving every image one class. This rules out both.
    decisiveness = F.mean(entropy(p)) - entropy(F.mean(p, axis=0))
    reconstruction = F.mean(F.squared_error(decode(first.features), view))
    return consistency + decisiveness + reconstruction


def learn(loss: nn.Variable, solver: S.Solver, learning_rate: float) -> float:
    solver.set_learning_rate(learning_rate)
    solver.zero_grad()
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    solver.update()
    return float(loss.d)


def train(labelled: Digits, unlabelled: Array, steps: int, rng: np.random.RandomState) -> list[float]:
    labels = nn.Variable.from_numpy_array(labelled.labels[:, None])
    scores = classify(distort(nn.Variable.from_numpy_array(labelled.images)), training=True).scores
    supervised = F.mean(F.softmax_cross_entropy(scores, labels))
    images = nn.Variable((BATCH_SIZE, 1, SIDE, SIDE))
    unsupervised = unlabelled_loss(images)

    # Both solvers update the encoder, each with moments of its own.
    supervised_solver, unsupervised_solver = S.Adam(), S.Adam()
    with nn.parameter_scope("encoder"):
        supervised_solver.set_parameters(nn.get_parameters())
    unsupervised_solver.set_parameters(nn.get_parameters())
    schedule = CosineScheduler(LEARNING_RATE, steps)

    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        rate = schedule.get_learning_rate(step)
        losses.append(learn(supervised, supervised_solver, rate))
        images.d = unlabelled[rng.randint(len(unlabelled), size=BATCH_SIZE)]
        # At first the classes mean nothing, so the unlabelled images are phased in.
        learn(unsupervised, unsupervised_solver, rate * min(1.0, 4 * step / steps))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


def predict(images: Array) -> tuple[Array, Array, Array]:
    """Each image's class, uncertainty and reconstruction."""
    prediction = classify(nn.Variable.from_numpy_array(images), training=False)
    rebuilt = decode(prediction.features)
    nn.forward_all([prediction.scores, prediction.variance, rebuilt], clear_buffer=True)
    return prediction.scores.d.argmax(axis=1), prediction.variance.d[:, 0], rebuilt.d


# ---------------------------------------------------------------- the data and the picture


def read_digits() -> tuple[Digits, Array, Digits]:
    """The labelled digits, all the training images, and the fifth that is held out."""
    digits = load_digits()
    small = nn.NdArray.from_numpy_array((digits.images[:, None] / 16).astype(np.float32))
    images = F.interpolate(small, output_size=(SIDE, SIDE), half_pixel=True).data
    held_out = np.arange(len(images)) % 5 == 0
    training, labels = images[~held_out], digits.target[~held_out]
    chosen = np.concatenate([np.flatnonzero(labels == c)[:LABELS_PER_CLASS] for c in range(CLASSES)])
    return (
        Digits(training[chosen], labels[chosen]),
        training,
        Digits(images[held_out], digits.target[held_out]),
    )


def nearest_label(labelled: Digits, images: Array) -> Array:
    distances = ((images[:, None] - labelled.images) ** 2).sum(axis=(2, 3, 4))
    return labelled.labels[distances.argmin(axis=1)]


def draw(path: Path, test: Digits, classes: Array, uncertainty: Array, rebuilt: Array) -> None:
    order = np.argsort(uncertainty)
    shown = order[np.linspace(0, len(order) - 1, 14).astype(int)]
    figure = Figure(figsize=(8, 2.1), layout="constrained")
    figure.suptitle("Held-out digits, from the most certain to the least: class and reconstruction")
    for (above, below), index in zip(figure.subplots(2, len(shown)).T, shown, strict=True):
        above.set_title(str(classes[index]), color="black" if classes[index] == test.labels[index] else "red")
        for axes, images in ((above, test.images), (below, rebuilt)):
            axes.imshow(images[index, 0], cmap="gray_r", vmin=0, vmax=1)
            axes.set_axis_off()
    figure.savefig(path, dpi=90)


# ---------------------------------------------------------------- the program


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="semi_supervised.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1 or not 0 <= options.seed < 2**31:
        parser.error("--steps must be positive, and --seed from 0 to 2147483647")
    if options.output.suffix != ".png" or not options.output.parent.is_dir():
        parser.error(f"--output must name a .png file in a folder that exists, got {options.output}")
    return options


def main(arguments: list[str] | None = None) -> Result:
    options = parse_arguments(arguments)
    nn.seed(options.seed)
    labelled, unlabelled, test = read_digits()
    losses = train(labelled, unlabelled, options.steps, np.random.RandomState(options.seed))

    classes, uncertainty, rebuilt = predict(test.images)
    draw(options.output, test, classes, uncertainty, rebuilt)
    baseline = float(np.mean(nearest_label(labelled, test.images) == test.labels))
    result = Result(losses[0], float(np.mean(classes == test.labels)), baseline)
    print(f"first loss: {result.first_loss:.4f}")
    print(f"held-out accuracy: {result.score:.1%} (baseline: {baseline:.1%}, by the nearest labelled image)")
    return result


if __name__ == "__main__":
    main()
