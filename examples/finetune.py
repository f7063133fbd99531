"""Fine-tune a pretrained sentence encoder from ONNX, and ship it as one executable.

    pip install ".[onnx]" huggingface_hub tokenizers
    python examples/finetune.py                    # downloads all-MiniLM-L6-v2 (90 MB, Apache 2.0)
    python examples/finetune.py --model M.onnx --tokenizer tokenizer.json --data rows.csv

The task needs no download: tell from the first line of a docstring which part of Python's standard library
it belongs to. ``--data`` takes your own rows of text and label instead.
"""

import argparse
import ast
import csv
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tqdm import tqdm

import nbla as nn
import nbla.deploy
import nbla.functions as F
import nbla.onnx
import nbla.parametric_functions as PF
import nbla.solvers as S

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 24
BATCH_SIZE = 16
SHARPNESS = 20  # From cosines to scores.
MOST_PER_TOPIC = 200
TOPICS = {
    "concurrency": ("asyncio", "concurrent", "multiprocessing", "queue.py", "threading.py"),
    "mail": ("email", "imaplib.py", "mailbox.py", "poplib.py", "smtplib.py"),
    "files": (
        "gzip.py",
        "os.py",
        "pathlib.py",
        "pathlib",
        "shutil.py",
        "tarfile.py",
        "tempfile.py",
        "_pyio.py",
    ),
    "numbers": ("fractions.py", "numbers.py", "random.py", "statistics.py", "_pydecimal.py"),
    "introspection": ("bdb.py", "dis.py", "inspect.py", "pdb.py", "pydoc.py", "traceback.py"),
}


class Examples(NamedTuple):
    tokens: NDArray[Any]  # (count, TOKENS), padded with 0
    labels: NDArray[Any]  # (count,)


class Result(NamedTuple):
    before: float
    after: float
    executable: float


# ---------------------------------------------------------------- the model


def embed(encoder: nbla.onnx.Model, tokens: nn.Variable) -> nn.Variable:
    """The mean of the tokens' states, with length 1. Called on Variables, the encoder builds its graph."""
    mask = F.greater_scalar(tokens, 0)
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": F.constant(0, tokens.shape)}
    states = encoder(**{name: inputs[name] for name in encoder.inputs})
    states = states[0] if isinstance(states, tuple) else states
    return F.norm_normalization(F.sum(states * F.reshape(mask, (*mask.shape, 1)), axis=1), axes=1)


def classify(encoder: nbla.onnx.Model, tokens: nn.Variable, classes: int) -> nn.Variable:
    return PF.affine(SHARPNESS * embed(encoder, tokens), classes, name="head")


def compute(tokens: nn.Variable, output: nn.Variable, rows: NDArray[Any]) -> NDArray[Any]:
    results = []
    for start in range(0, len(rows), BATCH_SIZE):
        tokens.d = rows.take(range(start, start + BATCH_SIZE), axis=0, mode="wrap")
        output.forward(clear_buffer=True)
        results.append(output.d.copy())
    return np.concatenate(results)[: len(rows)]


def start_head(encoder: nbla.onnx.Model, data: Examples, classes: int) -> None:
    """Before any training, a sentence goes to the class whose mean embedding is nearest."""
    tokens = nn.Variable((BATCH_SIZE, TOKENS))
    embeddings = compute(tokens, embed(encoder, tokens), data.tokens)
    means = np.stack([embeddings[data.labels == label].mean(axis=0) for label in range(classes)], axis=1)
    nn.get_parameters()["head/affine/W"].d = means / np.linalg.norm(means, axis=0)


def train(encoder: nbla.onnx.Model, data: Examples, classes: int, options: argparse.Namespace) -> None:
    tokens, labels = nn.Variable((BATCH_SIZE, TOKENS)), nn.Variable((BATCH_SIZE, 1))
    loss = F.mean(F.softmax_cross_entropy(classify(encoder, tokens, classes), labels))
    solver = S.Adam()
    solver.set_parameters(encoder.get_parameters() | nn.get_parameters())
    rng = np.random.RandomState(options.seed)
    order = np.concatenate([rng.permutation(len(data.labels)) for _ in range(options.epochs)])
    batches = order[: len(order) // BATCH_SIZE * BATCH_SIZE].reshape(-1, BATCH_SIZE)

    progress = tqdm(batches, unit="step", mininterval=0.2 if sys.stderr.isatty() else 10)
    for step, chosen in enumerate(progress):
        tokens.d, labels.d = data.tokens[chosen], data.labels[chosen, None]
        solver.set_learning_rate(options.learning_rate * min((step + 1) / 10, 1 - step / len(batches)))
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        progress.set_postfix(loss=float(loss.d), refresh=False)


def ship(encoder: nbla.onnx.Model, classes: int, path: Path) -> None:
    def build(batch_size: int) -> tuple[dict[str, nn.Variable], dict[str, nn.Variable]]:
        tokens = nn.Variable((batch_size, TOKENS))
        return {"tokens": tokens}, {"scores": classify(encoder, tokens, classes)}

    nbla.deploy.save(path, build)


def run_executable(path: Path, tokens: NDArray[Any]) -> NDArray[Any]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "tokens.npy"), tokens)
        subprocess.run([path.resolve(), "tokens.npy", "-o", "scores.npy"], cwd=folder, check=True)
        return np.load(Path(folder, "scores.npy"))


# ---------------------------------------------------------------- the data


def first_lines(path: Path) -> Iterator[str]:
    """Of the docstrings of the functions and classes in a module or a package."""
    for source in sorted(path.rglob("*.py")) if path.is_dir() else [path] if path.exists() else []:
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                line = (ast.get_docstring(node) or "").partition("\n")[0]
                if len(line.split()) >= 5:
                    yield line


def docstrings(rng: np.random.RandomState) -> dict[str, str]:
    library = Path(sysconfig.get_path("stdlib"))
    rows: dict[str, str] = {}
    for topic, modules in TOPICS.items():
        lines = sorted({line for module in modules for line in first_lines(library / module)})
        rows |= {lines[index]: topic for index in rng.permutation(len(lines))[:MOST_PER_TOPIC]}
    return rows


def read_rows(path: Path) -> dict[str, str]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = [row for row in csv.reader(stream) if row]
    if len(rows) < 2 * BATCH_SIZE or any(len(row) != 2 for row in rows):
        sys.exit(
            f"{path} must have at least {2 * BATCH_SIZE} rows, each of a text and a label, and no header"
        )
    return {text: label.strip() for text, label in rows}


def split(rows: dict[str, str], tokenizer: Any, rng: np.random.RandomState) -> tuple[Examples, Examples]:
    """A quarter of each class is held out. Each text occurs once, so none of those is trained on."""
    encode = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode  # Since version 1.
    tokens = np.array([[*encode(text).ids, *[0] * TOKENS][:TOKENS] for text in rows], np.int32)
    _, labels = np.unique(list(rows.values()), return_inverse=True)
    held_out = np.zeros(len(labels), bool)
    for label in set(labels):
        held_out[rng.permutation(np.flatnonzero(labels == label))[3::4]] = True
    return Examples(tokens[~held_out], labels[~held_out]), Examples(tokens[held_out], labels[held_out])


def download(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(REPOSITORY, name)


def main(arguments: list[str] | None = None) -> Result:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", help="an encoder with BERT's inputs, whose token 0 is padding")
    parser.add_argument("--tokenizer", help="its tokenizer.json")
    parser.add_argument("--data", type=Path, help="a CSV file of text and label, without a header")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--seed", type=int, default=313)
    parser.add_argument("--output", type=Path, default=Path("topics"), help="the executable to write")
    options = parser.parse_args(arguments)

    encoder = nbla.onnx.load(options.model or download("onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(options.tokenizer or download("tokenizer.json"))
    rng = np.random.RandomState(options.seed)
    rows = read_rows(options.data) if options.data else docstrings(rng)
    topics = sorted(set(rows.values()))
    training, held_out = split(rows, tokenizer, rng)
    print(f"{len(training.labels)} texts to train on, {len(held_out.labels)} held out: {', '.join(topics)}")

    def accuracy(scores: NDArray[Any]) -> float:
        return float(np.mean(scores.argmax(axis=1) == held_out.labels))

    tokens = nn.Variable((BATCH_SIZE, TOKENS))
    scores = classify(encoder, tokens, len(topics))
    start_head(encoder, training, len(topics))
    before = accuracy(compute(tokens, scores, held_out.tokens))
    train(encoder, training, len(topics), options)
    after = accuracy(compute(tokens, scores, held_out.tokens))
    print(f"held-out accuracy: {after:.3f} (before fine-tuning: {before:.3f})")

    program = options.output.with_suffix(".exe") if os.name == "nt" else options.output
    ship(encoder, len(topics), program)
    shipped = accuracy(run_executable(program, held_out.tokens))
    print(f"the executable {program} ({program.stat().st_size / 1e6:.0f} MB): {shipped:.3f}")
    return Result(before, after, shipped)


if __name__ == "__main__":
    main()
