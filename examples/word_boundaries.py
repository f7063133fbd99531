"""Put the spaces back into English text: "thisisaloop" becomes "this is a loop".

Each batch has its own length, so each step builds a new graph, with no padding and no mask. nbla plans a
length when it comes for the second time, and later graphs of that length run on the same plan. The model is a
stack of gated convolutions over the letters, and the text is the language reference that comes with Python.

Dauphin, Fan, Auli and Grangier, "Language Modeling with Gated Convolutional Networks", ICML 2017.
"""

import argparse
import re
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S

LETTERS = 26
WIDTH = 64
LAYERS = 3
WINDOW = 5
BATCH = 16


class Result(NamedTuple):
    first_loss: float
    score: float  # the share of held-out letters after which a space is rightly put or left out
    baseline: float  # of putting none


class Text(NamedTuple):
    letters: NDArray[Any]  # 0 for "a"
    ends_word: NDArray[Any]


class Step(NamedTuple):
    length: int
    loss: float
    seconds: float


# ---------------------------------------------------------------- the data


def as_text(sentences: list[str]) -> Text:
    words = re.findall("[a-z]+", " ".join(sentences))
    letters = np.frombuffer("".join(words).encode(), np.uint8) - ord("a")
    ends_word = np.zeros(len(letters), np.float32)
    ends_word[np.cumsum([len(word) for word in words]) - 1] = 1
    return Text(letters.astype(np.int64), ends_word)


def load_texts() -> tuple[Text, Text]:
    """The sentences to train on, and every tenth one, which is held out."""
    prose = " ".join(" ".join(topics.values()).lower().split())
    sentences = list(dict.fromkeys(prose.split(". ")))
    held_out = sentences[::10]
    del sentences[::10]
    return as_text(sentences), as_text(held_out)


def draw_batch(text: Text, length: int, rng: np.random.RandomState) -> Text:
    places = rng.randint(len(text.letters) - length, size=(BATCH, 1)) + np.arange(length)
    return Text(text.letters[places], text.ends_word[places])


# ---------------------------------------------------------------- the model


def space_scores(letters: NDArray[Any]) -> nn.Variable:
    """For letters (batch, length): the log odds that a space follows each."""
    h = PF.embed(nn.Variable.from_numpy_array(letters), LETTERS, WIDTH)
    h = F.transpose(h, (0, 2, 1))
    for layer in range(LAYERS):
        with nn.parameter_scope(f"layer{layer}"):
            normalized = PF.layer_normalization(h, batch_axis=[0, 2])
            value = PF.convolution(normalized, WIDTH, (WINDOW,), pad=(WINDOW // 2,), name="value")
            gate = PF.convolution(normalized, WIDTH, (WINDOW,), pad=(WINDOW // 2,), name="gate")
            h = h + value * F.sigmoid(gate)
    return F.reshape(PF.convolution(h, 1, (1,), name="space"), letters.shape)


def train(text: Text, lengths: list[int], rng: np.random.RandomState) -> list[Step]:
    solver = S.Adam()
    steps: list[Step] = []
    progress = tqdm(lengths, unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for length in progress:
        start = time.perf_counter()
        letters, ends_word = draw_batch(text, length, rng)
        targets = nn.Variable.from_numpy_array(ends_word)
        loss = F.mean(F.sigmoid_cross_entropy(space_scores(letters), targets))
        if not steps:
            solver.set_parameters(nn.get_parameters())
        solver.set_learning_rate(5e-3 * min(1, 2 * (1 - len(steps) / len(lengths))))
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        steps.append(Step(length, float(loss.d), time.perf_counter() - start))
        progress.set_postfix(loss=steps[-1].loss, refresh=False)
    return steps


def find_spaces(letters: NDArray[Any]) -> NDArray[Any]:
    scores = space_scores(letters[None])
    scores.forward(clear_buffer=True)
    return scores.d[0] > 0


# ---------------------------------------------------------------- the program


def with_spaces(letters: NDArray[Any], spaces: NDArray[Any]) -> str:
    pairs = zip(letters.tolist(), spaces.tolist(), strict=True)
    return "".join(chr(ord("a") + letter) + " " * space for letter, space in pairs)


def draw(steps: list[Step], path: Path) -> None:
    lengths, losses, seconds = np.transpose(steps)
    figure = Figure(figsize=(8, 3), layout="constrained")
    curve, times = figure.subplots(1, 2)
    curve.semilogy(losses, linewidth=0.8)
    curve.set(xlabel="step", ylabel="loss", title="Training")
    dots = times.scatter(lengths, 1000 * seconds, s=4, c=np.arange(len(steps)))
    times.set(xlabel="length", ylabel="ms", title="Time for a step", ylim=(0, 3000 * np.median(seconds)))
    figure.colorbar(dots, label="step")
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--shortest", type=int, default=16, help="letters in a sample; default: %(default)s")
    parser.add_argument("--longest", type=int, default=112, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default="word_boundaries.png", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not 1 <= options.shortest <= options.longest <= 10_000:
        parser.error(
            f"lengths must rise from 1 to at most 10000, got {options.shortest} to {options.longest}"
        )
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    text, held_out = load_texts()
    steps = train(text, rng.randint(options.shortest, options.longest + 1, options.steps).tolist(), rng)
    spaces = find_spaces(held_out.letters)
    score, baseline = float(np.mean(spaces == held_out.ends_word)), 1 - float(held_out.ends_word.mean())
    draw(steps, options.output)
    later = steps[len(steps) // 2 :]
    letters_per_second = BATCH * sum(step.length for step in later) / sum(step.seconds for step in later)
    print(with_spaces(held_out.letters[:80], spaces[:80]))
    print(f"first loss: {steps[0].loss:.4f}")
    print(f"letters a second, in the second half of training: {letters_per_second:,.0f}")
    print(f"held-out letters right: {score:.1%} (baseline, no spaces: {baseline:.1%})")
    return Result(steps[0].loss, score, baseline)


if __name__ == "__main__":
    main()
