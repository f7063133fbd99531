"""Translate numbers from English words into digits: "two hundred six thousand twelve" into 206012.

A GRU reads the packed words, so it never sees padding. A second GRU writes the digits, and attends to the
words for each one. The shapes follow the lengths in the batch, so each step builds its own graph, under
``auto_forward``.

Luong, Pham and Manning, "Effective Approaches to Attention-based Neural Machine Translation", EMNLP 2015.
"""

import argparse
import itertools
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
from nnabla.utils.rnn import pack_padded_sequence, pad_packed_sequence

EMBEDDING = 64
WIDTH = 256
BATCH = 64
MOST_DIGITS = 9
END = 10  # the eleventh digit; it also starts the decoder

SMALL = [
    "",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]
SMALL += ["thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
POWERS = {"million": 10**6, "thousand": 1000, "hundred": 100}
WORDS = {word: index for index, word in enumerate([*SMALL, *TENS, *POWERS])}


class Result(NamedTuple):
    first_loss: float
    score: float  # the share of held-out numbers with every digit right
    baseline: float  # of the best constant answer


class Padded(NamedTuple):
    tokens: NDArray[Any]  # (longest, batch)
    mask: NDArray[Any]  # the same shape; false on padding


# ---------------------------------------------------------------- the data


def spell(number: int) -> list[str]:
    for word, power in POWERS.items():
        if number >= power:
            return [*spell(number // power), word, *spell(number % power)]
    if number >= 20:
        return [TENS[number // 10 - 2], *spell(number % 10)]
    return [SMALL[number]] if number else []


def draw_numbers(count: int, held_out: bool, rng: np.random.RandomState) -> list[int]:
    """Numbers of 3 to MOST_DIGITS digits, the wordiest first. The multiples of 7 are held out."""
    numbers = (10 ** rng.uniform(2, MOST_DIGITS, 20 * count)).astype(int)
    chosen = numbers[(numbers % 7 == 0) == held_out][:count].tolist()
    return sorted(chosen, key=lambda number: -len(spell(number)))


def pad(sequences: list[list[int]]) -> Padded:
    tokens = np.array(list(itertools.zip_longest(*sequences, fillvalue=-1)))
    return Padded(np.maximum(tokens, 0), tokens >= 0)


def as_words(numbers: list[int]) -> Padded:
    return pad([[WORDS[word] for word in spell(number)] for number in numbers])


def as_digits(numbers: list[int]) -> Padded:
    return pad([[*map(int, str(number)), END] for number in numbers])


# ---------------------------------------------------------------- the model


def constant(values: NDArray[Any]) -> nn.Variable:
    return nn.Variable.from_numpy_array(values.astype(np.float32))


def encode(words: Padded) -> tuple[nn.Variable, nn.Variable]:
    """The state after each word (batch, longest, WIDTH), and after the last (1, 1, batch, WIDTH)."""
    with nn.parameter_scope("encoder"):
        embedded = PF.embed(constant(words.tokens), len(WORDS), EMBEDDING)
        packed = pack_padded_sequence(embedded, nn.Variable.from_numpy_array(words.mask.sum(axis=0)))
        state = F.constant(0, (1, 1, words.tokens.shape[1], WIDTH))
        outputs, start = [], 0
        # One call of the GRU for each stretch of steps in which no sentence ends.
        for batch, stretch in itertools.groupby(words.mask.sum(axis=1).tolist()):
            stop = start + batch * len(list(stretch))
            output, state = PF.gru(
                F.reshape(packed.data[start:stop], (-1, batch, EMBEDDING)), state[:, :, :batch]
            )
            outputs.append(F.reshape(output, (-1, WIDTH)))
            start = stop
    packed.data = F.concatenate(*outputs, axis=0)
    states, _ = pad_packed_sequence(packed, batch_first=True)
    ends = np.stack([np.arange(states.shape[0]), words.mask.sum(axis=0) - 1])
    return states, F.reshape(F.gather_nd(states, ends), (1, 1, -1, WIDTH))


def decode(
    previous: NDArray[Any], state: nn.Variable, memory: nn.Variable, words: Padded
) -> tuple[nn.Variable, nn.Variable, nn.Variable]:
    """From digits (steps, batch): scores of the next (batch, steps, 11), the attention, and the new state."""
    with nn.parameter_scope("decoder"):
        outputs, state = PF.gru(PF.embed(constant(previous), END + 1, EMBEDDING), state)
        outputs = F.transpose(outputs, (1, 0, 2))
        queries = PF.affine(outputs, WIDTH, base_axis=2, with_bias=False, name="query")
        matches = F.batch_matmul(queries, memory, transpose_b=True) / WIDTH**0.5
        attention = F.softmax(matches + constant(np.where(words.mask.T[:, None], 0, -1e9)), axis=2)
        joined = F.concatenate(F.batch_matmul(attention, memory), outputs, axis=2)
        h = F.tanh(PF.affine(joined, WIDTH, base_axis=2, name="combine"))
        return PF.affine(h, END + 1, base_axis=2, name="digit"), attention, state


def masked_loss(numbers: list[int]) -> nn.Variable:
    """The mean over real digits. The decoder is shown the true digit before each one."""
    words, digits = as_words(numbers), as_digits(numbers)
    memory, state = encode(words)
    scores, _, _ = decode(np.insert(digits.tokens[:-1], 0, END, axis=0), state, memory, words)
    losses = F.softmax_cross_entropy(scores, constant(digits.tokens.T[:, :, None]))
    return F.sum(losses * constant(digits.mask.T[:, :, None] / digits.mask.sum()))


def train(steps: int, rng: np.random.RandomState) -> list[float]:
    solver = S.Adam()
    losses = []
    progress = tqdm(range(steps), unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step in progress:
        with nn.auto_forward():
            loss = masked_loss(draw_numbers(BATCH, False, rng))
        if step == 0:
            solver.set_parameters(nn.get_parameters())
        solver.set_learning_rate(5e-3 * min(1, 2 * (1 - step / steps)))
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.clip_grad_by_norm(1)
        solver.update()
        losses.append(float(loss.d))
        progress.set_postfix(loss=losses[-1], refresh=False)
    return losses


def translate(numbers: list[int]) -> tuple[list[str], NDArray[Any]]:
    """The digits that the model writes for each spelled number, and its attention (batch, digits, words)."""
    words = as_words(numbers)
    digits, attentions = [np.full(len(numbers), END)], []
    with nn.auto_forward():
        memory, state = encode(words)
        for _ in range(MOST_DIGITS + 1):
            scores, attention, state = decode(digits[-1][None], state, memory, words)
            digits.append(scores.d[:, 0].argmax(axis=1))
            attentions.append(attention.d[:, 0].copy())
    written = [itertools.takewhile(lambda digit: digit != END, row) for row in np.transpose(digits[1:])]
    return ["".join(map(str, row)) for row in written], np.stack(attentions, axis=1)


# ---------------------------------------------------------------- the program


def draw(losses: list[float], words: list[str], answer: str, attention: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    curve, table = figure.subplots(1, 2)
    curve.semilogy(losses, linewidth=0.8)
    curve.set(xlabel="step", ylabel="loss", title="Training")
    table.imshow(attention[: len(answer) + 1, : len(words)].T, cmap="Blues", aspect="auto")
    table.set_xticks(range(len(answer) + 1), [*answer, "end"])
    table.set_yticks(range(len(words)), words)
    table.set_title("Attention on a held-out number")
    figure.savefig(path, dpi=90)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=313, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=600, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default="sequence_to_sequence.png", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, got {options.steps}")
    if not options.output.parent.is_dir():
        parser.error(f"--output must name a picture in a folder that exists, got {options.output}")
    nn.seed(options.seed)
    rng = np.random.RandomState(options.seed)

    losses = train(options.steps, rng)
    numbers = draw_numbers(500, True, rng)
    answers, attention = translate(numbers)
    score = float(np.mean([answer == str(number) for answer, number in zip(answers, numbers, strict=True)]))
    baseline = max(map(numbers.count, numbers)) / len(numbers)
    draw(losses, spell(numbers[0]), answers[0], attention[0], options.output)
    print(f"first loss: {losses[0]:.4f}")
    print(f"held-out numbers right: {score:.1%} (baseline, the best constant answer: {baseline:.1%})")
    return Result(losses[0], score, baseline)


if __name__ == "__main__":
    main()
