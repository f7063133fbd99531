"""Learn word vectors from how often words occur together, and solve analogies with them.

The text is in a made-up language whose words are a stem and an ending. Stems follow the topic of the
sentence, and endings follow a grammar. The model sees only word numbers, yet an ending becomes a direction
among its vectors. Monitors record the run, in a folder beside the picture.

Pennington, Socher and Manning, "GloVe: Global Vectors for Word Representation", EMNLP 2014.
"""

import argparse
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
from nnabla.initializer import ConstantInitializer, UniformInitializer
from nnabla.monitor import Monitor, MonitorSeries, MonitorTimeElapsed

STEMS = 250
ENDINGS = 4
WORDS = STEMS * ENDINGS  # Word number stem * ENDINGS + ending.
SENTENCES = 60_000
SENTENCE_LENGTH = 16
WINDOW = 5
DIMENSIONS = 100
BATCH = 4096
FULL_WEIGHT_COUNT = 10


class Result(NamedTuple):
    first_loss: float
    score: float  # the share of analogies solved
    baseline: float  # by naming the word nearest to the third


# ---------------------------------------------------------------- the text


def write_text(rng: np.random.RandomState) -> NDArray[Any]:
    """Word numbers, a row for each sentence."""
    meanings = rng.randn(STEMS, 16)
    meanings /= np.linalg.norm(meanings, axis=1, keepdims=True)
    stems = []
    for topic in meanings:
        odds = np.exp(6 * meanings @ topic)
        stems.append(rng.choice(STEMS, (SENTENCES // STEMS, SENTENCE_LENGTH), p=odds / odds.sum()))
    # Neighbouring words mostly agree in their endings.
    changes = rng.randint(ENDINGS, size=(SENTENCES, SENTENCE_LENGTH))
    changes[:, 1:] *= rng.rand(SENTENCES, SENTENCE_LENGTH - 1) < 0.3
    return np.concatenate(stems) * ENDINGS + changes.cumsum(axis=1) % ENDINGS


def count_pairs(text: NDArray[Any]) -> NDArray[Any]:
    """How often each word is near each other one. A pair that is d words apart counts 1 / d."""
    counts = np.zeros((WORDS, WORDS))
    for distance in range(1, WINDOW + 1):
        pairs = text[:, :-distance] * WORDS + text[:, distance:]
        counts += np.bincount(pairs.ravel(), minlength=WORDS**2).reshape(WORDS, WORDS) / distance
    return counts + counts.T


# ---------------------------------------------------------------- the model


def look_up(words: nn.Variable, name: str) -> tuple[nn.Variable, nn.Variable]:
    with nn.parameter_scope(name):
        vectors = PF.embed(words, WORDS, DIMENSIONS, UniformInitializer((-0.05, 0.05)), name="vectors")
        return vectors, PF.embed(words, WORDS, 1, ConstantInitializer(0), name="biases")


def train(counts: NDArray[Any], steps: int, folder: Path, rng: np.random.RandomState) -> list[float]:
    words, contexts, together = nn.Variable((BATCH,)), nn.Variable((BATCH,)), nn.Variable((BATCH, 1))
    (word, word_bias), (context, context_bias) = look_up(words, "word"), look_up(contexts, "context")
    predicted = F.sum(word * context, axis=1, keepdims=True) + word_bias + context_bias
    weight = F.minimum_scalar(together / FULL_WEIGHT_COUNT, 1) ** 0.75
    loss = F.mean(weight * F.squared_error(predicted, F.log(together)))
    solver = S.Adagrad(0.1)
    solver.set_parameters(nn.get_parameters())

    monitor = Monitor(str(folder))
    loss_monitor = MonitorSeries("Loss", monitor, interval=20, verbose=False)
    time_monitor = MonitorTimeElapsed("Time", monitor, interval=20, verbose=False)
    rows, columns = np.nonzero(counts)
    pairs = np.stack([rows, columns, counts[rows, columns]], axis=1).astype(np.float32)
    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        batch = pairs.take(rng.randint(len(pairs), size=BATCH), axis=0)
        words.d, contexts.d, together.d = batch[:, 0], batch[:, 1], batch[:, 2:]
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        losses.append(float(loss.d))
        loss_monitor.add(step, loss.d)
        time_monitor.add(step)
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


def word_vectors() -> NDArray[Any]:
    """The sum of each word's two vectors, centred, at length 1."""
    parameters = nn.get_parameters()
    vectors = parameters["word/vectors/embed/W"].d + parameters["context/vectors/embed/W"].d
    vectors -= vectors.mean(axis=0)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


# ---------------------------------------------------------------- the program


def solve_analogies(vectors: NDArray[Any], rng: np.random.RandomState) -> tuple[float, float]:
    """As "walk" is to "walked", "talk" is to what? The share right by b - a + c, and by c alone."""
    stems = np.array([rng.choice(STEMS, 2, replace=False) for _ in range(1000)]).T
    endings = np.array([rng.choice(ENDINGS, 2, replace=False) for _ in range(1000)]).T
    a, b, c, answers = (stem * ENDINGS + ending for stem in stems for ending in endings)

    def share_right(guesses: NDArray[Any]) -> float:
        similarities = guesses @ vectors.T
        np.put_along_axis(similarities, np.stack([a, b, c], axis=1), -np.inf, axis=1)
        return float(np.mean(similarities.argmax(axis=1) == answers))

    return share_right(vectors[b] - vectors[a] + vectors[c]), share_right(vectors[c])


def draw(record: Path, vectors: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    curve, plane = figure.subplots(1, 2)
    curve.plot(*np.array(record.read_text().split(), float).reshape(-1, 2).T)
    curve.set(xlabel="step", ylabel="loss", title="The monitor's record")
    forms = vectors.reshape(STEMS, ENDINGS, DIMENSIONS)
    offsets = (forms - forms.mean(axis=1, keepdims=True)).reshape(WORDS, DIMENSIONS)
    points = offsets @ np.linalg.svd(offsets, full_matrices=False)[2][:2].T
    for ending in range(ENDINGS):
        plane.plot(*points[ending::ENDINGS].T, ".", markersize=3, label=f"ending {ending}")
    plane.set(xticks=[], yticks=[], title="Each word, less its stem's mean")
    figure.legend(loc="outside right center", markerscale=3)
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=10000, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="glove.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    folder = options.output.with_suffix(".monitor")
    losses = train(count_pairs(write_text(rng)), options.steps, folder, rng)
    vectors = word_vectors()
    score, baseline = solve_analogies(vectors, rng)
    draw(folder / "Loss.series.txt", vectors, options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out analogies solved: {score:.1%} (baseline, the nearest word: {baseline:.1%})")
    return Result(losses[0], score, baseline)


if __name__ == "__main__":
    main()
